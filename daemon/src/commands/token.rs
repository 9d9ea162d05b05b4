//! `token`: bearer tokens for HTTP.

use hearthgate_ledger::{Ledger, LedgerConfig, Period, Token};
use jiff::Timestamp;
use serde_json::json;

use super::ledger::columns::local_time;
use super::ledger::{none_yet, reading, say};
use super::output::{self, FAINT, GOOD, PLAIN};
use super::{Common, Outcome, approvals, block_on};
use crate::config::Sources;
use crate::control::Request;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a token for an agent and print it, this once
    Create {
        /// The agent that the token names: [agents.NAME] in the config says what it may call
        #[arg(value_parser = hearthgate_ledger::agent_name)]
        agent: String,
        /// How long it works, such as 12h or 90d [default: until it is revoked]
        #[arg(long, value_name = "SPAN")]
        expires: Option<Period>,
    },
    /// Show every token's id, agent and state
    List,
    /// Stop a token from working, at once
    Revoke {
        /// A token's id, the token itself, or an agent's name for all of its tokens
        #[arg(value_name = "ID|AGENT")]
        which: String,
    },
}

pub fn run(args: Args, common: &Common) -> Outcome {
    block_on(async {
        match args.command {
            Command::Create { agent, expires } => create(common, &agent, expires).await?,
            Command::List => {
                show(common, &reading(common, async |ledger| Ok(ledger.tokens().await?)).await.or_else(none_yet)?)?;
            }
            Command::Revoke { which } => return revoke(common, &which).await,
        }
        Ok(true)
    })
}

async fn create(common: &Common, agent: &str, expires: Option<Period>) -> anyhow::Result<()> {
    let settings = Sources::only(&common.places).load()?;
    let mut ledger = Ledger::open_to_write(&settings.places.state_dir, &settings.config.ledger).await?;
    let created = ledger.create_token(agent, expires.map(Period::ahead)).await;
    ledger.close().await;
    let (secret, token) = created?;
    approvals::ask_all(&settings.places, &Request::TokensChanged).await;
    if common.json {
        return Ok(say(json!({ "token": secret, "id": token.id, "agent": agent, "expires": token.expires }))?);
    }
    output::note(&format!("Token {} for {agent}. It is shown only this once.", token.id));
    if settings.config.agents.get(agent).is_none_or(|entry| entry.tools.is_none()) {
        output::note(&format!(
            "It gets the host tools only; for others, set `tools` under [agents.{agent}] in the config."
        ));
    }
    Ok(say(secret)?)
}

/// Fails if a running instance could not be told, as it may then keep the token's sessions open.
async fn revoke(common: &Common, which: &str) -> Outcome {
    let places = common.places.resolve(false)?;
    // Fails where there is no ledger, which opening it to write would make.
    reading(common, async |_| Ok(())).await?;
    let mut ledger = Ledger::open_to_write(&places.state_dir, &LedgerConfig::default()).await?;
    let revoked = ledger.revoke_tokens(which).await;
    ledger.close().await;
    let revoked = revoked?;
    let (_, all_told) = approvals::ask_all(&places, &Request::TokensChanged).await;
    if revoked.is_empty() && !common.json {
        output::note("That was revoked already.");
    } else {
        show(common, &revoked)?;
    }
    Ok(all_told)
}

fn show(common: &Common, tokens: &[Token]) -> std::io::Result<()> {
    if common.json {
        return output::json(&tokens);
    } else if tokens.is_empty() {
        return output::print(PLAIN, "There are no tokens; `hearthgate token create AGENT` makes one.");
    }
    let cells = |token: &Token| {
        let state = match token.revoked {
            Some(time) => (FAINT, format!("revoked {}", local_time(time))),
            None if token.is_valid(Timestamp::now()) => (GOOD, "valid".into()),
            None => (FAINT, "expired".into()),
        };
        let (created, expires) = (local_time(token.created), token.expires.map_or("never".into(), local_time));
        [(PLAIN, token.id.clone()), (PLAIN, token.agent.clone()), (PLAIN, created), (PLAIN, expires), state]
    };
    output::table(["ID", "AGENT", "CREATED", "EXPIRES", "STATE"], tokens.iter().map(cells))
}
