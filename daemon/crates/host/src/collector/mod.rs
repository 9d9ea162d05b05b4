//! The collector: /proc, /sys, D-Bus, the journal and the configured files.

mod kernel;
mod mount_table;
mod mounts;
mod tail;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::facts::Tail;
use crate::lanes::{Lanes, Stalled};
use crate::{CollectorFacts, CollectorQuery, HostConfig, Needs};

/// Opens configured files for reading, by their index in [`HostConfig::files`].
pub trait Opener: Send + Sync {
    fn open(&self, index: usize) -> impl Future<Output = io::Result<File>> + Send;
}

pub struct Collector<O> {
    config: Arc<HostConfig>,
    files: Vec<PathBuf>,
    opener: O,
    lanes: Lanes,
}

impl<O: Opener> Collector<O> {
    /// Does no I/O and needs no runtime.
    pub fn new(config: &HostConfig, opener: O) -> Self {
        Self { config: Arc::new(config.clone()), files: config.files(), opener, lanes: Lanes::default() }
    }

    /// To be called before the sandbox closes.
    pub fn needs(&self) -> Needs {
        let existing = |paths: &[&str]| paths.iter().map(PathBuf::from).filter(|path| path.exists()).collect();
        Needs {
            read: existing(&["/proc", "/sys", "/etc/fstab"]),
            sockets: existing(&["/run/dbus"]),
            ..Needs::default()
        }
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
        }
    }

    async fn tail(&self, log: usize, lines: usize) -> Result<Tail, String> {
        let path = self.config.logs.get(log).ok_or("no such log")?;
        let lines = lines.min(self.config.max_log_lines);
        self.with_file(path, move |file| tail::tail(&file, lines)).await.map_err(|error| error.to_string())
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
