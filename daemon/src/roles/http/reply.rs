//! HTTP responses: plain JSON where the reply comes first, and an event stream where something precedes it.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use rmcp::transport::common::http_header::EVENT_STREAM_MIME_TYPE;
use tokio::time::timeout;

use super::agreement::Accepts;
use super::line::{Event, Events};
use super::refusal::json;
use crate::mcp::ErrorCode;

/// Silence after which proxies and clients are shown that we are still here.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const COMMENT: Bytes = Bytes::from_static(b":\n\n");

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
