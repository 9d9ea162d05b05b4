//! What is known of a legacy session, and what a new one must be told.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::headers::{SESSION, VERSION};
use crate::message::{self, CANCELLED, Members, Outgoing};

/// How long the first requests wait for the stream on which the server may speak unasked.
const STREAM_PATIENCE: Duration = Duration::from_millis(250);
const MAX_SUBSCRIPTIONS: usize = 4096;
const MAX_SETUP_BYTES: usize = 16 << 10;
const TAG: &str = "hearthgate-session-";

#[derive(Clone, Default)]
pub struct Session {
    /// How many the server has forgotten before this one.
    pub renewals: u64,
    pub id: Option<HeaderValue>,
    pub version: Option<HeaderValue>,
}

impl Session {
    pub fn is_open(&self) -> bool {
        self.id.is_some() || self.version.is_some()
    }

    pub fn headers(&self) -> HeaderMap {
        let headers = [(SESSION, &self.id), (VERSION, &self.version)];
        headers.into_iter().filter_map(|(name, value)| Some((name, value.clone()?))).collect()
    }

    /// A restarted server numbers its questions from the start again. Their ids get the session's number, so that a
    /// late "yes" to an old question is never taken for the answer to a new one.
    pub fn tag_question(&self, json: String) -> String {
        if self.renewals == 0 {
            return json;
        }
        let members = Members::of(&json);
        let is_cancellation = members.get::<String>("method").is_some_and(|method| method == CANCELLED);
        match if is_cancellation { members.object("params").raw("requestId") } else { members.raw("id") } {
            Some(id) => message::splice(&json, id, &message::quoted(&format!("{TAG}{}:{id}", self.renewals))),
            None => json,
        }
    }

    /// Nothing, for an answer to a question of an earlier session.
    pub fn untag_answer(&self, message: Outgoing) -> Option<Outgoing> {
        if self.renewals == 0 || !message.method.is_empty() || message.is_batch() {
            return Some(message);
        }
        let members = Members::of(message.text());
        let tagged: String = members.get("id")?;
        let id = tagged.strip_prefix(&format!("{TAG}{}:", self.renewals))?;
        Outgoing::new(message::splice(message.text(), members.raw("id")?, id).into()).ok()
    }
}

#[derive(Default)]
pub struct Sessions {
    pub current: Mutex<Arc<Session>>,
    pub setup: Mutex<Setup>,
    pub renewing: tokio::sync::Mutex<()>,
    /// The newest session whose handshake is over.
    pub established: watch::Sender<Option<Arc<Session>>>,
    pub stream_tried: Notify,
}

/// What the client said that a new session must hear too.
#[derive(Clone, Default)]
pub struct Setup {
    pub initialize: Outgoing,
    pub initialized: Option<Outgoing>,
    pub log_level: Option<Outgoing>,
    pub subscriptions: BTreeMap<Option<String>, Outgoing>,
}

impl Sessions {
    pub fn current(&self) -> Arc<Session> {
        self.current.lock().clone()
    }

    pub fn remember(&self, message: &Outgoing) {
        let mut setup = self.setup.lock();
        match message.method.as_str() {
            "notifications/initialized" => setup.initialized = Some(message.clone()),
            "logging/setLevel" => setup.log_level = Some(message.clone()),
            "resources/subscribe"
                if setup.subscriptions.len() < MAX_SUBSCRIPTIONS && message.body.len() <= MAX_SETUP_BYTES =>
            {
                setup.subscriptions.insert(message.name.clone(), message.clone());
            }
            "resources/unsubscribe" => drop(setup.subscriptions.remove(&message.name)),
            _ => {}
        }
    }

    /// Has the current session's stream opened, so that nothing that the next request causes is missed.
    pub async fn open_stream(&self) {
        let (session, tried) = (self.current(), self.stream_tried.notified());
        if session.is_open() {
            self.established.send_replace(Some(session));
            let _ = tokio::time::timeout(STREAM_PATIENCE, tried).await;
        }
    }
}
