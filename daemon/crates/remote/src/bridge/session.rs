//! A legacy session: beginning it, and beginning it again when the server has forgotten it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{HeaderMap, HeaderValue};
use hyper::{Method, StatusCode};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::exchange::{SETUP_PATIENCE, answer_or_resume};
use super::link::{Heard, Link, sort};
use crate::fault::{Fault, Kind};
use crate::headers::{SESSION, VERSION};
use crate::http::{Declined, Reply, briefly, within};
use crate::message::{self, CANCELLED, Members, Outgoing};

/// How long the first requests wait for the stream on which the server may speak unasked.
const STREAM_PATIENCE: Duration = Duration::from_millis(250);
const MAX_SUBSCRIPTIONS: usize = 4096;
const MAX_SETUP_BYTES: usize = 16 << 10;
const TAG: &str = "hearthgate-session-";

#[derive(Clone, Default)]
pub struct Session {
    /// How many the server has forgotten before this one.
    renewals: u64,
    id: Option<HeaderValue>,
    version: Option<HeaderValue>,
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
    current: Mutex<Arc<Session>>,
    setup: Mutex<Setup>,
    renewing: tokio::sync::Mutex<()>,
    /// The newest session whose handshake is over.
    pub established: watch::Sender<Option<Arc<Session>>>,
    pub stream_tried: Notify,
}

/// What the client said that a new session must hear too.
#[derive(Clone, Default)]
struct Setup {
    initialize: Outgoing,
    initialized: Option<Outgoing>,
    log_level: Option<Outgoing>,
    subscriptions: BTreeMap<Option<String>, Outgoing>,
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

impl Link {
    /// Gives the answer to the client's `initialize`.
    pub async fn begin_session(&self, initialize: &Outgoing) -> Result<String, Fault> {
        let (answer, session) = self.initialize(initialize, None).await?;
        *self.sessions.current.lock() = session.unwrap_or_default().into();
        *self.sessions.setup.lock() = Setup { initialize: initialize.clone(), ..Setup::default() };
        Ok(answer)
    }

    /// The server's answer, and the session unless that is an error.
    async fn initialize(&self, request: &Outgoing, old: Option<&Session>) -> Result<(String, Option<Session>), Fault> {
        let mut session = Session { renewals: old.map_or(0, |old| old.renewals + 1), ..Session::default() };
        let mut awaited = request.ids.clone();
        let mut stream = match self.post(request, &session).await? {
            Reply::Accepted(stream) => stream,
            Reply::Declined(declined) => {
                let fault = self.endpoint.fault_of(&declined);
                let Some(Heard::Answer(answer)) = sort(declined.body, &mut awaited) else { return Err(fault) };
                return Ok((answer, None));
            }
        };
        session.id = stream.session.take();
        if old.is_none() {
            // For the answer to a ping that comes before the result.
            *self.sessions.current.lock() = session.clone().into();
        }
        let answer = answer_or_resume(self, &mut stream, request, &session, &mut awaited).await?;
        stream.finish().await;
        let result = Members::of(&answer).get::<Members>("result");
        let version = result.map(|result| result.get::<String>("protocolVersion").and_then(|it| it.parse().ok()));
        Ok((answer, version.map(|version| Session { version, ..session })))
    }

    /// The protocol's sign of that is 404, and many servers say 400. Since either may also be about a request that
    /// has run, a ping must be turned away as well.
    pub async fn has_forgotten(&self, session: &Session, declined: &Declined) -> bool {
        let is_sign = |declined: &Declined| [StatusCode::NOT_FOUND, StatusCode::BAD_REQUEST].contains(&declined.status);
        if session.id.is_none() || !is_sign(declined) {
            return false;
        }
        match briefly(self.post(&Outgoing::own("ping", "{}"), session)).await {
            Ok(Reply::Declined(declined)) => is_sign(&declined),
            _ => false,
        }
    }

    /// Repeats the client's handshake without it, once for all the requests that found `old` forgotten.
    pub async fn renew_session(&self, old: &Arc<Session>) -> Result<Arc<Session>, Fault> {
        let _alone = self.sessions.renewing.lock().await;
        let current = self.sessions.current();
        if !Arc::ptr_eq(&current, old) {
            return Ok(current);
        }
        let setup = self.sessions.setup.lock().clone();
        let (answer, session) = within(SETUP_PATIENCE, self.replay(&setup, old)).await.map_err(|fault| {
            // Whatever became of the handshake, the request that waits for it has not run.
            if fault.concerns_all() {
                fault
            } else {
                Kind::Barred.because(format_args!("forgot the session, then {fault}"))
            }
        })?;
        *self.sessions.current.lock() = session.clone();
        let capabilities = Members::of(&answer).object("result").object("capabilities");
        self.doubt_lists(|list| capabilities.raw(list).is_some(), "{}").await;
        // Last, since it ends the old stream's task, which may be this one.
        self.sessions.established.send_replace(Some(session.clone()));
        Ok(session)
    }

    async fn replay(&self, setup: &Setup, old: &Session) -> Result<(String, Arc<Session>), Fault> {
        let (answer, session) = self.initialize(&setup.initialize, Some(old)).await?;
        let session = session.ok_or_else(|| Kind::Failed.because("refused a new one"))?;
        for message in setup.initialized.iter().chain(&setup.log_level).chain(setup.subscriptions.values()) {
            // A resource may be gone, which is no reason to do without the rest.
            if let Err(fault) = self.ask(message, &session).await
                && fault.kind != Kind::Failed
            {
                return Err(fault);
            }
        }
        Ok((answer, session.into()))
    }

    pub async fn end_session(&self) {
        let session = self.sessions.current();
        if session.id.is_some() {
            let _ = self.attempt(Method::DELETE, session.headers(), &Outgoing::default()).await;
        }
    }
}
