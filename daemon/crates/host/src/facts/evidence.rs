//! All that one kind of diagnosis is drawn from.

use serde::Serialize;
use serde_json::Value;

use super::*;

/// Declares [`Kind`] and [`Evidence`] from one list of `Variant("name") -> Facts`.
macro_rules! kinds {
    ($($kind:ident($name:literal) -> $facts:ty,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $($kind,)*
        }

        impl Kind {
            pub const ALL: [Self; [$($name),*].len()] = [$(Self::$kind),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }

        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Evidence {
            $($kind($facts),)*
        }

        impl Evidence {
            fn deserialize(kind: Kind, value: &Value) -> Option<Self> {
                match kind {
                    $(Kind::$kind => some_facts(value).map(Self::$kind),)*
                }
            }
        }
    };
}

kinds! {
    Disk("disk") -> DiskEvidence,
    Service("service") -> ServiceEvidence,
    Containers("containers") -> ContainersEvidence,
    Memory("memory") -> Box<MemoryEvidence>,
    Cpu("cpu") -> CpuEvidence,
    Backups("backups") -> BackupsEvidence,
    Certificates("certificates") -> CertificatesEvidence,
    Storage("storage") -> Storage,
    Config("config") -> ConfigFiles,
    Deployment("deployment") -> Deployment,
    Vulnerabilities("vulnerabilities") -> Advisories,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name.trim()))
    }
}

impl Evidence {
    /// Reads back what a snapshot gave out. `None` if `value` does not fit or holds no facts of this kind.
    pub fn read(kind: Kind, value: &Value) -> Option<Self> {
        // Other programs' JSON can share a key with these three.
        Self::deserialize(kind, value).filter(|evidence| match evidence {
            Self::Service(facts) => !facts.units.is_empty(),
            Self::Containers(facts) => facts.records.iter().any(|container| !container.name.is_empty()),
            Self::Deployment(facts) => !facts.changed_keys.is_empty(),
            _ => true,
        })
    }
}

fn some_facts<T: serde::de::DeserializeOwned + Default + PartialEq>(value: &Value) -> Option<T> {
    T::deserialize(value).ok().filter(|facts| value.is_object() && *facts != T::default())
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
