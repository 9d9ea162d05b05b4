//! Filesystems and what fills them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Flag, Holder};
use crate::text::percent;

records! {
    pub struct Filesystem {
        pub mount: String,
        pub source: String,
        pub fs_type: String,
        /// The path that was asked about, with its links resolved, where that is not the mount point.
        pub path: Option<String>,
        pub usage: Option<Capacity>,
        /// Why there is no usage.
        pub unreadable: Option<Unreadable>,
        pub read_only: Option<ReadOnly>,
        /// Only one folder of the filesystem is mounted here, so its files need not add up to its usage.
        pub subtree: Flag,
        /// Mount points inside this one. Each may cover files.
        pub submounts: Vec<String>,
    }

    pub struct Capacity {
        pub total_bytes: u64,
        pub used_bytes: u64,
        pub available_bytes: u64,
        pub used_percent: u8,
        /// Zero where the filesystem makes inodes on demand.
        pub inodes_total: u64,
        pub inodes_used: u64,
        pub inodes_used_percent: u8,
    }

    /// What is under one folder, on its own filesystem, by allocated size. A hard-linked file counts once.
    pub struct Walk {
        pub root: String,
        pub bytes: u64,
        pub entries: u64,
        /// Stopped at its deadline, so every figure is a lower bound.
        pub partial: Flag,
        pub unreadable_folders: u64,
        /// The largest and the most crowded folders, less those that only lead to another in the list.
        pub folders: Vec<Folder>,
        pub files: Vec<Entry>,
    }

    pub struct Folder {
        pub path: String,
        pub bytes: u64,
        pub entries: u64,
    }

    pub struct Entry {
        pub path: String,
        pub bytes: u64,
        pub modified: Timestamp,
        pub folder: Flag,
    }

    pub struct OpenFiles {
        /// Largest first.
        pub files: Vec<OpenFile>,
        /// Processes whose descriptors we may not list.
        pub closed_processes: u64,
    }

    pub struct OpenFile {
        pub path: String,
        pub bytes: u64,
        pub deleted: Flag,
        pub writing: Flag,
        /// The first holder's descriptor. Without one the file is only mapped, and its size is that of the mapping.
        pub descriptor: Option<u32>,
        pub holders: Vec<Holder>,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unreadable {
    Hung,
    /// The mount answers with this error, as a stale NFS handle or a crashed FUSE server does.
    Broken(String),
    /// Listed in /etc/fstab to be mounted at boot, and absent.
    NotMounted,
    /// An automount point that nothing is using. Asking would mount it.
    Idle,
    Denied,
    /// Our own mount namespace covers it.
    HiddenFromUs,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReadOnly {
    /// By its type, by /etc/fstab, or as a read-only view of a writable filesystem.
    ByDesign,
    /// The filesystem turned read-only beneath a writable mount, as the kernel makes it do after errors.
    AfterErrors,
    AgainstFstab,
    /// It was writable earlier, and nothing says whether the change is meant.
    Unexplained,
}

impl Capacity {
    /// Of its space or its inodes, whichever is nearer the end.
    pub fn fullness(&self) -> u8 {
        self.used_percent.max(self.inodes_used_percent)
    }

    pub(crate) fn of(path: &std::path::Path) -> rustix::io::Result<Self> {
        let stat = rustix::fs::statvfs(path)?;
        let size = |blocks: u64| blocks.saturating_mul(stat.f_frsize);
        let (used_bytes, available_bytes) = (size(stat.f_blocks.saturating_sub(stat.f_bfree)), size(stat.f_bavail));
        let inodes_used = stat.f_files.saturating_sub(stat.f_ffree);
        Ok(Self {
            total_bytes: size(stat.f_blocks),
            used_bytes,
            available_bytes,
            used_percent: percent(used_bytes, used_bytes.saturating_add(available_bytes)),
            inodes_total: stat.f_files,
            inodes_used,
            inodes_used_percent: percent(inodes_used, stat.f_files),
        })
    }
}

impl Filesystem {
    /// The allowed folder: the path that was asked about, or else the mount point.
    pub fn folder(&self) -> &str {
        self.path.as_deref().unwrap_or(&self.mount)
    }
}
