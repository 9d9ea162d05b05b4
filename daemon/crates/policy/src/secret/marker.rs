//! What a redaction leaves behind: `[hearthgate:redacted:KIND]`, which needs no escaping in JSON or in quotes.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::vendors::VENDORS;

pub(super) const START: &str = "[hearthgate:redacted:";
pub(super) const PRIVATE_KEY: &str = "private-key";
pub(super) const JWT: &str = "jwt";
pub(super) const VALUE: &str = "value";

fn kinds() -> impl Iterator<Item = &'static str> {
    [VALUE, PRIVATE_KEY, JWT].into_iter().chain(VENDORS.iter().map(|vendor| vendor.name))
}

pub(super) fn of(kind: &str) -> String {
    [START, kind, "]"].concat()
}

/// The length of the marker that `text` starts with. Only our own kinds count, so no secret can hide in one.
pub(super) fn length(text: &[u8]) -> Option<usize> {
    let rest = text.strip_prefix(START.as_bytes())?;
    let kind = kinds().find(|kind| rest.get(kind.len()) == Some(&b']') && rest.starts_with(kind.as_bytes()))?;
    Some(START.len() + kind.len() + 1)
}

/// What follows the last marker in `text`, or all of it.
pub(super) fn after_last(text: &str) -> &str {
    let end = |(at, _)| Some(at + length(&text.as_bytes()[at..])?);
    &text[text.rmatch_indices('[').find_map(end).unwrap_or(0)..]
}

/// Whether `text` is part of some marker.
pub(super) fn may_hold(text: &str) -> bool {
    kinds().any(|kind| of(kind).contains(text))
}

/// Whether `text` carries a redaction of ours, also inside a URL that was encoded since.
pub fn contains_marker(text: &str) -> bool {
    static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new("redacted"));
    let follows_our_name =
        |at| ["hearthgate:", "hearthgate%3A", "hearthgate%3a"].iter().any(|s| text[..at].ends_with(s));
    FINDER.find_iter(text.as_bytes()).any(follows_our_name)
}
