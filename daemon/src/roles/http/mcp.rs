//! `/mcp`: the streamable HTTP transport, with sessions for the legacy era and without for the modern one.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::header::ALLOW;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use rmcp::transport::common::http_header::HEADER_SESSION_ID;
use tokio::time::{Instant, timeout_at};

use super::Site;
use super::agreement::{self, Accepts};
use super::bearer::{self, Bearer};
use super::envelope::{self, Post};
use super::line::{Event, Line};
use super::reply::{self, Form, Refusal};
use crate::mcp::lines::Receipt;
use crate::mcp::{MAX_MESSAGE_BYTES, era};

/// A body up to this size waits for no share of its token's uploads.
const SMALL_BODY_BYTES: usize = 64 << 10;
/// A body has this long, and a second more for each `SLOWEST_BYTES_PER_SECOND` that it brings.
const BODY_PATIENCE: Duration = Duration::from_secs(15);
const SLOWEST_BYTES_PER_SECOND: f64 = 32_768.0;

pub async fn post(State(site): State<&'static Site>, request: Request) -> Result<Response, Refusal> {
    let (request, body) = request.into_parts();
    let bearer = bearer::admit(site, &request).await?;
    agreement::check_content_type(&request.headers)?;
    let accepts = Accepts::of(&request.headers)?;
    let (body, receipt) = read_body(body, &bearer).await?;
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
    receipt: Option<Receipt>,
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
        let events = lease.line().ok_or_else(Refusal::bad_token)?.send(messages, accepts.stream, receipt).await;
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

/// The body, and its share of the token's uploads.
async fn read_body(body: Body, bearer: &Bearer) -> Result<(Vec<u8>, Option<Receipt>), Refusal> {
    let too_large = || {
        let problem = format!("the message is larger than the limit of {} MiB", MAX_MESSAGE_BYTES >> 20);
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, problem)
    };
    let declared = body.size_hint().exact().map(|size| size.try_into().unwrap_or(usize::MAX));
    let most =
        Some(declared.unwrap_or(MAX_MESSAGE_BYTES)).filter(|it| *it <= MAX_MESSAGE_BYTES).ok_or_else(too_large)?;
    let (mut chunks, mut bytes, mut share) = (body.into_data_stream(), Vec::new(), None);
    let mut started = Instant::now();
    while Some(bytes.len()) != declared {
        let deadline = started + BODY_PATIENCE + Duration::from_secs_f64(bytes.len() as f64 / SLOWEST_BYTES_PER_SECOND);
        let chunk = match timeout_at(deadline, chunks.next()).await {
            Ok(Some(Ok(chunk))) if bytes.len() + chunk.len() > most => return Err(too_large()),
            Ok(Some(Ok(chunk))) => chunk,
            Ok(None) => break,
            Ok(Some(Err(error))) => return Err(Refusal::new(StatusCode::BAD_REQUEST, error.to_string())),
            Err(_) => return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
        };
        if share.is_none() && bytes.len() + chunk.len() > SMALL_BODY_BYTES {
            share = bearer.uploads.clone().acquire_many_owned(most as u32).await.ok();
            bytes.reserve_exact(declared.unwrap_or(0).saturating_sub(bytes.len()));
            started = Instant::now();
        }
        bytes.extend_from_slice(&chunk);
    }
    // Small bodies count from here on, so that they cannot pile up before a core that is not reading.
    let share = match share {
        None => bearer.uploads.clone().acquire_many_owned(bytes.len().max(1 << 10) as u32).await.ok(),
        share => share,
    };
    Ok((bytes, Some(Box::new(share))))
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
