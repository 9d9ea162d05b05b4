//! Adds up a tree on several threads, by descriptor, never through a link or into another mount.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use rustix::fs::{AtFlags, CWD, OFlags, RawDir};

use super::summary::{LargeFile, Node, Tree};
use super::{allocated, is_dot, kind, modified, open_folder, stat};
use crate::facts::Walk;

/// A large folder is shared among the threads in batches of this many names.
const BATCH: usize = 4096;
const MOST_QUEUED_BATCHES: usize = 64;
/// Snapshots share their data with the files beside them.
const SNAPSHOTS: [&CStr; 2] = [c".snapshots", c".zfs"];

enum Task {
    /// List the folder of this node, whose name is in its parent.
    List(usize, Arc<OwnedFd>),
    /// Add up these entries of a folder, each with its inode.
    Add(usize, Arc<OwnedFd>, Vec<(u64, CString)>),
}

#[derive(Default)]
struct State {
    tree: Tree,
    /// A stack, so that the walk goes deep first and holds few descriptors.
    tasks: Vec<Task>,
    queued_batches: usize,
    busy: usize,
}

struct Walker<'a> {
    state: Mutex<State>,
    changed: Condvar,
    linked: Mutex<HashSet<(u32, u64)>>,
    root: &'a str,
    mounts: HashSet<&'a Path>,
    mount_names: HashSet<&'a [u8]>,
    deadline: Instant,
}

pub fn walk(root: &str, mounts: &[String], deadline: Instant, threads: usize) -> io::Result<Walk> {
    let folder = open_folder(CWD, root, OFlags::empty())?;
    let mut state = State::default();
    let bytes = allocated(&stat(&folder, c"", AtFlags::EMPTY_PATH)?);
    state.tree.nodes.push(Node { parent: 0, name: c".".into(), bytes, entries: 0 });
    state.tasks.push(Task::List(0, Arc::new(folder)));
    let mounts: HashSet<&Path> = mounts.iter().map(Path::new).collect();
    let mount_names = mounts.iter().filter_map(|mount| Some(mount.file_name()?.as_encoded_bytes())).collect();
    let walker = Walker {
        state: state.into(),
        changed: Condvar::new(),
        linked: Mutex::default(),
        root,
        mounts,
        mount_names,
        deadline,
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // With fewer threads than hoped the walk is only slower.
            let _ = std::thread::Builder::new().spawn_scoped(scope, || walker.work());
        }
        walker.work();
    });
    Ok(walker.state.into_inner().tree.summarise(root))
}

impl Walker<'_> {
    fn work(&self) {
        let mut buffer = vec![MaybeUninit::uninit(); 64 << 10];
        let mut state = self.state.lock();
        loop {
            if !state.tasks.is_empty() && Instant::now() > self.deadline {
                state.tree.partial = true;
                state.tasks.clear();
            }
            let Some(task) = state.tasks.pop() else {
                if state.busy == 0 {
                    self.changed.notify_all();
                    return;
                }
                self.changed.wait(&mut state);
                continue;
            };
            state.busy += 1;
            match task {
                Task::List(node, parent) => {
                    let name = state.tree.nodes[node].name.clone();
                    let listed =
                        parking_lot::MutexGuard::unlocked(&mut state, || self.list(node, &parent, &name, &mut buffer));
                    state.tree.unreadable +=
                        u64::from(listed.is_err_and(|error| error.kind() != io::ErrorKind::NotFound));
                }
                Task::Add(node, folder, names) => {
                    state.queued_batches -= 1;
                    parking_lot::MutexGuard::unlocked(&mut state, || self.add(node, &folder, names));
                }
            }
            state.busy -= 1;
        }
    }

    fn list(&self, node: usize, parent: &OwnedFd, name: &CStr, buffer: &mut [MaybeUninit<u8>]) -> io::Result<()> {
        let folder = Arc::new(open_folder(parent, name, OFlags::NOFOLLOW)?);
        let (mut entries, mut names) = (RawDir::new(&*folder, buffer), Vec::new());
        while let Some(entry) = entries.next() {
            let entry = entry?;
            if !is_dot(entry.file_name()) && !self.is_mount(node, entry.file_name()) {
                names.push((entry.ino(), entry.file_name().to_owned()));
            }
            if names.len() == BATCH {
                let mut state = self.state.lock();
                if Instant::now() > self.deadline {
                    state.tree.partial = true;
                    break;
                } else if state.queued_batches < MOST_QUEUED_BATCHES {
                    state.queued_batches += 1;
                    state.tasks.push(Task::Add(node, folder.clone(), std::mem::take(&mut names)));
                    self.changed.notify_one();
                } else {
                    drop(state);
                    self.add(node, &folder, std::mem::take(&mut names));
                }
            }
        }
        self.add(node, &folder, names);
        Ok(())
    }

    /// By name, since even a `stat` of a dead mount may never return.
    fn is_mount(&self, node: usize, name: &CStr) -> bool {
        self.mount_names.contains(name.to_bytes())
            && self.mounts.contains(Path::new(&self.state.lock().tree.path(self.root, node, Some(name))))
    }

    fn add(&self, node: usize, folder: &Arc<OwnedFd>, mut names: Vec<(u64, CString)>) {
        // In inode order a spinning disk seeks less.
        names.sort_unstable_by_key(|(inode, _)| *inode);
        let (mut bytes, mut entries, mut unreadable, mut late) = (0u64, 0, false, false);
        let (mut folders, mut large) = (Vec::new(), Vec::new());
        for (position, (_, name)) in names.into_iter().enumerate() {
            late = position % 64 == 63 && Instant::now() > self.deadline;
            if late {
                break;
            }
            let stat = match stat(folder, &name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(stat) => stat,
                Err(error) => {
                    unreadable |= error.kind() != io::ErrorKind::NotFound;
                    continue;
                }
            };
            if kind(&stat).is_dir() {
                entries += 1;
                if !SNAPSHOTS.contains(&name.as_c_str()) {
                    folders.push(Node { parent: node, name, bytes: allocated(&stat), entries: 0 });
                }
            } else if stat.stx_nlink == 1 || self.linked.lock().insert((stat.stx_dev_minor, stat.stx_ino)) {
                entries += 1;
                bytes = bytes.saturating_add(allocated(&stat));
                if allocated(&stat) >= LargeFile::SMALLEST {
                    large.push(LargeFile { bytes: allocated(&stat), parent: node, name, modified: modified(&stat) });
                }
            }
        }
        let state = &mut *self.state.lock();
        state.tree.add(node, bytes, entries, large);
        state.tree.unreadable += u64::from(unreadable);
        state.tree.partial |= late;
        for child in folders {
            state.tasks.push(Task::List(state.tree.nodes.len(), folder.clone()));
            state.tree.nodes.push(child);
            self.changed.notify_one();
        }
    }
}
