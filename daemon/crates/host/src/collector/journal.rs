//! The journal, through `journalctl`, newest entries first.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::program;
use crate::allow::KERNEL;

pub const FOLDERS: [&str; 2] = ["/var/log/journal", "/run/log/journal"];
const FIELDS: &str = "--output-fields=MESSAGE,MESSAGE_ID,PRIORITY,UNIT,_SYSTEMD_UNIT,COREDUMP_UNIT,_PID,_TRANSPORT,\
    SYSLOG_IDENTIFIER,UNIT_RESULT,JOB_TYPE,JOB_RESULT,EXIT_CODE,EXIT_STATUS,COMMAND";
const UNIT_SUCCEEDED: &str = "7ad2d189f7e94e70a38c781354912448";

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub time: Timestamp,
    pub unit: String,
    pub priority: Option<u8>,
    /// Not yet scrubbed.
    pub message: String,
    pub event: Event,
}

/// What an entry records. Only PID 1's entries can be anything but output, so a program cannot forge one.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Event {
    #[default]
    Output,
    /// systemd's, and none of the below.
    Remark,
    Starting,
    Stopping,
    /// A condition of the unit's did not hold.
    Skipped,
    Exited {
        step: String,
        status: Option<i32>,
        signal: Option<i32>,
    },
    /// A run ended with this result.
    Ended(String),
    /// A start job ended with this result without running the unit.
    JobFailed(String),
    Routine,
}

/// Any field may be a string, an array of bytes, or several of those.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "SCREAMING_SNAKE_CASE")]
struct Fields {
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    time: Value,
    #[serde(rename = "_SYSTEMD_UNIT")]
    sender: Value,
    #[serde(rename = "_PID")]
    pid: Value,
    #[serde(rename = "_TRANSPORT")]
    transport: Value,
    message: Value,
    message_id: Value,
    priority: Value,
    unit: Value,
    coredump_unit: Value,
    syslog_identifier: Value,
    unit_result: Value,
    job_type: Value,
    job_result: Value,
    exit_code: Value,
    exit_status: Value,
    command: Value,
}

fn text(field: &Value) -> String {
    match field {
        Value::String(text) => text.clone(),
        Value::Array(items) if items.iter().all(Value::is_number) => {
            let bytes: Vec<u8> = items.iter().filter_map(|byte| byte.as_u64()?.try_into().ok()).collect();
            String::from_utf8_lossy(&bytes).into_owned()
        }
        Value::Array(items) => items.first().map(text).unwrap_or_default(),
        _ => String::new(),
    }
}

pub fn parse(line: &[u8]) -> Option<Entry> {
    let fields: Fields = serde_json::from_slice(line).ok()?;
    let from_systemd = fields.pid == "1";
    let from_coredump = fields.sender.as_str().is_some_and(|sender| sender.starts_with("systemd-coredump@"));
    let unit = match () {
        () if fields.transport == "kernel" => KERNEL.to_owned(),
        () if from_systemd && !fields.unit.is_null() => text(&fields.unit),
        () if from_coredump && !fields.coredump_unit.is_null() => text(&fields.coredump_unit),
        () if fields.sender.is_null() => text(&fields.syslog_identifier),
        () => text(&fields.sender),
    };
    Some(Entry {
        time: Timestamp::from_millisecond(text(&fields.time).parse::<i64>().ok()? / 1000).ok()?,
        unit,
        priority: text(&fields.priority).parse().ok(),
        message: text(&fields.message),
        event: match () {
            () if from_systemd => event(&fields),
            () if from_coredump => Event::Routine,
            () => Event::Output,
        },
    })
}

fn event(fields: &Fields) -> Event {
    let number = text(&fields.exit_status).parse().ok();
    let step = text(&fields.command);
    match (fields.job_type.as_str(), fields.job_result.as_str()) {
        _ if fields.exit_code == "exited" => Event::Exited { step, status: number, signal: None },
        _ if !fields.exit_code.is_null() => Event::Exited { step, status: None, signal: number },
        _ if !fields.unit_result.is_null() => Event::Ended(text(&fields.unit_result)),
        _ if fields.message_id == UNIT_SUCCEEDED => Event::Ended("success".into()),
        (Some("start"), Some("done")) if text(&fields.message).contains(" skipped") => Event::Skipped,
        (Some("start"), None | Some("done")) => Event::Starting,
        (Some("start"), Some(result @ ("dependency" | "timeout" | "assert"))) => Event::JobFailed(result.into()),
        (Some("stop" | "restart"), None) => Event::Stopping,
        (Some(_), _) => Event::Routine,
        (None, _) => Event::Remark,
    }
}

/// journalctl shows what little it may read without a word, which would pass for an empty log.
fn check_access() -> Result<(), String> {
    let machines = FOLDERS.iter().filter_map(|folder| std::fs::read_dir(folder).ok()).flatten().flatten();
    let attempts: Vec<_> = machines.map(|machine| std::fs::File::open(machine.path().join("system.journal"))).collect();
    if attempts.iter().any(Result::is_ok) {
        return Ok(());
    }
    Err(match FOLDERS.iter().any(|folder| std::path::Path::new(folder).exists()) {
        true => "the system journal is absent or closed to this user, who needs the systemd-journal group".into(),
        false => "this host has no journal".into(),
    })
}

/// journalctl's arguments for the entries that pass `filters`, newest first.
pub fn arguments(filters: impl IntoIterator<Item = String>) -> Result<Vec<String>, String> {
    check_access()?;
    let fixed = ["--output=json", "--all", "--reverse", "--quiet", "--no-pager", FIELDS];
    Ok(fixed.map(String::from).into_iter().chain(filters).collect())
}

/// Every entry that passes `filters`, newest first. They must bound the number.
async fn entries(filters: impl IntoIterator<Item = String>, limit: Duration) -> Result<Vec<Entry>, String> {
    let mut found = Vec::new();
    program::each_line("journalctl", &arguments(filters)?, limit, |line| found.extend(parse(line))).await?;
    Ok(found)
}

pub fn instant(option: &str, time: Timestamp) -> String {
    format!("--{option}=@{}.{:03}", time.as_second().max(0), time.subsec_millisecond().max(0))
}

/// The last `lines` entries of each unit up to its time, oldest first.
///
/// One journalctl serves them all, and only a unit that a noisier one crowded out gets its own.
pub async fn recent(
    units: &[(&str, Option<Timestamp>)],
    lines: usize,
    limit: Duration,
) -> Result<HashMap<String, Vec<Entry>>, String> {
    let mut logs: HashMap<String, Vec<Entry>> = HashMap::new();
    if units.is_empty() {
        return Ok(logs);
    }
    let budget = lines * units.len();
    let filters = units.iter().map(|(unit, _)| format!("--unit={unit}")).chain([format!("--lines={budget}")]);
    let shared = entries(filters.collect::<Vec<_>>(), limit).await?;
    let mut crowded_out = Vec::new();
    for (unit, until) in units {
        let own = shared.iter().filter(|entry| entry.unit == *unit && until.is_none_or(|until| entry.time <= until));
        let own: Vec<Entry> = own.take(lines).cloned().collect();
        if own.len() < lines && shared.len() >= budget {
            let filters = [format!("--unit={unit}"), format!("--lines={lines}")].into_iter();
            let filters: Vec<String> = filters.chain(until.map(|until| instant("until", until))).collect();
            crowded_out.push(async move { (unit, entries(filters, limit).await) });
        }
        logs.insert((*unit).to_owned(), own);
    }
    for (unit, own) in join_all(crowded_out).await {
        logs.insert((*unit).to_owned(), own?.into_iter().filter(|entry| entry.unit == *unit).collect());
    }
    logs.values_mut().for_each(|log| log.reverse());
    Ok(logs)
}

/// Units whose start was given up since boot without running them. systemd keeps no other trace of that.
pub async fn abandoned_starts(limit: Duration) -> Result<Vec<String>, String> {
    let filters =
        ["--boot", "--lines=200", "_PID=1", "JOB_RESULT=dependency", "JOB_RESULT=timeout", "JOB_RESULT=assert"];
    Ok(entries(filters.map(String::from), limit).await?.into_iter().map(|entry| entry.unit).collect())
}

/// The kernel's latest entries since boot, at `priority` or worse.
pub async fn kernel(priority: u8, limit: Duration) -> Result<Vec<Entry>, String> {
    entries(["--dmesg".into(), "--lines=1000".into(), format!("--priority={priority}")], limit).await
}
