//! Looking into JSON-RPC messages without rewriting them.

use std::collections::BTreeMap;
use std::fmt;

use hyper::body::Bytes;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::lines::Line;

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const INTERNAL_ERROR: i64 = -32603;
pub const CANCELLED: &str = "notifications/cancelled";
const MAX_BATCH: usize = 1024;
const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";

/// One level of an object. Of duplicate keys the last counts.
#[derive(Default, Deserialize)]
pub struct Members<'a>(#[serde(borrow)] pub BTreeMap<String, &'a RawValue>);

impl<'a> Members<'a> {
    /// None, if it is no object.
    pub fn of(json: &'a str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }

    /// A member's JSON, unless it is absent or null.
    pub fn raw(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).map(|value| value.get()).filter(|json| *json != "null")
    }

    pub fn get<T: Deserialize<'a>>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.raw(key)?).ok()
    }

    pub fn object(&self, key: &str) -> Members<'a> {
        self.get(key).unwrap_or_default()
    }

    pub fn is_response(&self) -> bool {
        self.0.contains_key("result") || self.0.contains_key("error")
    }
}

/// The messages in a text: one, or those of a batch.
pub fn split(json: &str) -> serde_json::Result<Vec<Members<'_>>> {
    if json.starts_with('[') { serde_json::from_str(json) } else { Ok(vec![serde_json::from_str(json)?]) }
}

/// A request's id, as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Id(String);

impl Id {
    pub fn of(json: &str) -> Option<Self> {
        match json.as_bytes().first()? {
            // One spelling for each string, since a server may escape it in another way.
            b'"' => Some(Self(quoted(&serde_json::from_str::<String>(json).ok()?))),
            b'-' | b'0'..=b'9' => Some(Self(json.into())),
            _ => None,
        }
    }

    /// Some servers turn a number into a string.
    pub fn is_echoed_by(&self, other: &Self) -> bool {
        self.0.trim_matches('"') == other.0.trim_matches('"')
    }
}

/// A line from the client.
#[derive(Clone, Default)]
pub struct Outgoing {
    pub body: Bytes,
    /// Empty for a response or a batch.
    pub method: String,
    /// The requests in it.
    pub ids: Vec<Id>,
    /// The protocol version that it names itself, as modern requests do.
    pub version: Option<String>,
    /// The tool, prompt, resource or task that it is about.
    pub name: Option<String>,
    /// The request that it cancels.
    pub cancels: Option<Id>,
}

/// Read with its `params` in one pass, since they may be megabytes.
#[derive(Deserialize)]
struct UsualRequest<'a> {
    #[serde(borrow)]
    id: &'a RawValue,
    method: String,
    #[serde(borrow)]
    params: Members<'a>,
}

/// A line that cannot be sent.
pub struct Unsendable {
    /// The error to send in its place.
    pub error: String,
    /// It was the client's answer to a question, so it is the server that waits.
    pub for_server: bool,
}

impl Outgoing {
    pub fn read(line: Line) -> Result<Self, Unsendable> {
        let (bytes, code, problem) = match line {
            Line::Whole(bytes) => {
                let bytes = Bytes::from(bytes);
                let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
                match Self::new(bytes.slice_ref(json)) {
                    Ok(message) => return Ok(message),
                    Err((code, problem)) => (bytes, code, problem),
                }
            }
            Line::TooLong(ends) => {
                let limit = crate::MAX_MESSAGE_BYTES >> 20;
                (ends.into(), INVALID_REQUEST, format!("the message is larger than the limit of {limit} MiB"))
            }
        };
        let Outline { id, is_response } = Outline::of(&bytes);
        Err(Unsendable { for_server: is_response && id.is_some(), error: error(id.as_ref(), code, &problem, None) })
    }

    pub fn new(body: Bytes) -> Result<Self, (i64, String)> {
        let unreadable = |error: &dyn fmt::Display| (PARSE_ERROR, format!("cannot read the JSON: {error}"));
        let invalid = |problem: &str| (INVALID_REQUEST, problem.to_owned());
        let json = std::str::from_utf8(&body).map_err(|error| unreadable(&error))?;
        let mut outgoing = Self { body: body.clone(), ..Self::default() };
        if !outgoing.is_batch()
            && let Ok(UsualRequest { id, method, params }) = serde_json::from_str(json)
            && let Some(id) = Id::of(id.get())
        {
            outgoing.ids.push(id);
            outgoing.describe(method, &params);
            return Ok(outgoing);
        }
        let messages = split(json).map_err(|error| match serde_json::from_str::<IgnoredAny>(json) {
            Ok(_) => invalid("a message must be an object"),
            Err(_) => unreadable(&error),
        })?;
        for message in &messages {
            match (message.get::<String>("method"), message.0.get("id")) {
                (Some(_), Some(id)) => {
                    outgoing.ids.push(Id::of(id.get()).ok_or_else(|| invalid(r#""id" must be a number or a string"#))?);
                }
                (None, _) if !message.is_response() => {
                    return Err(invalid(r#"a request must have a string as its "method""#));
                }
                _ => {}
            }
        }
        match &messages[..] {
            batch if !(1..=MAX_BATCH).contains(&batch.len()) => {
                return Err(invalid(&format!("a batch must hold 1 to {MAX_BATCH} messages")));
            }
            [message] if !outgoing.is_batch() => {
                outgoing.describe(message.get("method").unwrap_or_default(), &message.object("params"))
            }
            _ => {}
        }
        Ok(outgoing)
    }

    fn describe(&mut self, method: String, params: &Members) {
        self.method = method;
        self.version = params.object("_meta").get(VERSION_KEY);
        self.cancels = params.raw("requestId").filter(|_| self.method == CANCELLED).and_then(Id::of);
        self.name = match self.method.as_str() {
            "tools/call" | "prompts/get" => params.get("name"),
            "resources/read" | "resources/subscribe" | "resources/unsubscribe" => params.get("uri"),
            "tasks/get" | "tasks/update" | "tasks/cancel" => params.get("taskId"),
            _ => None,
        };
    }

    /// A request of the bridge's own, whose answer no client sees.
    pub fn own(method: &str, params: &str) -> Self {
        let json = format!(r#"{{"jsonrpc":"2.0","id":"hearthgate-own","method":"{method}","params":{params}}}"#);
        Self::new(json.into()).unwrap_or_default()
    }

    pub fn text(&self) -> &str {
        std::str::from_utf8(&self.body).unwrap_or_default()
    }

    pub fn params(&self) -> Members<'_> {
        Members::of(self.text()).object("params")
    }

    pub fn is_batch(&self) -> bool {
        self.body.starts_with(b"[")
    }

    /// It shapes the session, so what follows waits for it, and a new session hears it again.
    pub fn is_setup(&self) -> bool {
        let method = self.method.as_str();
        self.version.is_none()
            && (matches!(method, "initialize" | "notifications/initialized" | "logging/setLevel")
                || matches!(method, "resources/subscribe" | "resources/unsubscribe"))
    }

    /// Running it twice does no more than running it once.
    pub fn is_repeatable(&self) -> bool {
        let method = self.method.as_str();
        self.is_setup()
            || matches!(method, "ping" | "server/discover" | "subscriptions/listen")
            || matches!(method, "tools/list" | "prompts/list" | "resources/list" | "resources/templates/list")
    }
}

pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub fn error(id: Option<&Id>, code: i64, message: &str, data: Option<&RawValue>) -> String {
    let (id, message) = (id.map_or("null", |id| &id.0), quoted(message));
    let data = data.map(|data| format!(r#","data":{data}"#)).unwrap_or_default();
    format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":{code},"message":{message}{data}}}}}"#)
}

/// `json` with `part`, which is a slice of it, replaced.
pub fn splice(json: &str, part: &str, replacement: &str) -> String {
    let start = part.as_ptr().addr() - json.as_ptr().addr();
    [&json[..start], replacement, &json[start + part.len()..]].concat()
}

/// What can be made out of a message whose middle is broken or missing. Every SDK puts the id at one end.
#[derive(Default)]
struct Outline {
    id: Option<Id>,
    is_response: bool,
}

impl Outline {
    fn of(bytes: &[u8]) -> Self {
        let mut outline = Self::default();
        let _ = serde_json::Deserializer::from_slice(bytes).deserialize_map(&mut outline);
        // What parses as an object from here to the last brace is at the top level.
        let last = || {
            let (before, end) = bytes.split_at(memchr::memmem::rfind(bytes, br#""id""#)?);
            let end = format!("{{{}", std::str::from_utf8(end).ok()?);
            Id::of(Members::of(&end).raw("id").filter(|_| before.trim_ascii_end().ends_with(b","))?)
        };
        outline.id = outline.id.or_else(last);
        outline
    }
}

impl<'de> Visitor<'de> for &mut Outline {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<(), A::Error> {
        while let Some(key) = source.next_key::<String>()? {
            self.is_response |= key == "result" || key == "error";
            let value: &RawValue = source.next_value()?;
            if key == "id" {
                self.id = Id::of(value.get());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn refusal(line: Line) -> (String, i64, bool) {
        let Unsendable { error, for_server } = Outgoing::read(line).err().unwrap();
        let members = Members::of(&error);
        (members.0["id"].get().into(), members.object("error").get("code").unwrap(), for_server)
    }

    #[test]
    fn a_line_that_cannot_be_sent_is_refused_under_its_id() {
        let cases = [
            (r#"{"id":7,"method":"x","params":{"id":8,"a":"#, "7", PARSE_ERROR, false),
            (r#"{"method":"x","params":{"a":[[, "id" : "é","jsonrpc":"2.0"}"#, r#""é""#, PARSE_ERROR, false),
            (r#"{"method":"x","params":{"a":?,"id":8}}"#, "null", PARSE_ERROR, false),
            (r#"{"id":3,"result":{"a":"#, "3", PARSE_ERROR, true),
            (r#"{"id":4}"#, "4", INVALID_REQUEST, false),
            (r#"{"id":null,"method":"x"}"#, "null", INVALID_REQUEST, false),
            (r#"[4,"x",{}]"#, "null", INVALID_REQUEST, false),
            ("[]", "null", INVALID_REQUEST, false),
            ("12", "null", INVALID_REQUEST, false),
        ];
        for (line, id, code, for_server) in cases {
            assert_eq!(refusal(Line::Whole(line.into())), (id.into(), code, for_server), "{line}");
        }
    }

    #[test]
    fn a_message_keeps_its_bytes_but_for_a_bom_and_its_line_end() {
        let json = r#"{ "id":"\u0061", "method":"tools/call", "params":{"name":"x","n":1.0e999,"name":"y"} }"#;
        let message = Outgoing::read(Line::Whole(format!("\u{feff}{json}\r").into())).ok().unwrap();
        assert_eq!((message.text(), message.name.as_deref()), (json, Some("y")));
        assert_eq!(message.ids, [Id(r#""a""#.into())]);
    }

    #[test]
    fn a_batch_has_a_limit() {
        let batch = |count| Outgoing::new(format!("[{}]", vec![r#"{"id":1,"method":"ping"}"#; count].join(",")).into());
        assert_eq!(batch(1024).unwrap().ids.len(), 1024);
        assert!(batch(1025).err().unwrap().1.contains("1 to 1024"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_line_is_sent_or_gets_an_error_in_json(line in r#"([\[\]{}:,"\\é1]|"id"|"method"|"result"|null){0,24}"#) {
            if let Err(refusal) = Outgoing::read(Line::Whole(line.into())) {
                prop_assert!(Members::of(&refusal.error).object("error").get::<String>("message").is_some());
            }
        }
    }
}
