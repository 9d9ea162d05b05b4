//! `evidence_snapshot`, `incident_report` and `propose_remediation`.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::report::Report;
use super::{Outcome, Stop, allowed_container, allowed_disk, allowed_service};
use crate::diagnose::Context;
use crate::facts::{Evidence, Kind};
use crate::gather::{Depth, Inquiry, Target};
use crate::{HostConfig, Sources};

const LARGEST_EVIDENCE: usize = 32768;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    kind: String,
    path: Option<String>,
    service: Option<String>,
    container: Option<String>,
}

impl Arguments {
    /// homelab-mcp's callers send `path` and `service` whatever the kind, so those that do not apply are passed over.
    fn target(&self, kind: Kind, config: &HostConfig) -> Result<Target, Stop> {
        let given = |value: &Option<String>| value.clone().filter(|value| !value.trim().is_empty());
        let mut target = Target::default();
        match kind {
            Kind::Disk => {
                target.path = given(&self.path);
                allowed_disk(target.path.as_deref(), config)?;
            }
            Kind::Service => {
                target.service = given(&self.service).map(|name| allowed_service(&name, config)).transpose()?
            }
            Kind::Containers => {
                target.container = given(&self.container).map(|name| allowed_container(&name, config)).transpose()?
            }
            _ => {}
        }
        Ok(target)
    }
}

fn unsupported_kind() -> String {
    format!("unsupported incident kind; the kinds are {}", Kind::ALL.map(Kind::name).join(", "))
}

async fn investigate(arguments: &Arguments, config: &HostConfig, sources: &impl Sources) -> Result<Report, Stop> {
    let Some(kind) = Kind::named(&arguments.kind) else { return Ok(Report::unchecked(unsupported_kind())) };
    let target = match arguments.target(kind, config) {
        Ok(target) => target,
        Err(Stop::Refused(refusal)) => return Ok(Report::refused(refusal)),
        Err(stop) => return Err(stop),
    };
    let inquiry = Inquiry::new(sources, config, Depth::Thorough);
    Ok(match inquiry.evidence(kind, &target).await {
        Ok(evidence) => Report::of(kind, &evidence, inquiry.gaps(), Context::now(config)),
        Err(why) => Report::could_not_check(kind, why),
    })
}

pub async fn evidence_snapshot(arguments: Arguments, config: &HostConfig, sources: &impl Sources) -> Outcome {
    Ok(investigate(&arguments, config, sources).await?.into_snapshot(config))
}

pub async fn incident_report(arguments: Arguments, config: &HostConfig, sources: &impl Sources) -> Outcome {
    Ok(investigate(&arguments, config, sources).await?.into_reply(config))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemediationArguments {
    kind: String,
    /// A string of JSON. Some clients decode it on the way, so the value itself is taken too.
    evidence_json: Value,
}

pub async fn propose_remediation(
    arguments: RemediationArguments,
    config: &HostConfig,
    sources: &impl Sources,
) -> Outcome {
    let text = arguments.evidence_json.as_str().map_or_else(|| arguments.evidence_json.to_string(), str::to_owned);
    let Some(kind) = Kind::named(&arguments.kind).filter(|_| text.len() <= LARGEST_EVIDENCE) else {
        let detail = if text.len() > LARGEST_EVIDENCE {
            format!("the limit is {LARGEST_EVIDENCE} bytes")
        } else {
            unsupported_kind()
        };
        return Ok(Report::unchecked(format!("invalid kind or oversized evidence: {detail}")).into_reply(config));
    };
    let Ok(supplied) = serde_json::from_str::<Value>(&text) else {
        return Ok(Report::unchecked("evidence_json must be JSON".into()).into_reply(config));
    };
    // A whole report holds its snapshot under `evidence`.
    let snapshot = Some(&supplied["evidence"]).filter(|evidence| evidence.is_object()).unwrap_or(&supplied);
    let mut report = match Evidence::read(kind, snapshot) {
        Some(evidence) => {
            let now =
                snapshot["collected_at"].as_str().and_then(|time| time.parse().ok()).unwrap_or_else(Timestamp::now);
            let caveat = "drawn from the supplied evidence alone; the host was not checked again".to_owned();
            Report::of(kind, &evidence, vec![caveat], Context { now, config })
        }
        None => {
            let named = |keys: &[&str]| find_text(&supplied, keys, 0).map(str::to_owned);
            let (path, service) = (
                named(&["path", "mount"]).filter(|path| path.starts_with('/')),
                named(&["service", "unit", "subject"]),
            );
            let arguments = Arguments {
                kind: arguments.kind,
                path,
                service,
                container: named(&["container", "subject", "name", "Names"]),
            };
            let mut report = investigate(&arguments, config, sources).await?;
            report
                .limitations
                .push("the supplied evidence is no snapshot of this kind, so what it names was examined afresh".into());
            report
        }
    };
    let is_empty = supplied.is_null() || supplied.as_object().is_some_and(|fields| fields.is_empty());
    report.evidence = json!({"supplied": !is_empty});
    Ok(report.into_reply(config))
}

/// The first string under one of `keys`, near the top of `value`.
fn find_text<'a>(value: &'a Value, keys: &[&str], depth: usize) -> Option<&'a str> {
    let fields = value.as_object().filter(|_| depth < 3)?;
    let here = keys.iter().find_map(|key| fields.get(*key)?.as_str());
    here.or_else(|| fields.values().find_map(|inner| find_text(inner, keys, depth + 1)))
}
