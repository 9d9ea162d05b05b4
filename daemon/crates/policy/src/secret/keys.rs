//! Private keys: PEM, OpenSSH, PGP and PuTTY, whole or cut off, however their lines are quoted or numbered.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use memchr::memmem;

use super::anchors::Anchor;
use super::randomness::is_hex;
use super::runs::{run_end, run_start};

/// The shortest run of base64 that counts as a line of a key.
const LINE: usize = 32;
/// Room before the first line, for `Proc-Type` and `Comment` headers.
const FIRST_GAP: usize = 160;
/// Room between lines, for quotes, indents, line numbers and a log's prefix.
const GAP: usize = 64;

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=')
}

fn is_line(run: &[u8]) -> bool {
    run.len() >= LINE
        && !is_hex(run)
        && run.iter().any(u8::is_ascii_uppercase)
        && run.iter().any(u8::is_ascii_lowercase)
}

/// The end of a label such as `RSA PRIVATE KEY-----` that starts at `from`.
fn label_end(text: &[u8], from: usize) -> Option<usize> {
    let window = &text[from..text.len().min(from + 48)];
    let length = run_end(window, 0, |byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b' ');
    memmem::find(&window[..length], b"PRIVATE KEY").map(|_| from + run_end(window, length, |byte| byte == b'-'))
}

/// `read_to` is moved past what need not be read again.
pub(super) fn private_key(text: &[u8], anchor: Anchor, at: Range<usize>, read_to: &mut usize) -> Option<Range<usize>> {
    let range = match anchor {
        Anchor::PemBegin => {
            let start = run_start(text, at.start, 5, |byte| byte == b'-' || byte == b' ');
            let start = run_end(text, start, |byte| byte == b' ');
            start..body_end(text, label_end(text, at.end)?)?
        }
        Anchor::PemEnd => {
            let end = label_end(text, at.end)?;
            body_start(text, at.start, *read_to)?..end
        }
        Anchor::EncodedPem => {
            let end = run_end(text, at.start, is_base64);
            *read_to = end;
            let head = STANDARD.decode(text[at.start..end].get(..64)?).ok()?;
            memmem::find(&head, b"PRIVATE KEY").map(|_| at.start..end)?
        }
        _ if text[at.start] == b'-' => {
            text[..at.start].ends_with(b"Private").then(|| Some(at.end..body_end(text, at.end)?))??
        }
        _ => {
            let start = run_start(text, at.start, 8, is_base64);
            *read_to = run_end(text, start, is_base64);
            start..body_end(text, start)?
        }
    };
    *read_to = range.end;
    Some(range)
}

fn body_end(text: &[u8], from: usize) -> Option<usize> {
    let (mut at, mut end, mut lines) = (from, from, 0);
    while at < text.len() && at - end <= if lines == 0 { FIRST_GAP } else { GAP + LINE } {
        if let Some(rest) =
            text[at..].strip_prefix(b"END ").filter(|_| text[..at].ends_with(b"-") || text[..at].ends_with(b"- "))
        {
            return (lines > 0).then(|| label_end(text, text.len() - rest.len()).unwrap_or(end));
        }
        if text[at..].starts_with(b"-BEGIN ") {
            break;
        }
        let run = run_end(text, at, is_base64);
        if is_line(&text[at..run]) {
            (end, lines) = (run, lines + 1);
        }
        at = run.max(at + 1);
    }
    // A key that is cut off ends in a short line.
    let next = run_end(text, end, |byte| byte == b'\r' || byte == b'\n');
    let short = run_end(text, next, is_base64);
    (lines > 0).then_some(if short == text.len() && short > next { short } else { end })
}

/// For a key whose first lines are missing, as `tail` prints it.
fn body_start(text: &[u8], from: usize, floor: usize) -> Option<usize> {
    let (mut at, mut start) = (from, from);
    while at > floor && start - at <= if start == from { LINE + 8 } else { 8 } {
        let run = run_start(text, at, at - floor, is_base64);
        if is_line(&text[run..at]) {
            start = run;
        }
        at = run.min(at - 1);
    }
    (start < from).then_some(start)
}
