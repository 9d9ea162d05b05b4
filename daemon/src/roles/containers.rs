//! The containers role: the only one that reaches Docker's or Podman's socket.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use hearthgate_host::{Containers, ContainersFacts, ContainersQuery};
use hearthgate_sandbox::syscalls::Call;
use nix::unistd::Group;

use super::{Brief, Briefs, Orders, Prepared};
use crate::config::Settings;

pub const SYSCALLS: &[Call] = &[];

impl crate::channel::Request for ContainersQuery {
    type Reply = ContainersFacts;
}

pub fn briefs(settings: &Settings) -> Briefs {
    let host = &settings.config.host;
    let (sockets, mut groups) = (host.container_sockets(), BTreeSet::new());
    if settings.places.system {
        // A rootless engine's socket has its user's own group, which opens far more than the socket.
        let shared = sockets.iter().filter(|socket| !socket.starts_with("/run/user"));
        groups.extend(shared.filter_map(|socket| Some(socket.metadata().ok()?.gid())));
        // An engine that starts after us has no socket yet.
        groups.extend(["docker", "podman"].iter().filter_map(|name| Some(Group::from_name(name).ok()??.gid.as_raw())));
    }
    Brief { groups: groups.into_iter().collect(), ..Brief::new(&(host, sockets))? }.alone()
}

pub fn prepare(orders: Orders) -> anyhow::Result<Prepared> {
    let (host, sockets) = orders.config()?;
    let containers = Arc::new(Containers::at(&host, sockets));
    Ok(Prepared::new(Some(super::collector::grants(containers.needs())), async move |context| {
        let answer = move |query| {
            let containers = containers.clone();
            async move { Ok(containers.answer(query).await) }
        };
        context.serve(answer).await;
        Ok(())
    }))
}
