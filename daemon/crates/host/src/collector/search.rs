//! Searches the journal. Each line is scrubbed before it is matched, so that a search cannot spell a secret out.

use std::collections::HashMap;

use super::bus::{self, Bus};
use super::journal::{self, instant};
use super::program::Program;
use crate::HostConfig;
use crate::allow::{KERNEL, Names, is_unit_name, unit_name};
use crate::facts::{Log, LogEntry, Search};
use crate::scrub::{self, KnownSecrets};

pub async fn search(search: &Search, bus: &Bus, config: &HostConfig) -> Result<Log, String> {
    let arguments = journal::arguments(filters(search, config)?)?;
    let (allowed, wanted) = (Names::new(&config.journals), search.lines.min(config.max_log_lines));
    let mut found = Vec::new();
    let read = async {
        let mut journalctl = Program::start("journalctl", &arguments).await?;
        let mut secrets: HashMap<String, KnownSecrets> = HashMap::new();
        while found.len() <= wanted
            && let Some(line) = journalctl.next_line().await?
        {
            let Some(entry) = journal::parse(line).filter(|entry| allowed.has_unit(&entry.unit)) else { continue };
            if !secrets.contains_key(&entry.unit) {
                secrets.insert(entry.unit.clone(), secrets_of(&entry.unit, bus).await?);
            }
            let mut lines = secrets[&entry.unit].lines(&entry.message);
            lines.retain(|line| scrub::shows(line, &search.text));
            let source = search.source.is_none().then_some(entry.unit);
            let (time, priority) = (entry.time, entry.priority);
            found.extend(lines.into_iter().rev().map(|text| LogEntry { time, source: source.clone(), priority, text }));
        }
        Ok::<_, String>(found.len() > wanted)
    };
    let left_out = match tokio::time::timeout(config.timeout(), read).await {
        Ok(more) => more?.then(|| "older entries match too; narrow the search, or set `until` to page back".into()),
        Err(_) => Some("the search stopped at its deadline; narrow it with `since` or `unit`".into()),
    };
    found.reverse();
    scrub::mask_keys(found.iter_mut().map(|entry| &mut entry.text));
    Ok(Log { entries: found.split_off(found.len().saturating_sub(wanted)), left_out })
}

/// Of these types alone systemd starts the processes, and so knows their environment.
async fn secrets_of(source: &str, bus: &Bus) -> Result<KnownSecrets, String> {
    let runs_commands = [".service", ".socket", ".mount", ".swap"].iter().any(|kind| source.ends_with(kind));
    if !(runs_commands && is_unit_name(source) && bus::runs_systemd()) {
        return Ok(KnownSecrets::default());
    }
    let unit = bus.unit(source).await;
    unit.map(|unit| unit.secrets()).map_err(|why| format!("the secrets to mask in a unit's log are unknown: {why}"))
}

fn filters(search: &Search, config: &HostConfig) -> Result<Vec<String>, String> {
    let is_plain = |name: &String| is_unit_name(name) && name != KERNEL;
    let mut filters: Vec<String> = match &search.source {
        Some(source) if source == KERNEL => vec!["_TRANSPORT=kernel".into()],
        Some(unit) if is_plain(unit) => vec![format!("--unit={unit}")],
        Some(_) => return Err("not a unit name".into()),
        None if config.journals.iter().all(is_plain) => {
            config.journals.iter().map(|name| format!("--unit={}", unit_name(name))).collect()
        }
        None => Vec::new(),
    };
    filters.extend(search.since.map(|time| instant("since", time)));
    filters.extend(search.until.map(|time| instant("until", time)));
    filters.extend(search.priority.map(|priority| format!("--priority={priority}")));
    if !search.text.is_empty() {
        filters.extend([format!("--grep={}", rough_pattern(&search.text)), "--case-sensitive=false".into()]);
    }
    Ok(filters)
}

/// The ASCII words of `text` in their order, with a wildcard for each mark, so that none can be syntax.
///
/// journalctl matches bytes, colour codes among them, so anything may stand between two words. An atomic group is
/// never tried again, which keeps the match linear.
fn rough_pattern(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_graphic()).filter(|word| !word.is_empty());
    let groups = words.map(|word| format!("(?>.*?{})", word.replace(|c: char| !c.is_ascii_alphanumeric(), ".")));
    format!(r"(?s)\A{}", groups.collect::<String>())
}
