//! HTTP responses: plain JSON where the reply comes first, and an event stream where something precedes it.

use std::borrow::Cow;
use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use rmcp::transport::common::http_header::{EVENT_STREAM_MIME_TYPE, JSON_MIME_TYPE};
use serde_json::Value;
use tokio::time::timeout;

use super::agreement::Accepts;
use super::line::{Event, Events};
use crate::mcp::message::{self, Unreadable};
use crate::mcp::{ErrorCode, ErrorData};

/// Silence after which proxies and clients are shown that we are still here.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const COMMENT: Bytes = Bytes::from_static(b":\n\n");

/// An HTTP error, with a JSON-RPC error that gives the cause.
pub struct Refusal(Box<Refused>);

struct Refused {
    status: StatusCode,
    id: Value,
    error: ErrorData,
    header: Option<(HeaderName, &'static str)>,
}

impl Refusal {
    pub fn new(status: StatusCode, problem: impl Into<Cow<'static, str>>) -> Self {
        let code = if status.is_server_error() { ErrorCode::INTERNAL_ERROR } else { ErrorCode::INVALID_REQUEST };
        Self::of(status, ErrorData::new(code, problem, None))
    }

    fn of(status: StatusCode, error: ErrorData) -> Self {
        Self(Box::new(Refused { status, id: Value::Null, error, header: None }))
    }

    pub fn no_token() -> Self {
        let problem = "send `Authorization: Bearer TOKEN`; the owner makes one with `hearthgate token create AGENT`";
        Self::new(StatusCode::UNAUTHORIZED, problem).with(WWW_AUTHENTICATE, r#"Bearer realm="hearthgate""#)
    }

    pub fn bad_token() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "the token is unknown, revoked or expired")
            .with(WWW_AUTHENTICATE, r#"Bearer realm="hearthgate", error="invalid_token""#)
    }

    pub fn busy(limit: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, limit).with(RETRY_AFTER, "1")
    }

    pub fn answering(mut self, id: Option<&Value>) -> Self {
        self.0.id = id.cloned().unwrap_or_default();
        self
    }

    fn with(mut self, name: HeaderName, value: &'static str) -> Self {
        self.0.header = Some((name, value));
        self
    }
}

/// Why core could not be asked.
impl From<String> for Refusal {
    fn from(reason: String) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, reason).with(RETRY_AFTER, "1")
    }
}

impl From<ErrorData> for Refusal {
    fn from(error: ErrorData) -> Self {
        Self::of(StatusCode::BAD_REQUEST, error)
    }
}

impl From<Unreadable> for Refusal {
    fn from(Unreadable { id, error, .. }: Unreadable) -> Self {
        Self::from(error).answering(Some(&id))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Refused { status, id, error, header } = *self.0;
        let mut response = json(status, message::response(&id, &Err(error)).into());
        response.headers_mut().extend(header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

fn json(status: StatusCode, body: Bytes) -> Response {
    (status, [(CONTENT_TYPE, HeaderValue::from_static(JSON_MIME_TYPE))], Body::from(body)).into_response()
}

/// How a POST is to be answered.
#[derive(Clone, Copy)]
pub struct Form {
    pub accepts: Accepts,
    pub is_batch: bool,
    pub is_modern: bool,
}

impl Form {
    /// To a legacy client a 404 would mean that its session is gone.
    fn status(self, error: Option<ErrorCode>) -> StatusCode {
        match error {
            Some(ErrorCode::PARSE_ERROR) => StatusCode::BAD_REQUEST,
            Some(ErrorCode::METHOD_NOT_FOUND) if self.is_modern => StatusCode::NOT_FOUND,
            Some(
                ErrorCode::HEADER_MISMATCH
                | ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY
                | ErrorCode::UNSUPPORTED_PROTOCOL_VERSION,
            ) if self.is_modern => StatusCode::BAD_REQUEST,
            _ => StatusCode::OK,
        }
    }

    pub fn single(self, reply: Bytes, error: Option<ErrorCode>) -> Response {
        match self.status(error) {
            StatusCode::OK if !self.accepts.json => stream_of(Body::from(frame(reply).concat())),
            status => json(status, reply),
        }
    }

    /// `kept` lives for as long as the client waits.
    pub async fn answer(self, mut events: Events, kept: impl Send + 'static) -> Response {
        let mut early = Vec::new();
        loop {
            match timeout(KEEP_ALIVE, events.recv()).await {
                Ok(Some(Event::Reply(reply, error))) if !self.is_batch => return self.single(reply, error),
                Ok(Some(Event::Reply(reply, _))) => early.push(reply),
                Ok(Some(Event::Other(message))) => break early.push(message),
                Ok(None) if !early.is_empty() && self.accepts.json => {
                    return json(StatusCode::OK, [&b"["[..], &early.join(&b','), b"]"].concat().into());
                }
                Ok(None) | Err(_) if self.accepts.stream => break,
                // Cancelled, and so never to be answered.
                Ok(None) => return StatusCode::ACCEPTED.into_response(),
                Err(_) => {}
            }
        }
        event_stream(early, events, kept)
    }
}

fn frame(message: Bytes) -> Vec<Bytes> {
    vec![Bytes::from_static(b"event: message\ndata: "), message, Bytes::from_static(b"\n\n")]
}

pub fn event_stream(early: Vec<Bytes>, events: Events, kept: impl Send + 'static) -> Response {
    // Some clients do not see the headers before a first byte of the body.
    let opening = if early.is_empty() { vec![COMMENT] } else { early.into_iter().flat_map(frame).collect() };
    let later = stream::unfold((events, kept), async |(mut events, kept)| {
        let chunks = match timeout(KEEP_ALIVE, events.recv()).await {
            Ok(event) => match event? {
                Event::Reply(message, _) | Event::Other(message) => frame(message),
            },
            Err(_) => vec![COMMENT],
        };
        Some((stream::iter(chunks), (events, kept)))
    });
    stream_of(Body::from_stream(stream::iter(opening).chain(later.flatten()).map(Ok::<_, Infallible>)))
}

fn stream_of(body: Body) -> Response {
    let unbuffered = (HeaderName::from_static("x-accel-buffering"), "no");
    ([(CONTENT_TYPE, EVENT_STREAM_MIME_TYPE), (CACHE_CONTROL, "no-store"), unbuffered], body).into_response()
}
