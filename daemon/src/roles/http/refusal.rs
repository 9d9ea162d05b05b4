//! HTTP errors.

use std::borrow::Cow;

use axum::body::{Body, Bytes};
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use rmcp::transport::common::http_header::JSON_MIME_TYPE;
use serde_json::Value;

use crate::mcp::message::{self, Unreadable};
use crate::mcp::{ErrorCode, ErrorData};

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

pub fn json(status: StatusCode, body: Bytes) -> Response {
    (status, [(CONTENT_TYPE, HeaderValue::from_static(JSON_MIME_TYPE))], Body::from(body)).into_response()
}
