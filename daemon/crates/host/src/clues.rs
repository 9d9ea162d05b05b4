//! Reads a program's last output for the reason it failed.

use jiff::Timestamp;

use crate::facts::LastWords;
use crate::scrub::{LAST_FEW, MASK};
use crate::text::seconds_between;

/// Groups of phrases, with what a line gains or loses by holding any phrase of the group.
const WEIGHTS: [(i64, &[&str]); 5] = [
    (4, &["fatal", "panic", "emerg", "[crit", "critical", "segmentation fault", "segfault", "assertion"]),
    (2, &["error", "exception", "fail", "cannot", "can't", "could not", "couldn't", "unable to", "err "]),
    (
        3,
        &[
            "in use",
            "no such",
            "not found",
            "missing",
            "does not exist",
            "denied",
            "not permitted",
            "no space left",
            "read-only",
            "refused",
            "unreachable",
            "timed out",
            "too many",
            "out of memory",
            "memoryerror",
            "allocate",
            "unknown",
            "invalid",
            "unexpected",
            "unrecogni",
            "unsupported",
            "syntax",
            "corrupt",
            "malformed",
            "expired",
            " lost",
            "locked",
            "not set",
            "required",
            "must ",
            "no module",
            "mismatch",
            "incompatible",
            "exceeded",
            "rejected",
            "forbidden",
            "unauthorized",
        ],
    ),
    // Complaints that a program carries on after.
    (
        -5,
        &[
            "warn",
            "deprecat",
            "ignor",
            "[info",
            "info ",
            "info:",
            "=info",
            "debug",
            "notice",
            " 0 errors",
            "no errors",
            "non-fatal",
            "not fatal",
            "harmless",
            "optional",
            "continuing",
            "skipping",
            "falling back",
            "using default",
        ],
    ),
    (-6, ANNOUNCEMENTS),
];

/// Lines that announce a failure without giving its reason.
const ANNOUNCEMENTS: &[&str] = &[
    "previous errors",
    "traceback (most",
    "for details",
    "more information",
    "test failed",
    "still could not",
    "rust_backtrace",
    "exit status",
    "exited with",
    "node.js v",
];

/// Last lines that say no more than that the program is ending.
const FAREWELLS: [&str; 8] =
    ["exiting", "shutting down", "shutdown", "terminating", "aborting", "stopping", "cleaning up", "bye"];

fn weight(line: &str) -> i64 {
    let lower = line.to_lowercase();
    let held = WEIGHTS.iter().filter(|(_, phrases)| phrases.iter().any(|phrase| lower.contains(phrase)));
    let is_frame = line.starts_with([' ', '\t']) || line.starts_with("at ") || line.starts_with("File \"");
    let is_noise = !line.contains(char::is_alphanumeric) || line.trim() == MASK;
    match held.map(|(weight, _)| weight).sum::<i64>() - if is_frame || is_noise { 4 } else { 0 } {
        0 if FAREWELLS.iter().any(|word| lower.contains(word)) => -3,
        weight => weight,
    }
}

/// Whether a line is an error beyond doubt, even from a program that went on to report success.
pub fn is_grave(line: &str) -> bool {
    weight(line) >= 4 || (weight(line) > 0 && (Clue::of(line).is_some() || line.contains("No such file")))
}

/// The telling line among those, oldest first, of a run that `ended` then.
pub fn last_words(lines: &[(Timestamp, &str)], ended: Timestamp) -> Option<LastWords> {
    let newest_first = || lines.iter().rev().filter(|(_, text)| !text.trim().is_empty());
    // What a program survived for a while is not what ended it.
    let age_penalty = |time| match seconds_between(time, ended) {
        ..2 => 0,
        2..30 => 4,
        _ => 8,
    };
    let scored = newest_first()
        .zip(0i64..)
        .map(|((time, text), back)| (weight(text) - age_penalty(*time) + (2 - back).max(0) - back / 10, -back, *text));
    let (.., cause) = scored.max()?;
    let then = newest_first()
        .map(|(_, text)| *text)
        .take_while(|text| *text != cause)
        .find(|text| weight(text) >= 0 && !ANNOUNCEMENTS.iter().any(|phrase| text.to_lowercase().contains(phrase)));
    let similar = |text: &&str| Clue::of(text).is_some() && Clue::of(text) == Clue::of(cause);
    Some(LastWords {
        cause: cause.trim().to_owned(),
        is_error: weight(cause) > 0,
        then: then.filter(|text| !similar(text)).map(|text| text.trim().to_owned()),
    })
}

/// All that is shown of a failed run's output: the telling line, and the last few.
pub fn digest(mut lines: Vec<(Timestamp, String)>, ended: Timestamp) -> (Option<LastWords>, Vec<String>) {
    let borrowed: Vec<_> = lines.iter().map(|(time, line)| (*time, line.as_str())).collect();
    let words = last_words(&borrowed, ended);
    lines.dedup_by(|(_, later), (_, earlier)| later == earlier);
    (words, lines.drain(lines.len().saturating_sub(LAST_FEW)..).map(|(_, line)| line).collect())
}

/// An error whose own cause can be looked up on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clue {
    PortInUse,
    ConnectionRefused,
    NoSpace,
    ReadOnly,
    Denied,
    TooManyFiles,
    TooManyTasks,
    NoMemory,
}

impl Clue {
    pub fn of(line: &str) -> Option<Self> {
        let line = line.to_lowercase();
        let phrases: [(Self, &[&str]); 8] = [
            (Self::PortInUse, &["already in use", "address in use", "eaddrinuse", "port is already allocated"]),
            (Self::ConnectionRefused, &["connection refused", "econnrefused", "couldn't connect to server"]),
            (Self::NoSpace, &["no space left", "enospc", "disk is full", "disk full"]),
            (Self::ReadOnly, &["read-only file system", "erofs:", "readonly database"]),
            (Self::Denied, &["permission denied", "eacces"]),
            (Self::TooManyFiles, &["too many open files", "emfile"]),
            (Self::TooManyTasks, &["cannot fork", "can't fork", "fork: re", "can't start new thread", "native thread"]),
            (Self::NoMemory, &["out of memory", "memoryerror", "cannot allocate memory"]),
        ];
        phrases.iter().find(|(_, phrases)| phrases.iter().any(|phrase| line.contains(phrase))).map(|(clue, _)| *clue)
    }
}

/// Ports that `text` names, as in `0.0.0.0:80`, `[::]:80`, `:80`, `port 80` or `('localhost', 80)`.
pub fn ports(text: &str) -> Vec<u16> {
    let mut found = Vec::new();
    let mut rest = text;
    while let Some(start) = rest.find(|c: char| c.is_ascii_digit()) {
        let before = text[..text.len() - rest.len() + start].to_ascii_lowercase();
        let digits = rest[start..].split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        rest = &rest[start + digits.len()..];
        let host = before.strip_suffix(':').and_then(|head| head.rsplit([' ', '/', '@', '=', '(']).next());
        // `12:30:45` and `2027-01-02T12:30` are times.
        let is_time = |host: &str| !host.is_empty() && host.chars().all(|c| c.is_ascii_digit() || "[:-t".contains(c));
        let after_host = host.is_some_and(|host| host.ends_with("::") || !is_time(host));
        let after_word = before.trim_end_matches([' ', ':', '=']).ends_with("port") || before.ends_with("', ");
        let ends = !rest.strip_prefix('.').is_some_and(|more| more.starts_with(|c: char| c.is_ascii_digit()));
        if (after_host || after_word) && ends {
            found.extend(digits.parse::<u16>().ok().filter(|port| *port > 0 && !found.contains(port)));
        }
    }
    found
}

/// The numbers among a program's arguments and variables that could be the port it wants.
pub fn possible_ports<'a>(words: impl Iterator<Item = &'a str>) -> Vec<u16> {
    let numbers = words.flat_map(|word| word.split(|c: char| !c.is_ascii_alphanumeric() && c != '.'));
    numbers.filter_map(|number| number.parse().ok()).filter(|port| *port > 20).take(32).collect()
}

/// Absolute paths that `text` names.
pub fn paths(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "\"'`=,;()<>[]‘’".contains(c));
    words.map(|word| word.trim_end_matches([':', '.'])).filter(|word| word.starts_with('/') && word.len() > 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cause(lines: &[&str]) -> String {
        let lines: Vec<_> = lines.iter().map(|line| (Timestamp::UNIX_EPOCH, *line)).collect();
        last_words(&lines, Timestamp::UNIX_EPOCH).unwrap().cause
    }

    #[test]
    fn the_reason_is_picked_over_warnings_stack_frames_and_farewells() {
        let cases: [(&[&str], usize); 6] = [
            (&["WARN cannot find theme, using default", "listening", "licence key revoked"], 2),
            (
                &[
                    "Error: listen EADDRINUSE: address already in use :::3000",
                    "    at Server.listen (net:1:2)",
                    "}",
                    "Node.js v20.1.0",
                ],
                0,
            ),
            (
                &[
                    "panic: assignment to entry in nil map",
                    "",
                    "goroutine 1 [running]:",
                    "main.main()",
                    "\t/app/main.go:9 +0x1d",
                ],
                0,
            ),
            (
                &[
                    "Exception in thread main java.io.IOException: init",
                    "\tat a.B(B.java:1)",
                    "Caused by: java.io.FileNotFoundException: /x (No such file or directory)",
                    "\t... 3 more",
                ],
                2,
            ),
            (
                &[
                    "FATAL:  data directory has wrong ownership",
                    "HINT:  start it as the owner.",
                    "LOG:  database system is shut down",
                ],
                0,
            ),
            (&["bad value for key port", "Shutting down"], 0),
        ];
        for (lines, expected) in cases {
            assert_eq!(cause(lines), lines[expected]);
        }
    }

    #[test]
    fn ports_are_told_from_times_addresses_and_error_numbers() {
        let cases: [(&str, &[u16]); 7] = [
            ("2027/01/02 08:37:04 [emerg] bind() to 0.0.0.0:80 failed (98: Address already in use)", &[80]),
            ("2027-01-02T08:37:04.123Z listen tcp :8080: bind: address already in use", &[8080]),
            ("EADDRINUSE :::3000", &[3000]),
            ("bind to [::]:443 failed", &[443]),
            ("Bind to port 22 on 0.0.0.0 failed", &[22]),
            ("[Errno 98] error while attempting to bind on address ('127.0.0.1', 8000)", &[8000]),
            ("[12:30:45] OSError: [Errno 98] Address already in use", &[]),
        ];
        for (line, expected) in cases {
            assert_eq!(ports(line), expected, "{line}");
        }
    }
}
