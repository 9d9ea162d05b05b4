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

/// Facts, or why they could not be had.
type Found<T> = Result<T, String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CollectorQuery {
    Uptime,
    Memory,
    /// The filesystem that holds `path`, or every allowed one.
    Filesystems {
        path: Option<String>,
    },
    /// The end of the file at this position in `logs`.
    Tail {
        log: usize,
        lines: usize,
    },
    Units(Which),
    Journal(Search),
    /// With CPU use over `sample_ms`, unless that is zero.
    Activity {
        sample_ms: u64,
    },
    Holders {
        pids: Vec<u32>,
    },
    /// In our own network namespace, or in that of `pid`.
    Listeners {
        pid: Option<u32>,
    },
    Markers,
    Certificates,
    ConfigFiles,
    Deployment,
    Advisories,
    /// The kernel's log is slow to search, so an overview does without.
    Storage {
        kernel_log: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CollectorFacts {
    Uptime(Found<Uptime>),
    Memory(Found<Memory>),
    Filesystems(Found<Vec<Filesystem>>),
    Tail(Found<Tail>),
    Units(Found<Units>),
    Journal(Found<Log>),
    Activity(Found<Activity>),
    Holders(Found<Vec<Holder>>),
    Listeners(Found<Vec<Listener>>),
    Markers(Found<Vec<Marker>>),
    Certificates(Found<Certificates>),
    ConfigFiles(Found<ConfigFiles>),
    Deployment(Found<Deployment>),
    Advisories(Found<Advisories>),
    Storage(Found<Storage>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ProbeQuery {
    /// For a mount that the collector may not reach.
    Capacity { path: String },
    /// `mounts` are the mount points under `root`, which are never touched.
    Walk { root: String, mounts: Vec<String>, budget_ms: u64 },
    /// Large open files on the filesystem at `mount`. Looking for `mapped` ones as well is slow.
    OpenFiles { mount: String, mapped: bool },
    /// Which process has each of these sockets.
    Sockets { inodes: Vec<u64> },
    /// The newest entries of a folder.
    Newest { folder: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ProbeFacts {
    Capacity(Found<Capacity>),
    Walk(Found<Walk>),
    OpenFiles(Found<OpenFiles>),
    /// Pairs of an inode and a pid.
    Sockets(Found<Vec<(u64, u32)>>),
    Newest(Found<Vec<Entry>>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ContainersQuery {
    /// Every allowed container, or the one named. With `inspect`, also its state in depth and why it fails.
    List {
        name: Option<String>,
        inspect: bool,
    },
    Logs(Search),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ContainersFacts {
    List(Found<Fleet>),
    Logs(Found<Log>),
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
