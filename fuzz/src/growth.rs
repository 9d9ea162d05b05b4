//! Looks for text whose cost grows faster than its length.
//!
//! An input is a letter that picks the reader, then pieces between `¦`. Every second piece is repeated, and `№` in it
//! counts the repeats.

use std::sync::LazyLock;
use std::time::Duration;

use hearthgate_policy::{Lexical, Policy, Redactor};
use nix::time::ClockId;
use serde_json::Value;

use crate::support::{call, policy, ruling};

fn grown(pattern: &str, size: usize) -> String {
    let repeated: usize = pattern.split('¦').skip(1).step_by(2).map(str::len).sum();
    let mut text = String::new();
    for (index, piece) in pattern.split('¦').enumerate() {
        let times = if index % 2 == 1 { size / repeated.max(1) } else { 1 };
        match piece.split_once('№') {
            Some((before, after)) => text.extend((0..times).map(|count| format!("{before}{count}{after}"))),
            None => text += &piece.repeat(times),
        }
    }
    text
}

fn read(reader: u8, text: &str) {
    static POLICY: LazyLock<Policy> = LazyLock::new(|| policy("policy.off = ['secret']"));
    match reader {
        b'c' => drop(ruling(&POLICY, "bash", "command", text)),
        b'q' => drop(ruling(&POLICY, "query", "sql", text)),
        b'p' => drop(ruling(&POLICY, "move_file", "source", text)),
        b's' => drop((Redactor::default().text(text), Redactor::default().text_strict(text))),
        _ => {
            if let Ok(mut arguments @ Value::Object(_)) = serde_json::from_str(text) {
                POLICY.decide(&call("run", &arguments), &Lexical);
                Redactor::default().json_strict(&mut arguments);
            }
        }
    }
}

pub fn run(data: &[u8]) {
    let [reader @ (b'c' | b'q' | b'p' | b's' | b'j'), pattern @ ..] = data else { return };
    let Ok(pattern) = str::from_utf8(pattern) else { return };
    let cost = |size| {
        let now = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
        let (text, start) = (grown(pattern, size), now());
        read(*reader, &text);
        now() - start
    };
    // Four times the text costs a quadratic reader sixteen times as much. Only what keeps growing so is tried larger.
    let mut last = cost(2 << 10);
    for (size, factor) in [(8 << 10, 5), (32 << 10, 6), (128 << 10, 8), (512 << 10, 10)] {
        let next = cost(size);
        if next < last * factor {
            return;
        }
        last = next;
    }
    assert!(last < Duration::from_secs(2), "512 KiB took {last:?}");
}
