//! Reads a unit's journal for how its runs ended. Pure.

use jiff::Timestamp;

use super::journal::{Entry, Event};
use crate::clues;
use crate::facts::Run;
use crate::scrub::KnownSecrets;
use crate::text::seconds_between;

const START_LIMIT: &str = "Start request repeated too quickly";
const ROUTINE: [&str; 6] =
    ["Scheduled restart", "Consumed ", "Killing process", "left-over process", "remains running", START_LIMIT];

/// The lines of `entries`, scrubbed, each with its time.
pub fn lines<'a>(entries: impl Iterator<Item = &'a Entry>, secrets: &KnownSecrets) -> Vec<(Timestamp, String)> {
    secrets.timed_lines(entries.map(|entry| (entry.time, entry.message.as_str())))
}

/// Where each run ends. A start that systemd refused for coming too soon is no run.
fn endings(log: &[Entry]) -> Vec<usize> {
    let mut refused = false;
    let mut endings = Vec::new();
    for (position, entry) in log.iter().enumerate() {
        match entry.event {
            Event::Remark if entry.message.contains(START_LIMIT) => refused = true,
            Event::Ended(_) if std::mem::take(&mut refused) => {}
            Event::Ended(_) | Event::JobFailed(_) => endings.push(position),
            _ => {}
        }
    }
    endings
}

/// The last run that ended in `log`, which is oldest first, and the last few lines that it wrote.
pub fn last_run(log: &[Entry], secrets: &KnownSecrets) -> Option<(Run, Vec<String>)> {
    let endings = endings(log);
    let (&end, earlier) = endings.split_last()?;
    let (Event::Ended(result) | Event::JobFailed(result)) = &log[end].event else { return None };
    let (during, after) = (&log[earlier.last().map_or(0, |previous| previous + 1)..end], &log[end..]);
    let ended = log[end].time;

    // Output reaches the journal by another way than systemd's own entries, and may be filed after them.
    let stragglers = after.iter().take_while(|entry| entry.event != Event::Starting);
    let is_output = |entry: &&Entry| entry.event == Event::Output;
    let mut output = lines(during.iter().chain(stragglers).filter(is_output), secrets);
    if output.is_empty() && matches!(log[end].event, Event::Ended(_)) {
        let close = |entry: &&Entry| seconds_between(entry.time, ended).abs() < 1;
        output = lines(log.iter().filter(is_output).filter(close), secrets);
    }
    let is_news =
        |entry: &&Entry| entry.event == Event::Remark && !ROUTINE.iter().any(|dull| entry.message.contains(dull));
    let mut remarks: Vec<String> =
        lines(during.iter().filter(is_news), secrets).into_iter().map(|(_, line)| line).collect();
    remarks.dedup();
    let exit = during.iter().find_map(|entry| match &entry.event {
        Event::Exited { step, status, signal } if *status != Some(0) => Some((entry.time, step, *status, *signal)),
        _ => None,
    });
    let started = during.iter().find(|entry| entry.event == Event::Starting).map(|entry| entry.time);
    let (last_words, last_few) = clues::digest(output, exit.map_or(ended, |(time, ..)| time));
    let run = Run {
        ended: Some(ended),
        ran_seconds: started.map(|started| seconds_between(started, ended).max(0) as u64),
        result: result.clone(),
        step: exit.map(|(_, step, ..)| step.clone()).filter(|step| step.starts_with("Exec") && step != "ExecStart"),
        status: exit.and_then(|(_, _, status, _)| status),
        signal: exit.and_then(|(.., signal)| signal),
        last_words,
        start_limit_hit: after.iter().any(|entry| entry.event == Event::Remark && entry.message.contains(START_LIMIT)),
        on_request: during.iter().any(|entry| entry.event == Event::Stopping)
            || remarks.iter().any(|remark| remark.contains("on client request")),
        remarks: remarks.split_off(remarks.len().saturating_sub(3)),
        ..Run::default()
    };
    Some((run, last_few))
}

/// Completes `run` from a log that holds only its output, as when that was filed after all that systemd said.
pub fn with_output(run: Run, log: &[Entry], secrets: &KnownSecrets) -> (Run, Vec<String>) {
    let output = lines(log.iter().filter(|entry| entry.event == Event::Output), secrets);
    let (last_words, last_few) = clues::digest(output, run.ended.unwrap_or_default());
    (Run { last_words, ..run }, last_few)
}

/// When each run that failed began and ended.
pub fn failed_runs(log: &[Entry]) -> Vec<(Timestamp, Timestamp)> {
    let runs = log.split_inclusive(|entry| matches!(entry.event, Event::Ended(_)));
    let span = |run: &[Entry]| {
        let last = run.last().filter(|last| matches!(&last.event, Event::Ended(result) if result != "success"))?;
        let first = run.iter().find(|entry| entry.event == Event::Starting).or(run.first())?;
        Some((first.time, last.time))
    };
    runs.filter_map(span).collect()
}
