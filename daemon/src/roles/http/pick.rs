//! Taking a few members out of JSON text in one pass, without building the rest. Of duplicate keys the last counts.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value, json};

/// In the order of the keys that were asked for. What is no object has none.
pub type Members<'a, const N: usize> = [Option<&'a RawValue>; N];

pub struct Picked<'a, const N: usize, const INNER: usize> {
    /// An empty object, null, or an empty list for anything else.
    pub shell: Value,
    pub members: Members<'a, N>,
    /// The shell and the members of the one member that was looked into.
    pub inner: Option<(Value, Members<'a, INNER>)>,
}

pub fn pick<'a, const N: usize>(json: &'a str, keys: [&str; N]) -> serde_json::Result<Members<'a, N>> {
    Ok(Picker::<N, 0> { keys, inner: None }.read(json)?.members)
}

/// Also picks from within the member `inner`.
pub fn pick_within<'a, const N: usize, const INNER: usize>(
    json: &'a str,
    keys: [&str; N],
    inner: (&str, [&str; INNER]),
) -> serde_json::Result<Picked<'a, N, INNER>> {
    Picker { keys, inner: Some(inner) }.read(json)
}

/// Borrowed, unless it has escapes.
#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

struct Picker<'k, const N: usize, const INNER: usize> {
    keys: [&'k str; N],
    inner: Option<(&'k str, [&'k str; INNER])>,
}

impl<const N: usize, const INNER: usize> Picker<'_, N, INNER> {
    fn read(self, json: &str) -> serde_json::Result<Picked<'_, N, INNER>> {
        let mut source = serde_json::Deserializer::from_str(json);
        let picked = self.deserialize(&mut source)?;
        source.end().map(|()| picked)
    }
}

impl<const N: usize, const INNER: usize> From<Value> for Picked<'_, N, INNER> {
    fn from(shell: Value) -> Self {
        Self { shell, members: [None; N], inner: None }
    }
}

impl<'de, const N: usize, const INNER: usize> DeserializeSeed<'de> for Picker<'_, N, INNER> {
    type Value = Picked<'de, N, INNER>;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Self::Value, D::Error> {
        source.deserialize_any(self)
    }
}

macro_rules! no_objects {
    ($($visit:ident: $kind:ty),*) => {
        $(fn $visit<E>(self, _: $kind) -> Result<Self::Value, E> {
            Ok(json!([]).into())
        })*
    };
}

impl<'de, const N: usize, const INNER: usize> Visitor<'de> for Picker<'_, N, INNER> {
    type Value = Picked<'de, N, INNER>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    no_objects!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Value::Null.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, source: A) -> Result<Self::Value, A::Error> {
        IgnoredAny.visit_seq(source).map(|_| json!([]).into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Self::Value, A::Error> {
        let mut picked = Picked::from(json!({}));
        while let Some(Key(key)) = source.next_key()? {
            if let Some((_, keys)) = self.inner.filter(|(inner, _)| *inner == key) {
                let inner = source.next_value_seed(Picker::<INNER, 0> { keys, inner: None })?;
                picked.inner = Some((inner.shell, inner.members));
            } else if let Some(at) = self.keys.iter().position(|wanted| *wanted == key) {
                picked.members[at] = Some(source.next_value()?);
            } else {
                source.next_value::<IgnoredAny>()?;
            }
        }
        Ok(picked)
    }
}
