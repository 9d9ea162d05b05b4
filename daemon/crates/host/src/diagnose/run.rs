//! Why a unit's run ended as it did.

use super::surroundings::{complaints_of_unit, follow};
use super::{Confidence, Finding, Severity, quoted, signal_name};
use crate::facts::{LastWords, Obstacle, Oom, Run, Surroundings, Unit};
use crate::text::{bytes, command};

/// Statuses with which systemd says that it could not set a process up, from systemd.exec(5).
const SETUP_FAILURES: [(i32, &str); 18] = [
    (200, "change to its working directory"),
    (203, "execute its program"),
    (205, "apply its resource limits"),
    (208, "set up its standard input"),
    (209, "set up its standard output"),
    (210, "change its root directory"),
    (216, "switch to its group"),
    (217, "switch to its user"),
    (218, "apply its capabilities"),
    (222, "set up its standard error"),
    (225, "set up its network namespace"),
    (226, "set up its mount namespace"),
    (233, "set up its runtime directory"),
    (238, "set up its state directory"),
    (239, "set up its cache directory"),
    (240, "set up its logs directory"),
    (241, "set up its configuration directory"),
    (243, "set up its credentials"),
];

/// A finding whose hypothesis is a clause that can follow "it failed: ".
pub fn explain(unit: &Unit, surroundings: Option<&Surroundings>) -> Finding {
    let clause = |text: String| Finding::new(Severity::Critical, &unit.name, text);
    let Some(run) = &unit.last_run else {
        return clause("the reason is not on record".into()).sure(Confidence::Low).propose(Some(read_log(unit)));
    };
    let finding = match unit.obstacles.first() {
        Some(obstacle) => obstructed(unit, run, obstacle, clause),
        None => by_result(unit, run, clause),
    };
    let finding = finding.because(unit.log.iter().chain(&run.remarks).cloned());
    follow(finding, complaints_of_unit(unit), surroundings)
}

pub fn read_log(unit: &Unit) -> String {
    command("journalctl --lines=100 --unit", &[&unit.name])
}

fn obstructed(unit: &Unit, run: &Run, obstacle: &Obstacle, clause: impl Fn(String) -> Finding) -> Finding {
    let file = unit.file.as_deref().unwrap_or("its unit file");
    let user = unit.user.as_deref().unwrap_or("root");
    match obstacle {
        Obstacle::NoUser(user) => clause(format!("its user {user} does not exist (User={user})"))
            .step(format!("Create the user {user}, or correct User= in {file}."))
            .run("useradd --system", &[user]),
        Obstacle::NoGroup(group) => clause(format!("its group {group} does not exist"))
            .step(format!("Create the group {group}, or correct it in {file}."))
            .run("groupadd --system", &[group]),
        Obstacle::Missing { setting, path } => {
            let what = if setting.starts_with("Exec") { format!("{setting} program") } else { setting.clone() };
            let finding = clause(format!("its {what} {path} does not exist (no such file or directory)"));
            let finding = finding.step(format!("Restore {path}, or correct {setting}= in {file}."));
            match setting.as_str() {
                "WorkingDirectory" | "ReadWritePaths" => finding.run("mkdir -p", &[path]),
                _ => finding.run("systemctl edit --full", &[&unit.name]),
            }
        }
        Obstacle::NoInterpreter(path) => clause(format!(
            "{path} exists, but the interpreter in its #! line or its ELF loader does not"
        ))
        .step(format!(
            "Check the first line of {path}: its interpreter must be installed, and the line must not end in CRLF."
        ))
        .run("file", &[path]),
        Obstacle::NotExecutable { path, mode } => {
            clause(format!("its program {path} is not executable (mode {mode}; permission denied)"))
                .step(format!("Make {path} an executable file."))
                .run("chmod +x", &[path])
        }
        Obstacle::Forbidden { path, mode, owner } => {
            let said = run.last_words.as_ref().map(|words| format!(": {}", quoted(&words.cause))).unwrap_or_default();
            clause(format!("its user {user} lacks permission on {path} (owner {owner}, mode {mode}){said}"))
                .step(format!("Give {user} the access it needs to {path}."))
                .run("namei -l", &[path])
        }
    }
}

fn by_result(unit: &Unit, run: &Run, clause: impl Fn(String) -> Finding) -> Finding {
    let limit = run.limit.as_deref().unwrap_or_default();
    let error = run.last_words.as_ref().filter(|words| words.is_error);
    let last = run
        .last_words
        .as_ref()
        .map(|words| format!("; its last output was {}", quoted(&words.cause)))
        .unwrap_or_default();
    let remark = run.remarks.first().map(|remark| format!(": {}", quoted(remark))).unwrap_or_default();
    let edit = |finding: Finding| finding.run("systemctl edit", &[&unit.name]);
    let step = run.step.as_ref().map_or("it".to_owned(), |step| format!("its {step} command"));
    let setup = SETUP_FAILURES.iter().find(|(status, _)| run.status == Some(*status));
    match (run.result.as_str(), setup, run.signal) {
        _ if run.was_killed() => killed(unit, run, clause),
        ("timeout", ..) => {
            let what = match limit.split('=').next() {
                Some("RuntimeMaxSec") => "it ran longer than it may",
                Some("TimeoutStopSec") => "it did not stop when asked",
                _ if unit.service_type.as_deref().is_some_and(|kind| kind.starts_with("notify")) => {
                    "it never reported that it was ready (Type=notify)"
                }
                _ if unit.service_type.as_deref() == Some("forking") => {
                    "it never went into the background (Type=forking)"
                }
                _ if unit.name.ends_with(".device") => "the device never appeared",
                _ => "it did not finish starting",
            };
            let after = if limit.is_empty() { String::new() } else { format!(" after {limit}") };
            let during = run.step.as_ref().map(|step| format!(" in {step}")).unwrap_or_default();
            edit(
                clause(format!("{what}, and timed out{during}{after}{last}"))
                    .step("Find what it waits for, correct its Type=, or raise the timeout."),
            )
        }
        ("watchdog", ..) => {
            let finding = clause(format!("it stopped sending watchdog pings, so systemd killed it ({limit}){last}"));
            edit(finding.step("Find why it hangs, or remove WatchdogSec= if the program never sends pings."))
        }
        ("protocol", ..) => {
            let what = if limit.is_empty() {
                "it ended without reporting that it was ready".into()
            } else {
                format!("it did not write its {limit}")
            };
            edit(clause(format!("{what}{remark}")).step("Make Type= and PIDFile= match what the program does."))
        }
        ("resources", ..) => {
            clause(format!("systemd could not get what it needs to start it{remark}")).propose(Some(read_log(unit)))
        }
        ("assert", ..) => {
            clause(format!("its assertion {} does not hold", unit.failed_condition.as_deref().unwrap_or_default()))
        }
        ("service-start-limit-hit" | "unit-start-limit-hit" | "trigger-limit-hit", ..) => {
            clause(format!("{} keeps failing or is started too often", unit.triggers.join(", ")))
        }
        ("success" | "start-limit-hit", ..) if run.status.unwrap_or(0) == 0 && run.signal.is_none() => {
            let finding = clause(format!("it exits with status 0 and is started again{last}")).sure(Confidence::Medium);
            edit(finding.step("Keep the program in the foreground, or use Type=oneshot or Type=forking."))
        }
        (_, Some((status, what)), _) => {
            let said = run.last_words.as_ref().map(|words| format!(": {}", quoted(&words.cause))).unwrap_or_default();
            clause(format!("systemd could not {what} (status {status}){said}"))
                .run("systemctl edit --full", &[&unit.name])
        }
        (.., Some(signal)) if run.on_request => {
            clause(format!("someone sent it {} through systemctl", signal_name(signal.into())))
        }
        (.., Some(signal)) => {
            let verb = if matches!(signal, 4..=8 | 11) { "crashed with" } else { "was killed by" };
            let at = if limit.is_empty() { String::new() } else { format!(" at {limit}") };
            let said = error.map(|words| format!(" after {}", said(words))).unwrap_or_default();
            clause(format!("{step} {verb} {}{at}{said}", signal_name(signal.into())))
                .run("coredumpctl info", &[&format!("COREDUMP_UNIT={}", unit.name)])
        }
        (result, ..) => {
            let ending = match run.status {
                Some(status @ 129..=159) => {
                    format!("exited with status {status} (a child got {})", signal_name((status - 128).into()))
                }
                Some(status) => format!("exited with status {status}"),
                None => format!("ended with result {result}"),
            };
            let under = if limit.is_empty() { String::new() } else { format!(", under {limit}") };
            match &run.last_words {
                Some(words) => clause(format!("{step} {ending} after {}{under}", said(words)))
                    .sure(if words.is_error { Confidence::High } else { Confidence::Medium })
                    .step(format!("Fix what {} reports{under}.", unit.name)),
                None => clause(format!("{step} {ending}, with no output on record{remark}"))
                    .sure(Confidence::Low)
                    .propose(Some(read_log(unit))),
            }
        }
    }
}

pub fn said(words: &LastWords) -> String {
    let then = words.then.as_ref().map(|then| format!(", then {}", quoted(then))).unwrap_or_default();
    format!("writing {}{then}", quoted(&words.cause))
}

fn killed(unit: &Unit, run: &Run, clause: impl Fn(String) -> Finding) -> Finding {
    let confirmed = run.result == "oom-kill" || run.oom == Some(Oom::AtOwnLimit);
    let at_limit = |limit: u64, finding: Finding| {
        let higher = format!("MemoryMax={}M", (limit >> 19).max(1));
        finding
            .step("Raise its memory limit, or find why it needs so much.")
            .run("systemctl set-property", &[&unit.name, &higher])
    };
    let host_wide = "Find what uses the memory: incident_report with kind memory.";
    match (unit.memory_limit_bytes, run.oom) {
        (_, Some(Oom::HostWide)) => {
            clause("the host ran out of memory, and the OOM killer chose it".into()).step(host_wide)
        }
        (Some(limit), _) if confirmed => at_limit(
            limit,
            clause(format!(
                "it ran out of memory at its limit of {} (MemoryMax), and the OOM killer ended it",
                bytes(limit)
            )),
        ),
        (None, _) if confirmed => {
            clause("the OOM killer ended it, as the host or its slice ran out of memory".into()).step(host_wide)
        }
        (Some(limit), Some(Oom::Possible)) => {
            let text = format!(
                "it probably ran out of memory at its limit of {} (MemoryMax): it got SIGKILL, as from the OOM killer",
                bytes(limit)
            );
            let caveat = "on cgroup v1 an OOM kill looks like any other SIGKILL, and the kernel's log is not available"
                .to_owned();
            at_limit(limit, clause(text).sure(Confidence::Medium).because([caveat]))
        }
        _ => clause("it was killed by SIGKILL, which systemd did not send; it hit no limit of its own".into())
            .sure(Confidence::Medium)
            .step(format!(
                "Find what sent SIGKILL to {}: a script, a person, the program itself or the kernel.",
                unit.name
            ))
            .run("journalctl --dmesg --lines=50", &[]),
    }
}
