//! The host tools: their arguments, and the way from a call to its reply.

mod fit;
mod incidents;
mod listings;
mod logs;
mod overview;
mod report;
mod specs;
mod system;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use specs::{ToolSpec, tools};

use crate::allow::{self, Names};
use crate::gather::Unchecked;
use crate::page::Page;
use crate::{HostConfig, Sources};

/// What a tool answers.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// An object that fits the tool's output schema, with `ok` first.
    pub structured: Value,
    /// The same for a person, with control characters escaped.
    pub text: String,
    /// The question was answered. A host full of problems is still `ok`.
    pub ok: bool,
    /// The call failed. Asking about units on a host without systemd is not `ok`, and no failure either.
    pub is_error: bool,
    /// Set when an allow list refused the call.
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("Refused by {rule_id} (argument `{argument}`): {reason}; {remedy}.")]
pub struct Refusal {
    /// The allow list, such as `host.logs`.
    pub rule_id: &'static str,
    pub argument: &'static str,
    pub reason: String,
    /// What the owner can change.
    pub remedy: String,
}

/// The tool is unknown, or its arguments do not fit its schema.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadArguments(pub String);

/// Runs the host tool `name`. All I/O is done by `sources`.
pub async fn call(
    name: &str,
    arguments: &Map<String, Value>,
    config: &HostConfig,
    sources: &impl Sources,
) -> Result<Reply, BadArguments> {
    let none = || parse::<NoArguments>(arguments).map(drop);
    let outcome = match name {
        "health" => system::health(none()?, config, sources).await,
        "uptime" => system::uptime(none()?, sources).await,
        "memory" => system::memory(none()?, sources).await,
        "disk_usage" => system::disk_usage(parse(arguments)?, config, sources).await,
        "tail_logs" => logs::tail_logs(parse(arguments)?, config, sources).await,
        "search_journal" => logs::search_journal(parse(arguments)?, config, sources).await,
        "container_logs" => logs::container_logs(parse(arguments)?, config, sources).await,
        // Boxed, so that the quick tools do not carry the state of these.
        "overview" => Box::pin(overview::overview(none()?, config, sources)).await,
        "incident_report" => Box::pin(incidents::incident_report(parse(arguments)?, config, sources)).await,
        "evidence_snapshot" => Box::pin(incidents::evidence_snapshot(parse(arguments)?, config, sources)).await,
        "propose_remediation" => Box::pin(incidents::propose_remediation(parse(arguments)?, config, sources)).await,
        "service_status" => listings::service_status(parse(arguments)?, config, sources).await,
        "docker_containers" => listings::docker_containers(none()?, config, sources).await,
        "processes" => listings::processes(parse(arguments)?, config, sources).await,
        "listening_ports" => listings::listening_ports(parse(arguments)?, config, sources).await,
        _ => return Err(BadArguments(format!("there is no host tool named {name:?}"))),
    };
    match outcome {
        Ok(reply) => Ok(reply),
        Err(Stop::Bad(error)) => Err(error),
        Err(Stop::Refused(refusal)) => {
            let fields = json!({"error": refusal.reason});
            Ok(Reply::new(false, fields, Page::default().line(refusal.to_string())).refusing(refusal))
        }
        Err(Stop::Unchecked(why)) => {
            let error = format!("could not check: {why}");
            let reply = Reply::new(false, json!({"error": error}), Page::default().line(&error));
            Ok(Reply { is_error: why != Unchecked::NoSystemd, ..reply })
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoArguments {}

fn parse<T: DeserializeOwned>(arguments: &Map<String, Value>) -> Result<T, BadArguments> {
    // Through text, because only that reader says what is wrong with a number.
    let text = serde_json::to_string(arguments).unwrap_or_default();
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text)).map_err(|error| {
        let message = error.to_string();
        BadArguments(crate::scrub::line(message.rsplit_once(" at line ").map_or(&*message, |(m, _)| m).as_bytes()))
    })
}

/// Why a tool has no answer.
enum Stop {
    Bad(BadArguments),
    Refused(Refusal),
    Unchecked(Unchecked),
}

type Outcome = Result<Reply, Stop>;

impl<T: Into<Unchecked>> From<T> for Stop {
    fn from(reason: T) -> Self {
        Self::Unchecked(reason.into())
    }
}

impl Stop {
    fn bad(message: impl Into<String>) -> Self {
        Self::Bad(BadArguments(message.into()))
    }

    /// The same words whatever was asked for, so that they say nothing about what exists.
    fn unlisted(rule_id: &'static str, argument: &'static str, what: &str, listed: Vec<String>) -> Self {
        let key = rule_id.trim_start_matches("host.");
        let listed = if listed.is_empty() { "nothing".into() } else { crate::text::some_of(listed, 20) };
        Self::Refused(Refusal {
            rule_id,
            argument,
            reason: format!("{what} is not allowlisted"),
            remedy: format!("the owner can add it to `{key}` under [host] in the config, which now lists {listed}"),
        })
    }
}

/// With no path, some disk must be listed.
fn allowed_disk(path: Option<&str>, config: &HostConfig) -> Result<(), Stop> {
    if !path.map_or(!config.disks.is_empty(), |path| config.allows_disk(path)) {
        return Err(Stop::unlisted("host.disks", "path", "disk path", config.disks.clone()));
    }
    if path.is_some_and(|path| !path.starts_with('/') || path.len() > 4096 || path.contains('\0')) {
        return Err(Stop::bad("path: expected an absolute path, such as /srv/data"));
    }
    Ok(())
}

/// The unit's full name.
fn allowed_service(name: &str, config: &HostConfig) -> Result<String, Stop> {
    let unit = allow::unit_name(name.trim());
    if !Names::new(&config.services).has_unit(&unit) {
        return Err(Stop::unlisted("host.services", "service", "service", config.services.clone()));
    }
    if !allow::is_unit_name(&unit) || unit.starts_with(['.', '@']) || unit.contains("@.") {
        return Err(Stop::bad("service: expected one unit's name, such as nginx, backup.timer or getty@tty1.service"));
    }
    Ok(unit)
}

fn allowed_container(name: &str, config: &HostConfig) -> Result<String, Stop> {
    if !Names::new(&config.containers).has(name.trim()) {
        return Err(Stop::unlisted("host.containers", "container", "container", config.containers.clone()));
    }
    container_name(name.trim())
}

fn container_name(name: &str) -> Result<String, Stop> {
    allow::is_container_name(name)
        .then(|| name.to_owned())
        .ok_or_else(|| Stop::bad("container: expected one container's name"))
}

impl Reply {
    fn new(ok: bool, fields: impl Serialize, page: &mut Page) -> Self {
        let mut structured = Map::from_iter([("ok".to_owned(), ok.into())]);
        if let Ok(Value::Object(fields)) = serde_json::to_value(fields) {
            structured.extend(fields);
        }
        Self { structured: structured.into(), text: page.finish(), ok, is_error: !ok, refusal: None }
    }

    fn refusing(mut self, refusal: Refusal) -> Self {
        self.structured["refusal"] = json!(refusal);
        Self { refusal: Some(refusal), ..self }
    }
}
