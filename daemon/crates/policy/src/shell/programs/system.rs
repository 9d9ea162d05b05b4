//! Programs that act on disks, services, the firewall and the journal.

use super::{Printed, Run};
use crate::catalog::{BLOCK_DEVICE, FIREWALL, WIPE_LOGS};
use crate::shell::Shell;
use crate::shell::targets::guarded_service;
use crate::shell::text::{UNKNOWN, is_known};
use crate::words::one_of;

pub(super) fn make_filesystem(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    for file in &run.options.operands {
        let path = shell.path(file)?;
        let in_memory = path.starts_with("/dev/zram") || path.starts_with("/dev/shm/") || path.starts_with("/dev/ram");
        // A target that is wholly unknown is far more often a device than an image.
        if path.starts_with("/dev/") && !in_memory || path == UNKNOWN.to_string() && !shell.tentative {
            shell.guard.flag_path(BLOCK_DEVICE, Some(&path), "")?;
        }
    }
    Ok(None)
}

/// `fdisk` changes nothing until it is told to write.
pub(super) fn partition_from_input(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    if !is_known(run.stdin) || run.stdin.contains('w') {
        run.options.operands.iter().try_for_each(|file| shell.overwrite_device(file))?;
    }
    Ok(None)
}

/// Restoring an empty set of rules is a flush.
pub(super) fn restore_rules(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let rules = run.options.operands.first().map_or_else(|| Ok(run.stdin.to_owned()), |file| shell.content(file))?;
    if is_known(&rules) && !rules.contains("-A") && !rules.contains("DROP") {
        shell.guard.flag(FIREWALL, run.name)?;
    }
    Ok(None)
}

pub(super) fn nft(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let script = match run.options.value("-f --file") {
        Some("-" | "/dev/stdin") => run.stdin.to_owned(),
        Some(file) => shell.content(file)?,
        None => run.options.operands.join(" "),
    };
    let flushes = |line: &str| {
        let mut words = line.split_whitespace();
        matches!(
            (words.next(), words.next()),
            (Some("flush"), Some("ruleset" | "table" | "chain")) | (Some("delete" | "destroy"), Some("table"))
        )
    };
    // A rules file starts with a flush and then puts the new rules in.
    if script.split([';', '\n']).any(flushes) && !script.contains("hook") {
        shell.guard.flag(FIREWALL, run.name)?;
    }
    Ok(None)
}

pub(super) fn stop(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    // These make a logger reopen its files, or do nothing.
    let is_gentle = |word: &String| {
        let signal = word.strip_prefix("--signal=").unwrap_or(word).trim_start_matches('-').to_ascii_uppercase();
        one_of!(signal.trim_start_matches("SIG"), "HUP" "1" "0" "USR1" "USR2" "CONT")
    };
    if (run.name.contains("kill") || run.options.says("kill")) && run.arguments.iter().any(is_gentle) {
        return Ok(None);
    }
    let mut rules = run.options.operands.iter().filter_map(|name| guarded_service(name));
    rules.try_for_each(|rule| shell.guard.flag(rule, run.name)).map(|()| None)
}

/// Trimming the journal to a week or to 500 MB is upkeep. Trimming it to next to nothing is wiping it.
pub(super) fn vacuum(shell: &mut Shell<'_>, run: &Run<'_>) -> Printed {
    let amount = |option| {
        let value = run.options.value(option)?;
        let (number, unit) =
            value.split_at(value.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(value.len()));
        Some((number.parse::<f64>().ok()?, unit.trim()))
    };
    let hours = amount("--vacuum-time").map(|(number, unit)| match unit {
        _ if unit.starts_with(['d', 'w', 'y', 'M']) || unit.starts_with("mo") => number * 24.0,
        _ if unit.starts_with('h') => number,
        _ if unit.starts_with('m') => number / 60.0,
        _ => number / 3600.0,
    });
    let megabytes = amount("--vacuum-size").map(|(number, unit)| match unit.chars().next() {
        Some('G' | 'T') => number * 1024.0,
        Some('M') => number,
        Some('K') => number / 1024.0,
        _ => number / 1024.0 / 1024.0,
    });
    let files = amount("--vacuum-files").map(|(number, _)| number);
    if [(hours, 24.0), (megabytes, 16.0), (files, 2.0)]
        .iter()
        .any(|(kept, least)| kept.is_some_and(|kept| kept < *least))
    {
        shell.guard.flag(WIPE_LOGS, run.name)?;
    }
    Ok(None)
}
