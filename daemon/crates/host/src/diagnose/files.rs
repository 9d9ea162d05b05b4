//! Certificates, config drift, deployments and advisories.

use serde_json::{Value, json};

use super::run::explain;
use super::{Confidence, Context, Diagnosis, Finding, Severity};
use crate::facts::{Advisories, Affected, Certificate, CertificatesEvidence, ConfigFile, ConfigFiles, Deployment};
use crate::text::{ago, count, seconds_between, some_of, span};

const DAY: i64 = 86400;

pub fn certificates(evidence: &CertificatesEvidence, context: Context) -> Diagnosis {
    let mut findings: Vec<Finding> =
        evidence.certificates.iter().filter_map(|certificate| expiry(certificate, context)).collect();
    for unit in &evidence.renewals {
        let finding = explain(unit, None).led_by(&format!("The renewal job {} failed: ", unit.name));
        findings.push(Finding { severity: Severity::Warning, ..finding }.run("systemctl start", &[&unit.name]));
    }
    let first = evidence
        .certificates
        .first()
        .map(|first| format!("; the first to expire is {}, at {}", first.subject, first.not_after));
    Diagnosis {
        findings,
        summary: count(evidence.certificates.len() as u64, "certificate") + &first.unwrap_or_default(),
    }
}

fn expiry(certificate: &Certificate, context: Context) -> Option<Finding> {
    let Certificate { path, subject, not_before, not_after, .. } = certificate;
    let (left, lifetime) = (seconds_between(context.now, *not_after), seconds_between(*not_before, *not_after));
    // One that lives for hours is renewed by a machine, and is always about to expire.
    let notice = if lifetime < DAY - 600 { lifetime / 6 } else { context.config.certificate_warning_days as i64 * DAY };
    let (severity, state) = match left {
        ..=0 => (Severity::Critical, format!("expired {} ago, at {not_after}", span(left))),
        _ if context.now < *not_before => {
            (Severity::Critical, format!("is not valid until {not_before}; check this host's clock"))
        }
        _ if left > notice => return None,
        _ => (
            if left <= 2 * DAY { Severity::Critical } else { Severity::Warning },
            format!("expires in {}, at {not_after}", span(left)),
        ),
    };
    let role = if certificate.in_chain { "chain certificate" } else { "certificate for" };
    let finding = Finding::new(severity, subject, format!("The {role} {subject} in {path} {state}"));
    let names =
        Some(some_of(&certificate.names, 5)).filter(|names| !names.is_empty()).map(|names| format!("names: {names}"));
    let finding = finding
        .because(names.into_iter().chain([format!("issued by {}, valid from {not_before}", certificate.issuer)]));
    let finding = finding.step(format!("Renew {path}, then reload the services that use it."));
    Some(match path.split_once("/letsencrypt/live/").and_then(|(_, rest)| rest.split('/').next()) {
        Some(lineage) => finding.run("certbot renew --cert-name", &[lineage]),
        None => finding.run("openssl x509 -noout -subject -issuer -dates -in", &[path]),
    })
}

pub fn config(evidence: &ConfigFiles, context: Context) -> Diagnosis {
    let drift = |file: &ConfigFile| {
        let path = &file.path;
        let say = |text: &str| Finding::new(Severity::Warning, path, format!("{path} {text}"));
        Some(match (file.status.as_str(), &file.expected_sha256, &file.sha256) {
            ("missing", ..) => say("is missing").step(format!("Restore {path} from a backup or version control.")),
            ("unreadable", ..) => say("is unreadable, so it may or may not have changed")
                .sure(Confidence::Unknown)
                .run("namei -l", &[path]),
            (_, Some(expected), Some(actual)) if expected != actual => {
                let when = file
                    .modified
                    .map(|time| format!("; it was last written {}", ago(time, context.now)))
                    .unwrap_or_default();
                say(&format!("has changed: its hash differs from the trusted manifest's{when}"))
                    .because([format!("expected sha256 {expected}"), format!("actual sha256 {actual}")])
                    .step(format!(
                        "Compare {path} with its trusted copy; restore it, or put the new hash in the manifest."
                    ))
                    .run("sha256sum", &[path])
            }
            _ => return None,
        })
    };
    let same =
        evidence.files.iter().filter(|file| file.sha256.is_some() && file.sha256 == file.expected_sha256).count();
    let summary = format!("{same} of {} match the trusted manifest", count(evidence.files.len() as u64, "config file"));
    Diagnosis { findings: evidence.files.iter().filter_map(drift).collect(), summary }
}

pub fn deployment(evidence: &Deployment) -> Diagnosis {
    let Deployment { manifest, changed_keys } = evidence;
    let when = manifest["last_deploy"].as_str().unwrap_or_default();
    let change = |key: &String| match (&manifest["before"][key], &manifest["after"][key]) {
        (before, after) if before == after || [before, after].iter().any(|value| value.to_string().len() > 80) => {
            key.clone()
        }
        (Value::Null, after) => format!("{key} (added as {after})"),
        (before, Value::Null) => format!("{key} (removed, was {before})"),
        (before, after) => format!("{key} (from {before} to {after})"),
    };
    let summary = format!("The deployment of {when} changed {}", count(changed_keys.len() as u64, "key"));
    let finding = Finding::new(
        Severity::Notice,
        "deployment",
        format!("The deployment of {when} changed {}", some_of(changed_keys.iter().map(change), 12)),
    );
    let finding = Finding { evidence: json!({"changed_keys": changed_keys}), ..finding };
    let finding = finding
        .step(format!("If the trouble began at {when}, set {} back and deploy again.", some_of(changed_keys, 12)));
    Diagnosis { findings: Some(finding).filter(|_| !changed_keys.is_empty()).into_iter().collect(), summary }
}

pub fn vulnerabilities(evidence: &Advisories) -> Diagnosis {
    let of_package = |matches: &[Affected]| {
        let Affected { package, version, .. } = &matches[0];
        let with_fix = |found: &Affected| {
            found.fixed_in.as_ref().map_or(found.id.clone(), |fixed| format!("{} (fixed in {fixed})", found.id))
        };
        let text = format!("{package} {version} is affected by {}", some_of(matches.iter().map(with_fix), 5));
        let details = matches
            .iter()
            .filter(|found| found.severity.is_some() || found.summary.is_some())
            .take(5)
            .map(|found| format!("{}: {}", found.id, some_of(found.severity.iter().chain(&found.summary), 2)));
        let finding = Finding::new(Severity::Warning, package, text).sure(Confidence::Medium).because(details);
        let upgrade = if evidence.package_manager == "rpm" { "dnf upgrade" } else { "apt-get install --only-upgrade" };
        finding
            .step(format!("Upgrade {package}, if a fixed version is out, and restart what uses it."))
            .run(upgrade, &[package])
    };
    let findings: Vec<Finding> = evidence.matches.chunk_by(|a, b| a.package == b.package).map(of_package).collect();
    let checked = count(evidence.packages_checked, "package");
    let summary = format!(
        "{} for {checked} in {} advisories",
        count(evidence.matches.len() as u64, "finding"),
        evidence.advisories_read
    );
    Diagnosis { findings, summary }
}
