//! Makes log lines safe to cut and to select from.
//!
//! The gateway redacts every reply, but it sees only what is left after a tail, a search or a cut. A secret must not
//! lose, in one of those, the context by which it is recognised.

use std::sync::LazyLock;

use hearthgate_policy::{Redactor, credentials_in};
use jiff::Timestamp;

pub const MASK: &str = "[hearthgate:redacted:secret]";
/// How many lines of a failing unit or container are shown to one who may not search its log.
pub const LAST_FEW: usize = 6;
const LONGEST_LINE: usize = 1000;

/// One line of a log as text: without colour codes, and cut short only after it is redacted.
pub fn line(raw: &[u8]) -> String {
    let text = String::from_utf8_lossy(raw);
    let text = text.trim_end_matches(['\r', '\n']);
    let mut text = if text.contains('\x1b') { without_colours(text) } else { text.to_owned() };
    if text.len() > LONGEST_LINE {
        text = redact(&text);
    }
    if text.len() > LONGEST_LINE {
        let cut = text.floor_char_boundary(LONGEST_LINE);
        let left_out = text.len() - cut;
        text.replace_range(cut.., &format!(" [{left_out} more bytes]"));
    }
    text
}

fn redact(text: &str) -> String {
    static REDACTOR: LazyLock<Redactor> = LazyLock::new(Redactor::default);
    REDACTOR.text_strict(text).into_owned()
}

/// Whether `line` holds the lower-case `needle`. Secrets do not count, or a search could spell one out.
pub fn shows(line: &str, needle: &str) -> bool {
    let holds = |text: &str| text.to_lowercase().contains(needle);
    needle.is_empty() || (holds(line) && holds(&redact(line)))
}

fn without_colours(text: &str) -> String {
    let mut parts = text.split("\x1b[");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';' || c == '?');
        plain.push_str(rest.strip_prefix(|c: char| c.is_ascii_alphabetic()).unwrap_or(rest));
    }
    plain
}

/// Masks the body of a private key in consecutive lines, even when its first or last line is not among them.
pub fn mask_keys<'a>(lines: impl IntoIterator<Item = &'a mut String>) {
    let mut inside = false;
    let mut previous: Option<&mut String> = None;
    for line in lines {
        if line.contains("PRIVATE KEY") && line.contains("-----") {
            inside = line.contains("-----BEGIN") && !line.contains("-----END");
            if let Some(before) = previous.as_deref_mut().filter(|_| !line.contains("-----BEGIN")) {
                mask_base64(before, 1);
            }
            // A marker without its partner would make the gateway's redactor withhold the rest of the log.
            let marker = line.find("-----").unwrap_or_default();
            let start = line[..marker].trim_end_matches(is_base64).len();
            line.replace_range(start.., MASK);
        } else {
            let bare = line.trim_matches(is_base64).is_empty() && !line.starts_with('/');
            mask_base64(line, if inside || bare { 20 } else { 60 });
        }
        previous = Some(line);
    }
}

fn is_base64(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '+' | '/' | '=')
}

/// Masks the run of base64 that ends `line`, if it has at least `shortest` characters and is no path or hex digest.
fn mask_base64(line: &mut String, shortest: usize) {
    let body = line.trim_end_matches(['"', '\'', ',', '}', ' ']);
    let body = body.strip_suffix("\\n").unwrap_or(body);
    let start = body.trim_end_matches(is_base64).len();
    let run = &body[start..];
    let capitals = || run.bytes().filter(u8::is_ascii_uppercase).count();
    if run.len() >= shortest && (shortest == 1 || (capitals() * 6 >= run.len() && run.contains(char::is_lowercase))) {
        line.replace_range(start..body.len(), MASK);
    }
}

/// The secrets that a unit or container was started with. No pattern can recognise one that it prints bare.
#[derive(Default)]
pub struct KnownSecrets(Option<Redactor>);

impl KnownSecrets {
    /// From `NAME=value` variables and the words of command lines.
    pub fn of<'a>(environment: impl Iterator<Item = &'a str>, arguments: impl Iterator<Item = &'a str>) -> Self {
        let command_line = arguments.collect::<Vec<_>>().join(" ");
        let settings = environment.filter_map(|variable| variable.split_once('=')).chain([("", command_line.as_str())]);
        let secrets: Vec<String> = settings.flat_map(|(name, value)| credentials_in(name, value)).collect();
        Self((!secrets.is_empty()).then(|| Redactor::new(secrets)))
    }

    /// The lines of one message, with these secrets and any private key masked.
    pub fn lines(&self, message: &str) -> Vec<String> {
        let mut lines = self.masked_lines(message);
        mask_keys(&mut lines);
        lines
    }

    /// The lines of consecutive messages, each with its message's time.
    pub fn timed_lines<'a>(&self, messages: impl Iterator<Item = (Timestamp, &'a str)>) -> Vec<(Timestamp, String)> {
        let split = |(time, message)| self.masked_lines(message).into_iter().map(move |line| (time, line));
        let mut lines: Vec<_> = messages.flat_map(split).collect();
        mask_keys(lines.iter_mut().map(|(_, line)| line));
        lines
    }

    fn masked_lines(&self, message: &str) -> Vec<String> {
        let masked = self.0.as_ref().map_or(message.into(), |known| known.text(message));
        masked.lines().map(|text| line(text.as_bytes())).collect()
    }
}
