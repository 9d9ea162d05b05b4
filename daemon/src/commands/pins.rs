//! `pins`: tool definitions that differ from those first seen, and accepting them.

use anyhow::bail;
use hearthgate_ledger::{Ledger, Pin, PinChoice, PinVersion};
use serde_json::json;
use similar::ChangeTag;

use super::output::{self, BAD, BOLD, FAINT, GOOD, PLAIN};
use super::{Common, Outcome};
use crate::config::Sources;
use crate::control::Request;
use crate::control::pins::difference;

const ID_DIGITS: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hearthgate pins                      Show what has changed
  hearthgate pins accept 3fa94c1e      Accept exactly the version that was shown
  hearthgate pins accept files         Accept all that waits for the upstream `files`")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show what has changed (the default)
    List,
    /// Offer changed definitions again
    Accept {
        /// An id that `pins` shows, or an upstream
        #[arg(required_unless_present = "all", value_name = "ID|UPSTREAM")]
        which: Option<String>,
        /// Only this tool of the upstream
        tool: Option<String>,
        /// Everything that waits
        #[arg(long, conflicts_with = "which")]
        all: bool,
    },
}

pub async fn run(args: Args, common: &Common) -> Outcome {
    let settings = Sources::only(&common.places).load()?;
    let state_dir = &settings.places.state_dir;
    let pins =
        if state_dir.join("ledger.db").exists() { Ledger::open(state_dir).await?.pins().await? } else { Vec::new() };
    let mut waiting: Vec<_> = pins.iter().filter_map(|pin| Some((pin, pin.pending.as_ref()?))).collect();
    let Some(Action::Accept { which, tool, .. }) = args.action else {
        show(&waiting, common.json)?;
        if !common.json {
            let accept = if waiting.is_empty() { "" } else { " Accept one with `hearthgate pins accept ID`." };
            output::print(
                PLAIN,
                &format!("{} pinned, {} withheld.{accept}", pins.len() - waiting.len(), waiting.len()),
            )?;
        }
        return Ok(true);
    };

    waiting.retain(|(pin, pending)| {
        let named = which.as_ref().is_none_or(|which| *which == pin.upstream || *which == id(pin, pending));
        named && tool.as_ref().is_none_or(|tool| pin.name == *tool || pin.name.starts_with(&format!("{tool} (")))
    });
    if waiting.is_empty() {
        bail!("no such change waits; `hearthgate pins` shows those that do");
    }
    let choice = |(pin, pending): &(&Pin, &PinVersion)| PinChoice {
        upstream: pin.upstream.clone(),
        name: pin.name.clone(),
        hash: pending.hash.clone(),
    };
    let mut ledger = Ledger::open_to_write(state_dir, &settings.config.ledger).await?;
    ledger.accept_pins(&waiting.iter().map(choice).collect::<Vec<_>>(), &settings.agent_of(settings.owner)).await?;
    ledger.close().await;
    show(&waiting, common.json)?;
    if !common.json {
        output::print(PLAIN, &format!("Accepted {}.", waiting.len()))?;
    }
    Ok(super::approvals::ask_all(&settings.places, &Request::PinsChanged).await.1)
}

/// Names one version, so that accepting it cannot accept a later one.
fn id(pin: &Pin, pending: &PinVersion) -> String {
    crate::text::hash_json(&(&pin.upstream, &pin.name, &pending.hash))[..ID_DIGITS].into()
}

fn show(waiting: &[(&Pin, &PinVersion)], json: bool) -> anyhow::Result<()> {
    if json {
        let describe = |(pin, pending): &(&Pin, &PinVersion)| json!({"id": id(pin, pending), "upstream": pin.upstream, "name": pin.name, "accepted": pin.accepted, "pending": pending});
        return Ok(output::json(&waiting.iter().map(describe).collect::<Vec<_>>())?);
    }
    for (pin, pending) in waiting {
        let what = if pin.accepted.is_some() { "has changed" } else { "is new" };
        output::print(
            BOLD,
            &hearthgate_ledger::printable(&format!("{}  {}: {} {what}", id(pin, pending), pin.upstream, pin.name)),
        )?;
        for (tag, line) in difference(pin) {
            let style = match tag {
                ChangeTag::Delete => BAD,
                ChangeTag::Insert => GOOD,
                ChangeTag::Equal => FAINT,
            };
            output::print(style, &format!("{tag} {line}"))?;
        }
    }
    Ok(())
}
