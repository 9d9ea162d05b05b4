//! How full each filesystem is. A mount that may hang is asked in a lane of its own.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use rustix::io::Errno;

use super::kernel;
use super::mount_table::{Mount, MountTable};
use crate::HostConfig;
use crate::facts::{Capacity, Filesystem, ReadOnly, Unreadable};
use crate::lanes::Lanes;

/// How long a network or FUSE mount may take before it counts as hung.
pub const PATIENCE: Duration = Duration::from_secs(1);

/// A filesystem, with the mount that may hang on the way to it. One without such a hazard is already measured.
type Survey = (Filesystem, Option<String>);

pub async fn filesystems(
    lanes: &Lanes,
    config: &Arc<HostConfig>,
    path: Option<String>,
) -> Result<Vec<Filesystem>, String> {
    let owned = config.clone();
    let surveys = lanes.run("mounts", config.timeout(), move || survey(&owned, path)).await??;
    let finish = |(filesystem, hazard): Survey| async move {
        let Some(hazard) = hazard else { return filesystem };
        let asked = filesystem.clone();
        let answer = lanes.run(&hazard, PATIENCE, move || measure(asked)).await;
        answer.unwrap_or(Filesystem { unreadable: Some(Unreadable::Hung), ..filesystem })
    };
    let mut found = join_all(surveys.into_iter().map(finish)).await;
    if found.len() > 1 {
        found.retain(|filesystem| filesystem.usage.as_ref().is_none_or(|usage| usage.total_bytes > 0));
    }
    Ok(found)
}

fn survey(config: &HostConfig, path: Option<String>) -> Result<Vec<Survey>, String> {
    let table = MountTable::read()?;
    match path {
        Some(path) if !config.allows_disk(&path) => Err("not in host.disks".into()),
        Some(path) if config.allows_every_disk() => Ok(vec![at_path(&table, &path)?]),
        // What was checked is the path without its `..`, so that is the one to use.
        Some(path) => Ok(vec![at_path(&table, &crate::allow::normalise(Path::new(&path)).to_string_lossy())?]),
        None if config.allows_every_disk() => Ok(every(&table)),
        None => {
            let listed = config.disks.iter().map(|disk| {
                at_path(&table, disk).unwrap_or_else(|error| {
                    let unreadable = Some(Unreadable::Broken(error));
                    (Filesystem { mount: disk.clone(), unreadable, ..Filesystem::default() }, None)
                })
            });
            Ok(listed.collect())
        }
    }
}

fn at_path(table: &MountTable, path: &str) -> Result<Survey, String> {
    if let Some(absent) = not_mounted(table).find(|(absent, _)| Path::new(path).starts_with(&absent.mount)) {
        return Ok(absent);
    }
    let real = table.resolve(Path::new(path)).map_err(|error| format!("{path}: {error}"))?;
    let mount = table.holding(&real).ok_or_else(|| format!("{path} is on no known mount"))?;
    let (filesystem, hazard) = of_mount(table, mount);
    let path = (real != Path::new(&mount.point)).then(|| real.display().to_string());
    Ok((Filesystem { path, ..filesystem }, hazard))
}

/// Each filesystem once, by the mount that shows most of it.
fn every(table: &MountTable) -> Vec<Survey> {
    let mut mounts: Vec<&Mount> = table.mounts.iter().filter(|mount| mount.is_storage()).collect();
    mounts.sort_by_key(|mount| (mount.point != "/", mount.root.len(), mount.point.len()));
    let mut devices = HashSet::new();
    mounts.retain(|mount| devices.insert(&mount.device));
    mounts.sort_by_key(|mount| &mount.point);
    mounts.into_iter().map(|mount| of_mount(table, mount)).chain(not_mounted(table)).collect()
}

fn not_mounted(table: &MountTable) -> impl Iterator<Item = Survey> {
    table.missing().map(|entry| {
        let (mount, source, fs_type) = (entry.point.clone(), entry.source.clone(), entry.fs_type.clone());
        (Filesystem { mount, source, fs_type, unreadable: Some(Unreadable::NotMounted), ..Filesystem::default() }, None)
    })
}

fn of_mount(table: &MountTable, mount: &Mount) -> Survey {
    let filesystem = Filesystem {
        mount: mount.point.clone(),
        source: mount.source.clone(),
        fs_type: mount.fs_type.clone(),
        read_only: table.read_only(mount),
        subtree: mount.root != "/",
        submounts: table.inside(mount),
        ..Filesystem::default()
    };
    match table.hazard(Path::new(&mount.point)) {
        _ if mount.hidden => (Filesystem { unreadable: Some(Unreadable::HiddenFromUs), ..filesystem }, None),
        _ if mount.fs_type == "autofs" => (Filesystem { unreadable: Some(Unreadable::Idle), ..filesystem }, None),
        Some(hazard) => (filesystem, Some(hazard.point.clone())),
        None => {
            let mut filesystem = measure(filesystem);
            if filesystem.read_only == Some(ReadOnly::Unexplained) && !was_written_to(mount, &filesystem) {
                filesystem.read_only = Some(ReadOnly::ByDesign);
            }
            (filesystem, None)
        }
    }
}

/// A read-only filesystem that nothing has written to since boot was mounted so, and did not turn so.
fn was_written_to(mount: &Mount, filesystem: &Filesystem) -> bool {
    if mount.fs_type == "tmpfs" {
        return filesystem.usage.as_ref().is_some_and(|usage| usage.used_bytes > 0 || usage.inodes_used > 1);
    }
    let counters = kernel::read(format!("/sys/dev/block/{}/stat", mount.device)).unwrap_or_default();
    counters.split_ascii_whitespace().nth(6).is_some_and(|sectors_written| sectors_written != "0")
}

fn measure(filesystem: Filesystem) -> Filesystem {
    match Capacity::of(Path::new(&filesystem.mount)) {
        Ok(usage) => Filesystem { usage: Some(usage), ..filesystem },
        Err(Errno::ACCESS | Errno::PERM) => Filesystem { unreadable: Some(Unreadable::Denied), ..filesystem },
        Err(error) => Filesystem { unreadable: Some(Unreadable::Broken(error.to_string())), ..filesystem },
    }
}
