//! `manual`: man pages and shell completions, made from the command line's own definition.

use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Common, Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to write them to
    folder: PathBuf,
}

pub fn run(Args { folder }: Args, _: &Common) -> Outcome {
    let write = || {
        std::fs::create_dir_all(&folder)?;
        clap_mangen::generate_to(Cli::command(), &folder)?;
        for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
            clap_complete::generate_to(shell, &mut Cli::command(), "hearthgate", &folder)?;
        }
        std::io::Result::Ok(true)
    };
    write().with_context(|| format!("cannot write to {}", folder.display()))
}
