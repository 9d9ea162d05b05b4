//! Replaces secrets with markers, in text and in JSON.

use std::borrow::Cow;
use std::fmt;

use aho_corasick::packed::{Config, MatchKind, Searcher};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};

use super::randomness::is_stock_password;
use super::scan::{self, Hit, Kind, Mode};
use super::{MARKER, flag_before, is_secret_name, label, name_of};
use crate::paths::percent_decode;

/// A shorter credential would match everywhere.
const SHORTEST_KNOWN: usize = 4;
/// Below this length a credential is redacted only where it stands as a word of its own.
const DISTINCTIVE: usize = 8;
const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// The credentials in an environment variable, a header or a command line (whose `name` is empty), to give to
/// [`Redactor::new`]. Settings such as `NODE_ENV=production` yield none.
pub fn credentials_in(name: &str, value: &str) -> Vec<String> {
    let hits = scan::find(name, value, Mode::Strict);
    let found =
        hits.into_iter().filter_map(|hit| value.get(hit.range)).filter(|text| !is_stock_password(text.as_bytes()));
    let mut found: Vec<_> = found.flat_map(|text| [text.to_owned(), percent_decode(text).into_owned()]).collect();
    found.dedup();
    found
}

/// Takes secrets out of text and JSON. Redacting twice changes nothing more.
#[derive(Clone, Default)]
pub struct Redactor {
    known: Vec<Searcher>,
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}

/// A credential as replies may spell it: plain, in a JSON string, in a URL, and in base64 at each alignment.
fn spellings(value: &str) -> Vec<String> {
    let json = Value::from(value).to_string();
    let json = &json[1..json.len() - 1];
    let url = utf8_percent_encode(value, URL_ESCAPED).to_string();
    let mut all = vec![value.to_owned(), json.to_owned(), json.replace('/', "\\/"), url];
    if value.len() >= DISTINCTIVE {
        all.push(STANDARD_NO_PAD.encode(value));
        all.extend((0..3).map(|skip| STANDARD.encode(&value.as_bytes()[skip..][..(value.len() - skip) / 3 * 3])));
    }
    all
}

impl Redactor {
    /// `known` holds credentials to redact wherever they appear.
    pub fn new<S: AsRef<str>>(known: impl IntoIterator<Item = S>) -> Self {
        let usable =
            |value: &S| value.as_ref().trim().len() >= SHORTEST_KNOWN && !MARKER.contains(value.as_ref().trim());
        let mut patterns: Vec<_> =
            known.into_iter().filter(usable).flat_map(|value| spellings(value.as_ref().trim())).collect();
        patterns.sort_unstable();
        patterns.dedup();
        // Left to choose, the library may stop at every `a`. Its SIMD search takes 64 patterns, and not every processor.
        let build = |patterns: &[String], plain: bool| {
            let mut config = Config::new();
            config.match_kind(MatchKind::LeftmostLongest).heuristic_pattern_limits(false).only_rabin_karp(plain);
            config.builder().extend(patterns).build()
        };
        Self {
            known: patterns.chunks(64).filter_map(|some| build(some, false).or_else(|| build(some, true))).collect(),
        }
    }

    /// For upstreams' replies.
    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.replace("", text, Mode::Certain).map_or(Cow::Borrowed(text), |(clean, _)| Cow::Owned(clean))
    }

    /// For upstreams' replies, in place. Only strings change, and they stay strings. Returns the number of redactions.
    pub fn json(&self, value: &mut Value) -> usize {
        self.value("", value, Mode::Certain)
    }

    /// For records, logs, command lines and host tools' replies: also any value under a secret's name.
    pub fn text_strict<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.replace("", text, Mode::Strict).map_or(Cow::Borrowed(text), |(clean, _)| Cow::Owned(clean))
    }

    /// As [`Self::text_strict`], in place. A number under a secret's name becomes a marker too.
    pub fn json_strict(&self, value: &mut Value) -> usize {
        self.value("", value, Mode::Strict)
    }

    fn replace(&self, name: &str, text: &str, mode: Mode) -> Option<(String, usize)> {
        let mut hits = scan::find(name, text, mode);
        for known in self.known.iter().filter(|_| text.len() >= SHORTEST_KNOWN) {
            let in_word = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_alphanumeric);
            let stands = |found: &aho_corasick::Match| {
                found.len() >= DISTINCTIVE || scan::starts_word(text.as_bytes(), found.start()) && !in_word(found.end())
            };
            hits.extend(
                known.find_iter(text).filter(stands).map(|found| Hit { range: found.range(), kind: Kind::Known }),
            );
        }
        if hits.is_empty() {
            return None;
        }
        hits.sort_by_key(|hit| hit.range.start);
        let (mut clean, mut copied, mut count) = (String::with_capacity(text.len()), 0, 0);
        for Hit { range, kind } in hits {
            if range.start >= copied {
                let label = match kind {
                    Kind::PrivateKey => "private-key",
                    Kind::Jwt => "jwt",
                    Kind::Vendor(vendor) => vendor,
                    Kind::Connection | Kind::Named | Kind::Known => "value",
                };
                clean.extend([&text[copied..text.floor_char_boundary(range.start)], MARKER, label, "]"]);
                count += 1;
            }
            copied = copied.max(text.ceil_char_boundary(range.end));
        }
        clean.push_str(&text[copied..]);
        Some((clean, count))
    }

    fn string(&self, name: &str, text: &mut String, mode: Mode) -> usize {
        self.replace(name, text, mode).map_or(0, |(clean, count)| {
            *text = clean;
            count
        })
    }

    fn value(&self, name: &str, value: &mut Value, mode: Mode) -> usize {
        match value {
            Value::String(text) => self.string(name, text, mode),
            Value::Number(_) if mode == Mode::Strict && is_secret_name(name) => {
                *value = Value::String(format!("{MARKER}value]"));
                1
            }
            Value::Array(items) => (0..items.len())
                .rev()
                .map(|index| {
                    let flag = flag_before(items, index).map(str::to_owned);
                    self.value(flag.as_deref().unwrap_or(name), &mut items[index], mode)
                })
                .sum(),
            Value::Object(object) => self.object(name, object, mode),
            _ => 0,
        }
    }

    fn object(&self, name: &str, object: &mut Map<String, Value>, mode: Mode) -> usize {
        let all_secret = mode == Mode::Strict && is_secret_name(name);
        let has_value = object.keys().any(|key| key.eq_ignore_ascii_case("value"));
        let label = has_value.then(|| label(object).unwrap_or(name).to_owned());
        let is_media = || object.contains_key("mimeType") || object.contains_key("uri");
        let is_media = object.keys().any(|key| key == "data" || key == "blob") && is_media();
        let (mut count, mut secret_keys) = (0, false);
        for (key, item) in object.iter_mut() {
            secret_keys |= key.len() >= DISTINCTIVE && self.replace("", key, Mode::Certain).is_some();
            count += match item {
                Value::String(text) if is_media && (key == "data" || key == "blob") && is_base64(text) => {
                    self.encoded(text, mode)
                }
                _ => self.value(if all_secret { name } else { name_of(key, label.as_deref()) }, item, mode),
            };
        }
        if secret_keys {
            for (index, (mut key, item)) in std::mem::take(object).into_iter().enumerate() {
                count += self.string("", &mut key, Mode::Certain);
                if object.contains_key(&key) {
                    key = format!("{key} {index}");
                }
                object.insert(key, item);
            }
        }
        count
    }

    /// Images and sound are left alone. A text file sent as a blob is redacted inside its encoding.
    fn encoded(&self, base64: &mut String, mode: Mode) -> usize {
        let head = STANDARD.decode(&base64[..base64.len().min(64)]).unwrap_or_default();
        if str::from_utf8(&head).is_err_and(|error| error.error_len().is_some()) || head.contains(&0) {
            return 0;
        }
        let Some(mut text) = STANDARD.decode(&*base64).ok().and_then(|bytes| String::from_utf8(bytes).ok()) else {
            return 0;
        };
        let count = self.string("", &mut text, mode);
        if count > 0 {
            *base64 = STANDARD.encode(text);
        }
        count
    }
}

fn is_base64(text: &str) -> bool {
    let fits = |byte: &u8| byte.is_ascii_alphanumeric() | (*byte == b'+') | (*byte == b'/') | (*byte == b'=');
    // Without an early exit inside a chunk, the compiler tests many bytes at once.
    text.len().is_multiple_of(4)
        && text.as_bytes().chunks(256).all(|chunk| chunk.iter().fold(true, |all, byte| all & fits(byte)))
}
