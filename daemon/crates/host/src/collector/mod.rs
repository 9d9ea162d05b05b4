//! The collector: /proc, /sys, D-Bus, the journal and the configured files.

mod accounts;
mod bus;
mod certificates;
mod cgroups;
mod files;
mod history;
mod journal;
mod kernel;
mod mount_table;
mod mounts;
mod obstacles;
mod packages;
mod processes;
mod program;
mod search;
mod smart;
mod sockets;
mod storage;
mod tail;
mod unit_properties;
mod units;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::tail::tail;
use crate::allow::Names;
use crate::facts::Tail;
use crate::lanes::{Lanes, Stalled};
use crate::{CollectorFacts, CollectorQuery, HostConfig, Needs};

const READABLE: &[&str] = &[
    "/proc",
    "/sys",
    "/dev/null",
    "/etc/fstab",
    "/etc/passwd",
    "/etc/group",
    "/etc/machine-id",
    "/etc/os-release",
    "/etc/ld.so.cache",
];
const PACKAGE_DATABASES: &[&str] = &["/var/lib/dpkg", "/var/lib/rpm", "/etc/rpm"];
const LIBRARIES: &[&str] = &["/usr/lib", "/usr/lib64", "/lib", "/lib64"];

/// Opens configured files for reading, by their index in [`HostConfig::files`].
pub trait Opener: Send + Sync {
    fn open(&self, index: usize) -> impl Future<Output = io::Result<File>> + Send;
}

pub struct Collector<O> {
    config: Arc<HostConfig>,
    files: Vec<PathBuf>,
    opener: O,
    lanes: Lanes,
    bus: bus::Bus,
}

impl<O: Opener> Collector<O> {
    /// Does no I/O and needs no runtime.
    pub fn new(config: &HostConfig, opener: O) -> Self {
        let bus = bus::Bus::new(config.timeout());
        Self { config: Arc::new(config.clone()), files: config.files(), opener, lanes: Lanes::default(), bus }
    }

    /// To be called before the sandbox closes.
    pub fn needs(&self) -> Needs {
        let existing =
            |paths: &[&str]| paths.iter().map(PathBuf::from).filter(|path| path.exists()).collect::<Vec<_>>();
        let mut read = existing(&[READABLE, &journal::FOLDERS, &[smart::SMARTD_STATE]].concat());
        let mut programs = vec!["journalctl", "zpool"];
        // A dead mount must not keep the role from starting.
        let is_folder = |path: &PathBuf| {
            let mounts = mount_table::MountTable::read();
            mounts.is_ok_and(|mounts| {
                mounts.resolve(path).is_ok_and(|real| mounts.hazard(&real).is_none() && real.is_dir())
            })
        };
        if let Some(database) = &self.config.advisory_db {
            read.extend(existing(PACKAGE_DATABASES));
            read.extend(Some(database.clone()).filter(is_folder));
            programs.push("rpm");
        }
        let folders = self.config.certificates.iter().filter(|path| is_folder(path));
        read.extend(folders.flat_map(|folder| certificates::folders_for(folder)).filter(is_folder));
        let mut execute: Vec<PathBuf> = programs.into_iter().filter_map(program::find).collect();
        if !execute.is_empty() {
            read.extend(existing(LIBRARIES));
            let is_loader = |path: &PathBuf| kernel::file_name(path).starts_with("ld-");
            execute.extend(["/lib", "/lib64"].into_iter().flat_map(kernel::list).filter(is_loader));
            execute.extend(existing(&["/nix/store"]));
        }
        Needs { read, execute, devices: existing(&["/dev/zfs"]), sockets: existing(&[bus::SOCKET_FOLDER]) }
    }

    pub async fn answer(&self, query: CollectorQuery) -> CollectorFacts {
        use {CollectorFacts as Facts, CollectorQuery as Query};
        match query {
            Query::Uptime => Facts::Uptime(kernel::uptime()),
            Query::Memory => Facts::Memory(kernel::memory()),
            Query::Filesystems { path } => {
                Facts::Filesystems(mounts::filesystems(&self.lanes, &self.config, path).await)
            }
            Query::Tail { log, lines } => Facts::Tail(self.tail(log, lines).await),
            Query::Units(_) if !bus::runs_systemd() => Facts::Units(Ok(None)),
            Query::Units(which) => Facts::Units(self.units(which).await.map(Some)),
            Query::Journal(search) => Facts::Journal(search::search(&search, &self.bus, &self.config).await),
            Query::Activity { sample_ms } => {
                let sample = Duration::from_millis(sample_ms.min(500));
                Facts::Activity(self.in_proc("activity", move |listed| processes::activity(sample, listed)).await)
            }
            Query::Holders { pids } => {
                let read = move |listed: &Names| Ok(pids.iter().map(|pid| processes::holder(*pid, listed)).collect());
                Facts::Holders(self.in_proc("holders", read).await)
            }
            Query::Listeners { pid } => {
                Facts::Listeners(self.in_proc("ports", move |listed| sockets::listeners(pid, listed)).await)
            }
            Query::Markers => Facts::Markers(Ok(self.markers().await)),
            Query::Certificates => Facts::Certificates(Ok(self.certificates().await)),
            Query::ConfigFiles => Facts::ConfigFiles(Ok(self.config_files().await)),
            Query::Deployment => Facts::Deployment(self.deployment().await),
            Query::Advisories => Facts::Advisories(self.advisories().await),
            Query::Storage { kernel_log } => Facts::Storage(self.storage(kernel_log).await),
        }
    }

    /// Runs `read` off the runtime, with the list of services that it may speak of.
    async fn in_proc<T: Send + 'static>(
        &self,
        lane: &str,
        read: impl FnOnce(&Names) -> Result<T, String> + Send + 'static,
    ) -> Result<T, String> {
        let listed = Names::new(&self.config.services);
        self.lanes.run(lane, self.config.timeout(), move || read(&listed)).await?
    }

    async fn tail(&self, log: usize, lines: usize) -> Result<Tail, String> {
        let path = self.config.logs.get(log).ok_or("no such log")?;
        let lines = lines.min(self.config.max_log_lines);
        self.with_file(path, move |file| tail(&file, lines)).await.map_err(|error| error.to_string())
    }

    /// Runs `read` on a configured file, off the runtime and within the timeout.
    async fn with_file<T: Send + 'static>(
        &self,
        path: &Path,
        read: impl FnOnce(File) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let stalled = || io::Error::new(io::ErrorKind::TimedOut, String::from(Stalled));
        let index = self.files.iter().position(|file| file == path).ok_or(io::ErrorKind::PermissionDenied)?;
        let limit = self.config.timeout();
        let file = tokio::time::timeout(limit, self.opener.open(index)).await.map_err(|_| stalled())??;
        self.lanes.run(&format!("file {index}"), limit, move || read(file)).await.map_err(|_| stalled())?
    }
}
