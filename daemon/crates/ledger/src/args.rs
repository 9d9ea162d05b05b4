//! A call's arguments as the ledger keeps them: whole when small, else cut to start, size and hash.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};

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
    pub fn new(json: &RawValue) -> Self {
        if json.get().len() <= ARGUMENT_LIMIT {
            return Self { json: json.to_owned(), cut: false };
        }
        let by_argument = serde_json::Deserializer::from_str(json.get()).deserialize_map(CutEach).ok();
        by_argument.unwrap_or_else(|| Self { json: summary(json), cut: true })
    }

    /// The same for arguments that are not JSON text yet.
    pub fn of(value: &impl Serialize) -> Self {
        Self::new(&to_raw_value(value).unwrap_or_default())
    }
}

/// A string is summed up by its content, so that its hash is the one `sha256sum` gives for the file written.
fn summary(value: &RawValue) -> Box<RawValue> {
    let content = serde_json::from_str::<String>(value.get());
    let text = content.as_deref().unwrap_or(value.get());
    let start = &text[..text.floor_char_boundary(START)];
    let sha256 = HashAlgorithm::Sha256.hex(&[text.as_bytes()]);
    to_raw_value(&json!({ "start": start, "size": text.len(), "sha256": sha256 })).unwrap_or_default()
}

struct CutEach;

impl<'de> Visitor<'de> for CutEach {
    type Value = Args;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Args, A::Error> {
        let (mut kept, mut cut) = (String::from("{"), false);
        while let Some((name, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let short = (value.get().len() > ARGUMENT_LIMIT).then(|| summary(value));
            cut |= short.is_some();
            let comma = if kept.len() > 1 { "," } else { "" };
            kept.extend([comma, name.get(), ":", short.as_deref().unwrap_or(value).get()]);
            if kept.len() > TOTAL_LIMIT {
                return Err(serde::de::Error::custom("too many arguments"));
            }
        }
        kept.push('}');
        Ok(Args { json: RawValue::from_string(kept).map_err(serde::de::Error::custom)?, cut })
    }
}
