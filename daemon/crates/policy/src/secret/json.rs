//! Redaction in JSON. One walk works out the edits without touching the value, since most values need none.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value};

use super::hit::Mode;
use super::redact::{DISTINCTIVE, Redactor};
use super::{flag_before, is_label, is_secret_name, label, marker, name_of, names};

enum Edit {
    Replace(String),
    /// To a list's items or an object's members, by position and in order.
    Within {
        values: Vec<(usize, Edit)>,
        keys: Vec<(usize, String)>,
    },
}

impl Redactor {
    /// For upstreams' replies, in place. Only strings change, and they stay strings. Returns the number of redactions.
    pub fn json(&self, value: &mut Value) -> usize {
        self.in_place(value, Mode::Certain)
    }

    /// As [`Self::text_strict`], in place. A number under a secret's name becomes a marker too.
    pub fn json_strict(&self, value: &mut Value) -> usize {
        self.in_place(value, Mode::Strict)
    }

    /// Whether [`Self::json_strict`] would change anything, and so needs a copy to work on.
    pub fn would_change_strict(&self, object: &Map<String, Value>) -> bool {
        Walk { redactor: self, mode: Mode::Strict, count: 0 }.object("", object).is_some()
    }

    /// For JSON that is read as its strings alone: [`Self::json`] changes no value in which none is suspect. `key` is the
    /// last key before `text`, or `None` if that is a key itself.
    pub fn suspects(&self, key: Option<&str>, text: &str) -> bool {
        let may_name_others = key.is_none_or(is_label) || text.starts_with('-');
        let mut walk = Walk { redactor: self, mode: Mode::Certain, count: 0 };
        may_name_others && names::says(text).is_some()
            || walk.text("", text, Mode::Certain).is_some()
            || key.is_some_and(|key| is_encoded(key, text)) && walk.encoded(text).is_some()
    }

    fn in_place(&self, value: &mut Value, mode: Mode) -> usize {
        let mut walk = Walk { redactor: self, mode, count: 0 };
        if let Some(edit) = walk.value("", value) {
            edit.apply(value);
        }
        walk.count
    }
}

struct Walk<'a> {
    redactor: &'a Redactor,
    mode: Mode,
    count: usize,
}

impl Walk<'_> {
    #[inline]
    fn text(&mut self, name: &str, text: &str, mode: Mode) -> Option<String> {
        let (clean, count) = self.redactor.replace(name, text, mode)?;
        self.count += count;
        Some(clean)
    }

    #[inline]
    fn value(&mut self, name: &str, value: &Value) -> Option<Edit> {
        match value {
            Value::String(text) => self.text(name, text, self.mode).map(Edit::Replace),
            Value::Number(_) if self.mode == Mode::Strict && is_secret_name(name) => {
                self.count += 1;
                Some(Edit::Replace(marker::of(marker::VALUE)))
            }
            Value::Array(items) => self.list(name, items),
            Value::Object(object) => self.object(name, object),
            _ => None,
        }
    }

    fn list(&mut self, name: &str, items: &[Value]) -> Option<Edit> {
        let mut values = Vec::new();
        for (index, item) in items.iter().enumerate() {
            if let Some(edit) = self.value(flag_before(items, index).unwrap_or(name), item) {
                values.push((index, edit));
            }
        }
        (!values.is_empty()).then(|| Edit::Within { values, keys: Vec::new() })
    }

    fn object(&mut self, name: &str, object: &Map<String, Value>) -> Option<Edit> {
        let all_secret = self.mode == Mode::Strict && is_secret_name(name);
        let (mut values, mut keys) = (Vec::new(), Vec::new());
        for (index, (key, item)) in object.iter().enumerate() {
            let is_media = || object.contains_key("mimeType") || object.contains_key("uri");
            let edit = match item {
                Value::String(text) if is_encoded(key, text) && is_media() => self.encoded(text).map(Edit::Replace),
                _ if all_secret => self.value(name, item),
                _ => self.value(name_of(key, || label(object).or(Some(name))), item),
            };
            if let Some(edit) = edit {
                values.push((index, edit));
            }
            if key.len() >= DISTINCTIVE
                && let Some(clean) = self.text("", key, Mode::Certain)
            {
                keys.push((index, clean));
            }
        }
        (!values.is_empty() || !keys.is_empty()).then_some(Edit::Within { values, keys })
    }

    /// Images and sound are left alone. A text file sent as a blob is redacted inside its encoding.
    fn encoded(&mut self, base64: &str) -> Option<String> {
        let head = STANDARD.decode(&base64[..base64.len().min(64)]).unwrap_or_default();
        if str::from_utf8(&head).is_err_and(|error| error.error_len().is_some()) || head.contains(&0) {
            return None;
        }
        let text = String::from_utf8(STANDARD.decode(base64).ok()?).ok()?;
        self.text("", &text, self.mode).map(|clean| STANDARD.encode(clean))
    }
}

impl Edit {
    fn apply(self, value: &mut Value) {
        match (self, value) {
            (Self::Replace(text), value) => *value = Value::String(text),
            (Self::Within { values, .. }, Value::Array(items)) => {
                values.into_iter().for_each(|(index, edit)| edit.apply(&mut items[index]));
            }
            (Self::Within { values, keys }, Value::Object(object)) => {
                let (mut values, mut keys) = (values.into_iter().peekable(), keys.into_iter().peekable());
                for (index, (key, mut item)) in std::mem::take(object).into_iter().enumerate() {
                    if let Some((_, edit)) = values.next_if(|(at, _)| *at == index) {
                        edit.apply(&mut item);
                    }
                    let mut key = keys.next_if(|(at, _)| *at == index).map_or(key, |(_, clean)| clean);
                    // Two keys may now read the same, and neither value may be lost.
                    while object.contains_key(&key) {
                        key = format!("{key} {index}");
                    }
                    object.insert(key, item);
                }
            }
            (Self::Within { .. }, _) => {}
        }
    }
}

fn is_encoded(key: &str, text: &str) -> bool {
    (key == "data" || key == "blob") && is_base64(text)
}

fn is_base64(text: &str) -> bool {
    let fits = |byte: &u8| byte.is_ascii_alphanumeric() | (*byte == b'+') | (*byte == b'/') | (*byte == b'=');
    // Without an early exit inside a chunk, the compiler tests many bytes at once.
    text.len().is_multiple_of(4)
        && text.as_bytes().chunks(256).all(|chunk| chunk.iter().fold(true, |all, byte| all & fits(byte)))
}
