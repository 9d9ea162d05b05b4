//! Writing JSON. The bytes are serde_json's, but text is escaped many bytes at a time.

use json_escape_simd::escape_into;
use serde_json::Value;

use super::read::{STRUCTURED, VERBATIM};

/// The library makes room for six times its input, so long text is given to it in pieces.
const PIECE_BYTES: usize = 16 << 10;

pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    pub fn value(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Null => self.raw("null"),
            Value::Bool(truth) => self.raw(if *truth { "true" } else { "false" }),
            Value::Number(number) => self.raw(number.as_str()),
            Value::String(text) => self.text(text),
            Value::Array(items) => {
                self.raw("[");
                items.iter().for_each(|item| _ = self.value(item).raw(","));
                self.close("]")
            }
            Value::Object(object) => self.object(object),
        }
    }

    pub fn object(&mut self, object: &crate::Object) -> &mut Self {
        self.raw("{").members(object).close("}")
    }

    /// A response's result, which alone may hold [`VERBATIM`].
    pub fn result(&mut self, result: &crate::Object) -> &mut Self {
        self.raw("{");
        for (key, value) in result {
            match value {
                Value::String(json) if key == VERBATIM => self.text(STRUCTURED).raw(":").raw(json).raw(","),
                value => self.member(key, value),
            };
        }
        self.close("}")
    }

    fn member(&mut self, key: &str, value: &Value) -> &mut Self {
        self.text(key).raw(":").value(value).raw(",")
    }

    /// Each with a comma after it.
    pub fn members(&mut self, object: &crate::Object) -> &mut Self {
        object.iter().for_each(|(key, value)| _ = self.member(key, value));
        self
    }

    /// Ends a list or an object, in place of its last comma.
    pub fn close(&mut self, bracket: &str) -> &mut Self {
        self.0.pop_if(|last| *last == b',');
        self.raw(bracket)
    }

    pub fn text(&mut self, mut text: &str) -> &mut Self {
        if text.len() <= PIECE_BYTES {
            escape_into(text, &mut self.0);
            return self;
        }
        self.0.reserve(text.len() + text.len() / 8);
        self.raw("\"");
        let mut quoted = Vec::new();
        while !text.is_empty() {
            let piece;
            (piece, text) = text.split_at(text.floor_char_boundary(PIECE_BYTES));
            quoted.clear();
            escape_into(piece, &mut quoted);
            self.0.extend_from_slice(&quoted[1..quoted.len() - 1]);
        }
        self.raw("\"")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{any_json, seeded};

    fn written(value: &Value) -> String {
        let mut writer = Writer(Vec::new());
        writer.value(value);
        String::from_utf8(writer.0).unwrap()
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn any_value_is_written_as_serde_json_would(value in any_json()) {
            prop_assert_eq!(written(&value), value.to_string());
        }

        #[test]
        fn so_is_text_across_the_pieces(before in 0..40usize, text in "[\\x00-\\x7fé🔥\u{2028}]{0,80}") {
            let value = Value::from("a".repeat(PIECE_BYTES - before) + &text);
            prop_assert!(written(&value) == serde_json::to_string(&value).unwrap());
        }
    }
}
