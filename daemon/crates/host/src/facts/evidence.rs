//! All that one kind of diagnosis is drawn from.

use serde::Serialize;
use serde_json::Value;

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Disk,
    Service,
    Containers,
    Memory,
    Cpu,
    Backups,
    Certificates,
    Storage,
    Config,
    Deployment,
    Vulnerabilities,
}

impl Kind {
    pub const ALL: [(Self, &str); 11] = [
        (Self::Disk, "disk"),
        (Self::Service, "service"),
        (Self::Containers, "containers"),
        (Self::Memory, "memory"),
        (Self::Cpu, "cpu"),
        (Self::Backups, "backups"),
        (Self::Certificates, "certificates"),
        (Self::Storage, "storage"),
        (Self::Config, "config"),
        (Self::Deployment, "deployment"),
        (Self::Vulnerabilities, "vulnerabilities"),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|(_, own)| own.eq_ignore_ascii_case(name.trim())).map(|(kind, _)| kind)
    }

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Evidence {
    Disk(DiskEvidence),
    Service(ServiceEvidence),
    Containers(ContainersEvidence),
    Memory(Box<MemoryEvidence>),
    Cpu(CpuEvidence),
    Backups(BackupsEvidence),
    Certificates(CertificatesEvidence),
    Storage(Storage),
    Config(ConfigFiles),
    Deployment(Deployment),
    Vulnerabilities(Advisories),
}

impl Evidence {
    /// Reads back what a snapshot gave out. `None` if `value` does not fit or holds no facts of this kind.
    pub fn read(kind: Kind, value: &Value) -> Option<Self> {
        fn facts<T: serde::de::DeserializeOwned + Default + PartialEq>(value: &Value) -> Option<T> {
            T::deserialize(value).ok().filter(|facts| value.is_object() && *facts != T::default())
        }
        match kind {
            Kind::Disk => facts(value).map(Self::Disk),
            Kind::Service => facts(value).filter(|facts: &ServiceEvidence| !facts.units.is_empty()).map(Self::Service),
            Kind::Containers => facts(value)
                .filter(|facts: &ContainersEvidence| facts.records.iter().any(|c| !c.name.is_empty()))
                .map(Self::Containers),
            Kind::Memory => facts(value).map(Self::Memory),
            Kind::Cpu => facts(value).map(Self::Cpu),
            Kind::Backups => facts(value).map(Self::Backups),
            Kind::Certificates => facts(value).map(Self::Certificates),
            Kind::Storage => facts(value).map(Self::Storage),
            Kind::Config => facts(value).map(Self::Config),
            Kind::Deployment => {
                facts(value).filter(|facts: &Deployment| !facts.changed_keys.is_empty()).map(Self::Deployment)
            }
            Kind::Vulnerabilities => facts(value).map(Self::Vulnerabilities),
        }
    }
}

records! {
    pub struct DiskEvidence {
        pub filesystems: Vec<Filesystem>,
        /// Of those that are short of space, or of the one asked about.
        pub contents: Vec<Contents>,
        /// One path was asked about, so even what is no fault is told.
        pub targeted: Flag,
    }

    pub struct Contents {
        pub mount: String,
        pub walk: Option<Walk>,
        /// The largest open files that are deleted, being written, or under a mount.
        pub open_files: Vec<OpenFile>,
        pub deleted_bytes: u64,
        /// Some processes' open files could not be listed.
        pub holders_incomplete: Flag,
    }

    pub struct ServiceEvidence {
        /// The one asked about, which is first in `units`.
        pub service: Option<String>,
        pub units: Vec<Unit>,
        pub units_checked: Option<u64>,
        pub surroundings: Option<Surroundings>,
    }

    /// The parts of the host that an error message points at.
    pub struct Surroundings {
        /// Those on a port that an error names. `None` if they could not be listed.
        pub listeners: Option<Vec<Listener>>,
        /// Those that are full or read-only.
        pub filesystems: Vec<Filesystem>,
    }

    pub struct ContainersEvidence {
        pub container: Option<String>,
        pub engines: Vec<String>,
        /// Failing ones first.
        pub records: Vec<Container>,
        pub surroundings: Option<Surroundings>,
    }

    pub struct MemoryEvidence {
        pub memory: Memory,
        /// The limit of the container that this host is, and its use of it.
 pub enclosure: Option<Usage>,
pub oom_kills_since_boot: u64,
        /// The largest, and any that is at a limit.
        pub workloads: Vec<Workload>,
        pub processes: Vec<Process>,
        /// The fullest filesystems that live in memory.
        pub tmpfs: Vec<Filesystem>,
        /// What fills the first of them.
        pub tmpfs_contents: Option<Contents>,
    }

    pub struct CpuEvidence {
        pub cpu: Cpu,
        pub load_1m: f64,
        pub workloads: Vec<Workload>,
        pub processes: Vec<Process>,
        /// Processes in uninterruptible sleep, which count towards the load without using a CPU.
        pub blocked: Vec<Process>,
        /// Parents of many zombies, each with how many.
        pub zombie_parents: Vec<(Process, u64)>,
    }

    pub struct BackupsEvidence {
        pub markers: Vec<Marker>,
        /// Backup services and their timers. `mentioned_paths` holds the markers that each is known to write.
        pub jobs: Vec<Unit>,
    }

    pub struct CertificatesEvidence {
        pub certificates: Vec<Certificate>,
        /// Renewal services that are failing.
        pub renewals: Vec<Unit>,
    }
}
