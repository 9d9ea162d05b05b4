//! `init`: a config proposed from what this host runs.

mod proposal;
mod survey;

use std::fs::DirBuilder;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, bail};
use serde_json::json;

use super::output::{self, PLAIN};
use super::{Common, Outcome, block_on};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hearthgate init            Read the proposal
  hearthgate init --write    Make it the config, unless there is one")]
pub struct Args {
    /// Save the proposal as the config. An existing config is never replaced
    #[arg(long)]
    write: bool,
}

pub fn run(args: Args, common: &Common) -> Outcome {
    let file = common.places.resolve(false)?.config_file;
    block_on(async {
        let survey = survey::Survey::take().await;
        let config = proposal::write(&survey);
        if args.write {
            save(&file, &config)?;
        }
        if common.json {
            output::json(&json!({"file": file, "written": args.write, "config": config, "found": survey}))?;
        } else if args.write {
            output::print(PLAIN, &format!("Wrote {}. `hearthgate doctor` checks it.", file.display()))?;
        } else {
            output::print(PLAIN, &config)?;
            output::note(&match file.symlink_metadata() {
                Ok(_) => format!("\nCopy what you want of this into {}.", file.display()),
                Err(_) => format!("\n`hearthgate init --write` saves this as {}.", file.display()),
            });
        }
        Ok(true)
    })
}

/// Whole or not at all, and for its owner alone.
fn save(file: &Path, config: &str) -> anyhow::Result<()> {
    let folder = file.parent().unwrap_or(Path::new("/"));
    let saving = || {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(config.as_bytes())?;
        draft.as_file().sync_all()?;
        std::io::Result::Ok(draft.persist_noclobber(file).map(drop)?)
    };
    match saving() {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} exists, and is left as it is; without --write the proposal is printed", file.display())
        }
        saved => saved.with_context(|| format!("cannot write {}", file.display())),
    }
}
