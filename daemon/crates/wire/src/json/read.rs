//! Reading JSON from a peer that we do not trust.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::Object;

pub const MAX_DEPTH: usize = 100;
/// A parsed value takes fifty times the two bytes that it can be written in.
pub(super) const MAX_VALUES: usize = 3_000_000;
/// Under one of these keys, serde_json would parse a string as JSON again, with no bound on the total depth.
pub(super) const PRIVATE_KEYS: &str = "$serde_json::private::";
/// serde_json hands over a number that fits no integer as a map with this one key.
const NUMBER_KEY: &str = "$serde_json::private::Number";
pub(super) const STRUCTURED: &str = "structuredContent";
/// Stands in a result for `structuredContent`, with its JSON as a string. No peer can send this key.
pub(super) const VERBATIM: &str = "$serde_json::private::structuredContent";

/// Parses one value, nested at most [`MAX_DEPTH`] deep. Of duplicate keys the last counts, and only it is passed on.
pub fn parse(bytes: &[u8]) -> serde_json::Result<Value> {
    parse_at(bytes, Place::Other, 0, 0)
}

/// The same, except that a result's structured content stays text, under [`VERBATIM`].
pub fn parse_lazily(bytes: &[u8]) -> serde_json::Result<Value> {
    parse_at(bytes, Place::Response, 0, 0)
}

/// A part of a message, which stands `depth` levels down beside that many other `values`.
pub(super) fn parse_part(bytes: &[u8], depth: usize, values: usize) -> serde_json::Result<Value> {
    parse_at(bytes, Place::Other, depth, values)
}

fn parse_at(bytes: &[u8], place: Place, depth: usize, values: usize) -> serde_json::Result<Value> {
    // Checked at once, which is faster than string by string.
    let mut source = serde_json::Deserializer::from_str(str::from_utf8(bytes).map_err(Error::custom)?);
    let top = Bounded { depth, place, values: &Cell::new(values), members: &RefCell::default() };
    let value = top.deserialize(&mut source)?;
    source.end()?;
    Ok(value)
}

/// Replaces each half of a surrogate pair that stands alone. JavaScript writes one when it cuts an emoji, and Python
/// for a file name that is not UTF-8.
pub fn mend_surrogates(json: &[u8]) -> Cow<'_, [u8]> {
    const ESCAPE: &str = r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})";
    static ESCAPES: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(ESCAPE).ok());
    let mend = |found: &Captures| found.get(1).map_or(found[0].to_vec(), |_| br"\ufffd".to_vec());
    ESCAPES.as_ref().map_or(json.into(), |escapes| escapes.replace_all(json, mend))
}

/// On the way to a structured content that may stay text.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Response,
    Result,
    Other,
}

#[derive(Clone, Copy)]
struct Bounded<'a> {
    depth: usize,
    place: Place,
    values: &'a Cell<usize>,
    /// Of the objects that are being read. One that grew member by member would be rehashed and oversized.
    members: &'a RefCell<Vec<(String, Value)>>,
}

impl Bounded<'_> {
    fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.depth == MAX_DEPTH {
            return Err(E::custom(format_args!("nested deeper than the limit of {MAX_DEPTH} levels")));
        }
        Ok(Self { depth: self.depth + 1, place: Place::Other, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Bounded<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        if self.values.replace(self.values.get() + 1) >= MAX_VALUES {
            return Err(D::Error::custom(format_args!("more values than the limit of {MAX_VALUES}")));
        }
        source.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $kind:ty),*) => {
        $(fn $visit<E>(self, scalar: $kind) -> Result<Value, E> {
            Ok(scalar.into())
        })*
    };
}

impl<'de> Visitor<'de> for Bounded<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let (inner, mut items) = (self.deeper()?, Vec::new());
        while let Some(item) = source.next_element_seed(inner)? {
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Value::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let first = self.members.borrow().len();
        while let Some(key) = source.next_key::<String>()? {
            if key == NUMBER_KEY && self.members.borrow().len() == first {
                return source.next_value::<String>()?.parse().map(Value::Number).map_err(A::Error::custom);
            }
            if key.starts_with(PRIVATE_KEYS) {
                return Err(A::Error::custom("a key is reserved"));
            }
            let inner = self.deeper()?;
            let member = match self.place {
                Place::Response if key == "result" => {
                    (key, source.next_value_seed(Self { place: Place::Result, ..inner })?)
                }
                Place::Result if key == STRUCTURED => (VERBATIM.into(), source.next_value::<&RawValue>()?.get().into()),
                _ => (key, source.next_value_seed(inner)?),
            };
            self.members.borrow_mut().push(member);
        }
        Ok(Value::Object(Object::from_iter(self.members.borrow_mut().drain(first..))))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{any_json, seeded};

    #[test]
    fn numbers_and_key_order_pass_unchanged() {
        let text = r#"{"z":123456789012345678901234567890,"a":0.10,"m":[-1,1.0e+400]}"#;
        assert_eq!(parse(text.as_bytes()).unwrap().to_string(), text);
    }

    #[test]
    fn depth_is_bounded_exactly() {
        let nested = |depth| format!("{}1.5{}", "[".repeat(depth), "]".repeat(depth));
        assert!(parse(nested(MAX_DEPTH).as_bytes()).is_ok());
        assert!(parse(nested(MAX_DEPTH + 1).as_bytes()).unwrap_err().to_string().contains("deeper"));
        assert!(parse(br#"{"\u0024serde_json::private::RawValue":"[[1]]"}"#).is_err());
    }

    #[test]
    fn the_number_of_values_is_bounded() {
        let error = parse(format!("[{}true]", "true,".repeat(MAX_VALUES)).as_bytes()).unwrap_err();
        assert!(error.to_string().contains("more values"), "{error}");
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn parsing_agrees_with_serde_json(value in any_json()) {
            prop_assert_eq!(parse(value.to_string().as_bytes()).unwrap(), value);
        }
    }
}
