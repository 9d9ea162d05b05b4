//! One run of an upstream: reading what it says, and handing each message to whom it concerns.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::SubscriptionFilter;
use serde_json::Value;
use tokio::sync::Notify;

use super::attribution::{Calls, Event, Whose};
use super::lists::Lists;
use super::transport::Carrier;
use super::{Upstream, questions};
use crate::mcp::era::{self, Client, LoggingLevel, MODERN};
use crate::mcp::lines::{LineReader, LineWriter};
use crate::mcp::message::{self, Message, Unreadable};
use crate::mcp::peer::{Peer, Pending};
use crate::mcp::{ErrorData, Object, object};

/// Calls in a row that time out before it is asked whether it still lives.
const MAX_TIMEOUTS: usize = 3;
const PING_PATIENCE: Duration = Duration::from_secs(2);
/// For the replies still in the pipe when the program has ended and something it started keeps the pipe open.
const DRAIN_PATIENCE: Duration = Duration::from_millis(100);

/// What it said of itself in the handshake.
pub struct Server {
    pub version: String,
    pub capabilities: Object,
    pub instructions: Option<String>,
}

pub struct Connection {
    pub peer: Peer,
    pub carrier: Carrier,
    pub calls: Calls,
    pub relisting: tokio::sync::Mutex<()>,
    server: OnceLock<Server>,
    open: AtomicBool,
    timeouts: AtomicUsize,
    hung: Notify,
    changed: (Mutex<Lists>, Notify),
    asked_for: Mutex<AskedFor>,
}

/// The notifications that we have asked it for.
#[derive(Default)]
struct AskedFor {
    log_level: Option<LoggingLevel>,
    uris: BTreeSet<String>,
    listen: Option<Pending>,
}

impl Connection {
    pub fn new(carrier: Carrier, writer: LineWriter) -> Arc<Self> {
        Arc::new(Self {
            peer: Peer::new(writer),
            carrier,
            calls: Calls::default(),
            relisting: tokio::sync::Mutex::default(),
            server: OnceLock::new(),
            open: AtomicBool::new(true),
            timeouts: AtomicUsize::new(0),
            hung: Notify::new(),
            changed: Default::default(),
            asked_for: Mutex::default(),
        })
    }

    pub fn set_server(&self, server: Server) -> Result<(), String> {
        self.server.set(server).map_err(|_| "shook hands twice".into())
    }

    pub fn server(&self) -> Option<&Server> {
        self.server.get()
    }

    pub fn is_modern(&self) -> bool {
        self.server().is_some_and(|server| server.version == MODERN.as_str())
    }

    pub fn can(&self, capability: &str) -> bool {
        self.server().is_some_and(|server| server.capabilities.contains_key(capability))
    }

    pub fn is_open(&self) -> bool {
        self.open.load(Ordering::Relaxed)
    }

    /// Fails every call under way, and closes the program's stdin.
    pub fn end(&self) {
        self.open.store(false, Ordering::Relaxed);
        self.peer.end();
        self.peer.lines.close();
    }

    pub fn note_call(&self, timed_out: bool) {
        if !timed_out {
            self.timeouts.store(0, Ordering::Relaxed);
        } else if self.timeouts.fetch_add(1, Ordering::Relaxed) + 1 >= MAX_TIMEOUTS {
            self.hung.notify_one();
        }
    }

    /// A request of our own, on nobody's behalf.
    pub fn request(&self, method: &str, mut params: Object) -> Pending {
        if self.is_modern() {
            params.insert("_meta".into(), era::modern_meta(&Object::new()).into());
        }
        self.peer.request(method, &params)
    }

    /// Reads until the run is over, and says how that showed.
    pub async fn read(&self, upstream: &Arc<Upstream>, mut reader: LineReader) -> String {
        let reading = async {
            while let Some((json, _)) = reader.next_parsed(message::parse_lazily).await {
                match json {
                    Ok(Value::Array(batch)) => batch.into_iter().for_each(|it| self.take(upstream, it.try_into())),
                    json => self.take(upstream, json.and_then(Message::try_from)),
                }
            }
        };
        let ended = async {
            self.carrier.ended.clone().await;
            tokio::time::sleep(DRAIN_PATIENCE).await;
        };
        tokio::select! {
            biased;
            () = reading => "closed its output".into(),
            () = ended => "ended".into(),
            () = self.found_hung() => format!("let {MAX_TIMEOUTS} calls in a row time out, and answered no ping"),
            // Only after a while, in which its last output can still be read.
            () = async { self.peer.lines.closed().await; tokio::time::sleep(DRAIN_PATIENCE).await } => "stopped reading".into(),
        }
    }

    /// Slow calls alone are no reason to end other clients' calls: any answer to a ping shows that it lives.
    async fn found_hung(&self) {
        loop {
            self.hung.notified().await;
            let mut ping = self.request(if self.is_modern() { "server/discover" } else { "ping" }, Object::new());
            if tokio::time::timeout(PING_PATIENCE, ping.answer()).await.is_err() {
                return;
            }
            self.note_call(false);
        }
    }

    fn take(&self, upstream: &Arc<Upstream>, message: Result<Message, Unreadable>) {
        match message {
            Ok(Message::Response { id, answer }) => self.peer.answered(&id, answer),
            Ok(Message::Notification { method, params }) => self.notification(upstream, &method, params),
            Ok(Message::Request { id, method, .. }) if method == "ping" => self.peer.respond(&id, &Ok(Object::new())),
            Ok(Message::Request { id, method, params }) => self.question(upstream, id, method, params),
            Err(Unreadable { id, is_response: true, error }) => {
                let problem = format!("the reply of the upstream {} was dropped: {}", upstream.name, error.message);
                self.peer.answered(&id, Err(ErrorData::internal_error(problem, None)));
            }
            Err(stray) => tracing::debug!("{}: ignored a line on stdout: {}", upstream.name, stray.error.message),
        }
    }

    fn notification(&self, upstream: &Arc<Upstream>, method: &str, params: Object) {
        let gateway = upstream.gateway;
        match method {
            "notifications/progress" => self.calls.progress(params),
            "notifications/resources/updated" => gateway.resource_updated(upstream, params),
            "notifications/message" => match self.calls.whose(false) {
                Whose::Call(events) => drop(events.try_send(Event::Log(params))),
                // It may be about any of their calls, so it is for none of them to see.
                Whose::Several => {}
                Whose::Nobody => gateway.logged(upstream, params),
            },
            _ => {
                let [tools, prompts, resources] = Lists::ALL.notifications().map(|(name, _)| name == method);
                if tools || prompts || resources {
                    let mut changed = self.changed.0.lock();
                    *changed = changed.with(Lists { tools, prompts, resources });
                    self.changed.1.notify_one();
                }
            }
        }
    }

    fn question(&self, upstream: &Arc<Upstream>, id: Value, method: String, params: Object) {
        let problem = match self.calls.whose(true) {
            Whose::Call(events) => match events.try_send(Event::Question { id: id.clone(), method, params }) {
                Ok(()) => return,
                Err(_) => "too many questions are waiting",
            },
            _ if method == "roots/list" => return questions::answer_roots(upstream.clone(), self.peer.clone(), id),
            Whose::Several => "calls of several clients are running, and this question names none of them",
            Whose::Nobody => "no call is running, so there is no client to ask",
        };
        self.peer.respond(&id, &Err(ErrorData::internal_error(problem, None)));
    }

    /// Waits until it says that some of its lists have changed.
    pub async fn changed_lists(&self) -> Lists {
        self.changed.1.notified().await;
        std::mem::take(&mut self.changed.0.lock())
    }

    /// A legacy upstream has one level for all, so it gets the lowest that anybody wants.
    pub fn want_logs(&self, client: &Client) {
        let Some(level) = client.log_level.filter(|_| client.chose_log_level) else { return };
        let mut asked = self.asked_for.lock();
        if !self.is_modern() && self.can("logging") && asked.log_level.is_none_or(|old| level < old) {
            asked.log_level = Some(level);
            drop(self.request("logging/setLevel", object! {"level": level}).uncancellable());
        }
    }

    pub fn subscribe_to(&self, uris: &BTreeSet<String>) {
        let old = std::mem::replace(&mut self.asked_for.lock().uris, uris.clone());
        if self.is_modern() {
            return if old != *uris {
                self.listen()
            };
        }
        let added = uris.difference(&old).map(|uri| ("resources/subscribe", uri));
        for (method, uri) in added.chain(old.difference(uris).map(|uri| ("resources/unsubscribe", uri))) {
            drop(self.request(method, object! {"uri": uri}).uncancellable());
        }
    }

    /// A modern upstream says nothing unasked. The new listen starts before the old one is cancelled.
    pub fn listen(&self) {
        if self.is_modern() {
            let mut asked = self.asked_for.lock();
            let mut filter = SubscriptionFilter::new();
            filter.tools_list_changed = self.can("tools").then_some(true);
            filter.prompts_list_changed = self.can("prompts").then_some(true);
            filter.resources_list_changed = self.can("resources").then_some(true);
            filter.resource_subscriptions = Some(Vec::from_iter(asked.uris.clone())).filter(|uris| !uris.is_empty());
            asked.listen = Some(self.request("subscriptions/listen", object! {"notifications": filter}));
        }
    }
}
