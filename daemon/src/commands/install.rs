//! `install`.

use super::{Common, Outcome};

#[derive(clap::Args)]
pub struct InstallArgs {}

pub fn install(_: InstallArgs, _: &Common) -> Outcome {
    anyhow::bail!("this build lacks that command")
}

#[derive(clap::Args)]
pub struct UninstallArgs {}

pub fn uninstall(_: UninstallArgs, _: &Common) -> Outcome {
    anyhow::bail!("this build lacks that command")
}

#[derive(clap::Args)]
pub struct ImportArgs {}

pub fn import(_: ImportArgs, _: &Common) -> Outcome {
    anyhow::bail!("this build lacks that command")
}
