//! `/metrics`, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Write;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use parking_lot::Mutex;

use super::refusal::Refusal;
use super::{Site, bearer};
use crate::gateway::http::protocol::{Answer, Ask, Glance};

/// Responses so far, by status.
#[derive(Default)]
pub struct Responses(Mutex<BTreeMap<StatusCode, u64>>);

impl Responses {
    pub fn count(&self, status: StatusCode) {
        *self.0.lock().entry(status).or_default() += 1;
    }
}

pub async fn serve(State(site): State<&'static Site>, request: Request) -> Result<impl IntoResponse, Refusal> {
    let token = bearer::admit(site, &request.into_parts().0).await?.token();
    let Answer::Glance(glance) = site.core.call(&Ask::Metrics { token }).await? else {
        return Err(Refusal::bad_token());
    };
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], render(&glance, &site.responses)))
}

fn render(Glance { status, ledger, verdicts, .. }: &Glance, responses: &Responses) -> String {
    let mut page = Page::default();
    let (roles, upstreams) = (status.roles.iter(), status.upstreams.iter());
    page.by("version", "build_info", "The version that runs.", [(&status.version, 1)]);
    page.one("start_time_seconds", "When core started.", status.started.as_second());
    page.by("verdict", "calls_total", "Calls, on every transport.", ["allow", "ask", "block"].iter().zip(verdicts));
    let responses = responses.0.lock();
    let responses = responses.iter().map(|(code, count)| (code.as_str(), count));
    page.by("code", "http_responses_total", "HTTP responses.", responses);
    page.one("sessions", "Open sessions, on every transport.", status.sessions);
    page.one("calls_waiting", "Calls that wait for approval.", status.waiting);
    page.one("paused", "Whether every agent is paused.", u8::from(status.paused.all));
    page.one("agents_paused", "Agents that are paused by name.", status.paused.agents.len());
    page.one("breakers_open", "Agents whose breaker is open.", status.tripped.len());
    page.one("ledger_recording", "Whether rows reach the ledger.", u8::from(status.ledger.state == "recording"));
    if let Some(ledger) = ledger {
        page.one("ledger_rows_total", "The number of the ledger's last row.", ledger.size);
        page.one("ledger_spooled_rows", "Rows that wait in the spool.", ledger.spooled);
    }
    page.by("role", "role_up", "Whether a role runs.", roles.clone().map(|it| (&it.name, u8::from(it.pid.is_some()))));
    page.by("role", "role_restarts_total", "A role's restarts.", roles.map(|it| (&it.name, it.restarts)));
    let ready = upstreams.clone().map(|it| (&it.name, u8::from(it.state == "ready")));
    page.by("upstream", "upstream_up", "Whether an upstream is ready.", ready);
    page.by("upstream", "upstream_tools", "Tools offered.", upstreams.clone().map(|it| (&it.name, it.tools)));
    let faults = upstreams.map(|it| (&it.name, it.faults.len()));
    page.by("upstream", "upstream_faults", "Faults that `status` names, withheld tools among them.", faults);
    page.0
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn describe(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP hearthgate_{name} {help}\n# TYPE hearthgate_{name} {kind}");
    }

    fn one(&mut self, name: &str, help: &str, value: impl std::fmt::Display) {
        self.describe(name, help);
        let _ = writeln!(self.0, "hearthgate_{name} {value}");
    }

    fn by(
        &mut self,
        label: &str,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (impl AsRef<str>, impl std::fmt::Display)>,
    ) {
        self.describe(name, help);
        for (text, value) in samples {
            let text = text.as_ref().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            let _ = writeln!(self.0, "hearthgate_{name}{{{label}=\"{text}\"}} {value}");
        }
    }
}
