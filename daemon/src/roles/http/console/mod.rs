//! The owner's console: pages rendered here from what core tells a signed-in browser.

mod access;
mod chart;
mod views;

use std::sync::Arc;

use askama::Template;
use axum::extract::{DefaultBodyLimit, Form, Query};
use axum::http::header::*;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use hearthgate_ledger::PinChoice;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::Site;
use crate::gateway::http::protocol::{Answer, ConsoleAsk};
use access::{Failure, Owner};
use views::{Filters, Frame, Verification};

const MAX_CONNECTIONS: usize = 128;
const MAX_FORM_BYTES: usize = 4 << 10;
/// While the console is open, the ledger is verified this often.
const VERIFY_EVERY: SignedDuration = SignedDuration::from_hours(1);
const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub struct Console {
    connections: Arc<Semaphore>,
    verification: Mutex<Verification>,
}

impl Default for Console {
    fn default() -> Self {
        Self { connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)), verification: Mutex::default() }
    }
}

type Page = Result<Response, Failure>;

pub fn routes() -> Router<&'static Site> {
    macro_rules! asset {
        ($name:literal, $kind:literal) => {
            get(async || ([(CONTENT_TYPE, $kind)], include_str!(concat!("../../../../templates/console/", $name))))
        };
    }
    Router::new()
        .route("/", get(async || Redirect::to(access::DOOR)))
        .route("/console/", get(async || Redirect::to(access::DOOR)))
        .route(access::DOOR, get(access::door).post(access::sign_in))
        .route("/console/style.css", asset!("style.css", "text/css; charset=utf-8"))
        .route("/console/live.js", asset!("live.js", "text/javascript; charset=utf-8"))
        .route("/console/icon.svg", asset!("icon.svg", "image/svg+xml"))
        .route("/console/{scope}/", get(calls))
        .route("/console/{scope}/host", get(host))
        .route("/console/{scope}/upstreams", get(upstreams))
        .route("/console/{scope}/safeguards", get(safeguards))
        .route("/console/{scope}/act", post(act))
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .layer(middleware::map_response(guard))
}

async fn guard(mut response: Response) -> Response {
    let guards = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (X_FRAME_OPTIONS, "DENY"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    response.headers_mut().extend(guards.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// The templates escape markup. What could hide or reorder text is escaped here, in the whole page at once.
fn render(page: &impl Template) -> Response {
    match page.render() {
        Ok(html) => Html(crate::text::printable_lines(&html)).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

/// Asks core, and takes the one answer that fits.
macro_rules! ask {
    ($owner:expr, $question:expr => $answer:ident) => {
        match $owner.ask($question).await {
            Ok(Answer::$answer(answer)) => Ok(answer),
            Ok(_) => Err(Failure::from("core answered another question".to_owned())),
            Err(failure) => Err(failure),
        }
    };
}

/// What came of the action that led to this page.
#[derive(Deserialize)]
struct After {
    #[serde(default)]
    did: String,
}

async fn frame(owner: &Owner, tab: &'static str, did: &str) -> Result<Frame, Failure> {
    let glance = ask!(owner, ConsoleAsk::Glance => Glance)?;
    let verification = owner.site.console.verification.lock().clone();
    if verification.last.as_ref().is_none_or(|(at, _)| Timestamp::now().duration_since(*at).abs() > VERIFY_EVERY) {
        verify(owner.clone());
    }
    let verification = owner.site.console.verification.lock().clone();
    Ok(Frame { home: owner.home(), form_key: owner.form_key(), tab, notice: views::notice(did), glance, verification })
}

/// In the background, since a large ledger takes a while.
fn verify(owner: Owner) {
    let verification = &owner.site.console.verification;
    if !std::mem::replace(&mut verification.lock().running, true) {
        tokio::spawn(async move {
            let report = ask!(owner, ConsoleAsk::Verify => Verified).map_err(|failure| failure.to_string());
            *verification.lock() = Verification { running: false, last: Some((Timestamp::now(), report)) };
        });
    }
}

async fn calls(owner: Owner, Query(after): Query<After>, Query(filters): Query<Filters>) -> Page {
    let frame = frame(&owner, "calls", &after.did).await?;
    let question = ConsoleAsk::Activity { filter: filters.for_ledger(), before: filters.before };
    // Held calls must show even when the ledger cannot be read.
    let activity = ask!(owner, question => Activity).map_err(|failure| failure.to_string());
    Ok(render(&views::Calls::new(frame, filters, activity)))
}

async fn host(owner: Owner) -> Page {
    let overview = ask!(owner, ConsoleAsk::Overview => Overview).map_err(|failure| failure.to_string());
    Ok(render(&views::Host::new(frame(&owner, "host", "").await?, overview)))
}

async fn upstreams(owner: Owner, Query(after): Query<After>) -> Page {
    let frame = frame(&owner, "upstreams", &after.did).await?;
    let pins = ask!(owner, ConsoleAsk::Pins => Pins).map_err(|failure| failure.to_string());
    Ok(render(&views::Upstreams { frame, pins }))
}

async fn safeguards(owner: Owner) -> Page {
    Ok(render(&views::Safeguards { frame: frame(&owner, "safeguards", "").await? }))
}

#[derive(Deserialize)]
struct Act {
    #[serde(default)]
    key: String,
    action: Action,
    #[serde(default)]
    id: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Action {
    Approve,
    Deny,
    AcceptPin,
    Verify,
    SignOut,
}

async fn act(owner: Owner, Form(Act { key, action, id }): Form<Act>) -> Page {
    owner.check_form_key(&key)?;
    let next = match action {
        Action::Approve | Action::Deny => {
            let approve = action == Action::Approve;
            match owner.ask(ConsoleAsk::Decide { id, approve }).await? {
                Answer::Done if approve => "?did=approve",
                Answer::Done => "?did=deny",
                _ => "?did=nothing",
            }
        }
        Action::AcceptPin => {
            let pins = ask!(owner, ConsoleAsk::Pins => Pins)?;
            // Only the very version that was shown.
            let shown = pins
                .into_iter()
                .find(|pin| views::pin_id(pin) == id)
                .and_then(|pin| Some(PinChoice { hash: pin.pending?.hash, upstream: pin.upstream, name: pin.name }));
            match shown {
                Some(choice) => owner.ask(ConsoleAsk::AcceptPin(choice)).await.map(|_| "upstreams?did=accept")?,
                None => "upstreams?did=nothing",
            }
        }
        Action::Verify => {
            owner.ask(ConsoleAsk::Glance).await?;
            verify(owner.clone());
            "safeguards"
        }
        Action::SignOut => return owner.sign_out().await,
    };
    Ok(Redirect::to(&format!("{}{next}", owner.home())).into_response())
}
