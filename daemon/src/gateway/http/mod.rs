//! Core's side of HTTP. The http role is believed in nothing: each question brings the credential for it.

mod console;
mod header_params;
pub mod protocol;
mod tokens;

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};

use hearthgate_ledger::{Request, Response};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::identity::{Identity, Who};
use super::seats::Full;
use super::{Gateway, conversation, owner};
use crate::channel::{self, Incoming, Nothing, Responder};
use crate::mcp::lines;
pub use console::SIGNED_IN_FOR;
use protocol::{Answer, Ask, Glance, Listening};

/// Questions under way, sessions included. Past this they are refused.
const MAX_QUESTIONS: usize = 1 << 14;

/// State that outlives one channel from the http role.
#[derive(Default)]
pub struct Front {
    listening: Mutex<Weak<Listening>>,
    tokens: tokens::Watches,
    console: Mutex<console::Credentials>,
}

impl Front {
    pub fn tokens_changed(&self) {
        self.tokens.look_again();
    }

    /// Lines for `status`.
    pub fn notes(&self) -> Vec<String> {
        let Some(listening) = self.listening.lock().upgrade() else { return Vec::new() };
        let fingerprint = listening.fingerprint.as_ref().map(|it| format!("Certificate fingerprint: sha256:{it}"));
        let notes = [Some(format!("Serving {}/mcp", listening.origin)), fingerprint, listening.warning.clone()];
        notes.into_iter().flatten().collect()
    }
}

/// When the channel ends, so do the sessions that were opened on it, and their calls.
pub async fn serve(gateway: &'static Gateway, link: OwnedFd) {
    let Ok((_, mut inbox)) = channel::open::<Nothing, Ask>(link) else { return };
    let mut questions = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            Some(_) = questions.join_next() => {}
            incoming = inbox.next() => match incoming {
                Some(Incoming { request, responder, .. }) if questions.len() < MAX_QUESTIONS => {
                    questions.spawn(answer(gateway, request, responder));
                }
                Some(_) => {}
                None => return,
            }
        }
    }
}

async fn answer(gateway: &'static Gateway, ask: Ask, responder: Responder<Answer>) {
    let answer = match ask {
        Ask::Announce(listening) => {
            let listening = Arc::new(listening);
            *gateway.front.listening.lock() = Arc::downgrade(&listening);
            return std::future::pending().await;
        }
        Ask::Session { token } => return tokens::session(gateway, &token, responder).await,
        Ask::Health => gateway.ledger.ask(&Request::Status).await.map(|_| Answer::Done),
        Ask::Admit { token } => tokens::admit(gateway, &token).await,
        Ask::Metrics { token } => match tokens::look_up(gateway, &token).await {
            Ok(Some(_)) => Ok(Answer::Glance(glance(gateway).await)),
            other => other.map(|_| Answer::Unknown),
        },
        Ask::SignIn { code } => console::sign_in(gateway, &code),
        Ask::Console { credential, ask } => console::answer(gateway, &credential, ask).await,
    };
    responder.reply(answer);
}

async fn glance(gateway: &'static Gateway) -> Box<Glance> {
    let ledger = match gateway.ledger.ask(&Request::Status).await {
        Ok(Response::Status(ledger)) => Some(ledger),
        _ => None,
    };
    let verdicts = *gateway.ledger.verdicts.lock();
    Box::new(Glance { status: owner::status(gateway).await, ledger, verdicts, holds: Vec::new() })
}

/// A client's end of a new session, and the work of serving it.
fn open_session(
    gateway: &'static Gateway,
    identity: Identity,
) -> Result<(OwnedFd, impl Future<Output = Result<(), String>>), Full> {
    let seat = gateway.sessions.seat(&gateway.regime(), &identity)?;
    if matches!(identity.who, Who::Token { .. }) {
        check_share(gateway)?;
    }
    let ends = UnixStream::pair().and_then(|(ours, theirs)| Ok((lines::split(ours.into())?, theirs)));
    let ((reader, writer), theirs) = ends.map_err(|error| Full::shared(format!("cannot open a session: {error}")))?;
    Ok((theirs.into(), conversation::serve(gateway, seat, identity, reader, writer, None)))
}

/// HTTP clients often leave without ending their sessions, and must not lock local ones out.
fn check_share(gateway: &Gateway) -> Result<(), Full> {
    let limit = gateway.regime().settings.config.limits.sessions;
    let taken = gateway.sessions.all().iter().filter(|session| session.identity.transport == "http").count();
    if taken < limit - limit / 4 {
        return Ok(());
    }
    Err(Full::shared(format!("HTTP clients have {taken} sessions, which is their share of `limits.sessions`")))
}
