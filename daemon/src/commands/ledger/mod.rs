//! `ledger`: reading the record, and proving it.

pub mod columns;
mod context;
mod filter;
mod list;
mod progress;
mod replay;
mod verify;

use std::io::{self, Write};
use std::time::Duration;

use hearthgate_ledger::{Error, Ledger, printable};
use serde_json::json;

use super::{Common, Outcome, block_on, output};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hearthgate ledger list --verdict block --since 2h
  hearthgate ledger checkpoint > checkpoint.json       Keep this on another machine
  hearthgate ledger verify --checkpoint checkpoint.json")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the latest calls
    List(list::List),
    /// Write out every call as JSON Lines, CSV or text, or the chain itself
    Export(list::Export),
    /// Sign the ledger as it is now, and print the checkpoint to keep elsewhere
    Checkpoint,
    /// Print the public key that checkpoints are signed with
    Key,
    /// Check that no row was altered, removed or moved; exits 1 unless the ledger is intact
    Verify(verify::Verify),
    /// Show the recorded calls that the present policy would decide differently
    Replay(replay::Replay),
}

pub fn run(args: Args, common: &Common) -> Outcome {
    block_on(async {
        match args.command {
            Command::Verify(verify) => return verify.run(common).await,
            Command::List(list) => {
                let database = common.places.resolve(false)?.state_dir.join("ledger.db");
                while list.follow && !database.try_exists()? {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
                reading(common, async |ledger| Ok(list.run(ledger, common.json).await?)).await.or_else(none_yet)?;
            }
            Command::Export(export) => {
                reading(common, async |ledger| export.run(ledger).await).await.or_else(none_yet)?
            }
            Command::Replay(replay) => replay.run(common).await.or_else(none_yet)?,
            Command::Checkpoint => say(reading(common, async |ledger| Ok(ledger.checkpoint().await?)).await?)?,
            Command::Key => {
                let key = reading(common, async |ledger| Ok(ledger.public_key())).await?;
                if common.json { say(json!({ "public_key": key })) } else { say(key) }?;
            }
        }
        Ok(true)
    })
}

/// Runs `work` on the ledger. The config is not read: a broken one must not keep the owner from the record.
pub async fn reading<T>(
    common: &Common,
    work: impl AsyncFnOnce(&mut Ledger) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mut ledger = Ledger::open(&common.places.resolve(false)?.state_dir).await?;
    let result = work(&mut ledger).await;
    ledger.close().await;
    result
}

/// Before the first call there is nothing to show, which is worth saying but is no failure.
pub fn none_yet<T: Default>(error: anyhow::Error) -> anyhow::Result<T> {
    if !matches!(error.downcast_ref(), Some(Error::Missing(_))) {
        return Err(error);
    }
    output::note(&format!("hearthgate: {error}"));
    Ok(T::default())
}

/// Prints one line. JSON stays JSON.
pub fn say(line: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(&line.to_string()))
}
