//! The one path by which a request reaches the controller's API.

pub(crate) mod names;
pub(crate) mod quirks;
pub(crate) mod reply;
pub(crate) mod request;

use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::reply::Rows;
use self::request::{ApiRequest, Body};
use crate::catalog::describe::UNSERVED;
use crate::catalog::table::Paging;
use crate::protocol::{Cause, Failure, Reply};
use crate::signin::{Connection, Ticket};
use crate::transport::{Request, Response};

const PAGE_ROWS: usize = 500;
const PAGES_AT_ONCE: usize = 4;

#[derive(Deserialize)]
struct Page<T> {
    data: Option<Vec<T>>,
    meta: Meta,
}

#[derive(Deserialize)]
struct Meta {
    pagination: Pagination,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Pagination {
    offset: usize,
    total_count: usize,
}

impl Ticket {
    fn build(&self, request: &ApiRequest) -> Request {
        let bare = Request::new(request.method.clone(), self.controller.url(&request.path)).query(&request.query);
        let built = request.headers.iter().fold(self.session.attach(bare), |to, (name, value)| to.header(name, value));
        match &request.body {
            Body::None => built,
            Body::Json(body) => built.json(body),
            Body::Text(text) => built.body("text/plain", text.clone()),
        }
    }
}

impl Connection {
    /// The controller says 401 both for a dead session and for a missing permission, so a 401 is followed by asking
    /// whether the session lives. Only a dead one leads to a new login, and only to one.
    pub(crate) async fn read(&self, request: &ApiRequest) -> Result<Response, Failure> {
        let mut ticket = self.ticket(None).await?;
        let mut response = ticket.controller.http.send_patiently(ticket.build(request)).await?;
        if response.status == StatusCode::UNAUTHORIZED && !ticket.controller.accepts(&ticket.session).await? {
            ticket = self.ticket(Some(&ticket.session)).await?;
            response = ticket.controller.http.send_patiently(ticket.build(request)).await?;
            if response.status == StatusCode::UNAUTHORIZED && !ticket.controller.accepts(&ticket.session).await? {
                return Err(self.advise(Cause::SignIn.because("the controller refuses even a new session"), true));
            }
        }
        self.accept(request, response)
    }

    /// Sends a change exactly once. Since it cannot be repeated after a 401, the session is proved first, unless a
    /// read has `just_proved` it.
    pub(crate) async fn change(&self, request: &ApiRequest, just_proved: bool) -> Result<Response, Failure> {
        let mut ticket = self.ticket(None).await?;
        if !just_proved && !ticket.controller.accepts(&ticket.session).await? {
            ticket = self.ticket(Some(&ticket.session)).await?;
        }
        let response = ticket.controller.http.send_once(&ticket.build(request)).await.map_err(|failure| {
            if failure.cause == Cause::OutcomeUnknown { outcome_unknown(&failure.message) } else { failure }
        })?;
        if response.status == StatusCode::UNAUTHORIZED && !ticket.controller.accepts(&ticket.session).await? {
            return Err(Cause::SignIn.because("the login expired just now and nothing was changed; call again"));
        }
        self.accept(request, response)
    }

    /// Asks the controller, so it proves the session.
    pub(crate) async fn whoami(&self) -> Reply {
        let identity = self.read(&ApiRequest::of("getCurrentIdentity", json!({}))?).await?.json();
        Ok(json!({
            "network": self.name,
            "controller": self.profile.controller,
            "mode": self.profile.mode,
            "signedIn": true,
            "identity": identity["data"]["name"],
            "admin": identity["data"]["isAdmin"],
        }))
    }

    fn accept(&self, request: &ApiRequest, response: Response) -> Result<Response, Failure> {
        if response.status.is_success() {
            return Ok(response);
        }
        let (op, error) = (request.op, &response.json()["error"]);
        let said = explanation(response.status, error);
        Err(match response.status.as_u16() {
            404 | 405 | 501 if op.unserved => Cause::Controller.because(format!("{UNSERVED} This one answered: {said}")),
            300..=399 => Cause::Controller.because("the controller answered with a redirect, which is never followed"),
            401 | 403 => Cause::Permission.because(format!(
                "the identity that manages {} is signed in but lacks permission for {}; it must be an admin or be granted \
                 that ({said})",
                self.name, op.name
            )),
            404 if op.takes_id() || op.paging == Paging::None => Cause::NotFound.because(format!("{} found nothing there: {said}", op.name)),
            429 => Cause::Busy.because(format!("the controller is busy and changed nothing; try later ({said})")),
            503 if error["code"] == "CLUSTER_NO_LEADER" => {
                Cause::Busy.because("the controller cluster has no leader, so nothing can be changed; try later")
            }
            500.. if !op.read_only => outcome_unknown(&said),
            _ => Cause::Controller.because(format!("the controller refused {}: {said}", op.name)),
        })
    }

    /// Up to `limit` rows from `offset`, in as many pages as that takes.
    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        request: &ApiRequest,
        offset: usize,
        limit: usize,
    ) -> Result<Rows<T>, Failure> {
        let mut rows = self.page(request, offset, limit.clamp(1, PAGE_ROWS)).await?;
        let (step, end) = (rows.items.len(), rows.total.min(offset.saturating_add(limit)));
        if step > 0 {
            let pages = (offset + step..end).step_by(step).map(|from| self.page(request, from, step.min(end - from)));
            let mut pages = stream::iter(pages).buffered(PAGES_AT_ONCE);
            while let Some(page) = pages.try_next().await? {
                rows.items.extend(page.items);
            }
        }
        rows.items.truncate(limit);
        Ok(rows)
    }

    async fn page<T: DeserializeOwned>(
        &self,
        request: &ApiRequest,
        offset: usize,
        limit: usize,
    ) -> Result<Rows<T>, Failure> {
        let request = request.clone().with("limit", limit).with("offset", offset);
        let Page { data, meta: Meta { pagination } } = self.read(&request).await?.parse()?;
        if pagination.offset != offset {
            return Err(Cause::Controller.because(format!(
                "the controller skips at most {} rows; narrow the list with a filter",
                pagination.offset
            )));
        }
        Ok(Rows { items: data.unwrap_or_default(), total: pagination.total_count })
    }
}

fn outcome_unknown(reason: &str) -> Failure {
    Cause::OutcomeUnknown.because(format!(
        "the change was sent once, and may or may not have been made: {reason}. Read the resource before you try again"
    ))
}

/// The controller's own words, without the values that it quotes back.
fn explanation(status: StatusCode, error: &Value) -> String {
    let cause = &error["cause"];
    let reason = cause["reason"].as_str().or(cause["message"].as_str()).or(error["causeMessage"].as_str());
    let parts = [error["code"].as_str(), error["message"].as_str(), cause["field"].as_str(), reason];
    let parts: Vec<_> =
        parts.into_iter().flatten().filter(|part| !part.is_empty()).map(|part| format!("{part:.600}")).collect();
    if parts.is_empty() { format!("HTTP {status}") } else { parts.join(": ") }
}
