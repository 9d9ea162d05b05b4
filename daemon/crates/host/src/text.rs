//! Sizes, spans, commands and whole values, as a person reads them.

use std::fmt::Write;

use jiff::Timestamp;
use serde_json::Value;

/// `60 MB`. Units are powers of 1024, as in `df -h` and systemd.
pub fn bytes(count: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KB", "MB", "GB", "TB", "PB", "EB"];
    let power = count.max(1).ilog2() as usize / 10;
    let scaled = count as f64 / (1u64 << (10 * power)) as f64;
    let digits = format!("{scaled:.*}", usize::from(scaled < 10.0));
    format!("{} {}", digits.trim_end_matches(".0"), UNITS[power])
}

/// `9 days`, to the nearest whole unit.
pub fn span(seconds: i64) -> String {
    let seconds = seconds.unsigned_abs();
    let (size, unit) = match seconds {
        0..120 => (1, "second"),
        120..7200 => (60, "minute"),
        7200..172_800 => (3600, "hour"),
        _ => (86400, "day"),
    };
    count((seconds + size / 2) / size, unit)
}

pub fn ago(then: Timestamp, now: Timestamp) -> String {
    format!("{} ago", span(seconds_between(then, now).max(0)))
}

pub fn seconds_between(earlier: Timestamp, later: Timestamp) -> i64 {
    later.duration_since(earlier).as_secs()
}

/// `1 file`, `2 files`, `2 processes`.
pub fn count(number: u64, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{number} {noun}{}", if number == 1 { "" } else { ending })
}

/// Rounded up, as `df` does.
pub fn percent(part: u64, whole: u64) -> u8 {
    (u128::from(part) * 100).div_ceil(u128::from(whole.max(1))).min(100) as u8
}

/// The first few names, and how many more there are.
pub fn some_of<S: AsRef<str>>(names: impl IntoIterator<Item = S>, most: usize) -> String {
    let mut names = names.into_iter();
    let shown: Vec<String> = names.by_ref().take(most).map(|name| name.as_ref().to_owned()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// A shell command: `fixed` as it is, then each operand quoted. An operand that looks like an option gets a `--`.
pub fn command(fixed: &str, operands: &[&str]) -> String {
    let mut line = fixed.to_owned();
    if operands.iter().any(|operand| operand.starts_with('-')) {
        line.push_str(" --");
    }
    for operand in operands {
        // No quoting makes a control character safe to paste into a terminal.
        line.push(' ');
        line.push_str(&shlex::try_quote(&escape(operand)).unwrap_or_default());
    }
    line
}

/// Text that cannot move a cursor, start a line or reverse what follows it.
pub fn escape(text: &str) -> std::borrow::Cow<'_, str> {
    let is_unsafe = |c: char| {
        (c.is_control() && c != '\t')
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe.into()
}

/// Lines of text for a terminal. Whatever a line holds, it stays one line.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, line: impl AsRef<str>) -> &mut Self {
        self.0.push_str(&escape(line.as_ref()));
        self.0.push('\n');
        self
    }

    pub fn list<S: AsRef<str>>(&mut self, title: &str, items: impl IntoIterator<Item = S>) -> &mut Self {
        for (position, item) in items.into_iter().enumerate() {
            if position == 0 {
                self.line(format!("{title}:"));
            }
            self.line(format!("  {}", item.as_ref()));
        }
        self
    }

    /// Rows in aligned columns, under `header`.
    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> &mut Self {
        let rows: Vec<_> = std::iter::once(header.map(str::to_owned)).chain(rows).collect();
        let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(40);
        let widths: [usize; N] = std::array::from_fn(widest);
        for row in &rows {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(widths) {
                let _ = write!(line, "{cell:width$}  ");
            }
            self.line(line.trim_end());
        }
        self
    }

    /// Any value as an indented outline: a record's plain fields share a line, and the rest go beneath it.
    pub fn outline(&mut self, label: &str, value: &Value, depth: usize) -> &mut Self {
        let indent = "  ".repeat(depth);
        match value {
            Value::Array(items) if items.is_empty() => {}
            Value::Array(items) => {
                self.line(format!("{indent}{label}"));
                for item in items {
                    self.outline("-", item, depth + 1);
                }
            }
            Value::Object(fields) => {
                let is_nested =
                    |value: &Value| value.is_array() || (value.is_object() && (depth == 0 || !is_flat(value)));
                let (nested, plain): (Vec<_>, Vec<_>) = fields.iter().partition(|(_, value)| is_nested(value));
                let plain: Vec<_> = plain.into_iter().map(|(key, value)| field(key, value)).collect();
                self.line(format!("{indent}{label} {}", plain.join(", ")).trim_end());
                for (key, value) in nested {
                    self.outline(&format!("{key}:"), value, depth + 1);
                }
            }
            plain => drop(self.line(format!("{indent}{label} {}", scalar(plain)))),
        }
        self
    }

    pub fn finish(&mut self) -> String {
        self.0.pop();
        std::mem::take(&mut self.0)
    }
}

fn field(key: &str, value: &Value) -> String {
    match (key.strip_suffix("bytes"), value.as_u64()) {
        (Some(stem), Some(size)) => format!("{} {}", stem.trim_end_matches('_'), bytes(size)).trim_start().to_owned(),
        _ => format!("{key} {}", scalar(value)),
    }
}

fn is_flat(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| fields.values().all(|inner| !inner.is_array() && !inner.is_object()))
}

fn scalar(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Object(fields) => {
            format!("({})", fields.iter().map(|(key, inner)| field(key, inner)).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}
