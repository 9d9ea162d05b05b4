//! `overview`: every kind at a glance, and only what is wrong.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::fit::how_many_fit;
use super::{Outcome, Reply};
use crate::diagnose::{Context, Finding, Severity, diagnose};
use crate::facts::{Evidence, Kind};
use crate::gather::{Depth, Inquiry, Target};
use crate::page::Page;
use crate::text::{count, some_of};
use crate::{HostConfig, Sources};

const MOST_PROBLEMS: usize = 30;
/// What a problem takes in the reply beside its sentence and subject.
const FRAME_BYTES: usize = 180;

/// A finding, with its kind and the arguments of the call that digs deeper.
type Problem = (Kind, Finding, Value);

/// Whether the owner has given this kind anything to look at. A deployment is never a fault by itself.
fn is_configured(kind: Kind, config: &HostConfig) -> Option<bool> {
    Some(match kind {
        Kind::Disk => !config.disks.is_empty(),
        Kind::Service => !config.services.is_empty(),
        Kind::Containers => !config.containers.is_empty(),
        Kind::Memory | Kind::Cpu | Kind::Storage => true,
        Kind::Backups => !config.backup_markers.is_empty(),
        Kind::Certificates => !config.certificates.is_empty(),
        Kind::Config => !config.config_files.is_empty(),
        Kind::Vulnerabilities => config.advisory_db.is_some(),
        Kind::Deployment => return None,
    })
}

/// The call that digs deeper.
fn next(kind: Kind, finding: &Finding, evidence: &Evidence) -> Value {
    let mut arguments = json!({"kind": kind.name()});
    match evidence {
        Evidence::Disk(disks) => {
            let filesystem = disks.filesystems.iter().find(|filesystem| filesystem.mount == finding.subject);
            arguments["path"] = json!(filesystem.map(|filesystem| filesystem.folder()));
        }
        Evidence::Service(_) => arguments["service"] = json!(finding.subject),
        Evidence::Containers(_) => arguments["container"] = json!(finding.subject),
        _ => {}
    }
    arguments
}

/// Adds the faults in `evidence`, less those that another kind has told.
fn add_problems(problems: &mut Vec<Problem>, kind: Kind, evidence: &Evidence, config: &HostConfig) {
    let faults = diagnose(evidence, Context::now(config)).findings;
    let mut faults: Vec<Finding> = faults.into_iter().filter(|finding| finding.severity != Severity::Notice).collect();
    if kind == Kind::Vulnerabilities && faults.len() > 3 {
        faults[0].hypothesis =
            format!("Known vulnerabilities affect {}", some_of(faults.iter().map(|fault| &fault.subject), 6));
        faults.truncate(1);
    }
    // A failed backup job is told once, with what it means for the backups.
    if kind == Kind::Backups {
        problems.retain(|(_, told, _)| !faults.iter().any(|fault| fault.subject == told.subject));
    }
    // A limit that a unit or container has hit shows under its own kind and under memory.
    faults.retain(|fault| {
        let repeats = |(other, told, _): &Problem| {
            told.hypothesis == fault.hypothesis
                || (*other == Kind::Containers && kind == Kind::Memory && told.subject == fault.subject)
        };
        !problems.iter().any(repeats)
    });
    problems.extend(faults.into_iter().map(|finding| {
        let arguments = next(kind, &finding, evidence);
        (kind, finding, arguments)
    }));
}

pub async fn overview((): (), config: &HostConfig, sources: &impl Sources) -> Outcome {
    let kinds = |wanted| Kind::ALL.into_iter().filter(move |kind| is_configured(*kind, config) == Some(wanted));
    let first = &Inquiry::new(sources, config, Depth::Glance);
    let glance = |kind| async move {
        let inquiry = first.sibling();
        (kind, inquiry.evidence(kind, &Target::default()).await, inquiry.gaps())
    };
    let (host, results) =
        futures_util::future::join(ask!(sources.collector, Uptime), join_all(kinds(true).map(glance))).await;

    let (mut problems, mut checked, mut gaps) = (Vec::new(), Vec::new(), Vec::new());
    let mut not_configured: Vec<&str> = kinds(false).map(Kind::name).collect();
    for (kind, evidence, own_gaps) in results {
        gaps.extend(
            own_gaps
                .into_iter()
                .chain(evidence.as_ref().err().map(ToString::to_string))
                .map(|gap| format!("{}: {gap}", kind.name())),
        );
        let Ok(evidence) = evidence else { continue };
        if matches!(&evidence, Evidence::Containers(found) if found.engines.is_empty()) {
            not_configured.insert(0, kind.name());
            continue;
        }
        checked.push(kind.name());
        add_problems(&mut problems, kind, &evidence, config);
    }
    // The kinds take turns in a long list, so that forty failed units cannot hide one full disk.
    let mut turns = [0; Kind::ALL.len()];
    problems.sort_by_cached_key(|(kind, ..)| {
        turns[*kind as usize] += 1;
        turns[*kind as usize]
    });
    let total = problems.len();
    let sizes =
        problems.iter().map(|(_, finding, _)| finding.hypothesis.len() + 2 * finding.subject.len() + FRAME_BYTES);
    let kept = how_many_fit(sizes.take(MOST_PROBLEMS), config.max_output_bytes);
    let left_out = some_of(problems.drain(kept..).map(|(_, finding, _)| finding.subject), 40);

    problems.sort_by_key(|(kind, finding, _)| (finding.severity, *kind as usize));
    let (status, verdict) = match (total, gaps.is_empty()) {
        (0, true) => ("healthy", "no problem found".to_owned()),
        (0, false) => ("incomplete", "no problem found, but not everything could be checked".to_owned()),
        _ => ("problems", count(total as u64, "problem")),
    };

    let mut page = Page::default();
    let hostname = host.as_ref().map_or("This host", |host| &host.hostname);
    page.line(format!("{hostname}: {verdict}"));
    for (_, finding, arguments) in &problems {
        page.finding(finding, false).line(format!("         more: incident_report {arguments}"));
    }
    if !left_out.is_empty() {
        page.line(format!("Further problems with: {left_out}"));
    }
    page.list("Could not check", &gaps);
    let up = host.as_ref().map(|host| {
        format!(
            " Up {}, load {:.2} on {}.",
            crate::text::span(host.uptime_seconds as i64),
            host.load_1m,
            count(host.cpus.into(), "CPU")
        )
    });
    page.line(format!(
        "Checked: {}.{}",
        if checked.is_empty() { "nothing".into() } else { checked.join(", ") },
        up.unwrap_or_default()
    ));
    if !not_configured.is_empty() {
        page.line(format!("Not set up, so not checked: {}.", not_configured.join(", ")));
    }
    let problems = problems.into_iter().map(|(kind, finding, arguments)| {
        json!({
            "severity": finding.severity,
            "kind": kind.name(),
            "subject": finding.subject,
            "problem": finding.hypothesis,
            "confidence": finding.confidence,
            "next": {"tool": "incident_report", "arguments": arguments},
        })
    });
    let mut fields = json!({
        "host": hostname,
        "status": status,
        "problems": problems.collect::<Vec<_>>(),
        "could_not_check": gaps,
        "checked": checked,
        "not_configured": not_configured,
    });
    if !left_out.is_empty() {
        fields["left_out"] = left_out.into();
    }
    if checked.is_empty() {
        fields["error"] = "nothing could be checked".into();
    }
    Ok(Reply::new(!checked.is_empty(), fields, &mut page))
}
