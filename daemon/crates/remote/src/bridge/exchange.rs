//! One message's way to the server, and its answer's way back.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::Method;
use hyper::header::HeaderValue;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::link::{Heard, Link, sort};
use super::session::Session;
use super::{Turn, standing};
use crate::fault::{Fault, Kind};
use crate::http::{Declined, Reply, Stream, briefly, within};
use crate::message::{self, Id, Members, Outgoing};

/// For a request that others wait for.
pub const SETUP_PATIENCE: Duration = Duration::from_secs(60);
/// A legacy cancellation takes a connection of its own, and must not arrive before its request.
const HEAD_START: Duration = Duration::from_millis(100);
const LONGEST_RESUME_PAUSE: Duration = Duration::from_secs(10);
const SHORTEST_RESUME_PAUSE: Duration = Duration::from_millis(50);
const HEADER_MISMATCH: i64 = -32020;
const MAX_PAGES: usize = 100;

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
        Reply::Declined(declined) => return pass_refusal(link, declined, awaited).await,
    };
    while !awaited.is_empty() {
        // The answer counts as given only once it is on its way, since this may be dropped at any wait.
        let mut rest = awaited.clone();
        let answer = answer_or_resume(link, &mut stream, message, &session, &mut rest).await?;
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

/// Passes on the server's own error if it answers the request, and otherwise makes one of it.
pub async fn pass_refusal(link: &Link, declined: Declined, awaited: &mut Vec<Id>) -> Result<(), Fault> {
    let fault = link.endpoint.fault_of(&declined);
    if let Some(Heard::Answer(answer)) = sort(declined.body, awaited) {
        link.pass(answer).await;
    }
    if awaited.is_empty() { Ok(()) } else { Err(fault) }
}

/// A legacy server that numbers its events may end a stream early, and go on when it is asked from the last one.
pub async fn answer_or_resume<'a>(
    link: &'a Link,
    stream: &mut Stream<'a>,
    message: &Outgoing,
    session: &Session,
    awaited: &mut Vec<Id>,
) -> Result<String, Fault> {
    let (mut last_id, mut pause) = (None, SHORTEST_RESUME_PAUSE);
    loop {
        let lost = match link.next_answer(stream, session, awaited).await {
            Ok(Some(answer)) => return Ok(answer),
            Ok(None) if stream.has_events() => Kind::Lost.because("ended its reply without an answer"),
            Ok(None) => return Err(Kind::Lost.because("replied with no MCP answer to this request; is the URL right?")),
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
        match link.attempt(Method::GET, headers, &Outgoing::default()).await {
            Ok(Reply::Accepted(resumed)) if resumed.has_events() => *stream = resumed,
            _ => return Err(lost),
        }
    }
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
