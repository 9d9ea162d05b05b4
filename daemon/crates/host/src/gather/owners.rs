//! Turns pids and container ids into names, as far as the allow lists let us.

use super::Inquiry;
use crate::Sources;
use crate::allow::Names;
use crate::facts::{Activity, Container, Holder, Listener, Owner};

/// Programs that hold a port on behalf of a container.
const PORT_FORWARDERS: [&str; 7] =
    ["docker-proxy", "dockerd", "rootlessport", "rootlesskit", "conmon", "pasta", "slirp4netns"];

impl<S: Sources> Inquiry<'_, S> {
    /// The allowed containers. Without an engine's answer, owners keep their ids.
    async fn directory(&self, needed: bool) -> &[Container] {
        let sources = self.sources;
        if !needed || self.context.config.containers.is_empty() {
            return &[];
        }
        let list = || ask!(sources.containers, List { name: None, inspect: false });
        let fleet = self.shared.fleet.get_or_init(list).await.as_ref().map_err(String::clone);
        self.optional("containers' names", fleet).map_or(&[], |fleet| &fleet.containers)
    }

    /// A container that no engine names keeps its id, unless it might be off the allow list.
    fn name_container(&self, owner: &mut Owner, directory: &[Container]) {
        let Some(id) = &owner.container else { return };
        match directory.iter().find(|container| container.id == *id) {
            Some(container) => *owner = owner_of(container),
            None if Names::new(&self.context.config.containers).has_everything() => {}
            None => *owner = Owner::unlisted(),
        }
    }

    /// Fills in the program and the owner of each holder that has a pid.
    pub(super) async fn identify(&self, mut holders: Vec<&mut Holder>) {
        let sources = self.sources;
        let mut pids: Vec<u32> = holders.iter().filter_map(|holder| holder.pid).collect();
        pids.sort_unstable();
        pids.dedup();
        if !pids.is_empty() {
            let known =
                self.optional("processes' owners", ask!(sources.collector, Holders { pids }).await).unwrap_or_default();
            for holder in &mut holders {
                if let Some(found) = known.iter().find(|found| found.pid == holder.pid) {
                    **holder = found.clone();
                }
            }
        }
        let directory = self.directory(holders.iter().any(|holder| holder.owner.container.is_some())).await;
        for holder in holders {
            self.name_container(&mut holder.owner, directory);
            holder.program.take_if(|_| holder.owner.unlisted);
        }
    }

    /// The listeners on the ports that `wanted` picks, with their holders.
    pub async fn listeners(&self, wanted: impl Fn(u16) -> bool) -> Result<Vec<Listener>, String> {
        let sources = self.sources;
        let mut listeners = ask!(sources.collector, Listeners { pid: None }).await?;
        listeners.retain(|listener| wanted(listener.port));
        if listeners.is_empty() {
            return Ok(listeners);
        }
        let inodes = listeners.iter().filter_map(|listener| listener.inode).collect();
        let pids =
            self.optional("the ports' holders", ask!(sources.probe, Sockets { inodes }).await).unwrap_or_default();
        for listener in &mut listeners {
            let inode = listener.inode.take();
            listener.holder.pid = pids.iter().find(|(own, _)| Some(*own) == inode).map(|(_, pid)| *pid);
        }
        self.identify(listeners.iter_mut().map(|listener| &mut listener.holder).collect()).await;

        let is_forwarder = |holder: &Holder| {
            holder.program.as_deref().is_some_and(|program| PORT_FORWARDERS.contains(&program))
                || holder.owner.unit.as_deref() == Some("docker.service")
        };
        let is_systemd = |holder: &Holder| holder.owner.unit.as_deref() == Some("init.scope");
        let directory = self.directory(listeners.iter().any(|listener| is_forwarder(&listener.holder))).await;
        let socket_units = match listeners.iter().any(|listener| is_systemd(&listener.holder)) {
            true => self.optional_units("socket units", crate::facts::Which::Sockets).await.units,
            false => Vec::new(),
        };
        for Listener { port, holder, .. } in &mut listeners {
            let publisher =
                directory.iter().find(|container| container.ports.iter().any(|published| published.port == *port));
            let socket_unit = socket_units.iter().find(|unit| unit.possible_ports.contains(port));
            match (publisher, socket_unit) {
                (Some(container), _) if is_forwarder(holder) => holder.owner = owner_of(container),
                (_, Some(unit)) if is_systemd(holder) => holder.owner.unit = Some(unit.name.clone()),
                _ => {}
            }
        }
        Ok(listeners)
    }

    pub async fn activity(&self, sample_ms: u64) -> Result<Activity, String> {
        let sources = self.sources;
        let read = || ask!(sources.collector, Activity { sample_ms });
        let mut activity =
            if sample_ms == 0 { self.shared.activity.get_or_init(read).await.clone()? } else { read().await? };
        self.note(activity.partial.then(|| "/proc hides other users' processes from this user".into()));
        let directory =
            self.directory(activity.workloads.iter().any(|workload| workload.owner.container.is_some())).await;
        activity.processes.retain_mut(|process| {
            self.name_container(&mut process.owner, directory);
            !process.owner.unlisted
        });
        for workload in &mut activity.workloads {
            self.name_container(&mut workload.owner, directory);
            if workload.owner.unlisted {
                workload.withhold();
            }
        }
        Ok(activity)
    }
}

fn owner_of(container: &Container) -> Owner {
    Owner { container: Some(container.name.clone()), engine: Some(container.engine.clone()), ..Owner::default() }
}
