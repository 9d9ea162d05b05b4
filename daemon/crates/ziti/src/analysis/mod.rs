//! `ziti_audit` and `ziti_access`: a few paged lists, then pure functions over them.

mod access;
mod addresses;
mod breakage;
mod exposure;
mod graph;
mod snapshot;
#[cfg(test)]
mod tests;

use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use self::access::access;
use self::graph::Graph;
use self::snapshot::Snapshot;
use crate::catalog::Operation;
use crate::protocol::{Cause, Reply};
use crate::signin::Connection;

const DEFAULT_FINDINGS_PER_CHECK: usize = 20;
const MAX_FINDINGS: usize = 5000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Critical,
    High,
    Medium,
    Low,
}

struct Finding {
    severity: Severity,
    kind: &'static str,
    id: String,
    name: String,
    evidence: String,
    fix: &'static str,
}

impl Severity {
    /// `subject` is a kind, an id and a name.
    fn on(
        self,
        (kind, id, name): (&'static str, &str, &str),
        evidence: impl Into<String>,
        fix: &'static str,
    ) -> Finding {
        Finding { severity: self, kind, id: id.into(), name: name.into(), evidence: evidence.into(), fix }
    }
}

struct Facts<'a> {
    snapshot: &'a Snapshot,
    graph: Graph<'a>,
    now: jiff::Timestamp,
}

struct Check {
    name: &'static str,
    /// The lists without which it cannot tell, separated by spaces and without `list`.
    needs: &'static str,
    run: fn(&Facts) -> Vec<Finding>,
}

fn checks() -> impl Iterator<Item = (&'static str, &'static Check)> {
    let exposures = exposure::CHECKS.iter().map(|check| ("exposure", check));
    exposures.chain(breakage::CHECKS.iter().map(|check| ("breakage", check)))
}

pub(crate) async fn audit(from: &Connection, operation: &Operation) -> Reply {
    if operation.text("check").is_some_and(|only| checks().all(|(_, check)| check.name != only)) {
        let names: Vec<_> = checks().map(|(_, check)| check.name).collect();
        return Err(Cause::BadArguments.because(format!("`check` must be one of {}", names.join(", "))));
    }
    let snapshot = Snapshot::take(from).await?;
    Ok(report(
        &Facts { graph: Graph::new(&snapshot.topology), snapshot: &snapshot, now: jiff::Timestamp::now() },
        operation,
    ))
}

fn report(facts: &Facts, operation: &Operation) -> Value {
    let only = operation.text("check");
    let least = operation.args.get("severity").and_then(|name| serde_json::from_value(name.clone()).ok());
    let limit =
        operation.count("limit").unwrap_or(if only.is_some() { MAX_FINDINGS } else { DEFAULT_FINDINGS_PER_CHECK });
    let (mut counts, mut shown, mut not_shown, mut unchecked) = ([0; 4], Vec::new(), json!({}), Vec::new());
    for (category, check) in checks().filter(|(_, check)| only.is_none_or(|only| only == check.name)) {
        let is_needed =
            |(failed, _): &(&str, _)| check.needs.split(' ').any(|list| list == failed.trim_start_matches("list"));
        if facts.snapshot.unread.iter().any(is_needed) {
            unchecked.push(check.name);
            continue;
        }
        let mut findings = (check.run)(facts);
        findings.retain(|finding| finding.severity <= least.unwrap_or(Severity::Low));
        findings.sort_by_key(|finding| finding.severity);
        findings.iter().for_each(|finding| counts[finding.severity as usize] += 1);
        if findings.len() > limit {
            not_shown[check.name] = findings.drain(limit..).count().into();
        }
        shown.extend(findings.into_iter().map(|finding| (check.name, category, finding)));
    }
    shown.sort_by_key(|(_, _, finding)| finding.severity);
    let row = |(check, category, finding): (_, _, Finding)| {
        let Finding { severity, kind, id, name, evidence, fix } = finding;
        json!({ "severity": severity, "check": check, "category": category, "kind": kind, "name": name, "id": id, "evidence": evidence, "fix": fix })
    };
    let topology = &facts.snapshot.topology;
    let mut reply = json!({
        "complete": unchecked.is_empty(),
        "total": counts.iter().sum::<usize>(),
        "bySeverity": { "critical": counts[0], "high": counts[1], "medium": counts[2], "low": counts[3] },
        "read": { "identities": topology.identities.len(), "services": topology.services.len(), "edgeRouters": topology.routers.len() },
    });
    if !unchecked.is_empty() {
        let reasons: Value = facts.snapshot.unread.iter().map(|(operation, why)| (*operation, why.as_str())).collect();
        reply["couldNotCheck"] = json!({ "checks": unchecked, "because": reasons });
    }
    if not_shown != json!({}) {
        reply["notShown"] = not_shown;
    }
    reply["findings"] = shown.into_iter().map(row).collect();
    reply
}
