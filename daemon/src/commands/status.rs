//! `status`: what runs, and the sandbox in force.

use serde_json::json;

use super::approvals::{ask_all, service_hint};
use super::output::{self, BAD, BOLD, DOUBTFUL, GOOD, PLAIN};
use super::{Common, Outcome};
use crate::config::Sources;
use crate::control::pauses::Pauses;
use crate::control::{Reply, Request, Status};

pub async fn run(common: &Common) -> Outcome {
    let places = common.places.resolve(false)?;
    let (replies, all_answered) = ask_all(&places, &Request::Status).await;
    let instances: Vec<_> =
        replies.into_iter().filter_map(|it| if let Reply::Status(it) = it { Some(it) } else { None }).collect();
    if common.json {
        output::json(
            &json!({"running": !instances.is_empty(), "state_dir": places.state_dir, "instances": instances}),
        )?;
    } else if instances.is_empty() {
        let folder = places.state_dir.display();
        output::print(
            PLAIN,
            &format!("Nothing runs on {folder}. `hearthgate serve` starts a daemon{}.", service_hint()),
        )?;
        match hearthgate_sandbox::landlock::kernel_abi() {
            0 => output::print(DOUBTFUL, "This kernel has no Landlock, so roles would run under seccomp alone")?,
            abi => output::print(PLAIN, &format!("Roles would run under Landlock ABI {abi} and seccomp"))?,
        }
        show_pauses(&Pauses::load(&places))?;
    } else {
        instances.iter().try_for_each(|instance| show(instance))?;
    }
    // Last, since what runs may be running on an earlier and better config.
    Sources::only(&common.places).load()?;
    Ok(all_answered)
}

fn show(status: &Status) -> std::io::Result<()> {
    let Status { version, pid, started, sessions, waiting, ledger, .. } = status;
    let mode = format!("{:?}", status.mode).to_lowercase();
    output::print(BOLD, &format!("hearthgate {version}, {mode}, pid {pid}, since {started:.0}"))?;
    output::print(PLAIN, &format!("{sessions} session(s), {waiting} call(s) waiting, policy {}", status.policy_hash))?;
    let fault = ledger.fault.as_ref().map(|fault| format!(": {fault}")).unwrap_or_default();
    output::print(if fault.is_empty() { PLAIN } else { BAD }, &format!("The ledger is {}{fault}", ledger.state))?;
    status.notes.iter().try_for_each(|note| output::print(PLAIN, note))?;
    if status.dry_run {
        output::print(DOUBTFUL, "This is a dry run: rules and contracts block nothing")?;
    }
    show_pauses(&status.paused)?;
    status.tripped.iter().try_for_each(|agent| output::print(DOUBTFUL, &format!("The breaker of {agent} is open")))?;

    let either = |on: bool, yes: String| if on { (GOOD, yes) } else { (DOUBTFUL, "no".into()) };
    let roles = status.roles.iter().map(|role| {
        let abi = role.sandbox.landlock_abi;
        [
            (PLAIN, role.name.clone()),
            role.pid.map_or((BAD, "down".into()), |pid| (PLAIN, pid.to_string())),
            (PLAIN, role.pid.map(|_| role.sandbox.uid.to_string()).unwrap_or_default()),
            either(abi.is_some(), format!("ABI {}", abi.unwrap_or(0))),
            either(role.sandbox.seccomp, "yes".into()),
            (PLAIN, role.restarts.to_string()),
            (BAD, role.fault.clone().unwrap_or_default()),
        ]
    });
    output::print(PLAIN, "")?;
    output::table(["ROLE", "PID", "UID", "LANDLOCK", "SECCOMP", "RESTARTS", ""], roles)?;
    if !status.upstreams.is_empty() {
        let upstreams = status.upstreams.iter().map(|upstream| {
            [
                (PLAIN, upstream.name.clone()),
                (if upstream.state == "down" { BAD } else { PLAIN }, upstream.state.clone()),
                either(upstream.jailed, "yes".into()),
                (PLAIN, upstream.tools.to_string()),
                (PLAIN, upstream.protocol.clone().unwrap_or_default()),
            ]
        });
        output::print(PLAIN, "")?;
        output::table(["UPSTREAM", "STATE", "JAILED", "TOOLS", "PROTOCOL"], upstreams)?;
    }
    for upstream in &status.upstreams {
        upstream.faults.iter().try_for_each(|fault| output::print(BAD, &format!("{}: {fault}", upstream.name)))?;
    }
    Ok(())
}

fn show_pauses(pauses: &Pauses) -> std::io::Result<()> {
    let everybody = pauses.all.then(|| "Every agent".to_owned());
    everybody.iter().chain(&pauses.agents).try_for_each(|agent| output::print(DOUBTFUL, &format!("{agent} is paused")))
}
