//! The http role.

use hearthgate_sandbox::syscalls::Call;

use super::{Brief, Orders, Prepared};
use crate::config::Settings;

pub const SYSCALLS: &[Call] = &[];

pub fn briefs(settings: &Settings) -> anyhow::Result<Vec<(String, Brief)>> {
    anyhow::ensure!(settings.config.http.is_none() || !settings.mode.is_daemon(), "this build cannot serve [http]");
    Ok(Vec::new())
}

pub fn prepare(_: Orders) -> anyhow::Result<Prepared> {
    anyhow::bail!("this build cannot serve [http]")
}
