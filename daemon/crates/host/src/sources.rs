//! Everything that may be asked of the three fact-gathering roles, and what they answer.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::facts::*;

/// The way to the facts. `Err` means that the role could not be reached.
pub trait Sources: Sync {
    fn collector(&self, query: CollectorQuery) -> impl Future<Output = Result<CollectorFacts, String>> + Send;
    fn probe(&self, query: ProbeQuery) -> impl Future<Output = Result<ProbeFacts, String>> + Send;
    fn containers(&self, query: ContainersQuery) -> impl Future<Output = Result<ContainersFacts, String>> + Send;
    fn gateway(&self) -> impl Future<Output = GatewayHealth> + Send;
}

/// Puts a question to a role, and gives a future of the facts of the same name or of why there are none.
macro_rules! ask {
    ($sources:ident.collector, $($question:tt)*) => { ask!(@ $sources.collector, CollectorQuery, CollectorFacts, $($question)*) };
    ($sources:ident.probe, $($question:tt)*) => { ask!(@ $sources.probe, ProbeQuery, ProbeFacts, $($question)*) };
    ($sources:ident.containers, $($question:tt)*) => { ask!(@ $sources.containers, ContainersQuery, ContainersFacts, $($question)*) };
    (@ $sources:ident.$role:ident, $query:ident, $facts:ident, $name:ident $($details:tt)?) => {
        futures_util::FutureExt::map($sources.$role($crate::$query::$name $($details)?), |answer| match answer {
            Ok($crate::$facts::$name(facts)) => facts,
            Err(reason) => Err(reason),
            #[allow(unreachable_patterns)]
            Ok(_) => Err(concat!("the ", stringify!($role), " role answered another question").to_owned()),
        })
    };
}

/// Declares a role's two messages from one list of `Question { details } -> Answer`.
macro_rules! questions {
    ($query:ident, $facts:ident: $($(#[$doc:meta])* $name:ident $({$($fields:tt)*})? $(($field:ty))? -> $answer:ty,)*) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum $query {
            $($(#[$doc])* $name $({$($fields)*})? $(($field))?,)*
        }

        /// The facts for the question of the same name, or why they could not be had.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum $facts {
            $($name(Result<$answer, String>),)*
        }
    };
}

questions! { CollectorQuery, CollectorFacts:
    Uptime -> Uptime,
    Memory -> Memory,
    /// The filesystem that holds `path`, or every allowed one.
    Filesystems { path: Option<String> } -> Vec<Filesystem>,
    /// The end of the file at this position in `logs`.
    Tail { log: usize, lines: usize } -> Tail,
    /// `None` on a host that does not run systemd.
    Units(Which) -> Option<Units>,
    Journal(Search) -> Log,
    /// With CPU use over `sample_ms`, unless that is zero.
    Activity { sample_ms: u64 } -> Activity,
    Holders { pids: Vec<u32> } -> Vec<Holder>,
    /// In our own network namespace, or in that of `pid`.
    Listeners { pid: Option<u32> } -> Vec<Listener>,
    Markers -> Vec<Marker>,
    Certificates -> Certificates,
    ConfigFiles -> ConfigFiles,
    Deployment -> Deployment,
    Advisories -> Advisories,
    /// The kernel's log is slow to search, so an overview does without.
    Storage { kernel_log: bool } -> Storage,
}

questions! { ProbeQuery, ProbeFacts:
    /// For a mount that the collector may not reach.
    Capacity { path: String } -> Capacity,
    /// `mounts` are the mount points under `root` that are never touched.
    Walk { root: String, mounts: Vec<String>, budget_ms: u64 } -> Walk,
    /// Large open files on the filesystem at `mount`. Looking for `mapped` ones as well is slow.
    OpenFiles { mount: String, mapped: bool } -> OpenFiles,
    /// Pairs of a socket's inode and the pid that has it.
    Sockets { inodes: Vec<u64> } -> Vec<(u64, u32)>,
    /// The newest entries of a folder.
    Newest { folder: String } -> Vec<Entry>,
}

questions! { ContainersQuery, ContainersFacts:
    /// Every allowed container, or the one named. With `inspect`, also its state in depth and why it fails.
    List { name: Option<String>, inspect: bool } -> Fleet,
    Logs(Search) -> Log,
}

/// What a role needs under Landlock. Only paths that exist are listed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Files and folders to read and list.
    pub read: Vec<PathBuf>,
    /// Programs and their loader, to read and execute.
    pub execute: Vec<PathBuf>,
    /// Device files to open for reading, writing and `ioctl`.
    pub devices: Vec<PathBuf>,
    /// Folders with Unix sockets to connect to. A socket is made anew when its server restarts; its folder stays.
    pub sockets: Vec<PathBuf>,
}

/// What is really in force in the gateway, for `health`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GatewayHealth {
    pub version: String,
    pub roles: Vec<RoleHealth>,
    pub upstreams: Vec<UpstreamHealth>,
    pub ledger: LedgerHealth,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RoleHealth {
    pub name: String,
    pub pid: u32,
    pub uid: u32,
    /// `None` when Landlock is not in force.
    pub landlock_abi: Option<u32>,
    pub seccomp: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct UpstreamHealth {
    pub name: String,
    pub state: String,
    pub jailed: bool,
    pub fault: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LedgerHealth {
    /// Such as "recording".
    pub state: String,
    pub fault: Option<String>,
}
