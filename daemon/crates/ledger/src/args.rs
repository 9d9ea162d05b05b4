//! A call's arguments as the ledger keeps them: whole when small, else cut to start, size and hash.

use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use crate::HashAlgorithm;

/// The most that is kept of one argument, in bytes of JSON.
const ARGUMENT_LIMIT: usize = 4096;
/// The most that is kept of all arguments together.
const TOTAL_LIMIT: usize = 16 * 1024;
/// What stays of an argument that is cut.
const START: usize = 256;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Args {
    pub json: Box<RawValue>,
    /// Some of it was replaced by `{"start", "size", "sha256"}`.
    pub cut: bool,
}

impl Args {
    /// Takes redacted arguments. Only the large ones are cut, so a file's path stays readable beside its content.
    pub fn of_object(arguments: &Map<String, Value>) -> Self {
        let too_many = || Self::summary(raw(arguments).get());
        let (mut kept, mut fixed) = (Vec::new(), 0);
        for (name, value) in arguments {
            let argument = Self::of_one(value);
            fixed += raw(name).get().len() + ":,".len();
            kept.push((name, argument));
            if fixed > TOTAL_LIMIT {
                return too_many();
            }
        }
        // The largest go first, so that padding cannot push a short argument out.
        while kept.iter().map(|(_, argument)| argument.size()).sum::<usize>() + fixed > TOTAL_LIMIT {
            let largest =
                kept.iter_mut().filter(|(_, it)| !it.cut && it.size() > 2 * START).max_by_key(|(_, it)| it.size());
            let Some((name, argument)) = largest else { return too_many() };
            *argument = Self::summary(arguments[*name].as_str().unwrap_or(argument.json.get()));
        }
        Self { json: raw(&InOrder(&kept)), cut: kept.iter().any(|(_, argument)| argument.cut) }
    }

    pub fn of(value: &Value) -> Self {
        value.as_object().map_or_else(|| Self::of_one(value), Self::of_object)
    }

    /// A string is summed up by its content, so that its hash is the one `sha256sum` gives for the file written.
    fn of_one(value: &Value) -> Self {
        if let Some(text) = value.as_str().filter(|text| text.len() > ARGUMENT_LIMIT) {
            return Self::summary(text);
        }
        match raw(value) {
            json if json.get().len() <= ARGUMENT_LIMIT => Self { json, cut: false },
            json => Self::summary(value.as_str().unwrap_or(json.get())),
        }
    }

    fn size(&self) -> usize {
        self.json.get().len()
    }

    fn summary(text: &str) -> Self {
        let start = &text[..text.floor_char_boundary(START)];
        let sha256 = HashAlgorithm::Sha256.hex(&[text.as_bytes()]);
        Self { json: raw(&json!({ "start": start, "size": text.len(), "sha256": sha256 })), cut: true }
    }
}

fn raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).unwrap_or_default()
}

struct InOrder<'a>(&'a [(&'a String, Args)]);

impl Serialize for InOrder<'_> {
    fn serialize<S: Serializer>(&self, sink: S) -> Result<S::Ok, S::Error> {
        sink.collect_map(self.0.iter().map(|(name, argument)| (name, &argument.json)))
    }
}
