//! `tail_logs`, `search_journal` and `container_logs`.

use serde::Deserialize;
use serde_json::json;

use super::{Outcome, Reply, Stop};
use crate::text::{Page, count};
use crate::{HostConfig, Sources};

fn line_count(asked: Option<i64>, default: usize, config: &HostConfig) -> usize {
    asked.map_or(default, |lines| usize::try_from(lines).unwrap_or(0)).min(config.max_log_lines).max(1)
}

/// Drops the oldest lines that do not fit the reply, and says how many those were.
fn keep_newest<T>(lines: &mut Vec<T>, size: impl Fn(&T) -> usize, config: &HostConfig) -> Option<String> {
    let mut total = 0;
    let fits = |line: &&T| {
        total += size(line) + 1;
        total <= config.max_output_bytes
    };
    let kept = lines.iter().rev().take_while(fits).count().max(1);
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
