//! What we need to know of a client's message, read without building its body.
//!
//! Core gets a line that is put together again from the parts that were looked at, so it judges the very message
//! that the headers were checked against. Of duplicate keys the last counts, here as there.

use std::borrow::Cow;
use std::fmt;

use axum::http::StatusCode;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::reply::Refusal;
use crate::mcp::era::{CAPABILITIES_KEY, VERSION_KEY};
use crate::mcp::message::Message;
use crate::mcp::{self, ErrorData, Object};

const MAX_BATCH: usize = 32;
/// An id, a method or a version that is longer is none.
const MAX_SCALAR_BYTES: usize = 4 << 10;
const USUAL_HEAD_BYTES: usize = 128;

pub struct Envelope<'a> {
    /// Of a request or a response.
    pub id: Option<Value>,
    /// Of a request or a notification.
    pub method: Option<String>,
    /// `params`, `result` or `error`.
    payload: (&'static str, &'a str),
    /// What `Mcp-Name` must repeat.
    pub name: Option<&'a RawValue>,
    pub arguments: Option<&'a RawValue>,
    /// The protocol version, whether there are capabilities, and the progress token.
    pub meta: Object,
    /// The request that a cancellation names.
    pub cancels: Option<Value>,
}

pub struct Post<'a> {
    pub messages: Vec<Envelope<'a>>,
    pub is_batch: bool,
}

pub fn read(body: &[u8]) -> Result<Post<'_>, Refusal> {
    let text = std::str::from_utf8(body).map_err(no_json)?.trim_start_matches('\u{feff}').trim_ascii();
    if !text.starts_with('[') {
        return Ok(Post { messages: vec![Envelope::read(text)?], is_batch: false });
    }
    // Counted first, which takes no memory.
    if !(1..=MAX_BATCH).contains(&serde_json::from_str::<Vec<IgnoredAny>>(text).map_err(no_json)?.len()) {
        return Err(Refusal::new(StatusCode::BAD_REQUEST, format!("a batch must have 1 to {MAX_BATCH} messages")));
    }
    let batch: Vec<&RawValue> = serde_json::from_str(text).map_err(no_json)?;
    Ok(Post { messages: batch.iter().map(|it| Envelope::read(it.get())).collect::<Result<_, _>>()?, is_batch: true })
}

fn no_json(error: impl fmt::Display) -> Refusal {
    ErrorData::parse_error(format!("cannot read the JSON: {error}"), None).into()
}

impl<'a> Envelope<'a> {
    fn read(json: &'a str) -> Result<Self, Refusal> {
        const KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
        let parts = pick(json, KEYS).map_err(no_json)?;
        let outline = KEYS.into_iter().zip(parts).filter_map(|(key, part)| Some((key, shell(part?))));
        let [.., params, result, error] = parts;
        let object =
            |part: Option<&'a RawValue>| part.map(RawValue::get).filter(|it| it.starts_with('{')).unwrap_or("{}");
        let (id, method, payload) = match Message::try_from(Value::from_iter(outline))? {
            Message::Request { id, method, .. } => (Some(id), Some(method), ("params", object(params))),
            Message::Notification { method, .. } => (None, Some(method), ("params", object(params))),
            Message::Response { id, answer: Ok(_) } => (Some(id), None, ("result", object(result))),
            Message::Response { id, answer: Err(_) } => (Some(id), None, ("error", object(error))),
        };
        let name_key = match method.as_deref().unwrap_or_default() {
            "tools/call" | "prompts/get" => Some("name"),
            "resources/read" | "resources/subscribe" | "resources/unsubscribe" => Some("uri"),
            "tasks/get" | "tasks/update" | "tasks/cancel" => Some("taskId"),
            _ => None,
        };
        let keys = [name_key.unwrap_or("name"), "arguments", "_meta", "requestId"];
        let [name, arguments, meta, request] =
            pick(object(params.filter(|_| method.is_some())), keys).map_err(no_json)?;
        const META_KEYS: [&str; 3] = [VERSION_KEY, CAPABILITIES_KEY, "progressToken"];
        let meta = pick(object(meta), META_KEYS).map_err(no_json)?;
        let meta = META_KEYS.into_iter().zip(meta).filter_map(|(key, part)| Some((key.to_owned(), shell(part?))));
        let cancels = request.filter(|_| id.is_none() && method.as_deref() == Some("notifications/cancelled"));
        let (name, cancels) = (name.filter(|_| name_key.is_some()), cancels.map(shell));
        Ok(Self { id, method, payload, name, arguments, meta: meta.collect(), cancels })
    }

    /// The id, if this is a request.
    pub fn request_id(&self) -> Option<&Value> {
        self.method.as_ref().and(self.id.as_ref())
    }

    pub fn line(&self) -> Vec<u8> {
        let (key, payload) = self.payload;
        let mut line = Vec::with_capacity(USUAL_HEAD_BYTES + payload.len());
        line.extend_from_slice(br#"{"jsonrpc":"2.0""#);
        if let Some(id) = &self.id {
            line.extend_from_slice(br#","id":"#);
            let _ = serde_json::to_writer(&mut line, id);
        }
        if let Some(method) = &self.method {
            line.extend_from_slice(br#","method":"#);
            let _ = serde_json::to_writer(&mut line, method);
        }
        [",\"", key, "\":"].iter().for_each(|piece| line.extend_from_slice(piece.as_bytes()));
        // In JSON that has been read, a line break can only be space between values.
        let mut copied = 0;
        for at in memchr::memchr_iter(b'\n', payload.as_bytes()).chain([payload.len()]) {
            line.extend_from_slice(&payload.as_bytes()[copied..at]);
            copied = at + 1;
        }
        line.push(b'}');
        line
    }
}

/// A small scalar as it is, an object as an empty one, and anything else as a list, which no field may be.
fn shell(part: &RawValue) -> Value {
    match part.get().as_bytes() {
        [b'{', ..] => json!({}),
        scalar if scalar.len() <= MAX_SCALAR_BYTES => mcp::json::parse(scalar).unwrap_or(json!([])),
        _ => json!([]),
    }
}

/// These members of a JSON value, in one pass. What is no object has none.
pub fn pick<'a, const N: usize>(json: &'a str, keys: [&str; N]) -> serde_json::Result<[Option<&'a RawValue>; N]> {
    if !json.starts_with('{') {
        return serde_json::from_str(json).map(|IgnoredAny| [None; N]);
    }
    let mut source = serde_json::Deserializer::from_str(json);
    let picked = source.deserialize_map(Picker(keys))?;
    source.end().map(|()| picked)
}

/// Borrowed, unless it has escapes.
#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

struct Picker<'k, const N: usize>([&'k str; N]);

impl<'de, const N: usize> Visitor<'de> for Picker<'_, N> {
    type Value = [Option<&'de RawValue>; N];

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Self::Value, A::Error> {
        let mut picked = [None; N];
        while let Some((Key(key), value)) = source.next_entry::<_, &RawValue>()? {
            if let Some(at) = self.0.iter().position(|wanted| *wanted == key) {
                picked[at] = Some(value);
            }
        }
        Ok(picked)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::mcp::message;

    fn as_core_reads(line: &[u8]) -> Option<Message> {
        Message::try_from(message::parse(line).ok()?).ok()
    }

    /// An object with these members in any order, some twice, and line breaks between them.
    fn object(members: Vec<BoxedStrategy<String>>) -> impl Strategy<Value = String> {
        let member = (prop::strategy::Union::new(members), "[ \r\n]{0,2}").prop_map(|(it, space)| it + &space);
        prop::collection::vec(member, 0..8).prop_map(|members| format!("{{{}}}", members.join(",")))
    }

    fn member(key: &'static str, value: impl Strategy<Value = String> + 'static) -> BoxedStrategy<String> {
        (key, value).prop_map(|(key, value)| format!("\"{key}\":\n{value}")).boxed()
    }

    fn message() -> impl Strategy<Value = String> {
        let params = object(vec![member(r"name|Name|n\\u0061me", r#""[ab]"|"\\n"|1|\[\]"#)]);
        let members = vec![
            member("jsonrpc", r#""2\.0""#),
            member("id", r#"[1-9]|1\.50|"\\u0061"|null"#),
            member(r"method|Method|m\\u0065thod", r#""tools/call"|"tools/call"|"ping"|7"#),
            member("params|params|result|error", prop_oneof![4 => params, 1 => r"null|\[\]"]),
        ];
        object(members)
    }

    proptest! {
        #![proptest_config(crate::seeded(4096))]

        #[test]
        fn core_gets_one_line_with_what_was_checked(body in message()) {
            let expected = as_core_reads(body.as_bytes());
            let Ok(post) = read(body.as_bytes()) else {
                prop_assert!(expected.is_none());
                return Ok(());
            };
            let (envelope, line) = (&post.messages[0], post.messages[0].line());
            prop_assert!(!line.contains(&b'\n'));
            prop_assert_eq!(&as_core_reads(&line), &expected);
            if let Some(Message::Request { method, params, .. }) = expected && method == "tools/call" {
                prop_assert_eq!(envelope.name.map(shell), params.get("name").cloned());
            }
        }
    }

    #[test]
    fn a_second_message_cannot_ride_along() {
        let ping = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
        assert!(read(format!("\u{feff}{ping}\r\n").as_bytes()).is_ok());
        for body in [format!("{ping}\n{ping}"), ping.replace("ping", "pi\nng"), "[]".into(), String::new()] {
            assert!(read(body.as_bytes()).is_err(), "{body}");
        }
    }
}
