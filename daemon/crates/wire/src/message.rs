//! JSON-RPC messages.

use serde_json::Value;

use crate::json::{self, Writer};
use crate::{Answer, ErrorCode, ErrorData, MAX_MESSAGE_BYTES, Object, Outline, into_object};

pub const CANCELLED: &str = "notifications/cancelled";
pub const MAX_BATCH: usize = 32;
const MAX_ID_BYTES: usize = 512;
const USUAL_BYTES: usize = 512;
const START: &str = r#"{"jsonrpc":"2.0","#;
const ID: &str = r#""id":"#;
const RESULT: &str = r#""result":"#;

#[derive(Debug, PartialEq)]
pub enum Message {
    Request { id: Value, method: String, params: Object },
    Notification { method: String, params: Object },
    Response { id: Value, answer: Answer },
}

/// Something on the stream that is no message.
#[derive(Debug, PartialEq)]
pub struct Unreadable {
    /// Null where none could be made out.
    pub id: Value,
    /// It looks like the answer to a request of ours.
    pub is_response: bool,
    pub error: ErrorData,
}

impl Unreadable {
    pub fn too_large(outline: Outline) -> Self {
        let problem = format!("the message is larger than the limit of {} MiB", MAX_MESSAGE_BYTES >> 20);
        Self::new(&outline.members(), ErrorData::invalid_request(problem, None))
    }

    fn new(members: &Object, error: ErrorData) -> Self {
        let id = members.get("id").filter(|id| is_id(id)).cloned().unwrap_or_default();
        let is_response =
            !members.contains_key("method") && ["result", "error"].iter().any(|key| members.contains_key(*key));
        Self { id, is_response, error }
    }
}

/// One line's JSON: a message, or a batch of them.
pub fn parse(line: &[u8]) -> Result<Value, Unreadable> {
    parse_with(line, json::parse)
}

/// The same, except that a result's structured content is not read yet. Such a result is passed on through
/// [`json::filter_result`], and only [`response`] can write it.
pub fn parse_lazily(line: &[u8]) -> Result<Value, Unreadable> {
    parse_with(line, json::parse_lazily)
}

fn parse_with(line: &[u8], parse: fn(&[u8]) -> serde_json::Result<Value>) -> Result<Value, Unreadable> {
    parse(line).or_else(|error| {
        let mut outline = Outline::default();
        outline.feed(line);
        let error = ErrorData::parse_error(format!("cannot read the JSON: {error}"), None);
        let members = outline.members();
        let unreadable = Unreadable::new(&members, error);
        // A reply or a cancellation is better read with one character lost. A request is not: it may be text to write.
        let may_be_mended = unreadable.is_response || crate::text(&members, "method") == Some(CANCELLED);
        may_be_mended.then(|| json::parse(&json::mend_surrogates(line)).ok()).flatten().ok_or(unreadable)
    })
}

pub fn bad_batch() -> ErrorData {
    ErrorData::invalid_request(format!("a batch must have 1 to {MAX_BATCH} messages"), None)
}

pub fn id_in_use(id: &Value) -> ErrorData {
    ErrorData::invalid_request(format!("the id {id} is in use by an unanswered request"), None)
}

fn is_id(id: &Value) -> bool {
    match id {
        Value::String(text) => text.len() <= MAX_ID_BYTES,
        Value::Number(number) => number.as_str().len() <= MAX_ID_BYTES,
        _ => false,
    }
}

impl TryFrom<Value> for Message {
    type Error = Unreadable;

    fn try_from(value: Value) -> Result<Self, Unreadable> {
        let mut members = into_object(value);
        if let Err(error) = check(&members) {
            return Err(Unreadable::new(&members, error));
        }
        let mut take = |key| members.swap_remove(key);
        let params = take("params").map(into_object).unwrap_or_default();
        Ok(match (take("method"), take("id")) {
            (Some(Value::String(method)), Some(id)) => Self::Request { id, method, params },
            (Some(Value::String(method)), None) => Self::Notification { method, params },
            (_, id) => {
                let answer = match take("error").filter(|error| !error.is_null()) {
                    Some(error) => Err(read_error(error)),
                    None => Ok(take("result").map(into_object).unwrap_or_default()),
                };
                Self::Response { id: id.unwrap_or_default(), answer }
            }
        })
    }
}

fn check(members: &Object) -> Result<(), ErrorData> {
    let invalid = |problem: &'static str| Err(ErrorData::invalid_request(problem, None));
    if members.get("jsonrpc").is_none_or(|version| version != "2.0") {
        return invalid(r#"a message must be an object with "jsonrpc": "2.0""#);
    }
    match members.get("method") {
        Some(Value::String(_)) if members.get("id").is_some_and(|id| !is_id(id)) => {
            invalid(r#""id" must be a number or a string of at most 512 bytes"#)
        }
        Some(Value::String(_)) if members.get("params").is_some_and(|it| !it.is_object() && !it.is_null()) => {
            Err(ErrorData::invalid_params(r#""params" must be an object"#, None))
        }
        Some(Value::String(_)) => Ok(()),
        None if members.get("result").or(members.get("error")).is_some() => {
            let readable = ["result", "error"].iter().any(|key| members.get(*key).is_some_and(Value::is_object));
            if readable { Ok(()) } else { invalid("a result must be an object") }
        }
        _ => invalid(r#"a request must have a string as its "method""#),
    }
}

fn read_error(error: Value) -> ErrorData {
    let mut error = into_object(error);
    let code = error.get("code").and_then(Value::as_i64).and_then(|code| i32::try_from(code).ok());
    let message = crate::text(&error, "message").unwrap_or("no reason given").to_owned();
    ErrorData::new(code.map_or(ErrorCode::INTERNAL_ERROR, ErrorCode), message, error.swap_remove("data"))
}

/// A request's JSON, or without an `id` a notification's.
pub fn request(id: Option<&Value>, method: &str, params: &Object) -> Vec<u8> {
    request_with(id, method, params, None)
}

/// The same with a tool's `arguments` among the parameters. They are too large to be copied there.
pub fn request_with(id: Option<&Value>, method: &str, params: &Object, arguments: Option<&Object>) -> Vec<u8> {
    let mut json = begin(id);
    json.raw(r#""method":"#).text(method).raw(r#","params":{"#).members(params);
    if let Some(arguments) = arguments {
        json.raw(r#""arguments":"#).object(arguments);
    }
    json.close("}}");
    json.0
}

pub fn response(id: &Value, answer: &Answer) -> Vec<u8> {
    let mut json = begin(Some(id));
    match answer {
        Ok(result) => json.raw(RESULT).result(result).raw("}"),
        Err(error) => json.raw(r#""error":"#).raw(&serde_json::to_string(error).unwrap_or_default()).raw("}"),
    };
    json.0
}

/// The id of a result that [`response`] wrote. It comes first, so a large result need not be read through.
pub fn id_of_own_result(json: &[u8]) -> Option<Value> {
    let rest = json.strip_prefix(START.as_bytes())?.strip_prefix(ID.as_bytes())?;
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter();
    let id = values.next()?.ok()?;
    rest[values.byte_offset()..].strip_prefix(b",")?.starts_with(RESULT.as_bytes()).then_some(id)
}

fn begin(id: Option<&Value>) -> Writer {
    let mut json = Writer(Vec::with_capacity(USUAL_BYTES));
    json.raw(START);
    if let Some(id) = id {
        json.raw(ID).value(id).raw(",");
    }
    json
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(line: &str) -> Result<Message, Unreadable> {
        Message::try_from(parse(line.as_bytes())?)
    }

    #[test]
    fn a_broken_message_keeps_its_id_where_one_can_be_made_out() {
        for (line, id, code) in [
            ("not json", json!(null), ErrorCode::PARSE_ERROR),
            (r#"{"jsonrpc":"2.0","method":"m","params":{"a":oops},"id":7}"#, json!(7), ErrorCode::PARSE_ERROR),
            (r#"{"id":"x","method":"m"}"#, json!("x"), ErrorCode::INVALID_REQUEST),
            (r#"{"jsonrpc":"2.0","id":[1],"method":"m"}"#, json!(null), ErrorCode::INVALID_REQUEST),
            (r#"{"jsonrpc":"2.0","id":2,"method":"m","params":[]}"#, json!(2), ErrorCode::INVALID_PARAMS),
            ("42", json!(null), ErrorCode::INVALID_REQUEST),
        ] {
            let broken = read(line).unwrap_err();
            assert_eq!((broken.id, broken.error.code, broken.is_response), (id, code, false), "{line}");
        }
        assert!(read(r#"{"jsonrpc":"2.0","id":1,"result":3}"#).unwrap_err().is_response);
    }

    #[test]
    fn half_an_emoji_spoils_no_reply_and_is_refused_in_a_request() {
        let text = r#"{"text":"\ud83d\udd25 \\ud83d \udcff \uD83D"}"#;
        let answer = Ok(into_object(json!({"text": "🔥 \\ud83d \u{fffd} \u{fffd}"})));
        let reply = read(&format!(r#"{{"jsonrpc":"2.0","id":1,"result":{text}}}"#));
        assert_eq!(reply, Ok(Message::Response { id: json!(1), answer }));
        assert!(read(&format!(r#"{{"jsonrpc":"2.0","id":1,"method":"m","params":{text}}}"#)).is_err());
        assert!(read(&format!(r#"{{"jsonrpc":"2.0","method":"{CANCELLED}","params":{text}}}"#)).is_ok());
    }

    #[test]
    fn our_own_result_is_known_by_its_start() {
        let long = serde_json::from_str("123456789012345678901234567890").unwrap();
        for id in [json!(7), json!("a\",\"result\":"), long] {
            assert_eq!(id_of_own_result(&response(&id, &Ok(Object::new()))).as_ref(), Some(&id));
            assert_eq!(id_of_own_result(&response(&id, &Err(ErrorData::internal_error("no", None)))), None);
            assert_eq!(id_of_own_result(&request(Some(&id), "roots/list", &Object::new())), None);
        }
    }

    #[test]
    fn of_duplicate_keys_one_remains() {
        let line = r#"{"jsonrpc":"2.0","method":"m","params":{"name":"safe","name":"other"}}"#;
        let params = into_object(json!({"name": "other"}));
        assert_eq!(read(line), Ok(Message::Notification { method: "m".into(), params }));
    }
}
