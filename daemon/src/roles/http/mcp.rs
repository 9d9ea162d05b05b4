//! `/mcp`: the streamable HTTP transport, with sessions for the legacy era and without for the modern one.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::ALLOW;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use rmcp::transport::common::http_header::HEADER_SESSION_ID;

use super::Site;
use super::agreement::{self, Accepts};
use super::bearer::{self, Bearer};
use super::envelope::{self, Post};
use super::line::{Event, Line};
use super::refusal::Refusal;
use super::reply::{self, Form};
use super::upload::Upload;
use crate::mcp::era;
use crate::mcp::lines::Receipt;

pub const PATH: &str = "/mcp";

pub async fn post(State(site): State<&'static Site>, request: Request) -> Result<Response, Refusal> {
    let (request, body) = request.into_parts();
    let upload = Upload::new(body);
    let bearer = bearer::admit(site, &request).await?;
    agreement::check_content_type(&request.headers)?;
    let accepts = Accepts::of(&request.headers)?;
    let (body, receipt) = upload.read(&bearer.uploads).await?;
    let post = envelope::read(&body)?;
    let id = post.messages.first().filter(|_| !post.is_batch).and_then(|message| message.request_id().cloned());
    let sent = send(site, bearer, &request.headers, accepts, &post, receipt).await;
    drop(post);
    drop(body);
    Ok(sent.map_err(|refusal| refusal.answering(id.as_ref()))?.await)
}

type Answering = futures_util::future::BoxFuture<'static, Response>;

/// Hands the messages to core, and gives the work of answering, which no longer needs the body.
async fn send(
    site: &'static Site,
    bearer: Arc<Bearer>,
    headers: &HeaderMap,
    accepts: Accepts,
    Post { messages, is_batch }: &Post<'_>,
    receipt: Receipt,
) -> Result<Answering, Refusal> {
    let (params, mut form) = (bearer.header_params(), Form { accepts, is_batch: *is_batch, is_modern: false });
    for message in messages {
        form.is_modern |= agreement::is_modern(headers, message, &params)?;
    }
    let accepted = || Box::pin(async { StatusCode::ACCEPTED.into_response() });
    let requests = || messages.iter().filter(|message| message.request_id().is_some());
    let initializes = requests().any(|request| request.method.as_deref() == Some("initialize"));
    if *is_batch && (form.is_modern || initializes) {
        let problem = format!("neither `initialize` nor a message of revision {} may be in a batch", era::MODERN);
        return Err(Refusal::new(StatusCode::BAD_REQUEST, problem));
    }
    if form.is_modern {
        // Without sessions, a notification or a response can refer to nothing.
        if requests().next().is_none() {
            return Ok(accepted());
        }
        let lease = bearer.lease(site).await?;
        let events = lease.line.send(messages, accepts.stream, receipt).await;
        return Ok(Box::pin(form.answer(events, lease)));
    }
    if initializes {
        let line = bearer.open_line(site).await?;
        let id = crate::text::random_hex(16).map_err(|error| error.to_string())?;
        let mut events = line.send(messages, false, receipt).await;
        return Ok(Box::pin(async move {
            match events.recv().await {
                Some(Event::Reply(reply, None)) => {
                    bearer.sessions.lock().insert(id.clone(), Arc::new(line));
                    ([(HEADER_SESSION_ID, id)], form.single(reply, None)).into_response()
                }
                Some(Event::Reply(reply, error)) => form.single(reply, error),
                _ => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            }
        }));
    }
    let id = agreement::sole(headers, HEADER_SESSION_ID)?.ok_or_else(|| {
        let problem = format!("send the {HEADER_SESSION_ID} that `initialize` gave, or speak revision {}", era::MODERN);
        Refusal::new(StatusCode::BAD_REQUEST, problem)
    })?;
    let events = bearer.session(site, id).await?.send(messages, accepts.stream, receipt).await;
    Ok(if requests().next().is_none() { accepted() } else { Box::pin(form.answer(events, ())) })
}

/// GET opens a legacy session's stream for what belongs to no request.
pub async fn listen(State(site): State<&'static Site>, request: Request) -> Result<Response, Refusal> {
    let request = request.into_parts().0;
    let Some(line) = named_session(site, &request).await?.filter(|_| request.method == Method::GET) else {
        return Ok(only_post());
    };
    if !Accepts::of(&request.headers)?.stream {
        return Err(Refusal::new(StatusCode::NOT_ACCEPTABLE, "accept text/event-stream"));
    }
    Ok(reply::event_stream(Vec::new(), line.listen(), ()))
}

pub async fn delete(State(site): State<&'static Site>, request: Request) -> Result<Response, Refusal> {
    let Some(line) = named_session(site, &request.into_parts().0).await? else { return Ok(only_post()) };
    line.close();
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn named_session(site: &Site, request: &axum::http::request::Parts) -> Result<Option<Arc<Line>>, Refusal> {
    let bearer = bearer::admit(site, request).await?;
    let is_modern = agreement::version(&request.headers)?.is_some_and(|version| !version.has_initialize());
    match agreement::sole(&request.headers, HEADER_SESSION_ID)?.filter(|_| !is_modern) {
        Some(id) => bearer.session(site, id).await.map(Some),
        None => Ok(None),
    }
}

fn only_post() -> Response {
    let problem = format!("without an {HEADER_SESSION_ID}, this address takes only POST");
    ([(ALLOW, "POST")], Refusal::new(StatusCode::METHOD_NOT_ALLOWED, problem)).into_response()
}
