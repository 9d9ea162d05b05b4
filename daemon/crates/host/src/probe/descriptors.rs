//! Who has which file or socket open, from the links in /proc/PID/fd.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{AtFlags, CWD, Dir, OFlags};

use super::{allocated, is_dot, kind, open_folder, stat};
use crate::facts::{Holder, OpenFile, OpenFiles};

const DELETED: &str = " (deleted)";
const SMALLEST_LIVE_FILE: u64 = 256 << 10;
const MOST_FILES: usize = 1000;
const MOST_HOLDERS: usize = 8;
/// overlayfs and btrfs give their files other device numbers than the filesystem whose space they take.
const BORROWS_SPACE: [u32; 2] = [0x794c_7630, 0x9123_683e];

/// Calls `visit` with each link in every process's `folder`. Returns how many processes are closed to us.
fn each_link(folder: &str, mut visit: impl FnMut(u32, &OwnedFd, &CStr, &str)) -> io::Result<u64> {
    let proc = open_folder(CWD, "/proc", OFlags::empty())?;
    let mut closed = 0;
    for pid in
        Dir::read_from(&proc)?.map_while(Result::ok).filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
    {
        let mut read = || -> io::Result<()> {
            let links = open_folder(&proc, format!("{pid}/{folder}"), OFlags::empty())?;
            for link in Dir::read_from(&links)?.map_while(Result::ok).filter(|link| !is_dot(link.file_name())) {
                match rustix::fs::readlinkat(&links, link.file_name(), Vec::new()) {
                    Ok(target) => visit(pid, &links, link.file_name(), &target.to_string_lossy()),
                    Err(rustix::io::Errno::NOENT) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            Ok(())
        };
        closed += u64::from(read().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied));
    }
    Ok(closed)
}

pub fn sockets(inodes: &[u64]) -> io::Result<Vec<(u64, u32)>> {
    let wanted: HashSet<&u64> = inodes.iter().collect();
    let mut holders = HashMap::new();
    each_link("fd", |pid, _, _, target| {
        let inode = target.strip_prefix("socket:[").and_then(|rest| rest.trim_end_matches(']').parse().ok());
        if let Some(inode) = inode.filter(|inode| wanted.contains(inode)) {
            // systemd keeps a copy of each socket that it hands to a service.
            let first = holders.entry(inode).or_insert(pid);
            if *first == 1 {
                *first = pid;
            }
        }
    })?;
    Ok(holders.into_iter().collect())
}

pub fn open_files(mount: &str, mapped: bool) -> io::Result<OpenFiles> {
    let folder = open_folder(CWD, mount, OFlags::empty())?;
    let (own, space) = (stat(&folder, c"", AtFlags::EMPTY_PATH)?, rustix::fs::fstatfs(&folder)?);
    let inside = format!("{}/", mount.trim_end_matches('/'));
    let mut files: HashMap<(u32, u64), OpenFile> = HashMap::new();
    let closed_processes = each_link("fd", |pid, links, link, target| {
        // A container knows the file by another path, so only its device tells whether it is here.
        let Some(file) = target.starts_with('/').then(|| stat(links, link, AtFlags::empty()).ok()).flatten() else {
            return;
        };
        let deleted = file.stx_nlink == 0;
        if !kind(&file).is_file() || allocated(&file) < if deleted { 1 } else { SMALLEST_LIVE_FILE } {
            return;
        }
        let descriptor = link.to_str().ok().and_then(|number| number.parse().ok());
        let shares_space = || {
            let theirs = rustix::fs::statfs(format!("/proc/{pid}/fd/{}", link.to_string_lossy()));
            theirs.is_ok_and(|theirs| {
                BORROWS_SPACE.contains(&(theirs.f_type as u32)) && theirs.f_blocks == space.f_blocks
            })
        };
        if (file.stx_dev_major, file.stx_dev_minor) == (own.stx_dev_major, own.stx_dev_minor)
            || (deleted && shares_space())
        {
            let path = if deleted { target.trim_end_matches(DELETED) } else { target }.to_owned();
            let new = OpenFile { path, bytes: allocated(&file), deleted, descriptor, ..OpenFile::default() };
            let known = files.entry((file.stx_dev_minor, file.stx_ino)).or_insert(new);
            // The link's own mode is that of the descriptor.
            known.writing |= stat(links, link, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|link| link.stx_mode & 0o200 != 0);
            add_holder(known, pid);
        }
    })?;
    let mut files: Vec<OpenFile> = files.into_values().collect();
    if mapped {
        let mut only_mapped = mapped_files(&inside)?;
        only_mapped.retain(|mapping| !files.iter().any(|file| file.path == mapping.path));
        files.extend(only_mapped);
    }
    files.sort_by_key(|file| std::cmp::Reverse(file.bytes));
    files.truncate(MOST_FILES);
    Ok(OpenFiles { files, closed_processes })
}

/// Deleted files under `inside` that are mapped. Following these links takes more privilege than reading them.
fn mapped_files(inside: &str) -> io::Result<Vec<OpenFile>> {
    let mut files: HashMap<String, OpenFile> = HashMap::new();
    each_link("map_files", |pid, _, range, target| {
        let is_anonymous =
            ["/memfd:", "/dev/", "/SYSV", "/["].iter().any(|prefix| target.starts_with(prefix)) && inside == "/";
        let Some(path) = target.strip_suffix(DELETED).filter(|path| path.starts_with(inside) && !is_anonymous) else {
            return;
        };
        let range = range.to_string_lossy();
        let mut ends = range.split('-').filter_map(|address| u64::from_str_radix(address, 16).ok());
        let length = ends.next().zip(ends.next()).map_or(0, |(start, end)| end.saturating_sub(start));
        let file = files.entry(path.to_owned()).or_insert_with(|| OpenFile {
            path: path.into(),
            deleted: true,
            ..OpenFile::default()
        });
        file.bytes = file.bytes.max(length);
        add_holder(file, pid);
    })?;
    Ok(files.into_values().collect())
}

fn add_holder(file: &mut OpenFile, pid: u32) {
    if file.holders.len() < MOST_HOLDERS && file.holders.last().is_none_or(|last| last.pid != Some(pid)) {
        file.holders.push(Holder { pid: Some(pid), ..Holder::default() });
    }
}
