//! A diagnosis in homelab-mcp's shape, cut to the owner's size limit.

use serde_json::{Value, json};

use super::{Refusal, Reply};
use crate::HostConfig;
use crate::diagnose::{Confidence, Context, Finding, Severity, diagnose};
use crate::facts::{Evidence, Kind};
use crate::text::{Page, count};

const MOST_FINDINGS: usize = 20;
/// Arrays that are oldest first, and so lose their start.
const LOGS: [&str; 2] = ["log", "journal"];

pub struct Report {
    /// `None` when nothing could be checked.
    kind: Option<Kind>,
    summary: String,
    findings: Vec<Finding>,
    pub evidence: Value,
    pub limitations: Vec<String>,
    refusal: Option<Refusal>,
}

impl Report {
    pub fn of(kind: Kind, evidence: &Evidence, mut limitations: Vec<String>, context: Context) -> Self {
        let mut diagnosis = diagnose(evidence, context);
        let left_out =
            diagnosis.findings.drain(MOST_FINDINGS.min(diagnosis.findings.len())..).map(|finding| finding.subject);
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
            refusal: None,
        }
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

    fn budget(&self, config: &HostConfig) -> usize {
        if self.kind == Some(Kind::Disk) {
            config.max_output_bytes.min(config.du_max_output_bytes)
        } else {
            config.max_output_bytes
        }
    }

    fn reply(self, mut fields: Value, page: &mut Page) -> Reply {
        page.list("Limitations", self.limitations.iter().filter(|limitation| !self.summary.contains(*limitation)));
        fields["limitations"] = json!(self.limitations);
        if self.kind.is_none() {
            fields["error"] = json!(self.limitations.first());
        }
        let reply = Reply::new(self.kind.is_some(), fields, page);
        match self.refusal {
            Some(refusal) => reply.refusing(refusal),
            None => reply,
        }
    }

    pub fn into_snapshot(mut self, config: &HostConfig) -> Reply {
        let budget = self.budget(config);
        self.limitations.extend(fit(&mut self.evidence, budget));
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
        let room = self.budget(config).saturating_sub(size(&fields)).max(self.budget(config) / 4);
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

fn size(value: &Value) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

/// Shortens the largest lists in `value` until it fits `budget`, and says what it left out. No string is cut.
pub fn fit(value: &mut Value, budget: usize) -> Option<String> {
    let mut dropped: std::collections::BTreeMap<String, u64> = Default::default();
    while let Some(excess) = size(value).checked_sub(budget).filter(|excess| *excess > 0) {
        let Some((bytes, pointer)) = largest_list(value, String::new()) else { break };
        let key = pointer.rsplit('/').next().unwrap_or_default().to_owned();
        let items = value.pointer_mut(&pointer)?.as_array_mut()?;
        let cut = (items.len() * excess).div_ceil(bytes).clamp(1, items.len() / 2);
        let range = if LOGS.contains(&key.as_str()) { 0..cut } else { items.len() - cut..items.len() };
        *dropped.entry(key).or_default() += items.drain(range).count() as u64;
    }
    let parts: Vec<String> =
        dropped.iter().map(|(key, items)| format!("{} of `{key}`", count(*items, "item"))).collect();
    (!parts.is_empty()).then(|| format!("left out to fit host.max_output_bytes: {}", parts.join(", ")))
}

/// The size of the largest list that can lose an item, and a JSON pointer to it.
fn largest_list(value: &Value, pointer: String) -> Option<(usize, String)> {
    let deeper =
        |key: &str, inner| largest_list(inner, format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")));
    match value {
        Value::Object(fields) => fields.iter().filter_map(|(key, inner)| deeper(key, inner)).max(),
        Value::Array(items) => {
            let (own, inner) = (size(value), items.first().and_then(|first| deeper("0", first)));
            // Where one list inside makes up most of this one, that is the one to shorten.
            inner
                .clone()
                .filter(|(bytes, _)| *bytes > own / 2)
                .or((items.len() > 1).then_some((own, pointer)))
                .or(inner)
        }
        _ => None,
    }
}
