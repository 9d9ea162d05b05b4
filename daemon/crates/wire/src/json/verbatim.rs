//! Structured content that is passed on as the text that it came in. Most of the cost of a large reply is in building a
//! tree of it, which only a redaction needs.

use std::borrow::Cow;

use serde_json::Value;

use super::read::{MAX_DEPTH, MAX_VALUES, PRIVATE_KEYS, STRUCTURED, VERBATIM, mend_surrogates, parse_part};
use crate::Object;

/// How far down in a response the structured content stands.
const DEPTH: usize = 2;
/// The response itself, its version, its id and its result.
const ENVELOPE_VALUES: usize = 4;

/// Runs `filter` on a result that [`parse_lazily`](crate::message::parse_lazily) may have read. It sees the structured
/// content only if that has a string which `suspects` objects to: a value, given with the last key before it, or a key.
pub fn filter_result<T>(
    result: &mut Object,
    suspects: impl Fn(Option<&str>, &str) -> bool,
    filter: impl FnOnce(&mut Object) -> T,
) -> serde_json::Result<T> {
    let found = result.keys().position(|key| key == VERBATIM).zip(result.shift_remove(VERBATIM));
    let Some((place, Value::String(json))) = found else { return Ok(filter(result)) };
    let values = ENVELOPE_VALUES + result.values().map(count).sum::<usize>();
    if may_pass(&json, values, suspects) {
        let outcome = filter(result);
        result.shift_insert(place.min(result.len()), VERBATIM.into(), json.into());
        return Ok(outcome);
    }
    let parse = |json: &[u8]| parse_part(json, DEPTH, values);
    let tree = parse(json.as_bytes()).or_else(|_| parse(&mend_surrogates(json.as_bytes())))?;
    result.shift_insert(place, STRUCTURED.into(), tree);
    Ok(filter(result))
}

fn count(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count).sum(),
        Value::Object(object) => object.values().map(count).sum(),
        _ => 0,
    }
}

/// Whether `json`, which is well-formed and stands beside that many other `values`, is an object that can be passed on
/// as it is. In doubt it is not, and the parser has the last word.
fn may_pass(json: &str, mut values: usize, suspects: impl Fn(Option<&str>, &str) -> bool) -> bool {
    let bytes = json.as_bytes();
    let (mut at, mut depth, mut key) = (0, DEPTH, Cow::Borrowed(""));
    let mut recent_keys = RecentKeys([""; _]);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => {
                let Some((text, length)) = string(&json[at..]) else { return false };
                at += length;
                if bytes[at..].trim_ascii_start().starts_with(b":") {
                    key = text;
                    let is_new = recent_keys.note(&json[at - length..at]);
                    if is_new && (suspects(None, &key) || key.starts_with(PRIVATE_KEYS)) {
                        return false;
                    }
                } else if suspects(Some(&key), &text) {
                    return false;
                }
                continue;
            }
            b'[' | b'{' if depth == MAX_DEPTH => return false,
            b'[' | b'{' => (depth, values) = (depth + 1, values + 1),
            b']' | b'}' => depth -= 1,
            b',' => values += 1,
            // It would end a line of an event stream.
            b'\r' | b'\n' => return false,
            _ => {}
        }
        at += 1;
    }
    json.starts_with('{') && values < MAX_VALUES
}

/// Rows repeat their keys, which need looking at only once.
struct RecentKeys<'a>([&'a str; 128]);

impl<'a> RecentKeys<'a> {
    /// Whether this key, in its quotes, is new or was forgotten.
    fn note(&mut self, key: &'a str) -> bool {
        let hash = key.bytes().take(5).fold(key.len(), |hash, byte| hash * 3 + usize::from(byte));
        std::mem::replace(&mut self.0[hash % self.0.len()], key) != key
    }
}

/// The string that `json` starts with, and its length as written.
#[inline]
fn string(json: &str) -> Option<(Cow<'_, str>, usize)> {
    const SHORT: usize = 16;
    let inside = &json.as_bytes()[1..];
    let nearby = inside.iter().take(SHORT).position(|byte| matches!(byte, b'"' | b'\\'));
    let stop = nearby.or_else(|| memchr::memchr2(b'"', b'\\', inside))?;
    if inside[stop] == b'"' {
        return Some((json[1..=stop].into(), stop + 2));
    }
    let mut strings = serde_json::Deserializer::from_str(json).into_iter::<String>();
    Some((strings.next()?.ok()?.into(), strings.byte_offset()))
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::message::{self, Message};
    use crate::testing::{any_json, seeded};

    fn reply(result: &str) -> String {
        format!(r#"{{"jsonrpc":"2.0","id":1,"result":{result}}}"#)
    }

    /// The line as it is passed on, or why it is not.
    fn relayed(line: &str, suspects: &dyn Fn(Option<&str>, &str) -> bool) -> Result<String, String> {
        match message::parse_lazily(line.as_bytes()).and_then(Message::try_from) {
            Ok(Message::Response { id, answer: Ok(mut result) }) => {
                filter_result(&mut result, suspects, |_| ()).map_err(|error| error.to_string())?;
                Ok(String::from_utf8(message::response(&id, &Ok(result))).unwrap())
            }
            other => Err(format!("{other:?}")),
        }
    }

    #[test]
    fn it_keeps_its_place_as_text_and_as_a_tree() {
        let line = reply(r#"{"a":1,"structuredContent":{"k": "\u0041"},"z":2}"#);
        assert_eq!(relayed(&line, &|_, _| false), Ok(line.clone()));
        assert_eq!(relayed(&line, &|_, text| text == "A"), Ok(reply(r#"{"a":1,"structuredContent":{"k":"A"},"z":2}"#)));
    }

    #[test]
    fn every_value_is_shown_unescaped_with_its_key_and_a_key_once() {
        let seen = RefCell::new(Vec::new());
        let line =
            reply(r#"{"structuredContent":{"a\"" : ["x\\", {"b":"0123456789abcdefg\n"}],"a\"":"\ud83d\udd25"}}"#);
        relayed(&line, &|key, text| {
            seen.borrow_mut().push(json!([key, text]));
            false
        })
        .unwrap();
        let expected = json!([[null, "a\""], ["a\"", "x\\"], [null, "b"], ["b", "0123456789abcdefg\n"], ["a\"", "🔥"]]);
        assert_eq!(Value::from(seen.take()), expected);
    }

    #[test]
    fn what_cannot_pass_as_text_is_left_to_the_parser() {
        let content = |json: &str| relayed(&reply(&format!(r#"{{"structuredContent":{json}}}"#)), &|_, _| false);
        let becomes = |json: &str| Ok(reply(&format!(r#"{{"structuredContent":{json}}}"#)));
        assert_eq!(content("{\"a\":\r1}"), becomes(r#"{"a":1}"#));
        assert_eq!(content("[1, 2]"), becomes("[1,2]"));
        assert_eq!(content(r#"{"a": "\ud83d"}"#), becomes("{\"a\":\"\u{fffd}\"}"));
        assert_eq!(content(r#"{"a": 1},"structuredContent":{"b": 2}"#), becomes(r#"{"b": 2}"#));
        assert!(content(r#"{"\u0024serde_json::private::Other":"1"}"#).unwrap_err().contains("reserved"));
        assert!(relayed(&reply(&json!({VERBATIM: "1,"}).to_string()), &|_, _| false).unwrap_err().contains("reserved"));

        let nested = |depth| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth - 3), "]".repeat(depth - 3));
        assert_eq!(content(&nested(MAX_DEPTH)), becomes(&nested(MAX_DEPTH)));
        assert!(content(&nested(MAX_DEPTH + 1)).unwrap_err().contains("deeper"));
        let many = |values: usize| format!(r#"{{"a":[{}true]}}"#, "true,".repeat(values - 7));
        assert!(content(&many(MAX_VALUES)).is_ok());
        assert!(content(&many(MAX_VALUES + 1)).unwrap_err().contains("more values"));
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_reply_is_passed_on_unchanged(content in any_json(), other in any_json(), suspect: bool) {
            let line = reply(&json!({"other": {"structuredContent": other}, "structuredContent": content}).to_string());
            prop_assert_eq!(relayed(&line, &|_, _| suspect), Ok(line));
        }
    }
}
