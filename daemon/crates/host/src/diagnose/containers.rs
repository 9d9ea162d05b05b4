//! Why a container keeps restarting, is unhealthy, or has ended.

use super::run::said;
use super::surroundings::{complaints_of_container, follow};
use super::{Confidence, Context, Diagnosis, Finding, Severity, quoted, signal_name};
use crate::clues::Clue;
use crate::facts::{Container, ContainersEvidence, Health};
use crate::text::{ago, bytes, command, count, seconds_between, some_of};

/// After this long, a one-off container that failed is litter and no longer an incident.
const FORGOTTEN_SECONDS: i64 = 3 * 86400;

pub fn diagnose(evidence: &ContainersEvidence, context: Context) -> Diagnosis {
    let examine = |container: &Container| {
        let finding = fault(container, context)
            .or_else(|| evidence.container.as_ref().and_then(|_| remark(container, context)))?;
        let project =
            container.project.as_ref().map(|project| format!(" (compose project {project})")).unwrap_or_default();
        let finding = finding.led_by(&format!("Container {}{project} ", container.name)).because(container.log.clone());
        Some(follow(finding, complaints_of_container(container), evidence.surroundings.as_ref()))
    };
    let findings: Vec<Finding> = evidence.records.iter().filter_map(examine).collect();
    let running = evidence.records.iter().filter(|container| container.is_running()).count();
    let summary = format!("{}, {running} running", count(evidence.records.len() as u64, "container"));
    Diagnosis { findings, summary }
}

fn engine(container: &Container, verb: &str) -> Option<String> {
    // Evidence can come from a caller, so its word for the engine is never put in a command.
    let program = if container.engine == "podman" { "podman" } else { "docker" };
    let program = match &container.socket {
        Some(socket) => command(
            &format!("{program} {}", if program == "podman" { "--url" } else { "--host" }),
            &[&format!("unix://{socket}")],
        ),
        None => program.to_owned(),
    };
    Some(command(&format!("{program} {verb}"), &[&container.name]))
}

fn when(container: &Container, context: Context) -> String {
    container.finished_at.map(|finished| format!(" {}", ago(finished, context.now))).unwrap_or_default()
}

fn fault(container: &Container, context: Context) -> Option<Finding> {
    let say = |severity, text: String| Finding::new(severity, &container.name, text);
    let is_old =
        container.finished_at.is_some_and(|finished| seconds_between(finished, context.now) > FORGOTTEN_SECONDS);
    let is_litter = is_old && container.restart_policy.is_none() && container.project.is_none();
    let restarts = count(container.restart_count, "restart");
    let finding = match (container.state.as_str(), &container.error, &container.health) {
        ("created" | "exited", Some(error), _) if !is_litter => {
            say(Severity::Critical, format!("could not start: {}", quoted(error)))
                .step(format!("Fix what keeps {} from starting.", container.name))
        }
        _ if container.is_looping(context.now) => {
            ending(container).led_by(&format!("is in a crash loop ({restarts}): "))
        }
        (.., Some(health)) if container.is_unhealthy() => unhealthy(container, health),
        ("dead", ..) => {
            return Some(
                say(Severity::Warning, "is dead: the engine could not remove it".into())
                    .propose(engine(container, "rm --force")),
            );
        }
        ("paused", ..) => {
            return Some(
                say(Severity::Warning, "is paused, so it answers nothing".into()).propose(engine(container, "unpause")),
            );
        }
        ("running", ..) if container.oom_killed && container.restart_count == 0 => Finding {
            severity: Severity::Warning,
            ..ending(container).led_by("is running, but a process in it was lost: ")
        },
        ("exited", ..) if container.may_be_unnoticed_oom() && !is_old => {
            let limit = bytes(container.memory_limit_bytes.unwrap_or(0));
            let text = format!(
                "got SIGKILL{}, either at its memory limit of {limit} or from a stop command; Podman does not always record which",
                when(container, context)
            );
            say(Severity::Warning, text).sure(Confidence::Low)
        }
        _ if container.has_crashed() && !is_litter => {
            let gave_up = if container.restart_count > 0 { format!(" after {restarts}") } else { String::new() };
            ending(container).led_by(&format!("died{}{gave_up}: ", when(container, context)))
        }
        _ => return None,
    };
    Some(finding.propose(engine(container, "restart")))
}

/// Why its last run ended, as a clause.
fn ending(container: &Container) -> Finding {
    let clause = |text: String| Finding::new(Severity::Critical, &container.name, text);
    let at_limit = |limit: u64, text: String| {
        let higher = format!("update --memory={0}m --memory-swap={0}m", (limit >> 19).max(1));
        clause(text)
            .step(format!("Raise the memory limit of {}, or find why it needs so much.", container.name))
            .propose(engine(container, &higher))
    };
    let status = match container.exit_code {
        Some(code @ 129..=159) => format!("it was ended by {} (exit code {code})", signal_name(code - 128)),
        Some(code) => format!("it exited with code {code}"),
        None => "it exited".into(),
    };
    let is_kill = container.exit_code == Some(137);
    match (container.memory_limit_bytes, &container.last_words) {
        (Some(limit), _) if container.oom_killed => {
            at_limit(limit, format!("it ran out of memory at its limit of {} (OOM-killed)", bytes(limit)))
        }
        (None, _) if container.oom_killed => clause("the host ran out of memory, and the OOM killer chose it".into())
            .step("Find what uses the memory: incident_report with kind memory."),
        (Some(limit), _) if is_kill && container.on_request != Some(true) => {
            let text = format!(
                "it probably ran out of memory at its limit of {}: it got SIGKILL, and not from a stop command",
                bytes(limit)
            );
            at_limit(limit, text).sure(Confidence::Medium)
        }
        (_, Some(words)) => clause(format!("{status} after {}", said(words)))
            .sure(if words.is_error { Confidence::High } else { Confidence::Medium })
            .step(format!("Fix what {} reports.", container.name)),
        _ => clause(format!("{status}, with no output on record"))
            .sure(Confidence::Low)
            .propose(engine(container, "logs --tail=100")),
    }
}

fn unhealthy(container: &Container, health: &Health) -> Finding {
    let output = health.output.as_deref().unwrap_or_default();
    let result = match health.exit_code {
        _ if !output.is_empty() => format!(" with {}", quoted(output)),
        Some(code) => format!(" with exit code {code}"),
        None => String::new(),
    };
    let program = health.program.as_ref().map(|program| format!(" ({program})")).unwrap_or_default();
    let text = format!(
        "is running but unhealthy: its health check{program} failed {} in a row{result}",
        count(health.failing_streak, "time")
    );
    let finding = Finding::new(Severity::Critical, &container.name, text);
    let lacks_program =
        output.contains("not found") && !output.contains("404") && matches!(health.exit_code, Some(-1 | 1 | 126 | 127));
    let is_deaf = |port: &u16| match &health.listening {
        Some(open) => !open.contains(port),
        None => Clue::of(output) == Some(Clue::ConnectionRefused),
    };
    match health.port.filter(is_deaf) {
        _ if lacks_program => {
            finding.step("The check's own program is missing from the image: change the check, or add the program.")
        }
        Some(port) => {
            let open = health.listening.iter().flatten().map(u16::to_string);
            let instead =
                Some(some_of(open, 5)).filter(|open| !open.is_empty()).map(|open| format!(", which listens on {open}"));
            let finding = finding.followed_by(&format!(
                "; nothing listens on port {port} in the container{}",
                instead.unwrap_or_default()
            ));
            finding.step(format!(
                "Have the program in {} listen on port {port}, or point the check at the right port.",
                container.name
            ))
        }
        None => finding.step(format!("Fix what the health check of {} reports.", container.name)),
    }
}

/// For a container that was asked about by name and is not at fault.
fn remark(container: &Container, context: Context) -> Option<Finding> {
    let when = when(container, context);
    let text = match (container.state.as_str(), container.exit_code) {
        ("running", _) => return None,
        ("created", _) => "was created and never started".to_owned(),
        _ if container.has_crashed() => return Some(ending(container).led_by(&format!("died{when}: "))),
        (_, Some(0)) if container.on_request != Some(true) => format!("finished{when} with exit code 0"),
        (_, code) => format!("was stopped{when}, as by a stop or kill command (exit code {})", code.unwrap_or(0)),
    };
    Some(Finding::new(Severity::Notice, &container.name, text).propose(engine(container, "start")))
}
