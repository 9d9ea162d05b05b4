//! What a request's headers say, and whether its body agrees.

use axum::http::header::{ACCEPT, CONTENT_ENCODING, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use rmcp::model::ProtocolVersion;
use rmcp::transport::common::http_header::*;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::envelope::Envelope;
use super::pick::pick;
use super::refusal::Refusal;
use crate::gateway::http::protocol::HeaderParams;
use crate::mcp::ErrorData;
use crate::mcp::era::{self, Client, VERSION_KEY};
use crate::text::clip;

/// The forms in which a client takes its reply.
#[derive(Clone, Copy)]
pub struct Accepts {
    pub json: bool,
    pub stream: bool,
}

impl Accepts {
    pub fn of(headers: &HeaderMap) -> Result<Self, Refusal> {
        let accepts = |wanted: [&str; 3]| {
            let listed = headers.get_all(ACCEPT).iter().flat_map(|it| it.to_str().unwrap_or_default().split(','));
            !headers.contains_key(ACCEPT)
                || listed.map(media_type).any(|listed| wanted.iter().any(|it| it.eq_ignore_ascii_case(listed)))
        };
        let json = accepts([JSON_MIME_TYPE, "application/*", "*/*"]);
        let stream = accepts([EVENT_STREAM_MIME_TYPE, "text/*", "*/*"]);
        let neither = || Refusal::new(StatusCode::NOT_ACCEPTABLE, "accept application/json and text/event-stream");
        (json || stream).then_some(Self { json, stream }).ok_or_else(neither)
    }
}

fn media_type(value: &str) -> &str {
    value.split(';').next().unwrap_or_default().trim()
}

pub fn check_content_type(headers: &HeaderMap) -> Result<(), Refusal> {
    let given = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_plain = headers.get(CONTENT_ENCODING).is_none_or(|it| it.as_bytes().eq_ignore_ascii_case(b"identity"));
    if media_type(given).eq_ignore_ascii_case(JSON_MIME_TYPE) && is_plain {
        return Ok(());
    }
    Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the body as application/json, uncompressed"))
}

fn mismatch(problem: String) -> ErrorData {
    ErrorData::header_mismatch(problem, None)
}

/// A proxy might go by another copy of a header than we do, so there may be only one.
pub fn sole<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, ErrorData> {
    let mut values = headers.get_all(name).iter();
    match (values.next().map(|value| value.to_str()).transpose(), values.next()) {
        (Ok(value), None) => Ok(value),
        _ => Err(mismatch(format!("the header {name} must be sent once, in ASCII"))),
    }
}

/// The revision that the headers name.
pub fn version(headers: &HeaderMap) -> Result<Option<&'static ProtocolVersion>, ErrorData> {
    let Some(named) = sole(headers, HEADER_MCP_PROTOCOL_VERSION)? else { return Ok(None) };
    let known = ProtocolVersion::KNOWN_VERSIONS.iter().find(|version| version.as_str() == named);
    known.map(Some).ok_or_else(|| {
        let named = ProtocolVersion::deserialize(json!(named)).unwrap_or_default();
        ErrorData::unsupported_protocol_version(named, ProtocolVersion::KNOWN_VERSIONS)
    })
}

/// Whether the message belongs to the era without sessions, once its headers are found to agree with it.
pub fn is_modern(headers: &HeaderMap, message: &Envelope, params: &HeaderParams) -> Result<bool, ErrorData> {
    let in_header = sole(headers, HEADER_MCP_PROTOCOL_VERSION)?;
    let modern = match message.meta.get(VERSION_KEY) {
        Some(in_body) if in_header != in_body.as_str() && (in_header.is_some() || !is_legacy(in_body)) => {
            return Err(mismatch(format!(
                "the header {HEADER_MCP_PROTOCOL_VERSION} must be {in_body}, as in the body"
            )));
        }
        Some(_) => Client::from_meta(&message.meta)?.is_some(),
        // The handshake is where a version is agreed on, whatever the header proposes.
        None if message.method.as_deref() == Some("initialize") => false,
        None => match version(headers)?.is_some_and(|version| !version.has_initialize()) {
            true if message.request_id().is_some() => return Err(era::missing_meta()),
            modern => modern,
        },
    };
    let required = modern && message.request_id().is_some();
    let agrees = |name: &str, in_body| agrees(name, sole(headers, name)?, in_body, required);
    agrees(HEADER_MCP_METHOD, message.method.as_deref().map(Value::from))?;
    let Some(name) = message.name.map(scalar) else { return Ok(modern) };
    let of_tool = name.as_ref().and_then(Value::as_str).filter(|_| message.method.as_deref() == Some("tools/call"));
    for param in of_tool.and_then(|tool| params.get(tool)).into_iter().flatten() {
        let argument = param.path.iter().fold(message.arguments, |within, key| pick(within?.get(), [key]).ok()?[0]);
        agrees(&format!("{HEADER_MCP_PARAM_PREFIX}{}", param.header), argument.and_then(scalar))?;
    }
    agrees(HEADER_MCP_NAME, name).map(|()| modern)
}

fn is_legacy(version: &Value) -> bool {
    ProtocolVersion::KNOWN_VERSIONS.iter().any(|known| version == known.as_str() && known.has_initialize())
}

/// A string, a number or a truth value: what a header can repeat.
fn scalar(json: &RawValue) -> Option<Value> {
    crate::mcp::json::parse(Some(json.get()).filter(|it| !it.starts_with(['{', '[', 'n']))?.as_bytes()).ok()
}

fn agrees(name: &str, in_header: Option<&str>, in_body: Option<Value>, required: bool) -> Result<(), ErrorData> {
    let Some(in_header) = in_header else {
        let missing = || Err(mismatch(format!("the header {name} is missing")));
        return if required && in_body.is_some() { missing() } else { Ok(()) };
    };
    let same = match (decoded(in_header), in_body) {
        (Some(header), Some(Value::String(body))) => header == body,
        (Some(header), Some(Value::Number(body))) => whole(&header) == whole(body.as_str()),
        (Some(header), Some(Value::Bool(body))) => header.parse() == Ok(body),
        _ => false,
    };
    let differs = || mismatch(format!("the header {name} says {:?}, and the body does not", clip(in_header, 100)));
    same.then_some(()).ok_or_else(differs)
}

fn decoded(value: &str) -> Option<String> {
    match value.strip_prefix(BASE64_HEADER_PREFIX).and_then(|rest| rest.strip_suffix(BASE64_HEADER_SUFFIX)) {
        Some(encoded) => String::from_utf8(base64::prelude::BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(value.into()),
    }
}

/// `42.0` is `42`.
fn whole(number: &str) -> &str {
    let split = number.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    split.map_or(number, |(whole, _)| whole)
}
