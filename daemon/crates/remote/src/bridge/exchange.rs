//! One message's way to the server, and its answer's way back.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::Shared;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

use super::handshake::SETUP_PATIENCE;
use super::link::Link;
use super::session::Session;
use super::standing;
use crate::fault::{Fault, Kind};
use crate::http::{Declined, Reply, briefly, within};
use crate::message::{self, Id, Members, Outgoing};

/// A legacy cancellation takes a connection of its own, and must not arrive before its request.
const HEAD_START: Duration = Duration::from_millis(100);
const HEADER_MISMATCH: i64 = -32020;
const MAX_PAGES: usize = 100;

/// Resolves once the last message that shapes the session has been dealt with.
pub type Turn = Shared<oneshot::Receiver<()>>;

/// Sees to it that each request in `message` is answered once, unless the client cancels it.
pub async fn request(link: &Link, message: &Outgoing, turn: Option<Turn>, cancelled: oneshot::Receiver<Outgoing>) {
    let (mut awaited, began) = (message.ids.clone(), OnceLock::new());
    let outcome = {
        let mut running = pin!(async {
            if let Some(turn) = turn {
                let _ = turn.await;
            }
            let _place = link.requests.acquire().await;
            began.get_or_init(Instant::now);
            match message.method.as_str() {
                standing::LISTEN => standing::listen(link, message).await,
                _ if message.is_setup() => within(SETUP_PATIENCE, call(link, message, &mut awaited)).await,
                _ => call(link, message, &mut awaited).await,
            }
        });
        tokio::select! {
            biased;
            Ok(notice) = cancelled => {
                // A modern request is cancelled by its connection's end, which comes of dropping it.
                if let Some(&began) = began.get().filter(|_| message.version.is_none()) {
                    tokio::select! {
                        biased;
                        () = async { if began.elapsed() < HEAD_START { sleep_until(began + HEAD_START).await } } => {}
                        _ = &mut running => return,
                    }
                    tell(link, notice).await;
                }
                return;
            }
            outcome = &mut running => outcome,
            () = link.closed() => Err(Kind::Lost.because("had not answered when the session ended")),
        }
    };
    if let Err(fault) = outcome {
        link.fail(message, &awaited, &fault).await;
    }
}

/// Sends a notification or an answer, for which nobody waits.
pub async fn tell(link: &Link, message: Outgoing) {
    let _place = link.others.acquire().await;
    let session = link.sessions.current();
    let Some(message) = session.untag_answer(message) else { return };
    link.sessions.remember(&message);
    if let Err(fault) = briefly(link.ask(&message, &session)).await {
        link.note(&fault);
    }
    if message.is_setup() {
        link.sessions.open_stream().await;
    }
}

async fn call(link: &Link, message: &Outgoing, awaited: &mut Vec<Id>) -> Result<(), Fault> {
    if message.method == "initialize" {
        let answer = link.begin_session(message).await?;
        link.pass(answer).await;
        return Ok(());
    }
    let (reply, session) = deliver(link, message).await?;
    let mut stream = match reply {
        Reply::Accepted(stream) => stream,
        Reply::Declined(declined) => return link.pass_refusal(declined, awaited).await,
    };
    while !awaited.is_empty() {
        // The answer counts as given only once it is on its way, since this may be dropped at any wait.
        let mut rest = awaited.clone();
        let answer = link.answer_or_resume(&mut stream, message, &session, &mut rest).await?;
        if message.method == "tools/list" && message.version.is_some() {
            link.mirrored.lock().learn(&answer);
        }
        if message.is_setup() && Members::of(&answer).raw("error").is_none() {
            link.sessions.remember(message);
        }
        link.pass(answer).await;
        *awaited = rest;
    }
    stream.finish().await;
    Ok(())
}

/// Posts a request, and once more if the server turned it away unread for a reason that we could mend.
async fn deliver<'a>(link: &'a Link, message: &Outgoing) -> Result<(Reply<'a>, Arc<Session>), Fault> {
    let mut session = link.sessions.current();
    let reply = link.post(message, &session).await?;
    let Reply::Declined(declined) = &reply else { return Ok((reply, session)) };
    if message.version.is_none() && link.has_forgotten(&session, declined).await {
        session = link.renew_session(&session).await?;
    } else if !(is_header_mismatch(message, declined) && relearn_headers(link, message, &session).await) {
        return Ok((reply, session));
    }
    Ok((link.post(message, &session).await?, session))
}

fn is_header_mismatch(message: &Outgoing, declined: &Declined) -> bool {
    message.method == "tools/call"
        && message.version.is_some()
        && declined.status == 400
        && Members::of(&declined.body).object("error").get("code") == Some(HEADER_MISMATCH)
}

/// For a client that calls a tool whose schema did not pass here. Says whether the call's headers now differ.
async fn relearn_headers(link: &Link, call: &Outgoing, session: &Session) -> bool {
    let before = link.headers(call, session);
    let mut meta = call.params().object("_meta").0;
    meta.remove("progressToken");
    let (meta, mut cursor) = (serde_json::to_string(&meta).unwrap_or_default(), String::new());
    for _ in 0..MAX_PAGES {
        let list = Outgoing::own("tools/list", &format!(r#"{{{cursor}"_meta":{meta}}}"#));
        let Ok(Some(page)) = briefly(link.ask(&list, session)).await else { break };
        link.mirrored.lock().learn(&page);
        let Some(next) = Members::of(&page).object("result").get::<String>("nextCursor") else { break };
        cursor = format!(r#""cursor":{},"#, message::quoted(&next));
    }
    link.headers(call, session) != before
}
