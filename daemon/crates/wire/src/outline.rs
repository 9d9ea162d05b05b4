//! Finding the id of a message that cannot be parsed.

use crate::{Object, into_object, json};

const OUTLINE_BYTES: usize = 8 << 10;
const OUTLINE_STRING_BYTES: usize = 1 << 10;

/// The top level of a message that is too large, too deep or broken inside, so that the error can carry its id.
/// It is fed piece by piece and stays small.
#[derive(Default)]
pub struct Outline {
    kept: Vec<u8>,
    depth: usize,
    /// Where the string that is being read began in `kept`, and its length so far.
    string: Option<(usize, usize)>,
    escaped: bool,
}

impl Outline {
    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let mut keep = self.depth <= 1;
            match (&mut self.string, byte) {
                (Some((start, length)), b'"') if !self.escaped => {
                    if *length > OUTLINE_STRING_BYTES && keep {
                        self.kept.truncate(*start + 1);
                    }
                    self.string = None;
                }
                (Some((_, length)), _) => {
                    *length += 1;
                    keep &= *length <= OUTLINE_STRING_BYTES;
                    self.escaped = !self.escaped && byte == b'\\';
                }
                (None, b'"') => self.string = Some((self.kept.len(), 0)),
                (None, b'{' | b'[') => self.depth += 1,
                (None, b'}' | b']') => {
                    self.depth = self.depth.saturating_sub(1);
                    keep = self.depth <= 1;
                }
                (None, _) => keep &= !byte.is_ascii_whitespace(),
            }
            if keep && self.kept.len() < OUTLINE_BYTES {
                self.kept.push(byte);
            }
        }
    }

    /// The top-level members, with everything nested left empty. Nothing, if even those do not parse.
    pub fn members(&self) -> Object {
        json::parse(&self.kept).map(into_object).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::{any_json, seeded};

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
