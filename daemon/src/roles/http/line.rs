//! A session with core, and the way of each of its messages to the HTTP response that should carry it.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;

use super::envelope::Envelope;
use super::unsent::Unsent;
use crate::mcp::lines::{LineWriter, Receipt};
use crate::mcp::{ErrorCode, ErrorData, message, object};

/// Fewer than core takes before it stops reading, so that cancellations and answers get through unless it has 32 MiB.
const MAX_WAITING: usize = 48;
const READ_BYTES: usize = 32 << 10;
/// With this much of a token's messages unsent, notifications are dropped.
const CONGESTED_BYTES: usize = 32 << 20;
/// With this much, a reply that is not small gives way to an error.
const MAX_UNSENT_BYTES: usize = 128 << 20;
const SMALL_BYTES: usize = 16 << 10;
/// Notifications kept until the client opens a stream.
const MAX_BACKLOG: usize = 16;

pub enum Event {
    Reply(Bytes, Option<ErrorCode>),
    /// A notification, or a question to the client.
    Other(Bytes),
}

/// Ends when all that it waits for is answered or cancelled.
pub type Events = UnboundedReceiver<Event>;

/// Dropping it cancels its requests and ends the session.
pub struct Line {
    routes: Arc<Mutex<Routes>>,
    places: Arc<Semaphore>,
    reader: AbortHandle,
}

struct Routes {
    /// `None` once the session has ended.
    core: Option<LineWriter>,
    /// Oldest first.
    waiting: Vec<Waiting>,
    /// The stream that a legacy client opened with GET.
    listener: Option<UnboundedSender<Event>>,
    backlog: Vec<Bytes>,
    unsent: Unsent,
    used: Instant,
}

struct Waiting {
    id: Value,
    progress_token: Option<Value>,
    /// Its response may become a stream.
    streams: bool,
    /// It reaches a tool or an upstream, which may have things to say meanwhile.
    is_call: bool,
    events: UnboundedSender<Event>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Line {
    pub fn new(socket: OwnedFd, unsent: Unsent) -> std::io::Result<Self> {
        let core = Some(LineWriter::new(socket.try_clone()?));
        let socket = std::os::unix::net::UnixStream::from(socket);
        socket.set_nonblocking(true)?;
        // As a stream it would be watched for room to write as well, and wake us each time that core reads.
        let socket = Receiver::from_owned_fd_unchecked(socket.into())?;
        let routes = Routes { core, waiting: vec![], listener: None, backlog: vec![], unsent, used: Instant::now() };
        let routes = Arc::new(Mutex::new(routes));
        let reader = tokio::spawn(read(socket, routes.clone())).abort_handle();
        Ok(Self { routes, places: Arc::new(Semaphore::new(MAX_WAITING)), reader })
    }

    /// Sends one POST's messages. `receipt` is dropped once core has them all.
    pub async fn send(&self, messages: &[Envelope<'_>], streams: bool, receipt: Receipt) -> Events {
        let mut receipt = Some(receipt);
        let (events, received) = mpsc::unbounded_channel();
        for (index, message) in messages.iter().enumerate() {
            let request = message.request_id();
            let place = if request.is_some() { self.places.clone().acquire_owned().await.ok() } else { None };
            let mut routes = self.routes.lock();
            routes.used = Instant::now();
            if let Some(id) = request {
                if let Some(error) = routes.obstacle(id) {
                    let _ = events.send(failure(id, error));
                    continue;
                }
                let method = message.method.as_deref().unwrap_or_default();
                routes.waiting.push(Waiting {
                    id: id.clone(),
                    progress_token: message.meta.get("progressToken").cloned(),
                    streams,
                    is_call: message.name.is_some() || method == "completion/complete",
                    events: events.clone(),
                    _place: place,
                });
            }
            routes.waiting.retain(|waiting| Some(&waiting.id) != message.cancels.as_ref());
            if let Some(core) = &routes.core {
                core.send_then(message.line(), receipt.take_if(|_| index + 1 == messages.len()));
            }
        }
        received
    }

    /// Opens the stream for messages that belong to no request, and ends an earlier one.
    pub fn listen(&self) -> Events {
        let (events, received) = mpsc::unbounded_channel();
        let mut routes = self.routes.lock();
        routes.backlog.drain(..).for_each(|json| drop(events.send(Event::Other(json))));
        routes.listener = routes.core.is_some().then_some(events);
        received
    }

    pub fn is_open(&self) -> bool {
        self.routes.lock().core.is_some()
    }

    /// Since when it has had no request under way and no stream, if that is so.
    pub fn idle_since(&self) -> Option<Instant> {
        let mut routes = self.routes.lock();
        if routes.listener.take_if(|listener| listener.is_closed()).is_some() {
            routes.used = Instant::now();
        }
        (routes.waiting.is_empty() && routes.listener.is_none()).then_some(routes.used)
    }

    pub fn close(&self) {
        self.routes.lock().end("the session was ended");
        self.reader.abort();
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.close();
    }
}

async fn read(socket: Receiver, routes: Arc<Mutex<Routes>>) {
    let mut socket = BufReader::with_capacity(READ_BYTES, socket);
    loop {
        let mut json = Vec::new();
        if socket.read_until(b'\n', &mut json).await.is_err() || json.pop() != Some(b'\n') {
            return routes.lock().end("Hearthgate restarted, or the token lapsed");
        }
        routes.lock().route(json);
    }
}

fn failure(id: &Value, error: ErrorData) -> Event {
    let code = error.code;
    Event::Reply(message::response(id, &Err(error)).into(), Some(code))
}

/// All that routing needs of a message from core, other than a result.
#[derive(Deserialize)]
struct Heading<'a> {
    id: Option<Value>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    error: Option<Code>,
}

#[derive(Deserialize)]
struct Code {
    code: ErrorCode,
}

impl Routes {
    fn obstacle(&self, id: &Value) -> Option<ErrorData> {
        if self.core.is_none() {
            return Some(ErrorData::internal_error("the session has ended; this request was not run", None));
        }
        self.waiting.iter().any(|waiting| waiting.id == *id).then(|| message::id_in_use(id))
    }

    fn route(&mut self, json: Vec<u8>) {
        if let Some(id) = message::id_of_own_result(&json) {
            return self.answer(&id, json, None);
        }
        let Ok(Heading { id, method, params, error }) = serde_json::from_slice(&json) else { return };
        let Some(method) = method else {
            return self.answer(&id.unwrap_or_default(), json, error.map(|error| error.code));
        };
        let token = params.and_then(|params| super::pick::pick(params.get(), ["progressToken"]).ok()?[0]);
        let token = token.and_then(|token| serde_json::from_str(token.get()).ok());
        let limit = if id.is_some() { MAX_UNSENT_BYTES } else { CONGESTED_BYTES };
        let is_change = method.ends_with("/list_changed") || method.ends_with("/updated");
        match (self.stream_for(&method, token, is_change).filter(|_| self.unsent.bytes() < limit), id) {
            (Some(stream), _) => drop(stream.send(Event::Other(self.unsent.count(json)))),
            (None, Some(question)) => {
                let error = ErrorData::internal_error("the client has no stream open on which to be asked", None);
                self.core.iter().for_each(|core| core.send(message::response(&question, &Err(error.clone()))));
            }
            (None, None) if is_change && json.len() <= SMALL_BYTES && self.backlog.len() < MAX_BACKLOG => {
                self.backlog.retain(|earlier| *earlier != json);
                self.backlog.push(json.into());
            }
            (None, None) => {}
        }
    }

    /// Progress names its request. Questions and log messages do not, and go with the latest call.
    fn stream_for(&self, method: &str, token: Option<Value>, is_change: bool) -> Option<&UnboundedSender<Event>> {
        let open = self.waiting.iter().rev().filter(|waiting| waiting.streams && !waiting.events.is_closed());
        let of = |fits: &dyn Fn(&Waiting) -> bool| open.clone().find(|it| fits(it)).map(|waiting| &waiting.events);
        let listener = self.listener.as_ref().filter(|listener| !listener.is_closed());
        match method {
            "notifications/progress" => of(&|waiting| waiting.progress_token == token),
            _ if is_change => listener.or_else(|| of(&|_| true)),
            _ => of(&|waiting| waiting.is_call).or(listener).or_else(|| of(&|_| true)),
        }
    }

    fn answer(&mut self, id: &Value, json: Vec<u8>, error: Option<ErrorCode>) {
        let Some(at) = self.waiting.iter().position(|waiting| waiting.id == *id) else { return };
        self.used = Instant::now();
        let event = if json.len() <= SMALL_BYTES || self.unsent.bytes() + json.len() <= MAX_UNSENT_BYTES {
            Event::Reply(self.unsent.count(json), error)
        } else {
            let problem = "the request was run, but its reply was dropped: too many of this token's are still unread";
            failure(id, ErrorData::internal_error(problem, None))
        };
        let _ = self.waiting.remove(at).events.send(event);
    }

    fn end(&mut self, why: &str) {
        let Some(core) = self.core.take() else { return };
        self.listener = None;
        for Waiting { id, events, .. } in self.waiting.drain(..) {
            core.send(message::request(None, message::CANCELLED, &object! {"requestId": id}));
            let problem = format!("{why} during this request, which may or may not have run");
            let _ = events.send(failure(&id, ErrorData::internal_error(problem, None)));
        }
    }
}
