//! From evidence to findings. Everything here is a pure function.

mod backups;
mod containers;
mod disk;
mod files;
mod load;
mod mounts;
mod run;
mod service;
mod storage;
mod surroundings;

use jiff::Timestamp;
use serde::Serialize;

pub use backups::is_backup_file;
pub use disk::{is_short, larger_in_pool, unexplained_bytes};
pub use load::{is_cpu_strained, is_memory_short, is_runaway};
pub use service::is_troubled;
pub use surroundings::{complaints_of_container, complaints_of_unit};

use crate::HostConfig;
use crate::facts::{Evidence, Holder, Owner};
use crate::text::command;

/// When the evidence was gathered, and the owner's thresholds.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub now: Timestamp,
    pub config: &'a HostConfig,
}

impl<'a> Context<'a> {
    pub fn now(config: &'a HostConfig) -> Self {
        Self { now: Timestamp::now(), config }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Critical,
    Warning,
    /// It answers the question, and is no fault.
    Notice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    High,
    Medium,
    Low,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub hypothesis: String,
    pub subject: String,
    pub severity: Severity,
    pub confidence: Confidence,
    /// Lines of log or measurement, as a rule.
    #[serde(skip_serializing_if = "serde_json::Value::is_null")]
    pub evidence: serde_json::Value,
    #[serde(skip)]
    pub plan: Vec<String>,
    #[serde(skip)]
    pub commands: Vec<String>,
}

pub struct Diagnosis {
    /// Worst first.
    pub findings: Vec<Finding>,
    /// What was looked at and how it stands, in a sentence.
    pub summary: String,
}

pub fn diagnose(evidence: &Evidence, context: Context) -> Diagnosis {
    let mut diagnosis = match evidence {
        Evidence::Disk(facts) => disk::diagnose(facts, context),
        Evidence::Service(facts) => service::diagnose(facts, context),
        Evidence::Containers(facts) => containers::diagnose(facts, context),
        Evidence::Memory(facts) => load::memory(facts),
        Evidence::Cpu(facts) => load::cpu(facts),
        Evidence::Backups(facts) => backups::diagnose(facts, context),
        Evidence::Certificates(facts) => files::certificates(facts, context),
        Evidence::Storage(facts) => storage::diagnose(facts),
        Evidence::Config(facts) => files::config(facts, context),
        Evidence::Deployment(facts) => files::deployment(facts),
        Evidence::Vulnerabilities(facts) => files::vulnerabilities(facts),
    };
    diagnosis.findings.sort_by_key(|finding| finding.severity);
    diagnosis
}

impl Finding {
    fn new(severity: Severity, subject: &str, hypothesis: String) -> Self {
        let (subject, confidence, evidence) = (subject.to_owned(), Confidence::High, serde_json::Value::Null);
        Self { hypothesis, subject, severity, confidence, evidence, plan: Vec::new(), commands: Vec::new() }
    }

    fn because(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        let mut all = self.evidence.as_array().cloned().unwrap_or_default();
        all.extend(lines.into_iter().map(Into::into));
        self.evidence = if all.is_empty() { serde_json::Value::Null } else { all.into() };
        self
    }

    fn sure(self, confidence: Confidence) -> Self {
        Self { confidence, ..self }
    }

    fn step(mut self, step: impl Into<String>) -> Self {
        self.plan.push(step.into());
        self
    }

    /// Proposes a command. Nothing ever runs it.
    fn run(self, fixed: &str, operands: &[&str]) -> Self {
        self.propose(Some(command(fixed, operands)))
    }

    fn propose(mut self, command: Option<String>) -> Self {
        self.commands.extend(command);
        self
    }

    /// Makes this the end of a sentence that starts with `lead`.
    fn led_by(self, lead: &str) -> Self {
        Self { hypothesis: format!("{lead}{}", self.hypothesis), ..self }
    }

    fn followed_by(mut self, more: &str) -> Self {
        self.hypothesis.push_str(more);
        self
    }
}

/// The command that does `verb` (`restart` or `stop`) to a service, or to a container whose engine is known.
fn control(verb: &str, owner: &Owner) -> Option<String> {
    match owner {
        Owner { container: Some(name), engine: Some(engine), .. } if matches!(&**engine, "docker" | "podman") => {
            Some(command(&format!("{engine} {verb}"), &[name]))
        }
        Owner { unit: Some(unit), user_unit: None, .. } if !unit.ends_with(".scope") => {
            Some(command(&format!("systemctl {verb}"), &[unit]))
        }
        _ => None,
    }
}

fn control_holder(verb: &str, holder: &Holder) -> Option<String> {
    let is_free = !holder.owner.unlisted;
    control(verb, &holder.owner)
        .or_else(|| holder.pid.filter(|pid| is_free && *pid > 1).map(|pid| format!("kill {pid}")))
}

fn quoted(line: &str) -> String {
    format!("“{line}”")
}

fn signal_name(signal: i64) -> String {
    let names = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN \
        TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = usize::try_from(signal.saturating_sub(1)).ok().and_then(|position| names.split(' ').nth(position));
    name.map_or_else(|| format!("signal {signal}"), |name| format!("SIG{name}"))
}
