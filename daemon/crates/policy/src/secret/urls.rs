//! The password in `scheme://user:password@host`.

use std::ops::Range;

use super::hit::Mode;
use super::randomness::{is_random, is_slot, is_stock_password};
use super::runs::{run_end, run_start};

use crate::paths::percent_decode;

const LONGEST: usize = 512;

fn ends_url(byte: u8) -> bool {
    byte <= b' ' || matches!(byte, b'"' | b'\'' | b'`' | b'\\')
}

/// `from` is where the user's name starts, and `divider` parts it from the password.
pub(super) fn password(text: &[u8], from: usize, divider: u8, mode: Mode) -> Option<Range<usize>> {
    let text = &text[..text.len().min(from + LONGEST)];
    let colon = run_end(text, from, |byte| !ends_url(byte) && !matches!(byte, b':' | b'/' | b'?' | b'#' | b'['));
    if text.get(colon) != Some(&divider) {
        return None;
    }
    // People leave `@`, `#` and `/` unescaped in passwords. The last `@` before the path ends this one.
    let first = run_end(text, colon + 1, |byte| !ends_url(byte) && byte != b'@' && byte != b':');
    let first = run_end(text, first, |byte| !ends_url(byte) && !matches!(byte, b'@' | b'/'));
    if text.get(first) != Some(&b'@') {
        return None;
    }
    let host_end =
        run_end(text, first, |byte| !ends_url(byte) && !matches!(byte, b'/' | b'?' | b',' | b';' | b')' | b'>'));
    let at = first + memchr::memrchr(b'@', &text[first..host_end])?;
    let (user, password, host) = (&text[from..colon], &text[colon + 1..at], &text[at + 1..host_end]);
    // `host:8080/@user` and `host:${PORT}/@scope`
    let port = password.iter().position(|byte| matches!(byte, b'/' | b'?' | b'#' | b',')).map(|end| &password[..end]);
    if host.is_empty()
        || port.is_some_and(|port| port.iter().all(u8::is_ascii_digit) || is_slot(port) || port == b"port")
    {
        return None;
    }
    is_real(user, password, host, mode).then_some(colon + 1..at)
}

/// `at` is the `@` of `user:password@tcp(`.
pub(super) fn dsn_password(text: &[u8], at: usize, mode: Mode) -> Option<Range<usize>> {
    let start = run_start(text, at, 128, |byte| !ends_url(byte) && byte != b'(');
    let colon = start + memchr::memrchr(b':', &text[start..at])?;
    is_real(&text[start..colon], &text[colon + 1..at], b"", mode).then_some(colon + 1..at)
}

/// Whether this is somebody's password, as opposed to a manual's or a template's.
pub(super) fn is_real(user: &[u8], password: &[u8], host: &[u8], mode: Mode) -> bool {
    if is_slot(password) {
        return false;
    }
    if mode == Mode::Strict {
        return true;
    }
    if password.iter().any(|byte| matches!(byte, b'{' | b'<' | b'[' | b']' | b'|')) && password.len() < 16
        || is_stock_password(password)
    {
        return false;
    }
    let host =
        String::from_utf8_lossy(host.split(|byte| *byte == b':').next().unwrap_or_default()).to_ascii_lowercase();
    let in_a_manual =
        host.split('.').any(|label| matches!(label, "example" | "host" | "hostname" | "invalid" | "test" | "foo"));
    let password = percent_decode(&String::from_utf8_lossy(password)).into_owned();
    let is_sample = matches!(user, b"user" | b"username") && password.to_ascii_lowercase().contains("ssw");
    !is_sample
        && (password.len() >= 10 && is_random(password.as_bytes())
            || !(in_a_manual || user == password.as_bytes() || password.chars().count() < 4))
}
