//! What each page shows. The markup is in `templates/console`.

use askama::Template;
use hearthgate_ledger::{CallRecord, Filter, Pin, Report};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;
use similar::ChangeTag;

use super::chart::Chart;
use crate::control::UpstreamStatus;
use crate::gateway::http::protocol::{Activity, Glance};
use crate::mcp::Object;
use crate::text::clip;

/// Each span that the activity can be limited to: its name in the address, on the page, and in hours.
const SPANS: [(&str, &str, i64); 3] = [("1h", "Last hour", 1), ("24h", "Last day", 24), ("7d", "Last week", 168)];
const GIST_BYTES: usize = 200;

/// What surrounds every page.
pub struct Frame {
    pub home: String,
    pub form_key: String,
    pub tab: &'static str,
    pub notice: Option<&'static str>,
    pub glance: Box<Glance>,
    pub verification: Verification,
}

#[derive(Clone, Default)]
pub struct Verification {
    pub running: bool,
    pub last: Option<(Timestamp, Result<Report, String>)>,
}

/// One safeguard's state in a few words. Its tone is `good`, `doubt`, `bad` or `plain`.
pub struct Summary {
    tone: &'static str,
    headline: String,
    detail: String,
}

impl Summary {
    fn new(tone: &'static str, headline: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { tone, headline: headline.into(), detail: detail.into() }
    }
}

pub fn notice(did: &str) -> Option<&'static str> {
    Some(match did {
        "approve" => "Approved. The call runs once: now, or when the agent makes it again.",
        "deny" => "Denied. The call will not run.",
        "accept" => "Accepted. Agents are offered the new definition.",
        "nothing" => "Nothing was done: that has expired, changed or been decided already.",
        _ => return None,
    })
}

impl Frame {
    /// What holds for the whole instance and must not be missed.
    fn alerts(&self) -> Vec<String> {
        let status = &self.glance.status;
        let resume = |agent: &str| format!("`hearthgate resume{agent}` ends that.");
        let mut alerts = Vec::new();
        alerts.extend(status.dry_run.then(|| "This is a dry run: rules and contracts block nothing.".into()));
        alerts.extend(status.paused.all.then(|| format!("Every agent is paused. {}", resume(""))));
        let paused = status.paused.agents.iter().map(|agent| (agent, "is paused"));
        for (agent, state) in paused.chain(status.tripped.iter().map(|agent| (agent, "has tripped its breaker"))) {
            alerts.push(format!("{agent} {state}. {}", resume(&format!(" {agent}"))));
        }
        alerts.extend(
            status.ledger.fault.as_ref().map(|fault| format!("The ledger is {}: {fault}", status.ledger.state)),
        );
        alerts
    }

    fn waiting(&self) -> Summary {
        let sessions = counted(self.glance.status.sessions, "session") + " open";
        match self.glance.holds.len() {
            0 => Summary::new("good", "None", sessions),
            count => Summary::new("doubt", counted(count, "call"), sessions),
        }
    }

    fn upstreams(&self) -> Summary {
        let all = &self.glance.status.upstreams;
        let count = |is: fn(&UpstreamStatus) -> bool| all.iter().filter(|upstream| is(upstream)).count();
        let ready = count(|it| it.state == "ready");
        let headline = format!("{ready} of {} ready", all.len());
        match (count(|it| it.state == "down"), count(|it| !it.faults.is_empty())) {
            _ if all.is_empty() => Summary::new("plain", "None", "Host tools only"),
            (0, 0) => {
                let tools = counted(all.iter().map(|upstream| upstream.tools).sum(), "tool") + " offered";
                Summary::new(if ready == all.len() { "good" } else { "plain" }, headline, tools)
            }
            (0, faulty) => Summary::new("doubt", headline, format!("{faulty} to review")),
            (down, _) => Summary::new("bad", headline, format!("{down} down")),
        }
    }

    fn sandbox(&self) -> Summary {
        let roles = &self.glance.status.roles;
        let running = roles.iter().filter(|role| role.pid.is_some());
        let down = roles.iter().filter(|role| role.fault.is_some()).count();
        let confined = counted(running.clone().count(), "role") + " confined";
        if roles.is_empty() {
            Summary::new("bad", "Unknown", "The supervisor did not answer")
        } else if down > 0 {
            Summary::new("bad", counted(down, "role") + " down", confined)
        } else if running.clone().any(|role| !role.sandbox.seccomp) {
            Summary::new("bad", "Incomplete", "A role has no seccomp")
        } else if running.clone().all(|role| role.sandbox.landlock_abi.is_none()) {
            Summary::new("doubt", "seccomp only", "This kernel has no Landlock")
        } else {
            Summary::new("good", "In force", confined)
        }
    }

    fn ledger(&self) -> Summary {
        let state = &self.glance.status.ledger.state;
        match &self.verification.last {
            Some((_, Ok(report))) if !report.is_intact() => {
                let tone = if report.status == hearthgate_ledger::Finding::Unanchored { "doubt" } else { "bad" };
                Summary::new(tone, format!("{:?}", report.status), "Not verified as intact")
            }
            _ if state != "recording" => Summary::new("bad", "Not recording", format!("It is {state}")),
            None => Summary::new("plain", "Verifying…", "Recording"),
            Some((_, Err(_))) => Summary::new("doubt", "Not verified", "The check could not run"),
            Some((_, Ok(report))) => Summary::new("good", "Intact", counted(report.rows as usize, "row") + " verified"),
        }
    }
}

fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// The activity's filters, as the form sends them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filters {
    agent: String,
    tool: String,
    verdict: String,
    span: String,
    pub before: Option<i64>,
}

impl Filters {
    pub fn for_ledger(&self) -> Filter {
        let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let hours = SPANS.iter().find(|span| span.0 == self.span).map(|span| SignedDuration::from_hours(span.2));
        Filter {
            agent: given(&self.agent),
            tool: given(&self.tool).map(|tool| if tool.contains(['*', '?']) { tool } else { format!("*{tool}*") }),
            verdict: self.verdict.parse().ok(),
            since: hours.and_then(|hours| Timestamp::now().checked_sub(hours).ok()),
            ..Filter::default()
        }
    }
}

#[derive(Template)]
#[template(path = "console/calls.html")]
pub struct Calls {
    frame: Frame,
    filters: Filters,
    calls: Vec<CallRecord>,
    chart: Chart,
    /// The row before which the next page ends, if there is one.
    older: Option<i64>,
    fault: Option<String>,
}

impl Calls {
    pub fn new(frame: Frame, filters: Filters, activity: Result<Activity, String>) -> Self {
        let fault = activity.as_ref().err().cloned();
        let Activity { calls, verdicts } = activity.unwrap_or(Activity { calls: Vec::new(), verdicts: Vec::new() });
        let end = filters.before.and(calls.first()).map_or_else(Timestamp::now, |newest| newest.time);
        let older = calls.last().filter(|_| verdicts.len() > calls.len()).map(|oldest| oldest.seq);
        Self { frame, filters, calls, chart: Chart::new(&verdicts, end), older, fault }
    }
}

/// Each argument with its JSON, in which a string goes on in a new line after each `\n`.
fn arguments(all: &Value) -> Vec<(String, String)> {
    let unquoted = |text: &str| {
        let json = Value::from(text).to_string();
        json[1..json.len() - 1].to_owned()
    };
    let shown = |value: &Value| match value {
        Value::String(text) => format!("\"{}\"", text.split('\n').map(unquoted).collect::<Vec<_>>().join("\\n\n")),
        value => format!("{value:#}"),
    };
    all.as_object().into_iter().flatten().map(|(name, value)| (unquoted(name), shown(value))).collect()
}

fn recorded_arguments(call: &CallRecord) -> Vec<(String, String)> {
    arguments(&crate::mcp::json::parse(call.args.get().as_bytes()).unwrap_or_default())
}

/// Why the call was refused or failed, or else how its arguments begin.
fn gist(call: &CallRecord) -> String {
    let why = call.reason.as_ref().or(call.detail.as_ref()).map(|why| why.replace('`', ""));
    let listed = || Vec::from_iter(recorded_arguments(call).iter().map(|(name, value)| format!("{name}: {value}")));
    clip(&why.unwrap_or_else(|| listed().join(", ")), GIST_BYTES).into()
}

fn duration(call: &CallRecord) -> String {
    match call.duration_us.map(|micros| micros as f64 / 1e3) {
        None => String::new(),
        Some(millis) if millis < 10.0 => format!("{millis:.1} ms"),
        Some(millis) if millis < 1e3 => format!("{millis:.0} ms"),
        Some(millis) => format!("{:.1} s", millis / 1e3),
    }
}

/// Text in which `code` stands between backticks, as pieces and whether each is code.
fn spans(text: &str) -> impl Iterator<Item = (&str, bool)> {
    text.split('`').zip([false, true].into_iter().cycle())
}

#[derive(Template)]
#[template(path = "console/host.html")]
pub struct Host {
    frame: Frame,
    overview: Result<Overview, String>,
    at: Timestamp,
}

#[derive(Deserialize)]
struct Overview {
    host: Option<String>,
    problems: Vec<Problem>,
    #[serde(default)]
    could_not_check: Vec<String>,
    #[serde(default)]
    checked: Vec<String>,
    #[serde(default)]
    not_configured: Vec<String>,
}

#[derive(Deserialize)]
struct Problem {
    severity: String,
    kind: String,
    subject: String,
    problem: String,
    next: Value,
}

impl Host {
    pub fn new(frame: Frame, result: Result<Object, String>) -> Self {
        let overview = result.map(Value::from).and_then(|result| {
            // A refusal, or a failure, has only its text.
            let text = || result["content"][0]["text"].as_str().unwrap_or("it gave no reason").to_owned();
            Overview::deserialize(&result["structuredContent"]).map_err(|_| text())
        });
        Self { frame, overview, at: Timestamp::now() }
    }
}

impl Problem {
    /// The command that digs deeper, quoted for a shell.
    fn command(&self) -> String {
        let arguments = self.next["arguments"].to_string().replace('\'', r"\u0027");
        format!("hearthgate call {} '{arguments}'", self.next["tool"].as_str().unwrap_or_default())
    }
}

#[derive(Template)]
#[template(path = "console/upstreams.html")]
pub struct Upstreams {
    pub frame: Frame,
    pub pins: Result<Vec<Pin>, String>,
}

/// Names one pending version, so that accepting it cannot accept a later one.
pub fn pin_id(pin: &Pin) -> String {
    crate::text::hash_json(&(&pin.upstream, &pin.name, pin.pending.as_ref().map(|pending| &pending.hash)))
}

/// The lines of a pin's difference, each with its class.
fn difference(pin: &Pin) -> Vec<(&'static str, String)> {
    let class = |tag| match tag {
        ChangeTag::Delete => "removed",
        ChangeTag::Insert => "added",
        ChangeTag::Equal => "same",
    };
    crate::control::pins::difference(pin).into_iter().map(|(tag, line)| (class(tag), line)).collect()
}

#[derive(Template)]
#[template(path = "console/safeguards.html")]
pub struct Safeguards {
    pub frame: Frame,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn arguments_are_shown_so_that_no_two_look_alike() {
        let shown = arguments(&json!({"a\nb": "x\r\n\\n", "n": 1, "s": "1"}));
        let shown: Vec<_> = shown.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        assert_eq!(shown, [(r"a\nb", "\"x\\r\\n\n\\\\n\""), ("n", "1"), ("s", "\"1\"")]);
    }
}
