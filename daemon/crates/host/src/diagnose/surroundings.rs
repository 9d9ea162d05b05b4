//! Follows an error message to its cause on the host: who has the port, which disk is full.

use std::path::Path;

use super::{Confidence, Finding, control_holder};
use crate::clues::{self, Clue};
use crate::facts::{Container, Filesystem, Listener, Surroundings, Unit};
use crate::text::some_of;

/// An error that points at the host.
pub struct Complaint<'a> {
    pub clue: Clue,
    line: &'a str,
    /// The ports that it names, or else those that it may be about.
    pub ports: Vec<u16>,
    /// The paths on the host that it is about.
    paths: Vec<&'a str>,
}

impl<'a> Complaint<'a> {
    fn of(line: &'a str) -> Option<Self> {
        Some(Self { clue: Clue::of(line)?, line, ports: clues::ports(line), paths: clues::paths(line).collect() })
    }
}

pub fn complaints_of_unit(unit: &Unit) -> Option<Complaint<'_>> {
    let run = unit.last_run.as_ref()?;
    let words = run.last_words.iter().flat_map(|words| std::iter::once(&words.cause).chain(&words.then));
    let mut complaint = words.chain(&run.remarks).find_map(|line| Complaint::of(line))?;
    if complaint.ports.is_empty() && complaint.clue == Clue::PortInUse {
        let in_output = unit.log.iter().chain(&run.remarks).flat_map(|line| clues::ports(line));
        complaint.ports = unit.possible_ports.iter().copied().chain(in_output).collect();
    }
    Some(complaint)
}

/// The engine's own error, or the program's where that reaches beyond its container.
pub fn complaints_of_container(container: &Container) -> Option<Complaint<'_>> {
    if let Some(error) = &container.error {
        return Complaint::of(error);
    }
    let mut complaint = Complaint::of(&container.last_words.as_ref()?.cause)?;
    match complaint.clue {
        Clue::NoSpace => complaint.paths = container.full_volumes.iter().map(String::as_str).collect(),
        Clue::PortInUse | Clue::ConnectionRefused if container.host_network => {
            if complaint.ports.is_empty() {
                complaint.ports.clone_from(&container.possible_ports);
            }
        }
        _ => return None,
    }
    Some(complaint)
}

/// Adds to `finding` what the host shows about `complaint`.
pub fn follow(finding: Finding, complaint: Option<Complaint>, surroundings: Option<&Surroundings>) -> Finding {
    let Some((complaint, surroundings)) = complaint.zip(surroundings) else { return finding };
    let listeners = surroundings.listeners.as_deref();
    let on = |port: &u16| {
        let here = listeners?.iter().filter(|listener| listener.port == *port);
        here.min_by_key(|listener| (listener.protocol == "udp") != complaint.line.to_lowercase().contains("udp"))
    };
    let is_local = ["localhost", "127.0.0.1", "::1"].iter().any(|host| complaint.line.contains(host));
    match (complaint.clue, complaint.ports.iter().find_map(on), listeners) {
        (Clue::PortInUse, Some(listener), _) => contested(finding, listener),
        (Clue::PortInUse, None, Some(_)) if !clues::ports(complaint.line).is_empty() => {
            finding.followed_by("; nothing holds that port now, so a restart may be enough")
        }
        (Clue::ConnectionRefused, None, Some(_)) if is_local && !complaint.ports.is_empty() => {
            let port = complaint.ports[0];
            let finding = finding.followed_by(&format!("; nothing on this host listens on port {port}"));
            Finding {
                plan: vec![format!("Start what should listen on port {port}, or correct the address.")],
                ..finding
            }
        }
        (Clue::NoSpace, ..) => on_disk(finding, &complaint, surroundings, |filesystem| {
            let usage = filesystem.usage.as_ref()?;
            (usage.used_percent >= 99)
                .then_some("full")
                .or((usage.inodes_used_percent >= 99).then_some("out of inodes"))
        }),
        (Clue::ReadOnly, ..) => {
            on_disk(finding, &complaint, surroundings, |filesystem| filesystem.read_only.map(|_| "mounted read-only"))
        }
        _ => finding,
    }
}

fn contested(finding: Finding, listener: &Listener) -> Finding {
    let (port, holder) = (listener.port, listener.holder.name());
    let known = listener.holder.pid.is_some() || listener.holder.owner.name().is_some();
    let plan = vec![format!(
        "Stop {holder}, or move it or {} off port {port}; a restart alone will fail again.",
        finding.subject
    )];
    let commands = control_holder("stop", &listener.holder).into_iter().collect();
    let finding = Finding { plan, commands, ..finding }.followed_by(&format!("; port {port} is held by {holder}"));
    let finding = finding.because([format!("{} {} port {port}: {holder}", listener.protocol, listener.address)]);
    finding.sure(if known { Confidence::High } else { Confidence::Medium })
}

fn on_disk(
    finding: Finding,
    complaint: &Complaint,
    surroundings: &Surroundings,
    fault: impl Fn(&Filesystem) -> Option<&'static str>,
) -> Finding {
    let paths: Vec<&Path> = complaint.paths.iter().map(Path::new).collect();
    let holds = |filesystem: &Filesystem, path: &Path| {
        path.starts_with(&filesystem.mount) && !filesystem.submounts.iter().any(|inner| path.starts_with(inner))
    };
    let faulty = surroundings
        .filesystems
        .iter()
        .filter(|filesystem| paths.is_empty() || paths.iter().any(|path| holds(filesystem, path)));
    let faulty: Vec<_> =
        faulty.filter_map(|filesystem| Some(format!("{} is {}", filesystem.mount, fault(filesystem)?))).collect();
    if faulty.is_empty() {
        return finding;
    }
    let state = some_of(faulty, 3);
    let plan = vec![format!("Deal with the disk first ({state}); incident_report with kind disk names the cause.")];
    Finding { plan, ..finding }.followed_by(&format!("; {state}"))
}
