//! Sizes, spans and commands, as a person reads them.

use jiff::Timestamp;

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
    let is_unsafe = |c: char| c != '\t' && hearthgate_policy::is_unprintable(c);
    // Without an early exit the test for plain ASCII runs on many bytes at once.
    let is_plain = text.bytes().fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if is_plain || !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe.into()
}
