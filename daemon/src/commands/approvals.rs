//! `approvals`, `approve`, `deny`, `pause` and `resume`.

use anyhow::{Context, bail};
use serde_json::json;

use super::output::{self, BOLD, FAINT, PLAIN};
use super::{Common, Outcome};
use crate::config::places::Places;
use crate::control::pauses::Pauses;
use crate::control::{self, Held, Reply, Request};

#[derive(clap::Args)]
pub struct HoldArgs {
    /// The id that `hearthgate approvals` shows
    id: String,
}

#[derive(clap::Args)]
pub struct AgentArgs {
    /// The agent [default: all]
    agent: Option<String>,
    #[arg(long = "agent", hide = true, conflicts_with = "agent", value_name = "AGENT")]
    by_flag: Option<String>,
}

/// The replies of the instances that answered, and whether all did.
pub async fn ask_all(places: &Places, request: &Request) -> (Vec<Reply>, bool) {
    let (replies, failures): (Vec<_>, Vec<_>) =
        control::ask_all(places, request).await.into_iter().partition(Result::is_ok);
    failures
        .iter()
        .filter_map(|it| it.as_ref().err())
        .for_each(|error| output::note(&format!("hearthgate: {error:#}")));
    (replies.into_iter().flatten().collect(), failures.is_empty())
}

async fn holds(common: &Common, request: &Request) -> anyhow::Result<(Vec<Held>, bool)> {
    let (replies, all_answered) = ask_all(&common.places.resolve(false)?, request).await;
    let holds = replies.into_iter().flat_map(|reply| if let Reply::Holds(holds) = reply { holds } else { Vec::new() });
    Ok((holds.collect(), all_answered))
}

pub async fn list(common: &Common) -> Outcome {
    let (mut holds, all_answered) = holds(common, &Request::Holds).await?;
    holds.sort_by_key(|held| held.since);
    if common.json {
        output::json(&holds)?;
    } else if holds.is_empty() {
        output::print(PLAIN, "No call is waiting.")?;
    } else {
        for held in &holds {
            show(held)?;
            let left = held.expires.duration_since(jiff::Timestamp::now()).as_secs().max(0);
            let id = &held.id;
            output::print(
                FAINT,
                &format!("  hearthgate approve {id}  |  hearthgate deny {id}  |  expires in {left} s"),
            )?;
        }
    }
    Ok(all_answered)
}

fn show(held: &Held) -> std::io::Result<()> {
    output::print(BOLD, &hearthgate_ledger::printable(&format!("{}  {} calls {}", held.id, held.agent, held.tool)))?;
    output::print(PLAIN, &format!("  {}", hearthgate_ledger::printable(&held.reason)))?;
    output::print(PLAIN, &format!("  {:#}", held.args).replace('\n', "\n  "))
}

pub async fn decide(HoldArgs { id }: HoldArgs, approve: bool, common: &Common) -> Outcome {
    let (holds, all_answered) = holds(common, &Request::Decide { id: id.trim().to_lowercase(), approve }).await?;
    let Some(held) = holds.first() else {
        if all_answered {
            bail!(
                "no call with the id {id:?} is waiting here; `hearthgate approvals` lists those that are{}",
                service_hint()
            );
        }
        return Ok(false);
    };
    let decision = if approve { "approved" } else { "denied" };
    if common.json {
        output::json(&json!({"decision": decision, "hold": held}))?;
    } else {
        show(held)?;
        output::print(PLAIN, &format!("It is {decision}."))?;
    }
    Ok(true)
}

/// Ends a sentence, for a user who may be looking for the service's instance.
pub fn service_hint() -> &'static str {
    let service = std::path::Path::new(hearthgate_shim::places::SERVICE_RUNTIME_DIR).join("mcp.sock");
    if !nix::unistd::geteuid().is_root() && service.exists() {
        ". The system service answers only to root: use sudo"
    } else {
        ""
    }
}

pub async fn pause(args: AgentArgs, pause: bool, common: &Common) -> Outcome {
    let (places, agent) = (common.places.resolve(false)?, args.agent.or(args.by_flag));
    let mut pauses = Pauses::load(&places);
    if pause {
        pauses.pause(agent.as_deref())
    } else {
        pauses.resume(agent.as_deref())
    }
    // The running instances hear of it even if the disk is full.
    let saved = pauses.save(&places);
    let request = if pause { Request::Pause(agent.clone()) } else { Request::Resume(agent.clone()) };
    let (replies, all_answered) = ask_all(&places, &request).await;
    saved.context("the running instances were told, but a restart will forget it")?;
    if common.json {
        output::json(&json!({"paused": pauses, "instances": replies.len()}))?;
        return Ok(all_answered);
    }
    let who = agent.as_deref().unwrap_or("every agent");
    let done = match (pause, pauses.all) {
        (true, _) => format!("Paused {who}"),
        (false, true) => bail!("{who} stays paused, since all agents are; `hearthgate resume` resumes them"),
        (false, false) => format!("Resumed {who}"),
    };
    output::print(
        PLAIN,
        &format!("{done}, in {} running instance(s) and all later ones{}.", replies.len(), service_hint()),
    )?;
    Ok(all_answered)
}
