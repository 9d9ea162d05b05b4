//! What we need to know of a client's message, read without building its body.
//!
//! Core gets the message as it came. Of duplicate keys the last counts, here as there, so it judges the very message
//! that the headers were checked against.

use std::fmt;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::pick::{Picked, pick, pick_within};
use super::refusal::Refusal;
use crate::mcp::era::{CAPABILITIES_KEY, VERSION_KEY};
use crate::mcp::message::{self, MAX_BATCH, Message};
use crate::mcp::{self, ErrorData, Object, object};

/// An id, a method or a version that is longer is none.
const MAX_SCALAR_BYTES: usize = 4 << 10;

pub struct Envelope<'a> {
    /// Of a request or a response.
    pub id: Option<Value>,
    /// Of a request or a notification.
    pub method: Option<String>,
    json: &'a str,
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
        return Err(message::bad_batch().into());
    }
    let batch: Vec<&RawValue> = serde_json::from_str(text).map_err(no_json)?;
    Ok(Post { messages: batch.iter().map(|it| Envelope::read(it.get())).collect::<Result<_, _>>()?, is_batch: true })
}

fn no_json(error: impl fmt::Display) -> Refusal {
    ErrorData::parse_error(format!("cannot read the JSON: {error}"), None).into()
}

impl<'a> Envelope<'a> {
    fn read(json: &'a str) -> Result<Self, Refusal> {
        const KEYS: [&str; 5] = ["jsonrpc", "id", "method", "result", "error"];
        const PARAMS: [&str; 6] = ["name", "uri", "taskId", "arguments", "_meta", "requestId"];
        let Picked { members, inner, .. } = pick_within(json, KEYS, ("params", PARAMS)).map_err(no_json)?;
        let (params_shell, params) = inner.unwrap_or_default();
        let outline = KEYS.into_iter().zip(members).filter_map(|(key, part)| Some((key, shell(part?))));
        let (id, method) = match Message::try_from(Value::from_iter(outline.chain([("params", params_shell)])))? {
            Message::Request { id, method, .. } => (Some(id), Some(method)),
            Message::Notification { method, .. } => (None, Some(method)),
            Message::Response { id, .. } => (Some(id), None),
        };
        let [name, uri, task, arguments, meta, request] = if method.is_some() { params } else { Default::default() };
        let name = match method.as_deref().unwrap_or_default() {
            "tools/call" | "prompts/get" => name,
            "resources/read" | "resources/subscribe" | "resources/unsubscribe" => uri,
            "tasks/get" | "tasks/update" | "tasks/cancel" => task,
            _ => None,
        };
        const META_KEYS: [&str; 3] = [VERSION_KEY, CAPABILITIES_KEY, "progressToken"];
        let meta = pick(meta.map_or("{}", RawValue::get), META_KEYS).map_err(no_json)?;
        let meta = META_KEYS.into_iter().zip(meta).filter_map(|(key, part)| Some((key.to_owned(), shell(part?))));
        let cancels = request.filter(|_| id.is_none() && method.as_deref() == Some(message::CANCELLED));
        Ok(Self { id, method, json, name, arguments, meta: meta.collect(), cancels: cancels.map(shell) })
    }

    /// The id, if this is a request.
    pub fn request_id(&self) -> Option<&Value> {
        self.method.as_ref().and(self.id.as_ref())
    }

    pub fn line(&self) -> Vec<u8> {
        if let Some(request) = &self.cancels {
            // We act on it, so core must too, whatever else it holds.
            return message::request(None, message::CANCELLED, &object! {"requestId": request});
        }
        // With room for the line's end.
        let mut line = Vec::with_capacity(self.json.len() + 1);
        // In JSON that has been read, a line break can only be space between values.
        line.extend_from_slice(self.json.as_bytes());
        memchr::memchr_iter(b'\n', self.json.as_bytes()).for_each(|at| line[at] = b' ');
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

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
            member("params|params|result|error", prop_oneof![4 => params, 1 => r"null|\[\]|7|true"]),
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
