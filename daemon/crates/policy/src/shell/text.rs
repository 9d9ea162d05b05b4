//! Text that is only partly known before a command runs.
//!
//! Arguments, variables and what flows through pipes are all plain strings, in which a few control characters stand
//! for the unknown parts and say where those come from. Input is cleared of these characters first.

use std::borrow::Cow;

/// Anything at all.
pub(super) const UNKNOWN: char = '\u{1}';
/// Came from the network.
pub(super) const FETCHED: char = '\u{2}';
/// A local file, or a well-known program's set-up code: as fit to run as `bash FILE` is.
pub(super) const LOCAL: char = '\u{3}';
/// As the last part of a path: everything beneath it, as `find` lists it.
pub(super) const BENEATH: char = '\u{4}';
/// Unquoted `{`, `,` and `}`.
pub(super) const OPEN: char = '\u{5}';
pub(super) const COMMA: char = '\u{6}';
pub(super) const CLOSE: char = '\u{e}';
/// Parts two fields, or two items of an array; the first kind vanishes next to another.
pub(super) const BREAK: char = '\u{f}';
/// Keeps a field that is quoted and empty.
pub(super) const QUOTED: char = '\u{10}';

fn is_reserved(c: char) -> bool {
    matches!(c, UNKNOWN..=COMMA | CLOSE..=QUOTED)
}

pub(super) fn cleared(text: &str) -> Cow<'_, str> {
    if text.bytes().any(|byte| is_reserved(char::from(byte))) {
        text.replace(is_reserved, "\u{fffd}").into()
    } else {
        text.into()
    }
}

pub(super) fn is_known(text: &str) -> bool {
    !text.bytes().any(|byte| (1..=4).contains(&byte))
}

/// What a program makes of `inputs`, when all we know is whether the network had a part in it.
pub(super) fn derived<'t>(inputs: impl IntoIterator<Item = &'t str>) -> String {
    if inputs.into_iter().any(|input| input.contains(FETCHED)) { FETCHED } else { UNKNOWN }.to_string()
}

pub(super) fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The escapes of `$'…'`, `echo -e` and `printf`.
pub(super) fn unescape(text: &str) -> String {
    crate::escapes::unescape(text, "\\")
}
