//! A diagnosis in homelab-mcp's shape, cut to the owner's size limit.

use serde_json::{Value, json};

use super::fit::{fit, how_many_fit, size};
use super::{Refusal, Reply};
use crate::HostConfig;
use crate::diagnose::{Confidence, Context, Finding, Severity, diagnose};
use crate::facts::{Evidence, Kind};
use crate::gather::Unchecked;
use crate::page::Page;

const MOST_FINDINGS: usize = 20;

pub struct Report {
    /// `None` when nothing could be checked.
    kind: Option<Kind>,
    summary: String,
    findings: Vec<Finding>,
    pub evidence: Value,
    pub limitations: Vec<String>,
    refusal: Option<Refusal>,
    is_error: bool,
}

impl Report {
    pub fn of(kind: Kind, evidence: &Evidence, mut limitations: Vec<String>, context: Context) -> Self {
        let mut diagnosis = diagnose(evidence, context);
        let sizes = diagnosis.findings.iter().map(|finding| size(&(finding, &finding.plan, &finding.commands)));
        // A quarter is for the evidence.
        let kept = how_many_fit(sizes.take(MOST_FINDINGS), budget(Some(kind), context.config) / 4 * 3);
        let left_out = diagnosis.findings.drain(kept..).map(|finding| finding.subject);
        let left_out = Some(crate::text::some_of(left_out, 20)).filter(|subjects| !subjects.is_empty());
        limitations.extend(left_out.map(|subjects| format!("further findings are left out, about {subjects}")));
        let mut facts = json!({"collected_at": context.now.strftime("%FT%T%.3fZ").to_string()});
        if let (Some(all), Ok(Value::Object(fields))) = (facts.as_object_mut(), serde_json::to_value(evidence)) {
            all.extend(fields);
        }
        Self {
            kind: Some(kind),
            summary: diagnosis.summary,
            findings: diagnosis.findings,
            evidence: facts,
            limitations,
            is_error: false,
            refusal: None,
        }
    }

    pub fn unchecked(reason: String) -> Self {
        Self {
            kind: None,
            summary: reason.clone(),
            findings: Vec::new(),
            evidence: json!({}),
            limitations: vec![reason],
            is_error: true,
            refusal: None,
        }
    }

    pub fn could_not_check(kind: Kind, why: Unchecked) -> Self {
        let report = Self::unchecked(format!("could not check {}: {why}", kind.name()));
        Self { is_error: why != Unchecked::NoSystemd, ..report }
    }

    pub fn refused(refusal: Refusal) -> Self {
        let report = Self::unchecked(refusal.reason.clone());
        Self { summary: refusal.to_string(), refusal: Some(refusal), ..report }
    }

    fn confidence(&self) -> Confidence {
        match (self.findings.first(), self.kind) {
            (_, None) => Confidence::Unknown,
            (Some(worst), _) => worst.confidence,
            (None, Some(Kind::Config)) if !self.limitations.is_empty() => Confidence::Unknown,
            (None, _) if !self.limitations.is_empty() => Confidence::Low,
            // These look at a sign of health, and not at the thing itself.
            (None, Some(Kind::Backups | Kind::Config | Kind::Vulnerabilities)) => Confidence::Medium,
            (None, _) => Confidence::High,
        }
    }

    fn reply(self, mut fields: Value, page: &mut Page) -> Reply {
        page.list("Limitations", self.limitations.iter().filter(|limitation| !self.summary.contains(*limitation)));
        fields["limitations"] = json!(self.limitations);
        if self.kind.is_none() {
            fields["error"] = json!(self.limitations.first());
        }
        let reply = Reply { is_error: self.is_error, ..Reply::new(self.kind.is_some(), fields, page) };
        match self.refusal {
            Some(refusal) => reply.refusing(refusal),
            None => reply,
        }
    }

    pub fn into_snapshot(mut self, config: &HostConfig) -> Reply {
        self.limitations.extend(fit(&mut self.evidence, budget(self.kind, config)));
        let mut page = Page::default();
        match self.kind {
            Some(_) => page.outline("Evidence:", &self.evidence, 0),
            None => page.line(&self.summary),
        };
        let fields = self.evidence.take();
        self.reply(fields, &mut page)
    }

    pub fn into_reply(mut self, config: &HostConfig) -> Reply {
        let unique = |pick: fn(&Finding) -> &Vec<String>| {
            let mut seen = std::collections::HashSet::new();
            self.findings.iter().flat_map(pick).filter(|item| seen.insert(*item)).cloned().collect::<Vec<_>>()
        };
        let (plan, commands) = (unique(|finding| &finding.plan), unique(|finding| &finding.commands));
        let mut fields = json!({
            "summary": self.summary,
            "hypothesis": self.findings,
            "confidence": self.confidence(),
            "recommended_plan": plan,
            "commands_requiring_confirmation": commands,
        });
        let room = budget(self.kind, config).saturating_sub(size(&fields)).max(budget(self.kind, config) / 4);
        self.limitations.extend(fit(&mut self.evidence, room));

        let mut page = Page::default();
        for finding in &self.findings {
            page.finding(finding, true);
        }
        match self.kind {
            None => page.line(&self.summary),
            Some(_) if !self.findings.is_empty() => {
                page.list("Plan", &plan).list("Commands to confirm and run yourself", &commands)
            }
            Some(_) if self.confidence() == Confidence::Unknown => {
                page.line(format!("Could not tell. {}.", self.summary))
            }
            Some(_) if self.limitations.is_empty() => page.line(format!("No problem found. {}.", self.summary)),
            Some(_) => page.line(format!("No problem found in what could be checked. {}.", self.summary)),
        };
        // Findings quote the evidence that matters. Who comes next in a ranking matters too.
        if self.findings.is_empty() && self.evidence.get("collected_at").is_some() {
            page.outline("Evidence:", &self.evidence, 0);
        } else if let Some(ranking) = self.evidence.get("workloads") {
            page.outline("Largest users:", ranking, 0);
        }
        if self.evidence.get("supplied").is_none() {
            self.evidence["ok"] = self.kind.is_some().into();
            self.evidence["limitations"] = json!(self.limitations);
        }
        fields["evidence"] = self.evidence.take();
        self.reply(fields, &mut page)
    }
}

fn budget(kind: Option<Kind>, config: &HostConfig) -> usize {
    match kind {
        Some(Kind::Disk) => config.max_output_bytes.min(config.du_max_output_bytes),
        _ => config.max_output_bytes,
    }
}

impl Page {
    pub(super) fn finding(&mut self, finding: &Finding, with_evidence: bool) -> &mut Self {
        let severity = match finding.severity {
            Severity::Critical => "CRITICAL",
            Severity::Warning => "WARNING ",
            Severity::Notice => "NOTICE  ",
        };
        let doubt = match finding.confidence {
            Confidence::High => "",
            Confidence::Medium => " (medium confidence)",
            Confidence::Low | Confidence::Unknown => " (cause not established)",
        };
        self.line(format!("{severity} {}{doubt}", finding.hypothesis));
        for line in
            finding.evidence.as_array().into_iter().flatten().filter_map(Value::as_str).filter(|_| with_evidence)
        {
            self.line(format!("         | {line}"));
        }
        self
    }
}
