//! Filesystems, and what fills those that are short of space.

use std::cmp::Reverse;
use std::path::Path;

use futures_util::future::{join, join_all};

use super::{Depth, Inquiry};
use crate::Sources;
use crate::diagnose::{is_short, larger_in_pool, unexplained_bytes};
use crate::facts::{Capacity, Contents, DiskEvidence, Filesystem, Holder, OpenFiles, Owner, ReadOnly, Unreadable};
use crate::text::count;

/// An overview walks a filesystem this small to its end, and gives any other a moment.
const FEW_INODES: u64 = 20_000;
const SMALL_GLANCE_MS: u64 = 500;
const GLANCE_MS: u64 = 20;
const MOST_WALKS: usize = 6;
const MOST_OPEN_FILES: usize = 8;

impl<S: Sources> Inquiry<'_, S> {
    pub async fn filesystems(&self, path: Option<String>) -> Result<Vec<Filesystem>, String> {
        let sources = self.sources;
        let mut filesystems = ask!(sources.collector, Filesystems { path }).await?;
        for filesystem in &mut filesystems {
            match filesystem.unreadable {
                Some(Unreadable::Denied | Unreadable::HiddenFromUs) => {}
                Some(Unreadable::Idle) => {
                    self.note([format!("{} is an idle automount, and asking would mount it", filesystem.mount)]);
                    continue;
                }
                _ => continue,
            }
            let path = reach(filesystem, &filesystem.mount);
            match ask!(sources.probe, Capacity { path }).await {
                Ok(usage) => (filesystem.usage, filesystem.unreadable) = (Some(usage), None),
                Err(why) => self.note([format!("{} could not be measured: {why}", filesystem.mount)]),
            }
        }
        Ok(filesystems)
    }

    pub(super) async fn disk(&self, path: Option<String>) -> Result<DiskEvidence, String> {
        let (config, targeted) = (self.context.config, path.is_some());
        if config.disks.is_empty() {
            return Err("host.disks is empty".into());
        }
        let mut filesystems = self.filesystems(path).await?;
        if let Some(dataset) =
            filesystems.first().filter(|own| targeted && own.fs_type == "zfs" && is_short(own, config))
        {
            let all = self.optional("the pool's other datasets", self.filesystems(None).await).unwrap_or_default();
            let larger = larger_in_pool(dataset, &all).filter(|larger| larger.mount != dataset.mount).cloned();
            filesystems.extend(larger);
        }
        let needs_room = |filesystem: &&Filesystem| {
            is_short(filesystem, config)
                && filesystem.read_only != Some(ReadOnly::ByDesign)
                && larger_in_pool(filesystem, &filesystems).is_none()
        };
        let mut chosen: Vec<&Filesystem> = filesystems.iter().filter(needs_room).collect();
        chosen.sort_by_key(|filesystem| Reverse(filesystem.usage.as_ref().map(Capacity::fullness)));
        chosen.truncate(MOST_WALKS);
        if chosen.is_empty() && self.depth == Depth::Thorough {
            chosen.extend(filesystems.first().filter(|filesystem| filesystem.usage.is_some()));
        }
        let contents = join_all(chosen.into_iter().map(|filesystem| self.contents(filesystem))).await;
        for filesystem in &mut filesystems {
            if !contents
                .iter()
                .any(|contents| contents.mount == filesystem.mount && unexplained_bytes(filesystem, contents).is_some())
            {
                filesystem.submounts.clear();
            }
        }
        Ok(DiskEvidence { filesystems, contents, targeted })
    }

    pub(super) async fn contents(&self, filesystem: &Filesystem) -> Contents {
        let (sources, config, mount) = (self.sources, self.context.config, &filesystem.mount);
        let sees_mount = config.allows_disk(mount);
        // The cause of a full disk may lie outside the folder that was asked about.
        let root = if sees_mount && is_short(filesystem, config) { mount } else { filesystem.folder() };
        let is_small = filesystem.usage.as_ref().is_some_and(|usage| (1..=FEW_INODES).contains(&usage.inodes_used));
        let budget_ms = match self.depth {
            Depth::Glance if is_small => SMALL_GLANCE_MS,
            Depth::Glance => GLANCE_MS,
            Depth::Thorough => config.command_timeout_seconds * 1000,
        };
        let walk = ask!(sources.probe, Walk { root: root.to_owned(), mounts: filesystem.submounts.clone(), budget_ms });
        let open = |mapped| ask!(sources.probe, OpenFiles { mount: mount.clone(), mapped });
        let (walk, open_files) = join(walk, open(false)).await;
        let mut contents = Contents { mount: mount.clone(), ..Contents::default() };
        let allowed_root = if sees_mount || filesystem.path.is_none() { "/" } else { root };
        if self.depth == Depth::Glance {
            contents.walk = walk.ok().filter(|walk| !walk.partial);
            add_open_files(&mut contents, open_files.ok(), filesystem, allowed_root);
        } else {
            contents.walk = self.optional(&format!("the contents of {root}"), walk);
            add_open_files(&mut contents, self.optional("open files", open_files), filesystem, allowed_root);
            self.note_blind_spots(&contents);
        }
        // The search for mapped files is slow, so an overview makes it only where no mount point could be the cause.
        let is_worth_it = self.depth == Depth::Thorough || filesystem.submounts.is_empty();
        if is_worth_it && unexplained_bytes(filesystem, &contents).is_some() {
            add_open_files(&mut contents, open(true).await.ok(), filesystem, allowed_root);
        }
        // The engine writes a container's log, and the container is the one to name.
        for file in contents.open_files.iter_mut().filter(|file| !file.deleted) {
            if let Some(id) = file.path.strip_suffix("-json.log").and_then(|stem| stem.rsplit('/').next()?.get(..12)) {
                let owner = Owner { container: Some(id.to_owned()), ..Owner::default() };
                file.holders = vec![Holder { owner, ..Holder::default() }];
            }
        }
        self.identify(contents.open_files.iter_mut().flat_map(|file| &mut file.holders).collect()).await;
        for file in &mut contents.open_files {
            file.holders.dedup_by(|a, b| a.owner == b.owner && a.owner.name().is_some());
        }
        contents
    }

    fn note_blind_spots(&self, contents: &Contents) {
        if let Some(walk) = &contents.walk {
            let (root, seen) = (&walk.root, count(walk.entries, "file"));
            self.note(walk.partial.then(|| {
                format!(
                    "partial: the walk of {root} stopped at its deadline after {seen}, so its sizes are lower bounds"
                )
            }));
            let closed = count(walk.unreadable_folders, "folder");
            self.note(
                (walk.unreadable_folders > 0).then(|| format!("{closed} under {root} could not be read by this user")),
            );
        }
        self.note(
            contents
                .holders_incomplete
                .then(|| "the open files of some processes could not be listed; that takes root or the service".into()),
        );
    }
}

/// Our own mount namespace may cover a mount that PID 1 still has.
fn reach(filesystem: &Filesystem, path: &str) -> String {
    match filesystem.unreadable {
        Some(Unreadable::HiddenFromUs) => format!("/proc/1/root{path}"),
        _ => path.to_owned(),
    }
}

fn add_open_files(contents: &mut Contents, open: Option<OpenFiles>, filesystem: &Filesystem, allowed_root: &str) {
    let Some(OpenFiles { mut files, closed_processes }) = open else {
        contents.holders_incomplete = true;
        return;
    };
    let is_covered = |path: &str| filesystem.submounts.iter().any(|point| Path::new(path).starts_with(point));
    files.retain(|file| {
        Path::new(&file.path).starts_with(allowed_root) && (file.deleted || file.writing || is_covered(&file.path))
    });
    contents.deleted_bytes = files.iter().filter(|file| file.deleted).map(|file| file.bytes).sum();
    contents.holders_incomplete = closed_processes > 0;
    let (mut deleted, live): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.deleted);
    deleted.truncate(MOST_OPEN_FILES);
    deleted.extend(live.into_iter().take(MOST_OPEN_FILES / 2));
    contents.open_files = deleted;
}
