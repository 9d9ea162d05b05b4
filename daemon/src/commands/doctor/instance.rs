//! What only a running instance can show: the daemon if there is one, and otherwise a private instance.

use std::collections::BTreeSet;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use hearthgate_ledger::Ledger;
use hearthgate_shim::Narrowing;

use super::{Check, wait_for};
use crate::commands::call;
use crate::config::regime::Regime;
use crate::config::{Mode, Settings, Sources};
use crate::control::{self, Reply, Request, Status, UpstreamStatus};
use crate::mcp::Object;
use crate::supervisor;

/// `npx` and `uvx` download a server when they first start it.
const START_PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

pub struct Seen {
    pub status: Status,
    /// Every name that a rule or an allow list can mean.
    pub tools: BTreeSet<String>,
}

pub fn observe(sources: &Sources, settings: &Settings) -> anyhow::Result<Seen> {
    if let Some(daemon) = wait_for(status_of(settings, |status| status.mode.is_daemon()))? {
        let client = hearthgate_shim::places::connect(settings.config.socket.clone()).ok();
        return wait_for(settle(settings, daemon.pid, client.map(|(_, socket)| socket)))?;
    }
    let private = supervisor::run(Sources { mode: Mode::Call, ..sources.clone() }, async |supervisor| {
        let client = supervisor.connect_client(None).await.map_err(|reason| anyhow!(reason))?;
        settle(settings, std::process::id(), Some(client)).await
    });
    private?.context("it was interrupted")?
}

async fn status_of(settings: &Settings, wanted: impl Fn(&Status) -> bool) -> Option<Status> {
    control::ask_all(&settings.places, &Request::Status).await.into_iter().find_map(|reply| match reply {
        Ok(Reply::Status(status)) if wanted(&status) => Some(*status),
        _ => None,
    })
}

/// Listing the tools starts every upstream.
async fn settle(settings: &Settings, pid: u32, client: Option<UnixStream>) -> anyhow::Result<Seen> {
    let mut tools = BTreeSet::new();
    if let Some(client) = client {
        let listed = call::request(client, &Narrowing::default(), "tools/list", Object::new()).await?;
        let listed = listed.ok().and_then(|mut result| result.shift_remove("tools")).unwrap_or_default();
        tools.extend(listed.as_array().into_iter().flatten().filter_map(|it| Some(it["name"].as_str()?.to_owned())));
    }
    let started = Instant::now();
    let status = loop {
        let status = status_of(settings, |status| status.pid == pid).await.context("its control socket is silent")?;
        if started.elapsed() > START_PATIENCE || status.upstreams.iter().all(|upstream| upstream.state != "starting") {
            break status;
        }
        tokio::time::sleep(POLL).await;
    };
    tools.extend(hearthgate_host::tools().iter().map(|tool| tool.name.to_owned()));
    tools.extend(settings.ziti.iter().flat_map(|_| hearthgate_ziti::operations()).map(|it| it.name.to_owned()));
    // The list leaves out what the owner may not call; the pins do not.
    let pins = async { Ledger::open(&settings.places.state_dir).await?.pins().await };
    for pin in pins.await.unwrap_or_default() {
        tools.extend(settings.upstreams.get(&pin.upstream).map(|spec| format!("{}{}", spec.prefix, pin.name)));
    }
    Ok(Seen { status, tools })
}

pub fn check(settings: &Settings, seen: &anyhow::Result<Seen>) -> Vec<Check> {
    let status = match seen {
        Ok(seen) => &seen.status,
        Err(error) => {
            let detail = format!("no instance answered, so no upstream was tried: {error:#}");
            return vec![Check::fail("daemon.start", detail, "mend that, and run this again")];
        }
    };
    let mut checks = if status.mode.is_daemon() { daemon(settings, status) } else { Vec::new() };
    checks.extend(status.upstreams.iter().map(upstream));
    if let Some(fault) = &status.ledger.fault {
        let detail = format!("the ledger is {}: {fault}", status.ledger.state);
        let fix = format!("give {} room, and let its owner write there", settings.places.state_dir.display());
        checks.push(Check::fail("ledger.recording", detail, fix));
    }
    let paused = status.paused.all.then(|| "every agent".to_owned());
    for agent in paused.iter().chain(&status.paused.agents).chain(&status.tripped) {
        checks.push(Check::warn("daemon.paused", format!("the calls of {agent} are stopped"), "`hearthgate resume`"));
    }
    checks
}

fn daemon(settings: &Settings, status: &Status) -> Vec<Check> {
    let Status { pid, version, .. } = status;
    let (restart, reload, log) = match status.mode {
        Mode::Service => {
            ("`systemctl restart hearthgate`", "`systemctl reload hearthgate`".into(), "`journalctl -u hearthgate`")
        }
        _ => ("restart the daemon", format!("`kill -HUP {pid}`"), "the daemon's log"),
    };
    let mut checks = vec![Check::ok("daemon.running", format!("version {version} runs as pid {pid}"))];
    if version != env!("CARGO_PKG_VERSION") {
        let detail = format!("the daemon is older or newer than this program, {}", env!("CARGO_PKG_VERSION"));
        checks.push(Check::warn("daemon.version", detail, restart));
    }
    let same_upstreams =
        status.upstreams.iter().map(|it| &it.name).collect::<BTreeSet<_>>().into_iter().eq(settings.upstreams.keys());
    if !same_upstreams || Regime::new(settings.clone()).is_ok_and(|regime| regime.hash != status.policy_hash) {
        checks.push(Check::warn("daemon.stale", "the daemon runs on other settings than the config now has", reload));
    }
    for role in &status.roles {
        if let Some(fault) = &role.fault {
            checks.push(Check::fail("daemon.role", fault, format!("see {log}")));
        } else if role.restarts > 0 {
            let detail = format!("the {} role has died {} time(s)", role.name, role.restarts);
            checks.push(Check::warn("daemon.role", detail, format!("see {log}")));
        }
    }
    checks
}

fn upstream(upstream: &UpstreamStatus) -> Check {
    let UpstreamStatus { name, tools, .. } = upstream;
    let faults = upstream.faults.join("\n");
    match upstream.state.as_str() {
        "ready" if faults.is_empty() => {
            let jail = if upstream.jailed { ", jailed" } else { "" };
            Check::ok("upstream.ready", format!("{name} offers {tools} tool(s){jail}"))
        }
        "ready" => Check::warn(
            "upstream.withheld",
            format!("{name}: {faults}"),
            "review changed tools with `hearthgate pins`; give upstreams whose names clash each its own `prefix`",
        ),
        "idle" => Check::warn("upstream.untried", format!("{name} has not been started"), "call one of its tools"),
        state => Check::fail(
            "upstream.down",
            format!("{name} is {state}: {faults}"),
            format!("correct [upstreams.{name}] in the config"),
        ),
    }
}
