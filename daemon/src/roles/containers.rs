//! The containers role: the only one that reaches Docker's or Podman's socket.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use hearthgate_host::Containers;
use nix::unistd::Group;

use super::{Brief, Briefs, Orders, Prepared};
use crate::config::Settings;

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
    let containers = Containers::at(&host, sockets);
    Ok(Prepared::answering(
        Some(super::collector::grants(containers.needs())),
        containers,
        |containers, query| async move { containers.answer(query).await },
    ))
}
