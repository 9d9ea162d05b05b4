//! What no peer's JSON may hold.

pub const MAX_DEPTH: usize = 100;
/// A parsed value takes fifty times the two bytes that it can be written in.
pub(super) const MAX_VALUES: usize = 3_000_000;
/// Under one of these keys, serde_json would parse a string as JSON again, with no bound on the total depth.
pub(super) const PRIVATE_KEYS: &str = "$serde_json::private::";
