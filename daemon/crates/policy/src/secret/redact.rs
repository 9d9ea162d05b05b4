//! Replaces secrets with markers in text.

use std::borrow::Cow;
use std::fmt;

use aho_corasick::packed::{Config, MatchKind, Searcher};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::hit::{Hit, Kind, Mode};
use super::marker;
use super::randomness::is_stock_password;
use super::runs::starts_word;
use super::scan;
use crate::paths::percent_decode;

/// A shorter credential would match everywhere.
const SHORTEST_KNOWN: usize = 4;
/// Below this length a credential is redacted only where it stands as a word of its own.
pub(super) const DISTINCTIVE: usize = 8;
/// Taking one secret out can lay bare the next, so a text that changed is read again, up to this many times in all.
const ROUNDS: usize = 8;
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
    /// The length of the shortest text that `known` can find.
    shortest: usize,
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
            |value: &S| value.as_ref().trim().len() >= SHORTEST_KNOWN && !marker::may_hold(value.as_ref().trim());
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
            shortest: patterns.iter().map(String::len).min().unwrap_or(0),
        }
    }

    /// For upstreams' replies.
    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.replace("", text, Mode::Certain).map_or(Cow::Borrowed(text), |(clean, _)| Cow::Owned(clean))
    }

    /// For records, logs, command lines and host tools' replies: also any value under a secret's name.
    pub fn text_strict<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.replace("", text, Mode::Strict).map_or(Cow::Borrowed(text), |(clean, _)| Cow::Owned(clean))
    }

    #[inline]
    fn find(&self, name: &str, text: &str, mode: Mode) -> Vec<Hit> {
        let mut hits = scan::find(name, text, mode);
        for known in self.known.iter().filter(|_| text.len() >= self.shortest) {
            let in_word = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_alphanumeric);
            let stands = |found: &aho_corasick::Match| {
                found.len() >= DISTINCTIVE || starts_word(text.as_bytes(), found.start()) && !in_word(found.end())
            };
            for found in known.find_iter(text).filter(stands) {
                hits.push(Hit { range: found.range(), kind: Kind::Known });
            }
        }
        hits
    }

    /// The text without its secrets, and their number. `None` if it has none.
    #[inline]
    pub(super) fn replace(&self, name: &str, text: &str, mode: Mode) -> Option<(String, usize)> {
        let hits = self.find(name, text, mode);
        (!hits.is_empty()).then(|| self.replace_in_rounds(name, text, mode, hits))
    }

    #[cold]
    fn replace_in_rounds(&self, name: &str, text: &str, mode: Mode, hits: Vec<Hit>) -> (String, usize) {
        let mut count = 0;
        let mut clean = marked(text, hits, &mut count);
        for _ in 1..ROUNDS {
            match self.find(name, &clean, mode) {
                hits if hits.is_empty() => break,
                hits => clean = marked(&clean, hits, &mut count),
            }
        }
        (clean, count)
    }
}

/// `text` with a marker for each run of hits that overlap, which are added to `count`.
fn marked(text: &str, mut hits: Vec<Hit>, count: &mut usize) -> String {
    hits.sort_by_key(|hit| hit.range.start);
    let (mut clean, mut copied) = (String::with_capacity(text.len()), 0);
    for Hit { range, kind } in hits {
        if range.start >= copied {
            let kind = match kind {
                Kind::PrivateKey => marker::PRIVATE_KEY,
                Kind::Jwt => marker::JWT,
                Kind::Vendor(vendor) => vendor,
                Kind::Connection | Kind::Named | Kind::Known => marker::VALUE,
            };
            clean.extend([&text[copied..text.floor_char_boundary(range.start)], marker::START, kind, "]"]);
            *count += 1;
        }
        copied = copied.max(text.ceil_char_boundary(range.end));
    }
    clean + &text[copied..]
}
