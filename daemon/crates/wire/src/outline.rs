//! Finding the id of a message that cannot be parsed.

use serde_json::Value;

use crate::{Object, json};

/// What tells a request from a response, and names it.
const KEYS: [&str; 4] = ["id", "method", "result", "error"];
/// Room for the longest id with every character escaped. A longer member keeps its key, and its value is lost.
const MEMBER_BYTES: usize = 4 << 10;

/// The top level of a message that is too large, too deep or broken inside, so that the error can carry its id.
/// It is fed piece by piece and stays small.
#[derive(Default)]
pub struct Outline {
    members: Object,
    /// The top-level member that is being read, with everything nested left out.
    member: Vec<u8>,
    /// Where its value starts.
    colon: Option<usize>,
    depth: usize,
    in_string: bool,
    escaped: bool,
    begun: bool,
    /// Something stands outside the one object, so this is no message at all.
    stray: bool,
}

impl Outline {
    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let depth_before = self.depth;
            match byte {
                _ if self.stray => return,
                _ if self.in_string => {
                    self.in_string = self.escaped || byte != b'"';
                    self.escaped = !self.escaped && byte == b'\\';
                }
                _ if byte.is_ascii_whitespace() => continue,
                _ if self.depth == 0 => {
                    self.stray = std::mem::replace(&mut self.begun, true) || byte != b'{';
                    self.depth = 1;
                    continue;
                }
                b',' | b'}' | b']' if self.depth == 1 => {
                    self.depth = usize::from(byte == b',');
                    self.end_member();
                    continue;
                }
                b':' if self.depth == 1 => self.colon = self.colon.or(Some(self.member.len())),
                b'"' => self.in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
            if depth_before.min(self.depth) == 1 && self.member.len() <= MEMBER_BYTES {
                self.member.push(byte);
            }
        }
    }

    fn end_member(&mut self) {
        if let Some((key, [_colon, value @ ..])) = self.colon.take().map(|colon| self.member.split_at(colon))
            && let Ok(Value::String(key)) = json::parse(key)
            && KEYS.contains(&key.as_str())
        {
            let value = json::parse(value).ok().filter(|_| self.member.len() <= MEMBER_BYTES);
            self.members.insert(key, value.unwrap_or_default());
        }
        self.member.clear();
    }

    /// Its `id`, `method`, `result` and `error`: empty if they are nested, and null if they cannot be read.
    pub fn members(mut self) -> Object {
        if self.depth > 1 || self.in_string {
            // Cut off inside a value, whose key still counts.
            self.end_member();
        }
        if self.stray { Object::new() } else { self.members }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::{any_json, seeded};

    fn id_in(text: &str) -> Option<Value> {
        let mut outline = Outline::default();
        outline.feed(text.as_bytes());
        outline.members().shift_remove("id")
    }

    #[test]
    fn no_other_member_hides_the_id() {
        let many = r#""x":1,"#.repeat(10_000);
        for others in [&many, r#""\ud800":"\ud800","#, r#""a":oops,"#, r#""id":1,"b":{"id":2},"#] {
            assert_eq!(id_in(&format!(r#"{{{others} "\u0069d" : 7, {others}"id":7}}"#)), Some(json!(7)));
        }
        assert_eq!(id_in(r#"{"id":7,"result":{"cut":"of"#), Some(json!(7)));
        let escaped = json!("\u{1}".repeat(512));
        assert_eq!(id_in(&json!({"id": escaped}).to_string()), Some(escaped));
    }

    #[test]
    fn a_log_line_that_quotes_a_message_has_no_id() {
        for line in [r#"sent {"id":7,"result":{}}"#, r#"{"id":7,"result":{}} was sent"#, r#"[{"id":7}]"#, r#"{"id":7"#]
        {
            assert_eq!(id_in(line), None, "{line}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn the_outline_finds_the_id_behind_any_body(body in any_json(), long in 0..3000usize, chunk in 1..50usize) {
            let message = json!({"result": body, "note": "\\\"".repeat(long), "id": "a\"b"}).to_string();
            let mut outline = Outline::default();
            message.as_bytes().chunks(chunk).for_each(|piece| outline.feed(piece));
            prop_assert_eq!(outline.members().shift_remove("id"), Some(json!("a\"b")));
        }
    }
}
