//! Units and containers, with the ports and disks that their errors point at.

use super::{Depth, Inquiry, Unchecked};
use crate::Sources;
use crate::clues::Clue;
use crate::diagnose::{complaints_of_container, complaints_of_unit, is_troubled};
use crate::facts::{Container, ContainersEvidence, Filesystem, ServiceEvidence, Surroundings, Which};

const USUAL_LOG_LINES: usize = 40;

impl<S: Sources> Inquiry<'_, S> {
    /// One unit with up to `log_lines` of its log where that is allowed, or every troubled unit.
    pub async fn services(&self, service: Option<String>, log_lines: usize) -> Result<ServiceEvidence, Unchecked> {
        let sources = self.sources;
        if self.context.config.services.is_empty() {
            return Err(Unchecked::Because("host.services is empty".into()));
        }
        let which = service
            .clone()
            .map_or(Which::Troubled, |name| Which::Named { name, log_lines: log_lines.min(USUAL_LOG_LINES) });
        let found = ask!(sources.collector, Units(which)).await?.ok_or(Unchecked::NoSystemd)?;
        self.note(found.gaps);
        let units_checked = service.is_none().then_some(found.checked);
        let mut evidence = ServiceEvidence { service, units: found.units, units_checked, surroundings: None };
        let keep: Vec<bool> = evidence.units.iter().map(|unit| is_troubled(unit, &evidence, self.context)).collect();
        let mut keep = keep.into_iter();
        evidence.units.retain(|_| keep.next() == Some(true) || evidence.service.is_some());

        let complaints =
            evidence.units.iter().filter_map(complaints_of_unit).map(|complaint| (complaint.clue, complaint.ports));
        evidence.surroundings = self.surroundings(complaints.collect()).await;
        for unit in &mut evidence.units {
            keep_held(&mut unit.possible_ports, evidence.surroundings.as_ref());
            unit.mentioned_paths.clear();
        }
        Ok(evidence)
    }

    pub async fn containers(&self, container: Option<String>) -> Result<ContainersEvidence, String> {
        let sources = self.sources;
        if self.context.config.containers.is_empty() {
            return Err("host.containers is empty".into());
        }
        let fleet = ask!(sources.containers, List { name: container.clone(), inspect: true }).await?;
        if fleet.engines.is_empty() && !fleet.gaps.is_empty() {
            return Err(fleet.gaps.join("; "));
        }
        if fleet.engines.is_empty() && self.depth == Depth::Thorough {
            return Err("neither Docker nor Podman was found".into());
        }
        self.note(fleet.gaps);
        let mut records = fleet.containers;
        if let Some(name) = container.as_ref().filter(|_| records.is_empty()) {
            return Err(format!("no container named {name} was found"));
        }
        for record in records.iter_mut().filter(|record| record.is_unhealthy()) {
            let pid = record.pid;
            if let Some(health) = record.health.as_mut().filter(|health| health.port.is_some() && pid.is_some()) {
                health.listening = ask!(sources.collector, Listeners { pid }).await.ok().map(|listeners| {
                    // 127.0.0.11 is Docker's own resolver.
                    let tcp = listeners
                        .iter()
                        .filter(|listener| listener.protocol == "tcp" && listener.address != "127.0.0.11");
                    tcp.map(|listener| listener.port).collect::<std::collections::BTreeSet<_>>().into_iter().collect()
                });
            }
        }
        let is_failing =
            |record: &Container| record.is_unhealthy() || record.is_looping(self.context.now) || record.has_crashed();
        records.sort_by_key(|record| !is_failing(record));
        let complaints =
            records.iter().filter_map(complaints_of_container).map(|complaint| (complaint.clue, complaint.ports));
        let surroundings = self.surroundings(complaints.collect()).await;
        records.iter_mut().for_each(|record| keep_held(&mut record.possible_ports, surroundings.as_ref()));
        Ok(ContainersEvidence { container, engines: fleet.engines, records, surroundings })
    }

    async fn surroundings(&self, complaints: Vec<(Clue, Vec<u16>)>) -> Option<Surroundings> {
        let about = |clues: [Clue; 2]| complaints.iter().filter(move |(clue, _)| clues.contains(clue));
        let mut surroundings = Surroundings::default();
        let ports: Vec<u16> =
            about([Clue::PortInUse, Clue::ConnectionRefused]).flat_map(|(_, ports)| ports.clone()).collect();
        if !ports.is_empty() {
            surroundings.listeners =
                self.optional("who holds a port", self.listeners(|port| ports.contains(&port)).await);
        }
        if about([Clue::NoSpace, Clue::ReadOnly]).next().is_some() && !self.context.config.disks.is_empty() {
            let at_fault = |filesystem: &Filesystem| {
                filesystem.read_only.is_some() || crate::diagnose::is_short(filesystem, self.context.config)
            };
            surroundings.filesystems = self.optional("disks", self.filesystems(None).await).unwrap_or_default();
            surroundings.filesystems.retain(at_fault);
        }
        Some(surroundings).filter(|surroundings| *surroundings != Surroundings::default())
    }
}

/// The other numbers are from arguments and variables, which no reply may show.
fn keep_held(possible_ports: &mut Vec<u16>, surroundings: Option<&Surroundings>) {
    let listeners = surroundings.and_then(|surroundings| surroundings.listeners.as_deref()).unwrap_or_default();
    possible_ports.retain(|port| listeners.iter().any(|listener| listener.port == *port));
}
