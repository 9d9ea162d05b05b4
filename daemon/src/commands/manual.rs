//! `manual`.

use super::{Common, Outcome};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args, _: &Common) -> Outcome {
    anyhow::bail!("this build lacks that command")
}
