//! `doctor`: what is misconfigured, and how to fix it.

mod drills;
mod files;
mod instance;
mod ledger;
mod risks;
mod service;
mod tls;

use std::io::Write;

use serde::Serialize;
use serde_json::json;

use super::output::{self, BAD, BOLD, DOUBTFUL, GOOD, PLAIN};
use super::{Common, Outcome};
use crate::config::{Settings, Sources};

/// In the order in which they are shown.
const TOPICS: [&str; 12] = [
    "config", "files", "kernel", "sandbox", "service", "daemon", "upstream", "ziti", "policy", "http", "tls", "ledger",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    /// It works, but is risky, or could not be checked.
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
struct Check {
    /// Stable, for scripts. The part before the dot is the topic that people see.
    id: &'static str,
    status: Grade,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

impl Check {
    fn topic(&self) -> &'static str {
        self.id.split('.').next().unwrap_or_default()
    }

    fn ok(id: &'static str, detail: impl Into<String>) -> Self {
        Self { id, status: Grade::Ok, detail: detail.into(), fix: None }
    }

    fn warn(id: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { id, status: Grade::Warn, detail: detail.into(), fix: Some(fix.into()) }
    }

    fn fail(id: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Grade::Fail, ..Self::warn(id, detail, fix) }
    }
}

pub fn run(common: &Common) -> Outcome {
    let sources = Sources::only(&common.places);
    let settings = match sources.load() {
        Ok(settings) => settings,
        Err(error) if common.json => {
            let check = Check::fail("config.valid", error.to_string(), "correct the config");
            output::json(&json!({"ok": false, "checks": [check], "drills": {}}))?;
            return Err(error.into());
        }
        Err(error) => return Err(error.into()),
    };
    let mut checks = config(&settings);
    checks.extend(files::check(&settings));
    let (drills, drill_checks) = wait_for(drills::run(&settings))?;
    checks.extend(drill_checks);

    let seen = instance::observe(&sources, &settings);
    checks.extend(instance::check(&settings, &seen));
    checks.extend(wait_for(ledger::check(&settings))?);
    checks.extend(risks::check(&settings));
    let daemon = seen.iter().map(|seen| &seen.status).find(|status| status.mode.is_daemon());
    checks.extend(tls::check(&settings, daemon));
    checks.extend(service::check(&settings, daemon.is_some()));
    if let Ok(seen) = &seen {
        checks.extend(risks::unmatched_globs(&settings, seen));
    }

    checks.sort_by_key(|check| TOPICS.iter().position(|topic| *topic == check.topic()));
    let healthy = checks.iter().all(|check| check.status != Grade::Fail);
    if common.json {
        output::json(&json!({"ok": healthy, "checks": checks, "drills": drills}))?;
    } else {
        show(&checks)?;
    }
    Ok(healthy)
}

/// Each part has a runtime of its own, since a private instance brings one too.
fn wait_for<T>(work: impl Future<Output = T>) -> std::io::Result<T> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work))
}

fn config(settings: &Settings) -> Vec<Check> {
    let file = &settings.places.config_file;
    let valid = match file.exists() {
        true => format!("{} is valid", file.display()),
        false => format!("there is no {}, so the defaults apply", file.display()),
    };
    let ignored =
        settings.warnings.iter().map(|it| Check::warn("config.ignored", it, "correct or remove the variable"));
    let unusable =
        settings.ziti.iter().flat_map(|ziti| &ziti.unusable).map(|(name, reason)| {
            Check::fail("ziti.profile", reason, format!("`hearthgate ziti init --profile {name}`"))
        });
    std::iter::once(Check::ok("config.valid", valid)).chain(ignored).chain(unusable).collect()
}

fn show(checks: &[Check]) -> std::io::Result<()> {
    let width = checks.iter().map(|check| check.topic().len()).max().unwrap_or(0);
    let indent = " ".repeat(width + 8);
    let indented = |text: &str| crate::text::printable_lines(text).replace('\n', &format!("\n{indent}"));
    for check in checks {
        let (style, word) = match check.status {
            Grade::Ok => (GOOD, "ok"),
            Grade::Warn => (DOUBTFUL, "warn"),
            Grade::Fail => (BAD, "FAIL"),
        };
        writeln!(output::stdout(), "{style}{word:4}{style:#}  {:width$}  {}", check.topic(), indented(&check.detail))?;
        if let Some(fix) = &check.fix {
            writeln!(output::stdout(), "{indent}{BOLD}Fix:{BOLD:#} {}", indented(fix))?;
        }
    }
    let count = |grade| checks.iter().filter(|check| check.status == grade).count();
    let (passed, warned, failed) = (count(Grade::Ok), count(Grade::Warn), count(Grade::Fail));
    output::print(PLAIN, &format!("\n{passed} passed, {warned} to look at, {failed} failed."))
}
