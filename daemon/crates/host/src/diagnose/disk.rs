//! Why a filesystem is full or out of inodes.

use std::path::Path;

use super::mounts::{read_only, unreachable};
use super::{Confidence, Context, Diagnosis, Finding, Severity, control_holder};
use crate::HostConfig;
use crate::facts::{Capacity, Contents, DiskEvidence, Filesystem, Folder, OpenFile, ReadOnly, Walk};
use crate::text::{ago, bytes, command, count, some_of};

const CRITICAL_PERCENT: u8 = 95;
/// Filesystems on which snapshots, compression and shared blocks keep files from adding up to the usage.
const COPY_ON_WRITE: [&str; 3] = ["btrfs", "zfs", "bcachefs"];

/// Whether its space or its inodes are past the owner's threshold.
pub fn is_short(filesystem: &Filesystem, config: &HostConfig) -> bool {
    let worst = filesystem.usage.as_ref().map_or(0, Capacity::fullness);
    worst >= config.disk_threshold_percent
}

/// The datasets of a ZFS pool share its free space, so all read as full together. This is the largest, if another.
pub fn larger_in_pool<'a>(filesystem: &Filesystem, all: &'a [Filesystem]) -> Option<&'a Filesystem> {
    let (own_pool, own) = (pool(filesystem)?, filesystem.usage.as_ref()?);
    let larger = |other: &'a Filesystem| {
        let usage = other.usage.as_ref().filter(|_| pool(other) == Some(own_pool))?;
        // One that is held by a quota has less to go than the rest.
        let shares_room = usage.available_bytes.abs_diff(own.available_bytes) <= own.available_bytes / 50 + (16 << 20);
        (shares_room && usage.used_bytes > own.used_bytes).then_some((usage.used_bytes, other))
    };
    all.iter().filter_map(larger).max_by_key(|(used, _)| *used).map(|(_, other)| other)
}

fn pool(filesystem: &Filesystem) -> Option<&str> {
    filesystem.source.split('/').next().filter(|_| filesystem.fs_type == "zfs")
}

/// Space that no file we could find accounts for, if that is more than bookkeeping would explain.
pub fn unexplained_bytes(filesystem: &Filesystem, contents: &Contents) -> Option<u64> {
    let (usage, walk) = (filesystem.usage.as_ref()?, contents.walk.as_ref()?);
    let rest = usage.used_bytes.saturating_sub(walk.bytes).saturating_sub(contents.deleted_bytes);
    let is_whole = !walk.partial && walk.root == filesystem.mount;
    (is_whole && rest > usage.used_bytes / 5 && rest > usage.total_bytes / 10).then_some(rest)
}

pub fn diagnose(evidence: &DiskEvidence, context: Context) -> Diagnosis {
    let mut findings = Vec::new();
    for filesystem in &evidence.filesystems {
        findings.extend(unreachable(filesystem));
        findings.extend(read_only(filesystem, evidence.targeted));
        let contents = evidence.contents.iter().find(|contents| contents.mount == filesystem.mount);
        if let Some(usage) =
            filesystem.usage.as_ref().filter(|_| filesystem.read_only != Some(ReadOnly::ByDesign) || evidence.targeted)
        {
            let is_full = usage.used_percent >= context.config.disk_threshold_percent;
            match is_full.then(|| larger_in_pool(filesystem, &evidence.filesystems)).flatten() {
                Some(larger) => {
                    findings.extend(evidence.targeted.then(|| crowded_out(filesystem, usage, larger, context)))
                }
                None => {
                    let found = space(filesystem, usage, contents, context).into_iter();
                    findings.extend(found.map(|finding| with_rest_of_pool(finding, filesystem)));
                }
            }
            findings.extend(inodes(filesystem, usage, contents.and_then(|contents| contents.walk.as_ref()), context));
        }
    }
    let mut measured: Vec<_> = evidence.filesystems.iter().filter_map(|f| Some((f, f.usage.as_ref()?))).collect();
    measured.sort_by_key(|(_, usage)| std::cmp::Reverse(usage.fullness()));
    let states = measured.iter().map(|(filesystem, usage)| {
        format!("{} {}% full (inodes {}%)", filesystem.mount, usage.used_percent, usage.inodes_used_percent)
    });
    let summary = if measured.is_empty() { "No filesystem could be measured".into() } else { some_of(states, 5) };
    Diagnosis { findings, summary }
}

fn severity(percent: u8, config: &HostConfig) -> Severity {
    match percent {
        _ if percent < config.disk_threshold_percent => Severity::Notice,
        CRITICAL_PERCENT.. => Severity::Critical,
        _ => Severity::Warning,
    }
}

fn how_full(mount: &str, usage: &Capacity) -> String {
    format!(
        "{mount} is {}% full ({} free of {})",
        usage.used_percent,
        bytes(usage.available_bytes),
        bytes(usage.total_bytes)
    )
}

fn crowded_out(filesystem: &Filesystem, usage: &Capacity, larger: &Filesystem, context: Context) -> Finding {
    let (mount, taken) = (&filesystem.mount, bytes(larger.usage.as_ref().map_or(0, |usage| usage.used_bytes)));
    let text =
        format!("{} because it shares its ZFS pool with {}, which takes {taken}", how_full(mount, usage), larger.mount);
    Finding::new(severity(usage.used_percent, context.config), mount, text)
}

/// What snapshots, volumes and unmounted datasets take of a pool shows in no filesystem's figures.
fn with_rest_of_pool(finding: Finding, filesystem: &Filesystem) -> Finding {
    let Some(pool) = pool(filesystem) else { return finding };
    let confidence = finding.confidence.max(Confidence::Medium);
    let step = format!("See what snapshots and volumes take of the pool {pool}, which could not be measured.");
    finding.sure(confidence).step(step).run("zfs list -r -o space", &[pool])
}

/// A finding for the largest cause, and for any other that comes near it.
fn space(filesystem: &Filesystem, usage: &Capacity, contents: Option<&Contents>, context: Context) -> Vec<Finding> {
    let (mount, severity) = (&filesystem.mount, severity(usage.used_percent, context.config));
    let lead = how_full(mount, usage);
    let cause = |text: String| Finding::new(severity, mount, text);
    let mut causes = Vec::new();
    if let Some(contents) = contents {
        causes.extend(deleted(contents, cause));
        causes.extend(
            unexplained_bytes(filesystem, contents).map(|size| (size, unexplained(filesystem, contents, size, cause))),
        );
        if severity == Severity::Notice {
            // Below the threshold only space that `du` would not show is news.
            causes.retain(|(size, finding)| *size > usage.total_bytes / 10 && finding.confidence != Confidence::Low);
        } else {
            causes.extend(visible(contents, usage.used_bytes, context, cause));
        }
    }
    causes.sort_by_key(|(size, _)| std::cmp::Reverse(*size));
    let least = causes.first().map_or(0, |(largest, _)| largest / 3 * 2).max(usage.used_bytes / 5);
    let major = causes.iter().filter(|(size, _)| *size >= least).count();
    let walked_all =
        contents.and_then(|contents| contents.walk.as_ref()).is_some_and(|walk| !walk.partial && walk.root == *mount);
    causes.truncate(major.max(usize::from(walked_all)));
    if causes.is_empty() && severity != Severity::Notice {
        let finding = cause(lead)
            .sure(Confidence::Low)
            .step(format!("Find what fills {mount}; it could not be measured in full."));
        return vec![finding.propose(Some(largest_in(filesystem.folder())))];
    }
    let lead =
        |position| if position == 0 { format!("{lead} because ") } else { format!("{mount} is also filled because ") };
    causes.into_iter().enumerate().map(|(position, (_, finding))| finding.led_by(&lead(position))).collect()
}

/// Deleted files, by who holds them.
fn deleted(contents: &Contents, cause: impl Fn(String) -> Finding) -> Vec<(u64, Finding)> {
    let mut groups: Vec<Vec<&OpenFile>> = Vec::new();
    let key = |file: &OpenFile| file.holders.first().map(|holder| holder.owner.name().ok_or(holder.pid));
    for file in contents.open_files.iter().filter(|file| file.deleted) {
        match groups.iter_mut().find(|group| key(group[0]) == key(file)) {
            Some(group) => group.push(file),
            None => groups.push(vec![file]),
        }
    }
    // Only the largest files are listed. Where one holder has them all, it is taken to have the rest as well.
    let only_group = groups.len() == 1;
    let describe = |files: Vec<&OpenFile>| {
        let (largest, holder) = (files[0], files[0].holders.first()?);
        let listed = files.iter().fold(0, |sum: u64, file| sum.saturating_add(file.bytes));
        let size = if only_group { listed.max(contents.deleted_bytes) } else { listed };
        let what = match files.len() {
            1 => format!("a deleted {} file, {},", bytes(size), largest.path),
            _ => format!("{} of deleted files, such as {},", bytes(size), largest.path),
        };
        let holders = some_of(largest.holders.iter().map(|holder| holder.name()), 3);
        let (verb, how) = (
            if largest.holders.len() == 1 { "holds" } else { "hold" },
            if largest.descriptor.is_some() { "open" } else { "mapped" },
        );
        let finding = cause(format!("{holders} {verb} {what} {how}"))
            .because(files.iter().map(|file| format!("{} (deleted): {}", file.path, bytes(file.bytes))))
            .step(format!("Restart {holders}; the space comes back when the file is closed."))
            .step("If it is a log, have its rotation signal the program or use copytruncate.");
        Some((
            size,
            largest.holders.iter().fold(finding, |finding, holder| finding.propose(control_holder("restart", holder))),
        ))
        .filter(|_| holder.pid.is_some())
    };
    groups.into_iter().filter_map(describe).collect()
}

fn unexplained(filesystem: &Filesystem, contents: &Contents, size: u64, cause: impl Fn(String) -> Finding) -> Finding {
    let (mount, size) = (&filesystem.mount, bytes(size));
    let walk = contents.walk.clone().unwrap_or_default();
    let sums = format!(
        "visible files take {}, and deleted files that are open {}",
        bytes(walk.bytes),
        bytes(contents.deleted_bytes)
    );
    let is_system =
        |point: &&String| ["/proc", "/sys", "/dev", "/run"].contains(&point.as_str()) || point.ends_with("/merged");
    let covers: Vec<&String> = filesystem.submounts.iter().filter(|point| !is_system(point)).collect();
    let covered =
        |file: &&OpenFile| !file.deleted && covers.iter().any(|point| Path::new(&file.path).starts_with(point));
    let mut places = Vec::new();
    if !covers.is_empty() {
        places.push(format!("hidden under the mount point {}", some_of(&covers, 4).replace(", ", " or ")));
    }
    places.extend(
        (walk.unreadable_folders > 0)
            .then(|| format!("in {} that this user may not read", count(walk.unreadable_folders, "folder"))),
    );
    places.extend(
        contents
            .holders_incomplete
            .then(|| "in deleted files held by processes that this user may not inspect".to_owned()),
    );
    places.extend(filesystem.subtree.then(|| "in parts of the filesystem that are not mounted here".to_owned()));
    if COPY_ON_WRITE.contains(&filesystem.fs_type.as_str()) {
        places.insert(0, "held by snapshots".into());
    }
    let finding = match (&places[..], contents.open_files.iter().find(covered)) {
        (_, Some(file)) => cause(format!("{size} is hidden under a mount point, where {} is still open", file.path)),
        ([], _) => {
            cause(format!("{size} is in no file that can be found, as with a loop device or damage to the filesystem"))
                .sure(Confidence::Low)
        }
        ([place], _) if covers.len() == 1 => cause(format!("{size} is {place}, written while that was not mounted")),
        ([place], _) => cause(format!("{size} is {place}")).sure(Confidence::Medium),
        _ => {
            cause(format!("{size} that no visible file accounts for is {}", places.join(", or "))).sure(Confidence::Low)
        }
    };
    let finding = finding.because([sums]);
    match filesystem.fs_type.as_str() {
        "zfs" => finding
            .step("List the snapshots by size, and destroy old ones.")
            .run("zfs list -t snapshot -s used", &[&filesystem.source]),
        "btrfs" => finding.step("List the snapshots, and delete old ones.").run("btrfs subvolume list -s", &[mount]),
        _ if covers.is_empty() => {
            finding.step("Run the diagnosis as root or through the service, which sees every file.")
        }
        _ => finding
            .step(format!(
                "Bind-mount {mount} elsewhere, which shows what its mount points cover; move or delete that."
            ))
            .propose(Some(format!(
                "mkdir -p /mnt/underneath && {}",
                command("mount --bind", &[mount, "/mnt/underneath"])
            )))
            .propose(Some(largest_in("/mnt/underneath"))),
    }
}

fn largest_in(folder: &str) -> String {
    format!("{} | sort -rh | head -20", command("du -xah", &[folder]))
}

/// The files and the innermost folders that each take a fifth of what is used, or else the largest folder.
fn visible(contents: &Contents, used: u64, context: Context, cause: impl Fn(String) -> Finding) -> Vec<(u64, Finding)> {
    let Some(walk) = &contents.walk else { return Vec::new() };
    let at_least = if walk.partial { "at least " } else { "" };
    let writer = |path: &str| {
        let open = contents
            .open_files
            .iter()
            .find(|file| file.writing && !file.deleted && Path::new(&file.path).starts_with(path));
        open.and_then(|file| Some((file, file.holders.first()?)))
    };
    let mut blamed: Vec<(&str, u64, Finding)> = Vec::new();
    for file in walk.files.iter().filter(|file| file.bytes >= used / 5) {
        let state = match writer(&file.path) {
            Some((_, holder)) => format!("and {} is writing to it", holder.name()),
            None => format!("last written {}", ago(file.modified, context.now)),
        };
        let finding = cause(format!("{} takes {}, {state}", file.path, bytes(file.bytes)));
        let finding = match writer(&file.path) {
            // It may be a database or a machine's disk, and deleting an open file frees nothing.
            Some((_, holder)) if !is_log(&file.path) => {
                finding.step(format!("Have {} shrink {}, or stop it and move the file.", holder.name(), file.path))
            }
            _ => remedy(finding, &file.path, true),
        };
        blamed.push((&file.path, file.bytes, finding));
    }
    let root = Folder { path: walk.root.clone(), bytes: walk.bytes, entries: walk.entries };
    let mut folders: Vec<&Folder> = walk.folders.iter().chain([&root]).collect();
    folders.sort_by_key(|folder| std::cmp::Reverse(folder.path.len()));
    for folder in folders {
        let inside = blamed.iter().filter(|(path, ..)| Path::new(path).starts_with(&folder.path));
        let own = inside.fold(folder.bytes, |rest, (_, size, _)| rest.saturating_sub(*size));
        // The top folder is no news beside a more exact cause, unless most of the space is still unnamed.
        if own >= if folder.path == walk.root && !blamed.is_empty() { used / 2 } else { used / 5 } && own > 0 {
            let other = if own < folder.bytes { "the rest of " } else { "" };
            let written = writer(&folder.path)
                .map(|(file, holder)| format!(", and {} is writing to {}", holder.name(), file.path));
            let text = format!(
                "{other}{} takes {at_least}{} in {}{}",
                folder.path,
                bytes(own),
                count(folder.entries, "file"),
                written.unwrap_or_default()
            );
            let parts = walk
                .folders
                .iter()
                .map(|part| (&part.path, part.bytes))
                .chain(walk.files.iter().map(|part| (&part.path, part.bytes)));
            let parts = parts.filter(|(path, _)| **path != folder.path && Path::new(path).starts_with(&folder.path));
            let finding = cause(text).because(parts.take(5).map(|(path, size)| format!("{path}: {}", bytes(size))));
            blamed.push((&folder.path, own, remedy(finding, &folder.path, false)));
        }
    }
    let sure = if walk.partial || walk.unreadable_folders > 0 { Confidence::Medium } else { Confidence::High };
    blamed.into_iter().map(|(_, size, finding)| (size, finding.sure(sure))).collect()
}

/// A `.log` with a number for a name is a database's write-ahead log, which must never be emptied.
fn is_log(path: &str) -> bool {
    match path.strip_suffix(".log").and_then(|stem| stem.rsplit('/').next()) {
        Some(name) => !name.bytes().all(|byte| byte.is_ascii_digit()),
        None => path.contains("/log/") || path.contains("/logs/"),
    }
}

fn remedy(finding: Finding, path: &str, is_file: bool) -> Finding {
    match () {
        () if path.starts_with("/var/log/journal") => finding
            .step("Shrink the journal, and set SystemMaxUse= in journald.conf.")
            .run("journalctl --vacuum-size=500M", &[]),
        () if path.starts_with("/var/cache/apt") => finding.step("Empty the package cache.").run("apt-get clean", &[]),
        () if is_file && path.ends_with("-json.log") => finding
            .step("Empty that container's log, and set the log option max-size for it.")
            .run("truncate -s 0", &[path]),
        () if path.starts_with("/var/lib/docker") => finding
            .step("See what Docker keeps, and prune unused images.")
            .run("docker system df -v", &[])
            .run("docker image prune", &[]),
        () if is_file && is_log(path) => finding
            .step(format!("Empty {path} without deleting it, and set up its rotation."))
            .run("truncate -s 0", &[path]),
        () if is_file => finding
            .step(format!("Move {path} to another disk, or delete it if it is not needed."))
            .run("rm -i", &[path]),
        () => finding.step(format!("Delete or move what is not needed in {path}.")).propose(Some(largest_in(path))),
    }
}

fn inodes(filesystem: &Filesystem, usage: &Capacity, walk: Option<&Walk>, context: Context) -> Option<Finding> {
    let severity =
        Some(severity(usage.inodes_used_percent, context.config)).filter(|severity| *severity != Severity::Notice)?;
    let (mount, Capacity { inodes_used, inodes_total, used_percent, .. }) = (&filesystem.mount, usage);
    let state = if inodes_used == inodes_total { "out of" } else { "running out of" };
    let lead = format!(
        "{mount} is {state} inodes ({inodes_used} of {inodes_total} used, with its space {used_percent}% full)"
    );
    let finding = Finding::new(severity, mount, lead);
    let Some(walk) = walk.filter(|walk| walk.entries >= inodes_used / 4) else {
        let finding = finding
            .sure(Confidence::Low)
            .step("Find the folder with the most files; it may be unreadable or under a mount point.");
        return Some(finding.propose(Some(format!("{} | sort -rn | head -20", command("du -x --inodes", &[mount])))));
    };
    let holding = |share: u64| walk.folders.iter().filter(move |folder| folder.entries > walk.entries / share);
    let crowded = holding(2)
        .min_by_key(|folder| (folder.entries, usize::MAX - folder.path.len()))
        .or_else(|| holding(4).max_by_key(|folder| folder.entries));
    let (path, entries) = crowded.map_or((&walk.root, walk.entries), |folder| (&folder.path, folder.entries));
    let finding = finding.followed_by(&format!(" because {path} holds {}", count(entries, "file")));
    let finding = finding.step(format!("Delete the old files in {path}, and fix what makes them without cleaning up."));
    // A filesystem's top folder holds everything else too, so nothing there is proposed for deletion.
    let action = if crowded.is_some() { "-delete" } else { "-print" };
    Some(finding.propose(Some(format!("{} -xdev -type f -mtime +7 {action}", command("find", &[path])))))
}
