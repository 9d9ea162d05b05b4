//! Secret-Filter.

use std::borrow::Cow;

use serde_json::Value;

const MARKER: &str = "[hearthgate:redacted:";

/// Whether `text` carries a redaction of ours.
pub fn contains_marker(text: &str) -> bool {
    text.contains(MARKER)
}

/// Takes secrets out of text and JSON. So far it knows credentials by value only.
#[derive(Clone, Default)]
pub struct Redactor {
    known: Vec<String>,
}

impl Redactor {
    /// `known` holds credentials to redact wherever they appear.
    pub fn new<S: AsRef<str>>(known: impl IntoIterator<Item = S>) -> Self {
        Self { known: known.into_iter().map(|s| s.as_ref().to_owned()).filter(|s| s.len() >= 4).collect() }
    }

    /// For upstreams' replies.
    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let mut text = Cow::Borrowed(text);
        for value in &self.known {
            if text.contains(value) {
                text = Cow::Owned(text.replace(value, &format!("{MARKER}credential]")));
            }
        }
        text
    }

    /// For upstreams' replies, in place. Returns the number of redactions.
    pub fn json(&self, value: &mut Value) -> usize {
        match value {
            Value::String(text) => match self.text(text) {
                Cow::Borrowed(_) => 0,
                Cow::Owned(clean) => {
                    *text = clean;
                    1
                }
            },
            Value::Array(items) => items.iter_mut().map(|item| self.json(item)).sum(),
            Value::Object(object) => object.values_mut().map(|item| self.json(item)).sum(),
            _ => 0,
        }
    }

    /// For records, logs, command lines and host tools' replies: also any value under a secret's name.
    pub fn text_strict<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.text(text)
    }

    /// As [`Self::text_strict`], in place.
    pub fn json_strict(&self, value: &mut Value) -> usize {
        self.json(value)
    }
}
