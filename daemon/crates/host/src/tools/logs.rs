//! `tail_logs`, `search_journal` and `container_logs`.

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::fit::how_many_fit;
use super::{Outcome, Reply, Stop, container_name};
use crate::allow::{KERNEL, Names, is_unit_name, unit_name};
use crate::facts::{Log, Search};
use crate::page::Page;
use crate::text::count;
use crate::{HostConfig, Sources};

pub const PRIORITIES: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];

fn line_count(asked: Option<i64>, default: usize, config: &HostConfig) -> usize {
    asked.map_or(default, |lines| usize::try_from(lines).unwrap_or(0)).min(config.max_log_lines).max(1)
}

/// Drops the oldest lines that do not fit the reply, and says how many those were.
fn keep_newest<T>(lines: &mut Vec<T>, size: impl Fn(&T) -> usize, config: &HostConfig) -> Option<String> {
    let kept = how_many_fit(lines.iter().rev().map(|line| size(line) + 1), config.max_output_bytes);
    let dropped = lines.drain(..lines.len().saturating_sub(kept)).count() as u64;
    (dropped > 0).then(|| format!("{} left out to fit host.max_output_bytes", count(dropped, "older line")))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TailArguments {
    path: String,
    lines: Option<i64>,
}

pub async fn tail_logs(
    TailArguments { path, lines }: TailArguments,
    config: &HostConfig,
    sources: &impl Sources,
) -> Outcome {
    let listed = || config.logs.iter().map(|log| log.display().to_string()).collect();
    let log = config.log_index(&path).ok_or_else(|| Stop::unlisted("host.logs", "path", "log path", listed()))?;
    let lines = line_count(lines, 100, config);
    let mut tail = ask!(sources.collector, Tail { log, lines }).await.map_err(|error| format!("{path}: {error}"))?;
    let left_out = keep_newest(&mut tail.lines, String::len, config)
        .or_else(|| tail.cut_short.then(|| "lines that start more than 4 MB from the end are left out".into()));
    let mut page = Page::default();
    match &left_out {
        Some(note) => drop(page.line(format!("[{note}]"))),
        None if tail.lines.is_empty() => drop(page.line("[the file is empty]")),
        None => {}
    }
    for line in &tail.lines {
        page.line(line);
    }
    let fields = json!({"path": path, "file_bytes": tail.file_bytes, "modified": tail.modified, "left_out": left_out});
    let mut reply = Reply::new(true, fields, &mut page);
    reply.structured["lines"] = tail.lines.into();
    Ok(reply)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JournalArguments {
    unit: Option<String>,
    since: Option<String>,
    until: Option<String>,
    priority: Option<Value>,
    text: Option<String>,
    lines: Option<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ContainerArguments {
    container: String,
    since: Option<String>,
    until: Option<String>,
    text: Option<String>,
    lines: Option<i64>,
}

pub async fn search_journal(arguments: JournalArguments, config: &HostConfig, sources: &impl Sources) -> Outcome {
    let JournalArguments { unit, since, until, priority, text, lines } = arguments;
    let source = unit.map(|name| if name.trim() == KERNEL { KERNEL.to_owned() } else { unit_name(name.trim()) });
    if !source.as_ref().map_or(!config.journals.is_empty(), |unit| Names::new(&config.journals).has_unit(unit)) {
        return Err(Stop::unlisted("host.journals", "unit", "journal", config.journals.clone()));
    }
    if source.as_ref().is_some_and(|unit| !is_unit_name(unit)) {
        return Err(Stop::bad("unit: expected one unit's name, such as nginx.service, or kernel"));
    }
    let priority = priority.filter(|priority| !priority.is_null()).map(|priority| level(&priority)).transpose()?;
    let search = Search { source, priority, ..search(since, until, text, lines, config)? };
    Ok(log_reply(ask!(sources.collector, Journal(search)).await?, config))
}

pub async fn container_logs(arguments: ContainerArguments, config: &HostConfig, sources: &impl Sources) -> Outcome {
    let ContainerArguments { container, since, until, text, lines } = arguments;
    let name = container.trim();
    if !Names::new(&config.journals).has(name) {
        return Err(Stop::unlisted("host.journals", "container", "container log", config.journals.clone()));
    }
    let search = Search { source: Some(container_name(name)?), ..search(since, until, text, lines, config)? };
    Ok(log_reply(ask!(sources.containers, Logs(search)).await?, config))
}

fn search(
    since: Option<String>,
    until: Option<String>,
    text: Option<String>,
    lines: Option<i64>,
    config: &HostConfig,
) -> Result<Search, Stop> {
    let text = text.unwrap_or_default();
    if text.len() > 500 || text.contains(char::is_control) {
        return Err(Stop::bad("text: expected up to 500 bytes on one line"));
    }
    let (since, until) = (time("since", since)?, time("until", until)?);
    if since.zip(until).is_some_and(|(since, until)| since > until) {
        return Err(Stop::bad("since: it is later than until"));
    }
    Ok(Search { since, until, text: text.to_lowercase(), lines: line_count(lines, 50, config), ..Search::default() })
}

/// A time with its offset, or a span before now. A time without an offset is ambiguous, and is not guessed at.
fn time(argument: &str, text: Option<String>) -> Result<Option<Timestamp>, Stop> {
    let Some(text) = text.as_deref().map(str::trim).filter(|text| !text.is_empty()) else { return Ok(None) };
    let before_now = || {
        let span: Span = if text == "now" { Span::new() } else { text.parse().ok()? };
        Timestamp::now().to_zoned_datetime(TimeZone::UTC).checked_sub(span.abs()).ok().map(|time| time.timestamp())
    };
    let advice =
        "expected a span before now, such as 30m, 2h or 3d, or a time with its offset, such as 2025-01-31T08:00:00Z";
    text.parse().ok().or_else(before_now).map(Some).ok_or_else(|| Stop::bad(format!("{argument}: {advice}")))
}

fn level(priority: &Value) -> Result<u8, Stop> {
    let word = priority.as_str().map_or_else(|| priority.to_string(), str::to_lowercase);
    let by_name = PRIORITIES.iter().position(|name| word.starts_with(&name[..name.len().min(4)]));
    let level = by_name.map(|level| level as u8).or_else(|| word.parse().ok().filter(|level| *level <= 7));
    level.ok_or_else(|| Stop::bad(format!("priority: expected one of {}", PRIORITIES.join(", "))))
}

fn log_reply(mut log: Log, config: &HostConfig) -> Reply {
    let left_out = keep_newest(&mut log.entries, |entry| entry.text.len() + 80, config).or(log.left_out);
    let mut page = Page::default();
    match &left_out {
        Some(note) => drop(page.line(format!("[{note}]"))),
        None if log.entries.is_empty() => drop(page.line("[nothing matches]")),
        None => {}
    }
    for entry in &log.entries {
        let source = entry.source.as_ref().map(|source| format!(" {source}:")).unwrap_or_default();
        let level =
            entry.priority.filter(|level| *level <= 4).map(|level| format!(" [{}]", PRIORITIES[usize::from(level)]));
        page.line(format!("{:.0}{source}{} {}", entry.time, level.unwrap_or_default(), entry.text));
    }
    Reply::new(true, json!({"entries": log.entries, "left_out": left_out}), &mut page)
}
