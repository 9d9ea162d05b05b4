//! Reads a unit's journal for how its runs ended. Pure.

use jiff::Timestamp;

use super::bus::Properties;
use super::journal::{Entry, Event};
use crate::clues;
use crate::facts::{Run, Unit};
use crate::scrub::{KnownSecrets, LAST_FEW};
use crate::text::seconds_between;

const START_LIMIT: &str = "Start request repeated too quickly";
const ROUTINE: [&str; 6] =
    ["Scheduled restart", "Consumed ", "Killing process", "left-over process", "remains running", START_LIMIT];

/// The lines of `entries`, scrubbed, each with its time.
fn lines<'a>(entries: impl Iterator<Item = &'a Entry>, secrets: &KnownSecrets) -> Vec<(Timestamp, String)> {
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
fn last_run(log: &[Entry], secrets: &KnownSecrets) -> Option<(Run, Vec<String>)> {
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
fn with_output(run: Run, log: &[Entry], secrets: &KnownSecrets) -> (Run, Vec<String>) {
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

/// The last run by the journal, completed by what systemd still knows of it.
fn best_last_run(known: Option<Run>, log: &[Entry], secrets: &KnownSecrets) -> Option<(Run, Vec<String>)> {
    let Some((logged, output)) = last_run(log, secrets) else {
        return known.map(|known| with_output(known, log, secrets));
    };
    // The journal may have lost the last run, to a rate limit or a full disk, and hold only an earlier one.
    let is_newer = |known: &Run| known.ended.zip(logged.ended).is_some_and(|(a, b)| seconds_between(b, a) > 2);
    match known {
        Some(known) if is_newer(&known) && known.result != "start-limit-hit" => Some((known, Vec::new())),
        Some(known) if known.result == logged.result && logged.status.or(logged.signal).is_none() => {
            Some((Run { status: known.status, signal: known.signal, step: known.step, ..logged }, output))
        }
        _ => Some((logged, output)),
    }
}

/// Adds to `unit` how its last run ended, and the lines of `log` that may be shown.
pub fn add_to(unit: &mut Unit, properties: &Properties, log: &[Entry], healthy_lines: usize, is_job: bool) {
    let secrets = properties.secrets();
    let has_ended = !unit.is_active() || unit.restarts.is_some();
    if let Some((mut run, output)) = best_last_run(unit.last_run.take(), log, &secrets).filter(|_| has_ended) {
        // What a unit wrote on its way to a clean end is not for one who may not search its log.
        let hides_failure = is_job && run.last_words.as_ref().is_some_and(|words| clues::is_grave(&words.cause));
        if run.result == "success" && unit.restarts.is_none() && !hides_failure {
            run.last_words = None;
        } else {
            unit.log = output;
        }
        unit.last_run = Some(run);
    }
    let is_stuck =
        unit.active_state == "activating" && !unit.awaits_restart() && unit.service_type.as_deref() != Some("oneshot");
    let latest = |most: usize| {
        let lines = lines(log.iter(), &secrets);
        lines[lines.len().saturating_sub(most)..].iter().map(|(_, line)| line.clone()).collect()
    };
    // systemd forgets a unit that it skipped or dropped, and only the journal tells why.
    if let Some(last) = log.last().filter(|_| unit.active_state == "inactive") {
        let said = secrets.lines(&last.message).into_iter().next().unwrap_or_default();
        match last.event {
            Event::Skipped if unit.failed_condition.is_none() => {
                let condition = said
                    .rsplit_once("(Condition")
                    .map(|(_, rest)| format!("Condition{}", rest.trim_end_matches([')', '.'])));
                unit.failed_condition = condition.or(Some(said));
            }
            Event::Remark if unit.last_run.is_none() => unit.log = vec![said],
            _ => {}
        }
    }
    if is_stuck || unit.reload_failed || unit.load_state == "bad-setting" {
        unit.log = latest(LAST_FEW);
    }
    if healthy_lines > 0 {
        unit.journal = latest(healthy_lines);
    }
}
