//! Our requests to the other end of a stream, and the answers that they wait for.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;

use super::lines::LineWriter;
use super::{Answer, Object, message, object};

#[derive(Clone)]
pub struct Peer {
    pub lines: LineWriter,
    requests: Arc<Mutex<Requests>>,
}

#[derive(Default)]
struct Requests {
    last_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Answer>>,
    ended: bool,
}

/// A request that is under way. Dropping it unanswered cancels it at the other end.
pub struct Pending {
    id: u64,
    peer: Peer,
    answer: oneshot::Receiver<Answer>,
    cancels: bool,
}

impl Peer {
    pub fn new(lines: LineWriter) -> Self {
        Self { lines, requests: Arc::default() }
    }

    /// Sends a request now.
    pub fn request(&self, method: &str, params: &Object) -> Pending {
        self.request_with(method, params, None)
    }

    /// The same, with a tool's arguments among the parameters.
    pub fn request_with(&self, method: &str, params: &Object, arguments: Option<&Object>) -> Pending {
        let (answer, answered) = oneshot::channel();
        let mut requests = self.requests.lock();
        requests.last_id += 1;
        let id = requests.last_id;
        if !requests.ended {
            requests.waiting.insert(id, answer);
            self.lines.send(message::request_with(Some(&id.into()), method, params, arguments));
        }
        Pending { id, peer: self.clone(), answer: answered, cancels: true }
    }

    pub fn notify(&self, method: &str, params: &Object) {
        self.lines.send(message::request(None, method, params));
    }

    pub fn respond(&self, id: &Value, answer: &Answer) {
        self.lines.send(message::response(id, answer));
    }

    /// Hands an answer to the request that waits for it, if one does.
    pub fn answered(&self, id: &Value, answer: Answer) {
        let id = id.as_u64().or_else(|| id.as_str()?.parse().ok());
        if let Some(waiting) = id.and_then(|id| self.requests.lock().waiting.remove(&id)) {
            let _ = waiting.send(answer);
        }
    }

    /// The other end will answer nothing more.
    pub fn end(&self) {
        let mut requests = self.requests.lock();
        requests.ended = true;
        requests.waiting.clear();
    }
}

impl Pending {
    /// For requests that the protocol does not let us cancel, such as the handshake.
    pub fn uncancellable(mut self) -> Self {
        self.cancels = false;
        self
    }

    /// `None` if the stream ended first. Cancelling this loses nothing; it must not be called again after it returns.
    pub async fn answer(&mut self) -> Option<Answer> {
        (&mut self.answer).await.ok()
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.peer.requests.lock().waiting.remove(&self.id).is_some() && self.cancels {
            self.peer.notify(message::CANCELLED, &object! {"requestId": self.id});
        }
    }
}
