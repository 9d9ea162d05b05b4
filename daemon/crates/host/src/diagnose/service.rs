//! What state a unit is in, and whether that is a fault.

use super::load::at_limit;
use super::run::{explain, read_log};
use super::{Confidence, Context, Diagnosis, Finding, Severity, quoted};
use crate::facts::{Owner, ServiceEvidence, Unit};
use crate::text::{ago, count, seconds_between, some_of, span};

/// How long a start or a stop may take before an overview mentions it.
const PATIENCE_SECONDS: i64 = 120;
const RECENT_SECONDS: i64 = 600;

pub fn diagnose(evidence: &ServiceEvidence, context: Context) -> Diagnosis {
    let mut findings = Vec::new();
    let summary = match (&evidence.service, evidence.units.first()) {
        (Some(_), Some(unit)) => {
            findings.extend(fault(unit, evidence, context).or_else(|| remark(unit, evidence, context)));
            let started = evidence.units.iter().filter(|other| unit.triggers.contains(&other.name));
            findings.extend(started.filter_map(|other| fault(other, evidence, context)));
            let since = unit
                .since
                .map(|since| format!(", and has been for {}", span(seconds_between(since, context.now))))
                .unwrap_or_default();
            format!("{} is {} ({}){since}", unit.name, unit.active_state, unit.sub_state)
        }
        _ => {
            // A target or a device shows up in the finding of the unit that it holds back.
            let own =
                evidence.units.iter().filter(|unit| !unit.name.ends_with(".target") && !unit.name.ends_with(".device"));
            findings.extend(own.filter_map(|unit| fault(unit, evidence, context)));
            format!(
                "{} among {}",
                count(findings.len() as u64, "problem"),
                count(evidence.units_checked.unwrap_or(0), "unit")
            )
        }
    };
    Diagnosis { findings, summary }
}

/// Whether a unit is worth keeping in the evidence.
pub fn is_troubled(unit: &Unit, evidence: &ServiceEvidence, context: Context) -> bool {
    fault(unit, evidence, context).is_some() || is_broken(unit)
}

fn is_broken(unit: &Unit) -> bool {
    let abandoned =
        unit.last_run.as_ref().is_some_and(|run| matches!(&*run.result, "dependency" | "timeout" | "assert"));
    !unit.is_active() && (unit.is_failed() || unit.awaits_restart() || unit.load_state != "loaded" || abandoned)
}

fn seconds_in_state(unit: &Unit, context: Context) -> i64 {
    unit.since.map_or(0, |since| seconds_between(since, context.now))
}

/// An active unit that has restarted counts as looping until it has far outlasted its previous run.
fn is_looping(unit: &Unit, context: Context) -> bool {
    let (up, restarts) = (seconds_in_state(unit, context), unit.restarts.unwrap_or(0));
    let previous = unit.last_run.as_ref().and_then(|run| run.ran_seconds).map(|seconds| seconds.min(1 << 32) as i64);
    let ended_cleanly = unit.last_run.as_ref().is_some_and(|run| run.result == "success");
    match previous {
        _ if restarts == 0 => false,
        _ if ended_cleanly => restarts >= 2 && previous.is_some_and(|previous| previous < 30 && up < 5 * previous + 10),
        Some(previous) if restarts >= 3 && previous < 86400 && up < 2 * previous => true,
        Some(previous) => up < RECENT_SECONDS.min(5 * previous + 10),
        None => up < RECENT_SECONDS,
    }
}

/// What is wrong with a unit, whoever asks.
fn fault(unit: &Unit, evidence: &ServiceEvidence, context: Context) -> Option<Finding> {
    let name = &unit.name;
    let run = unit.last_run.clone().unwrap_or_default();
    let cause = || explain(unit, evidence.surroundings.as_ref());
    let restarts = count(unit.restarts.unwrap_or(0).into(), "restart");
    let finding = match unit.active_state.as_str() {
        _ if matches!(&*unit.load_state, "bad-setting" | "error") => return Some(badly_set(unit)),
        "failed" | "inactive" if run.result == "dependency" => return Some(held_back(unit, evidence, "did not start")),
        "failed" => {
            let timer = unit.triggered_by.iter().find(|trigger| trigger.ends_with(".timer"));
            let by = timer.map(|timer| format!(", the job of {timer},")).unwrap_or_default();
            let failure = cause().led_by(&format!("{name}{by} failed: "));
            if run.start_limit_hit {
                failure.followed_by("; systemd then stopped retrying (start limit)")
            } else {
                failure
            }
        }
        "inactive"
            if matches!(&*run.result, "timeout" | "assert")
                && is_broken(unit)
                && unit.result.as_deref().is_none_or(|result| result == "success") =>
        {
            Finding { severity: Severity::Warning, ..cause().led_by(&format!("{name} did not start: ")) }
        }
        _ if unit.awaits_restart() && run.result == "success" && run.ran_seconds.is_none_or(|ran| ran >= 30) => {
            return None;
        }
        _ if unit.awaits_restart() => cause().led_by(&format!("{name} is in a crash loop ({restarts} so far): ")),
        "active" | "activating" if is_looping(unit, context) => match run.ran_seconds {
            Some(ran) if ran as i64 > RECENT_SECONDS && unit.restarts < Some(3) => {
                let lead =
                    format!("{name} crashed {} and was restarted: ", span(seconds_in_state(unit, context)) + " ago");
                return Some(Finding { severity: Severity::Warning, ..cause().led_by(&lead) });
            }
            ran => {
                let pace = ran.map(|ran| format!(", the last after {}", span(ran as i64))).unwrap_or_default();
                cause().led_by(&format!(
                    "{name} reads as {} but is in a crash loop ({restarts}{pace}): ",
                    unit.active_state
                ))
            }
        },
        "activating" | "deactivating" if seconds_in_state(unit, context) > PATIENCE_SECONDS => {
            return stalled(unit, context);
        }
        "active" if unit.sub_state == "elapsed" && unit.last_fired.is_none() => {
            let finding = Finding::new(
                Severity::Warning,
                name,
                format!("{name} is active, but has never fired and has no time at which it will"),
            );
            return Some(
                finding
                    .step("Give it an OnCalendar= in the future; OnUnitActiveSec= needs OnBootSec= for the first run."),
            );
        }
        "active" => return hampered(unit),
        _ => return None,
    };
    let finding = if run.start_limit_hit { finding.run("systemctl reset-failed", &[name]) } else { finding };
    Some(finding.run("systemctl restart", &[name]))
}

fn badly_set(unit: &Unit) -> Finding {
    let file = unit.file.as_deref().unwrap_or(&unit.name);
    let reason = unit
        .log
        .iter()
        .rev()
        .find(|line| line.contains("Refusing") || line.starts_with(file))
        .or(unit.load_error.as_ref());
    let text = format!(
        "{} cannot be loaded from {file}: {}",
        unit.name,
        reason.map_or("it has a bad setting".into(), |reason| quoted(reason))
    );
    Finding::new(Severity::Critical, &unit.name, text)
        .because(unit.log.clone())
        .step(format!("Correct {file}, then reload systemd."))
        .run("systemd-analyze verify", &[file])
}

/// The chain of requirements that leads from `unit` to one that is broken by itself.
fn chain_to_cause<'a>(unit: &'a Unit, evidence: &'a ServiceEvidence) -> Vec<&'a Unit> {
    let mut chain = vec![unit];
    loop {
        let requirements = &chain[chain.len() - 1].inactive_requirements;
        let candidates =
            evidence.units.iter().filter(|other| requirements.contains(&other.name) && !chain.contains(other));
        match candidates
            .filter(|other| is_broken(other) || other.active_state == "activating")
            .min_by_key(|other| !other.is_failed())
        {
            Some(next) => chain.push(next),
            None => return chain,
        }
        if chain[chain.len() - 1].is_failed() {
            return chain;
        }
    }
}

fn held_back(unit: &Unit, evidence: &ServiceEvidence, state: &str) -> Finding {
    let name = &unit.name;
    let clause = |text: String| Finding::new(Severity::Critical, name, text);
    let chain = chain_to_cause(unit, evidence);
    let finding = match &chain[1..] {
        [] if unit.inactive_requirements.is_empty() => Finding {
            severity: Severity::Warning,
            ..clause("a unit that it requires had failed; all of them are up now".into())
        },
        [] => clause(format!("it requires {}, which did not come up", some_of(&unit.inactive_requirements, 3)))
            .sure(Confidence::Medium),
        [.., root] => {
            let path: Vec<&str> = chain[1..].iter().map(|link| link.name.as_str()).collect();
            let finding = match root.load_state.as_str() {
                "not-found" => {
                    clause("does not exist".into()).step(format!("Install {}, or remove the requirement.", root.name))
                }
                "masked" => clause("is masked".into()).run("systemctl unmask", &[&root.name]),
                "bad-setting" | "error" => badly_set(root).led_by("is broken: "),
                _ if root.active_state == "activating" && !root.awaits_restart() => {
                    clause("is still starting".into()).propose(Some(read_log(root)))
                }
                _ => explain(root, evidence.surroundings.as_ref())
                    .led_by("failed: ")
                    .run("systemctl restart", &[&root.name]),
            };
            finding.led_by(&format!("it requires {}, which ", path.join(", which requires ")))
        }
    };
    Finding { subject: name.clone(), ..finding }
        .led_by(&format!("{name} {state} because "))
        .run("systemctl start", &[name])
}

fn stalled(unit: &Unit, context: Context) -> Option<Finding> {
    // A job that runs once is "activating" for as long as it works.
    let kind = unit.service_type.as_deref().unwrap_or_default();
    if kind == "oneshot" && unit.active_state == "activating" && seconds_in_state(unit, context) < 86400 {
        return None;
    }
    let why = match (unit.sub_state.as_str(), kind) {
        ("start", "notify" | "notify-reload") => ": it has not reported that it is ready (Type=notify)",
        ("start", "forking") => ": it has not gone into the background (Type=forking)",
        ("start-pre", _) => ": its ExecStartPre command has not finished",
        ("start-post", _) => ": its ExecStartPost command has not finished",
        _ => "",
    };
    let last =
        unit.log.last().map(|line| format!("; the last line in its log is {}", quoted(line))).unwrap_or_default();
    let text = format!(
        "{} has been {} for {}{why}{last}",
        unit.name,
        unit.active_state,
        span(seconds_in_state(unit, context))
    );
    let finding = Finding::new(Severity::Warning, &unit.name, text).because(unit.log.clone()).sure(Confidence::Medium);
    Some(finding.step("Find what it waits for.").propose(Some(read_log(unit))))
}

/// A unit that is active and cannot do its work.
fn hampered(unit: &Unit) -> Option<Finding> {
    if let Some(pid) = unit.main_pid.filter(|_| unit.main_process_state == Some('T')) {
        let text = format!("{} reads as active, but its main process (pid {pid}) is stopped, as by SIGSTOP", unit.name);
        return Some(
            Finding::new(Severity::Critical, &unit.name, text).run("systemctl kill --signal=CONT", &[&unit.name]),
        );
    }
    at_limit(&Owner { unit: Some(unit.name.clone()), ..Owner::default() }, unit.usage.as_ref()?)
}

/// What someone who asks about this unit by name would want to know, though it may be as its owner wants it.
fn remark(unit: &Unit, evidence: &ServiceEvidence, context: Context) -> Option<Finding> {
    let name = &unit.name;
    let say = |severity, text: &str| Finding::new(severity, name, format!("{name} {text}"));
    let start = |finding: Finding| finding.run("systemctl start", &[name]);
    let cause =
        |severity, lead: String| Finding { severity, ..explain(unit, evidence.surroundings.as_ref()).led_by(&lead) };
    let run = unit.last_run.as_ref();
    let when = run.and_then(|run| run.ended).map(|ended| format!(" {}", ago(ended, context.now))).unwrap_or_default();
    let failed_before = run.is_some_and(|run| run.result != "success");
    Some(match (unit.load_state.as_str(), unit.active_state.as_str()) {
        (_, "active") if unit.reload_failed => {
            let lines: Vec<_> =
                unit.log.iter().filter(|line| !line.contains(name)).map(|line| (context.now, line.as_str())).collect();
            let reason =
                crate::clues::last_words(&lines, context.now).map(|words| format!(": {}", quoted(&words.cause)));
            let text = format!("runs with old settings, because its last reload failed{}", reason.unwrap_or_default());
            say(Severity::Warning, &text).because(unit.log.clone()).run("systemctl reload", &[name])
        }
        (_, "active") if unit.needs_reload => {
            say(Severity::Notice, "runs with old settings: its unit file has changed")
                .run("systemctl daemon-reload", &[])
                .run("systemctl restart", &[name])
        }
        (_, "active") if unit.sub_state == "elapsed" => {
            say(Severity::Notice, "has elapsed, and will not fire again before the next boot")
        }
        (_, "active") if failed_before => {
            cause(Severity::Notice, format!("{name} is running steadily now, but was restarted{when}: "))
        }
        (_, "active" | "reloading") => return None,
        (_, "activating" | "deactivating") => return stalled(unit, context),
        ("not-found", _) if !failed_before => {
            say(Severity::Warning, "does not exist: no unit file has that name").step("Check its name, or install it.")
        }
        ("masked", _) => {
            start(say(Severity::Warning, "is masked, so it cannot start").run("systemctl unmask", &[name]))
        }
        _ if chain_to_cause(unit, evidence).len() > 1 => held_back(unit, evidence, "is not running"),
        _ if unit.waiting => {
            say(Severity::Warning, "is waiting for other units to start").run("systemctl list-jobs", &[])
        }
        _ if unit.failed_condition.is_some() => {
            let condition = unit.failed_condition.as_deref().unwrap_or_default();
            start(
                say(Severity::Warning, &format!("was skipped because its condition {condition} is not met"))
                    .step(format!("Meet {condition}, or remove it.")),
            )
        }
        _ if run.is_some_and(|run| run.result == "exec-condition") => {
            say(Severity::Warning, "was skipped because its ExecCondition command said no")
        }
        _ if failed_before => {
            start(cause(Severity::Warning, format!("{name} is inactive, and its last run failed{when}: ")))
        }
        _ if !unit.triggered_by.is_empty() || (unit.service_type.as_deref() == Some("oneshot") && run.is_some()) => {
            return None;
        }
        _ => start(match run {
            Some(run) if run.on_request => {
                say(Severity::Notice, &format!("is inactive: it was stopped on request{when}"))
            }
            Some(_) => say(
                Severity::Warning,
                &format!("is inactive: it ended by itself with status 0{when}, and nothing restarts it"),
            )
            .step("If the program goes into the background, keep it in the foreground or use Type=forking."),
            None if !unit.log.is_empty() => {
                say(Severity::Warning, &format!("has not started: {}", quoted(&unit.log.join(" "))))
            }
            None => say(
                Severity::Notice,
                &format!(
                    "is inactive, with no run on record (unit file: {})",
                    unit.unit_file_state.as_deref().unwrap_or("none")
                ),
            ),
        }),
    })
}
