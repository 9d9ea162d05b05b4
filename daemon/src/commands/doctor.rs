//! `doctor`.

use super::{Common, Outcome};

pub fn run(_: &Common) -> Outcome {
    anyhow::bail!("this build lacks that command")
}
