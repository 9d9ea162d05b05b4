//! Beginning a legacy session, beginning it again when the server has forgotten it, and ending it.

use std::sync::Arc;
use std::time::Duration;

use hyper::{Method, StatusCode};

use super::link::{Heard, Link, sort};
use super::session::{Session, Setup};
use crate::fault::{Fault, Kind};
use crate::http::{Declined, Reply, briefly, within};
use crate::message::{Members, Outgoing};

/// For a request that others wait for.
pub const SETUP_PATIENCE: Duration = Duration::from_secs(60);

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
        let answer = self.answer_or_resume(&mut stream, request, &session, &mut awaited).await?;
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
