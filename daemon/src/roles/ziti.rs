//! The egress for one OpenZiti network.

use hearthgate_sandbox::syscalls::Call;
use hearthgate_ziti::{Reply, Request};

use super::{Brief, Orders, Prepared};
use crate::config::Settings;

pub const SYSCALLS: &[Call] = &[];

impl crate::channel::Request for Request {
    type Reply = Reply;
}

pub fn briefs(settings: &Settings) -> anyhow::Result<Vec<(String, Brief)>> {
    let brief = |spec: &hearthgate_ziti::EgressSpec| {
        let folders = spec.folder().into_iter().map(Into::into).collect();
        Ok((spec.name.clone(), Brief { folders, ..Brief::new(spec)? }))
    };
    settings.ziti.iter().flat_map(|inventory| &inventory.egresses).map(brief).collect()
}

pub fn prepare(_: Orders) -> anyhow::Result<Prepared> {
    anyhow::bail!("this build cannot reach an OpenZiti controller")
}
