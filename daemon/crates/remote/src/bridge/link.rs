//! What a bridge's tasks share: the way to the server, the way to the client, and whether the server is up.

use std::sync::Arc;
use std::time::Duration;

use hyper::header::{HeaderMap, HeaderValue};
use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::time::{Instant, sleep};

use super::session::{Session, Sessions};
use crate::Endpoint;
use crate::fault::{Fault, Kind};
use crate::headers::Mirrored;
use crate::http::{Declined, Reply, Stream};
use crate::message::{self, INTERNAL_ERROR, Id, Members, Outgoing};

/// Each takes a connection. Further requests wait.
const REQUESTS_AT_ONCE: usize = 128;
const OTHERS_AT_ONCE: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_RESUME_PAUSE: Duration = Duration::from_secs(10);
const SHORTEST_RESUME_PAUSE: Duration = Duration::from_millis(50);

pub struct Options {
    /// What errors call the server.
    pub subject: String,
    pub outage: Outage,
    /// How long the calls under way may take once the client has sent its last line.
    pub last_calls: Duration,
}

/// What to do when the server is unreachable, or refuses us altogether.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outage {
    /// End the bridge, for a client that starts a new one.
    End,
    /// Go on. For this long requests wait for an unreachable server; after that they fail at once.
    Wait(Duration),
}

pub struct Link {
    pub endpoint: Arc<Endpoint>,
    pub options: Options,
    pub output: mpsc::Sender<Vec<u8>>,
    pub sessions: Sessions,
    pub mirrored: Mutex<Mirrored>,
    pub requests: Semaphore,
    pub others: Semaphore,
    /// The requests that still run must give up.
    pub closing: watch::Sender<bool>,
    /// Of the last modern request. Notifications name none.
    modern_version: Mutex<Option<String>>,
    unreachable_since: Mutex<Option<Instant>>,
    down: watch::Sender<Option<Fault>>,
}

/// A message from the server.
pub enum Heard {
    /// To one or more of the requests that were awaited.
    Answer(String),
    /// A request or a notification, with its method.
    News(String, String),
}

impl Link {
    pub fn new(endpoint: Arc<Endpoint>, options: Options, output: mpsc::Sender<Vec<u8>>) -> Self {
        Self {
            endpoint,
            options,
            output,
            sessions: Sessions::default(),
            mirrored: Mutex::default(),
            requests: Semaphore::new(REQUESTS_AT_ONCE),
            others: Semaphore::new(OTHERS_AT_ONCE),
            closing: watch::Sender::default(),
            modern_version: Mutex::default(),
            unreachable_since: Mutex::default(),
            down: watch::Sender::default(),
        }
    }

    /// Hands valid JSON to the client, as one line.
    pub async fn pass(&self, json: String) {
        let mut line = json.into_bytes();
        if memchr::memchr2(b'\n', b'\r', &line).is_some() {
            line.retain(|byte| !matches!(byte, b'\n' | b'\r'));
        }
        line.push(b'\n');
        let _ = self.output.send(line).await;
    }

    /// Answers these requests of `message` with an error.
    pub async fn fail(&self, message: &Outgoing, ids: &[Id], fault: &Fault) {
        let in_doubt = fault.kind == Kind::Lost && !message.is_repeatable();
        let doubt = if in_doubt { ". The request may or may not have run, and was not sent again" } else { "" };
        let (text, code) = (format!("{} {fault}{doubt}", self.options.subject), fault.code.unwrap_or(INTERNAL_ERROR));
        let errors: Vec<_> =
            ids.iter().map(|id| message::error(Some(id), code, &text, fault.data.as_deref())).collect();
        if !errors.is_empty() {
            self.pass(if message.is_batch() { format!("[{}]", errors.join(",")) } else { errors.concat() }).await;
        }
        self.note(fault);
    }

    /// Ends the bridge, if this fault should.
    pub fn note(&self, fault: &Fault) {
        if fault.concerns_all() && self.options.outage == Outage::End {
            self.down.send_replace(Some(fault.clone()));
        }
    }

    pub fn down(&self) -> Option<Fault> {
        self.down.borrow().clone()
    }

    pub async fn went_down(&self) {
        let _ = self.down.subscribe().wait_for(Option::is_some).await;
    }

    pub async fn closed(&self) {
        let _ = self.closing.subscribe().wait_for(|closing| *closing).await;
    }

    pub fn headers(&self, message: &Outgoing, session: &Session) -> HeaderMap {
        let mut modern = self.modern_version.lock();
        if message.version.is_some() || !message.ids.is_empty() {
            modern.clone_from(&message.version);
        }
        match &*modern {
            Some(version) if message.version.is_some() || !session.is_open() => {
                self.mirrored.lock().headers(message, version)
            }
            _ => session.headers(),
        }
    }

    /// Sends `message`, and again only while it is sure not to have arrived, or if that can do no harm.
    pub async fn post(&self, message: &Outgoing, session: &Session) -> Result<Reply<'_>, Fault> {
        let mut second_chance = message.is_repeatable();
        loop {
            let reply = self.attempt(Method::POST, self.headers(message, session), message).await;
            let is_down = match &reply {
                Err(fault) if fault.kind == Kind::Lost && std::mem::take(&mut second_chance) => continue,
                Err(fault) => fault.kind == Kind::Unreachable,
                Ok(reply) => is_absent(reply) && message.is_repeatable(),
            };
            if !is_down || !self.is_worth_waiting() {
                return reply;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    pub async fn attempt(&self, method: Method, headers: HeaderMap, message: &Outgoing) -> Result<Reply<'_>, Fault> {
        let reply = self.endpoint.send(method, headers, message.body.clone()).await?;
        if !is_absent(&reply) {
            *self.unreachable_since.lock() = None;
        }
        Ok(reply)
    }

    fn is_worth_waiting(&self) -> bool {
        let since = *self.unreachable_since.lock().get_or_insert_with(Instant::now);
        matches!(self.options.outage, Outage::Wait(patience) if since.elapsed() < patience)
    }

    /// The next message that is for the client. Ticks off in `awaited` what it answers.
    pub async fn hear(&self, stream: &mut Stream<'_>, awaited: &mut Vec<Id>) -> Result<Option<Heard>, Fault> {
        while let Some(json) = stream.next().await? {
            if let Some(heard) = sort(json, awaited) {
                return Ok(Some(heard));
            }
        }
        Ok(None)
    }

    /// The next answer, after passing on to the client all that comes before it.
    pub async fn next_answer(
        &self,
        stream: &mut Stream<'_>,
        session: &Session,
        awaited: &mut Vec<Id>,
    ) -> Result<Option<String>, Fault> {
        loop {
            match self.hear(stream, awaited).await? {
                Some(Heard::News(_, json)) => self.pass(session.tag_question(json)).await,
                Some(Heard::Answer(json)) => return Ok(Some(json)),
                None => return Ok(None),
            }
        }
    }

    /// Passes on the server's own error if it answers the request, and otherwise makes one of it.
    pub async fn pass_refusal(&self, declined: Declined, awaited: &mut Vec<Id>) -> Result<(), Fault> {
        let fault = self.endpoint.fault_of(&declined);
        if let Some(Heard::Answer(answer)) = sort(declined.body, awaited) {
            self.pass(answer).await;
        }
        if awaited.is_empty() { Ok(()) } else { Err(fault) }
    }

    /// A legacy server that numbers its events may end a stream early, and go on when it is asked from the last one.
    pub async fn answer_or_resume<'a>(
        &'a self,
        stream: &mut Stream<'a>,
        message: &Outgoing,
        session: &Session,
        awaited: &mut Vec<Id>,
    ) -> Result<String, Fault> {
        let (mut last_id, mut pause) = (None, SHORTEST_RESUME_PAUSE);
        loop {
            let lost = match self.next_answer(stream, session, awaited).await {
                Ok(Some(answer)) => return Ok(answer),
                Ok(None) if stream.has_events() => Kind::Lost.because("ended its reply without an answer"),
                Ok(None) => {
                    return Err(Kind::Lost.because("replied with no MCP answer to this request; is the URL right?"));
                }
                Err(fault) if fault.kind == Kind::Oversize => return Err(fault),
                Err(fault) => fault,
            };
            // A stream that brought nothing new is asked for again only if the server said when.
            let newest = stream.last_event_id().filter(|id| Some(id) != last_id.as_ref());
            last_id = newest.or(last_id.filter(|_| stream.retry.is_some()));
            let resumable = last_id.as_deref().filter(|id| message.version.is_none() && !id.is_empty());
            let Some(id) = resumable.and_then(|id| HeaderValue::from_str(id).ok()) else { return Err(lost) };
            pause = stream.retry.unwrap_or(pause).clamp(SHORTEST_RESUME_PAUSE, LONGEST_RESUME_PAUSE);
            sleep(pause).await;
            let mut headers = session.headers();
            headers.insert("last-event-id", id);
            match self.attempt(Method::GET, headers, &Outgoing::default()).await {
                Ok(Reply::Accepted(resumed)) if resumed.has_events() => *stream = resumed,
                _ => return Err(lost),
            }
        }
    }

    /// Sends a request that the client does not wait for, and gives its answer.
    pub async fn ask(&self, message: &Outgoing, session: &Session) -> Result<Option<String>, Fault> {
        let mut stream = self.accepted(self.post(message, session).await?)?;
        let mut answer = None;
        if !message.ids.is_empty() {
            answer = self.next_answer(&mut stream, session, &mut message.ids.clone()).await?;
        }
        stream.finish().await;
        Ok(answer)
    }

    pub fn accepted<'a>(&self, reply: Reply<'a>) -> Result<Stream<'a>, Fault> {
        match reply {
            Reply::Accepted(stream) => Ok(stream),
            Reply::Declined(declined) => Err(self.endpoint.fault_of(&declined)),
        }
    }

    /// Tells the client that these lists may have changed while the server could not say so.
    pub async fn doubt_lists(&self, lists: impl Fn(&str) -> bool, params: &str) {
        for list in ["tools", "prompts", "resources"] {
            if lists(list) {
                let method = format!("notifications/{list}/list_changed");
                self.pass(format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{params}}}"#)).await;
            }
        }
    }
}

/// A reverse proxy says so while the server behind it restarts.
fn is_absent(reply: &Reply) -> bool {
    matches!(reply, Reply::Declined(it) if [StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE].contains(&it.status))
}

/// Nothing for what is no message, or answers a request that this reply is not about: none is ever answered twice.
pub fn sort(json: String, awaited: &mut Vec<Id>) -> Option<Heard> {
    let messages = message::split(&json).ok()?;
    let is_answer = |it: &&Members| it.raw("method").is_none() && it.is_response();
    let before = awaited.len();
    for id in messages.iter().filter(is_answer).filter_map(|message| Id::of(message.raw("id")?)) {
        if let Some(at) = awaited.iter().position(|awaited| awaited.is_echoed_by(&id)) {
            awaited.swap_remove(at);
        }
    }
    if awaited.len() < before {
        return Some(Heard::Answer(json));
    }
    Some(Heard::News(messages.first()?.get("method")?, json))
}
