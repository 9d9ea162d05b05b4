//! The probe: names and sizes across all users. It opens folders, and never a file.

mod descriptors;
mod summary;
mod walk;

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, Statx, StatxFlags};

use crate::facts::{Capacity, Entry};
use crate::lanes::Lanes;
use crate::{HostConfig, ProbeFacts, ProbeQuery};

const MOST_THREADS: usize = 8;
const NEWEST_ENTRIES: usize = 40;

pub struct Probe {
    lanes: Lanes,
    timeout: Duration,
    threads: usize,
}

impl Probe {
    /// Call this before the sandbox closes. It needs no runtime. The probe runs without Landlock, so it has no needs.
    pub fn new(config: &HostConfig) -> Self {
        let threads = std::thread::available_parallelism().map_or(2, usize::from).clamp(2, MOST_THREADS);
        Self { lanes: Lanes::default(), timeout: config.timeout(), threads }
    }

    pub async fn answer(&self, query: ProbeQuery) -> ProbeFacts {
        use {ProbeFacts as Facts, ProbeQuery as Query};
        match query {
            Query::Capacity { path } => Facts::Capacity(
                self.run(format!("size {path}"), self.timeout, move || Ok(Capacity::of(path.as_ref())?)).await,
            ),
            Query::Walk { root, mounts, budget_ms } => {
                let (budget, threads) = (Duration::from_millis(budget_ms).min(self.timeout), self.threads);
                // A hasty walk must not queue behind a thorough one.
                let lane = format!("walk {} {root}", budget < Duration::from_secs(1));
                let walk = move || walk::walk(&root, &mounts, Instant::now() + budget, threads);
                Facts::Walk(self.run(lane, budget + Duration::from_secs(1), walk).await)
            }
            Query::OpenFiles { mount, mapped } => Facts::OpenFiles(
                self.run(format!("open {mount}"), self.timeout, move || descriptors::open_files(&mount, mapped)).await,
            ),
            Query::Sockets { inodes } => {
                Facts::Sockets(self.run("sockets".into(), self.timeout, move || descriptors::sockets(&inodes)).await)
            }
            Query::Newest { folder } => {
                Facts::Newest(self.run(format!("list {folder}"), self.timeout, move || newest(&folder)).await)
            }
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        lane: String,
        limit: Duration,
        job: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        self.lanes.run(&lane, limit, job).await?.map_err(|error| error.to_string())
    }
}

fn open_folder(parent: impl AsFd, name: impl rustix::path::Arg, extra: OFlags) -> io::Result<OwnedFd> {
    Ok(rustix::fs::openat(parent, name, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC | extra, Mode::empty())?)
}

/// From the kernel's cache where it can, and without setting off an automount.
fn stat(parent: impl AsFd, name: &CStr, extra: AtFlags) -> io::Result<Statx> {
    Ok(rustix::fs::statx(
        parent,
        name,
        AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT | extra,
        StatxFlags::BASIC_STATS,
    )?)
}

fn kind(stat: &Statx) -> FileType {
    FileType::from_raw_mode(stat.stx_mode.into())
}

fn allocated(stat: &Statx) -> u64 {
    stat.stx_blocks.saturating_mul(512)
}

fn modified(stat: &Statx) -> Timestamp {
    let milliseconds =
        stat.stx_mtime.tv_sec.saturating_mul(1000).saturating_add((stat.stx_mtime.tv_nsec / 1_000_000).into());
    Timestamp::from_millisecond(milliseconds).unwrap_or_default()
}

fn is_dot(name: &CStr) -> bool {
    name == c"." || name == c".."
}

fn newest(folder: &str) -> io::Result<Vec<Entry>> {
    let descriptor = open_folder(CWD, folder, OFlags::empty())?;
    let mut entries = Vec::new();
    let keep_newest = |entries: &mut Vec<Entry>| {
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.modified));
        entries.truncate(NEWEST_ENTRIES);
    };
    for entry in Dir::read_from(&descriptor)?.map_while(Result::ok).filter(|entry| !is_dot(entry.file_name())) {
        let Ok(stat) = stat(&descriptor, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW) else { continue };
        if matches!(kind(&stat), FileType::RegularFile | FileType::Directory) {
            let path = format!("{}/{}", folder.trim_end_matches('/'), entry.file_name().to_string_lossy());
            entries.push(Entry { path, bytes: stat.stx_size, modified: modified(&stat), folder: kind(&stat).is_dir() });
        }
        if entries.len() > 100 * NEWEST_ENTRIES {
            keep_newest(&mut entries);
        }
    }
    keep_newest(&mut entries);
    Ok(entries)
}
