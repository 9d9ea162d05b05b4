//! A running call's way back to its client: progress, log messages and questions, in the client's own era.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;

use super::session::Session;
use crate::mcp::era::Client;
use crate::mcp::{Answer, ErrorData, Object};
use crate::upstream::{Origin, Requester};

/// The request that a call is being answered under. A modern client's retry brings a new one.
#[derive(Clone)]
pub struct Front {
    pub session: Arc<Session>,
    pub client: Arc<Client>,
    pub progress_token: Option<Value>,
    /// The keys of `_meta` that are not the protocol's own, such as a trace context.
    pub meta: Object,
}

impl Front {
    pub fn new(session: Arc<Session>, client: Arc<Client>, mut meta: Object) -> Self {
        let progress_token = meta.shift_remove("progressToken").filter(|token| token.is_string() || token.is_number());
        meta.retain(|key, _| !key.starts_with("io.modelcontextprotocol/"));
        Self { session, client, progress_token, meta }
    }
}

/// What a call wants to know from a modern client, who must be asked in a reply.
pub struct Questions {
    pub requests: Object,
    pub responses: oneshot::Sender<Object>,
}

pub struct Exchange {
    front: Mutex<Front>,
    questions: Mutex<Option<Questions>>,
}

impl Exchange {
    pub fn new(front: Front) -> Arc<Self> {
        Arc::new(Self { front: Mutex::new(front), questions: Mutex::default() })
    }

    pub fn front(&self) -> Front {
        self.front.lock().clone()
    }

    pub fn move_to(&self, front: Front) {
        *self.front.lock() = front;
    }

    pub fn take_questions(&self) -> Option<Questions> {
        self.questions.lock().take()
    }

    async fn put_to_client(&self, requests: Object) -> Answer {
        let Front { session, client, .. } = self.front();
        let method = |request: &Value| request["method"].as_str().unwrap_or_default().to_owned();
        requests.values().try_for_each(|request| client.can_answer(&method(request)))?;
        let gone = || ErrorData::internal_error("the client left without answering", None);
        if client.is_modern() {
            let (responses, answered) = oneshot::channel();
            *self.questions.lock() = Some(Questions { requests, responses });
            return answered.await.map_err(|_| gone());
        }
        let mut responses = Object::new();
        for (key, request) in requests {
            let params = request["params"].as_object().cloned().unwrap_or_default();
            let response = session.peer.request(&method(&request), &params).answer().await.ok_or_else(gone)??;
            responses.insert(key, response.into());
        }
        Ok(responses)
    }
}

impl Requester for Exchange {
    fn origin(&self) -> Origin {
        let Front { session, client, progress_token, meta } = self.front();
        Origin { session: session.number, client, wants_progress: progress_token.is_some(), meta }
    }

    fn progress(&self, mut params: Object) {
        let front = self.front.lock();
        if let Some(token) = &front.progress_token {
            params.insert("progressToken".into(), token.clone());
            front.session.offer("notifications/progress", &params);
        }
    }

    fn log(&self, params: &Object) {
        let front = self.front.lock();
        if front.client.wants_log(params) {
            front.session.offer("notifications/message", params);
        }
    }

    fn ask(&self, requests: Object) -> BoxFuture<'_, Answer> {
        Box::pin(self.put_to_client(requests))
    }
}
