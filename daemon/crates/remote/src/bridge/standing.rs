//! The streams on which a server speaks unasked. They are opened again whenever they break.

use std::sync::Arc;
use std::time::Duration;

use hyper::{Method, StatusCode};
use tokio::time::Instant;

use super::link::{Heard, Link};
use super::session::Session;
use crate::fault::{Fault, Kind};
use crate::http::{Declined, Reply};
use crate::message::{Id, Members, Outgoing};

pub const LISTEN: &str = "subscriptions/listen";
const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// While the server is unreachable, which costs it nothing.
const LONGEST_OUTAGE_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Keeps the GET stream of whichever legacy session is the newest.
pub async fn follow_sessions(link: Arc<Link>) -> Option<Id> {
    let (mut sessions, mut pause) = (link.sessions.established.subscribe(), Pause::default());
    loop {
        let session = sessions.borrow_and_update().clone();
        let following = async {
            if let Some(session) = &session {
                follow(&link, session, &mut pause).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            changed = sessions.changed() => changed.ok()?,
            () = following => {}
        }
    }
}

/// Returns if the server offers no stream.
async fn follow(link: &Link, session: &Arc<Session>, pause: &mut Pause) {
    let mut was_offered = false;
    loop {
        let began = Instant::now();
        let reply = link.attempt(Method::GET, session.headers(), &Outgoing::default()).await;
        link.sessions.stream_tried.notify_waiters();
        let fault = match reply {
            Ok(Reply::Accepted(mut stream)) if stream.has_events() => {
                was_offered = true;
                link.next_answer(&mut stream, session, &mut Vec::new()).await.err()
            }
            Ok(Reply::Declined(declined)) if is_passing(&declined) => None,
            Ok(Reply::Declined(declined)) if was_offered && link.has_forgotten(session, &declined).await => {
                link.renew_session(session).await.err()
            }
            Ok(_) if was_offered => None,
            Err(fault) if was_offered || fault.kind == Kind::Unreachable => Some(fault),
            _ => return,
        };
        pause.after(link, began, fault).await;
    }
}

/// Keeps a modern `subscriptions/listen` open. Once it is acknowledged, the client hears nothing of a restart but that
/// its lists may have changed.
pub async fn listen(link: &Link, request: &Outgoing) -> Result<(), Fault> {
    let (session, mut awaited) = (Session::default(), request.ids.clone());
    let (mut began, mut pause) = (Instant::now(), Pause::default());
    let mut reply = match link.post(request, &session).await? {
        Reply::Declined(declined) => return link.pass_refusal(declined, &mut awaited).await,
        accepted => Ok(accepted),
    };
    let mut acknowledged = false;
    loop {
        let fault = match reply {
            Ok(Reply::Accepted(mut stream)) => loop {
                match link.hear(&mut stream, &mut request.ids.clone()).await {
                    Ok(Some(Heard::News(method, json))) if method == ACKNOWLEDGED && acknowledged => {
                        doubt_lists(link, &json).await;
                    }
                    Ok(Some(Heard::News(method, json))) => {
                        acknowledged |= method == ACKNOWLEDGED;
                        link.pass(json).await;
                    }
                    Ok(Some(Heard::Answer(json))) if !acknowledged => {
                        link.pass(json).await;
                        return Ok(());
                    }
                    ended => break ended.err(),
                }
            },
            Ok(Reply::Declined(declined)) if is_passing(&declined) => None,
            Ok(Reply::Declined(declined)) => {
                let fault = link.endpoint.fault_of(&declined);
                return Err(Kind::Barred.because(format_args!("no longer takes a subscription: it {fault}")));
            }
            Err(fault) => Some(fault),
        };
        if !acknowledged {
            return Err(fault.unwrap_or_else(|| Kind::Lost.because("ended the subscription without a word")));
        }
        pause.after(link, began, fault).await;
        began = Instant::now();
        reply = link.attempt(Method::POST, link.headers(request, &session), request).await;
    }
}

async fn doubt_lists(link: &Link, acknowledgement: &str) {
    let params = Members::of(acknowledgement).object("params");
    let (filter, meta) = (params.object("notifications"), params.raw("_meta").unwrap_or("{}"));
    let is_followed = |list: &str| filter.get(&format!("{list}ListChanged")) == Some(true);
    link.doubt_lists(is_followed, &format!(r#"{{"_meta":{meta}}}"#)).await;
}

/// 409 comes while the server has not noticed that the last stream broke.
fn is_passing(declined: &Declined) -> bool {
    let status = declined.status;
    status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED
        || [StatusCode::CONFLICT, StatusCode::TOO_MANY_REQUESTS].contains(&status)
}

/// Doubles while streams keep ending young.
#[derive(Default)]
struct Pause(Duration);

impl Pause {
    async fn after(&mut self, link: &Link, began: Instant, fault: Option<Fault>) {
        fault.iter().for_each(|fault| link.note(fault));
        let is_outage = fault.is_some_and(|fault| fault.kind == Kind::Unreachable);
        let longest = if is_outage { LONGEST_OUTAGE_PAUSE } else { LONGEST_PAUSE };
        let lasted = !is_outage && began.elapsed() > self.0.max(LONGEST_OUTAGE_PAUSE);
        self.0 = if lasted { FIRST_PAUSE } else { (self.0 * 2).clamp(FIRST_PAUSE, longest) };
        tokio::time::sleep(self.0).await;
    }
}
