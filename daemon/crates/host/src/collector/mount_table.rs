//! The host's mounts, and paths resolved without touching one that might hang.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Component, Path, PathBuf};

use super::kernel;
use crate::facts::ReadOnly;

/// Filesystems that hold files on this machine, and so answer unless a disk is dying.
const LOCAL: [&str; 19] = [
    "ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "vfat", "exfat", "ntfs", "ntfs3", "jfs",
    "reiserfs", "hfsplus", "ubifs", "tmpfs", "overlay", "rootfs",
];
/// Images, which are full and read-only by nature.
const IMAGES: [&str; 5] = ["squashfs", "erofs", "iso9660", "udf", "cramfs"];
const PSEUDO: [&str; 26] = [
    "proc",
    "sysfs",
    "cgroup",
    "cgroup2",
    "devtmpfs",
    "devpts",
    "mqueue",
    "hugetlbfs",
    "debugfs",
    "tracefs",
    "securityfs",
    "pstore",
    "bpf",
    "configfs",
    "fusectl",
    "binfmt_misc",
    "autofs",
    "efivarfs",
    "nsfs",
    "ramfs",
    "rpc_pipefs",
    "nfsd",
    "selinuxfs",
    "fuse.lxcfs",
    "fuse.portal",
    "fuse.gvfsd-fuse",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Mount {
    id: String,
    parent: String,
    pub device: String,
    pub root: String,
    pub point: String,
    pub fs_type: String,
    pub source: String,
    mount_read_only: bool,
    superblock_read_only: bool,
    /// The host has it, and our own mount namespace does not.
    pub hidden: bool,
}

impl Mount {
    /// Asking it may block for ever, or set off an automount.
    pub fn may_hang(&self) -> bool {
        let kind = self.fs_type.as_str();
        kind == "autofs" || !(LOCAL.contains(&kind) || IMAGES.contains(&kind) || PSEUDO.contains(&kind))
    }

    /// Whether its owner would call it a disk.
    pub fn is_storage(&self) -> bool {
        let kind = self.fs_type.as_str();
        let plumbing = ["/proc", "/sys", "/dev", "/run/credentials", "/run/systemd", "/run/snapd"];
        self.point == "/"
            || self.point == "/dev/shm"
            || !(PSEUDO.contains(&kind)
                || IMAGES.contains(&kind)
                // An overlay shows the usage of the disk beneath it, which is listed itself.
                || kind.contains("overlay")
                || kind == "fuse.snapfuse"
                || plumbing.iter().any(|folder| Path::new(&self.point).starts_with(folder)))
    }
}

#[derive(Debug, PartialEq)]
pub struct FstabEntry {
    pub source: String,
    pub point: String,
    pub fs_type: String,
    read_only: bool,
    at_boot: bool,
}

pub struct MountTable {
    /// The mounts that can be reached by their path.
    pub mounts: Vec<Mount>,
    /// The position in `mounts` of each mount point.
    points: HashMap<PathBuf, usize>,
    fstab: Vec<FstabEntry>,
}

impl MountTable {
    pub fn read() -> Result<Self, String> {
        let own = kernel::require("/proc/self/mountinfo")?;
        let init = kernel::read("/proc/1/mountinfo").unwrap_or_default();
        Ok(Self::parse(&own, &init, &kernel::read("/etc/fstab").unwrap_or_default()))
    }

    /// A unit's sandbox adds mounts, covers others and makes them read-only, so PID 1's table corrects our own.
    pub fn parse(own: &str, init: &str, fstab: &str) -> Self {
        let mut mounts = reachable(own);
        let of_init = if own == init { Vec::new() } else { reachable(init) };
        let identity = |mount: &Mount| (mount.point.clone(), mount.device.clone(), mount.root.clone());
        let ours: HashSet<_> = mounts.iter().filter(|_| !of_init.is_empty()).map(identity).collect();
        if of_init.iter().any(|theirs| theirs.point == "/" && ours.contains(&identity(theirs))) {
            let known: HashSet<&String> = of_init.iter().flat_map(|theirs| [&theirs.device, &theirs.point]).collect();
            mounts.retain(|own| !own.mount_read_only && !known.contains(&own.device) && !known.contains(&own.point));
            mounts.extend(
                of_init.iter().map(|theirs| Mount { hidden: !ours.contains(&identity(theirs)), ..theirs.clone() }),
            );
        }
        let points =
            mounts.iter().enumerate().map(|(position, mount)| (mount.point.as_str().into(), position)).collect();
        Self { mounts, points, fstab: fstab.lines().filter_map(fstab_entry).collect() }
    }

    /// The mounts on the way to `path`, innermost first.
    fn leading_to(&self, path: &Path) -> impl Iterator<Item = &Mount> {
        path.ancestors().filter_map(|folder| self.mounts.get(*self.points.get(folder)?))
    }

    pub fn holding(&self, path: &Path) -> Option<&Mount> {
        self.leading_to(path).next()
    }

    /// The outermost mount on the way to `path` that may hang. An automount point that is not mounted counts.
    pub fn hazard(&self, path: &Path) -> Option<&Mount> {
        self.leading_to(path).filter(|mount| mount.point != "/" && mount.may_hang()).last()
    }

    /// The mount points at which a walk of `mount` leaves its filesystem, or would see a part of it twice.
    /// Other parts of it, such as a btrfs subvolume on /home, take the same space and are walked through.
    pub fn inside(&self, mount: &Mount) -> Vec<String> {
        let (mut parts, mut borders, mut next) = (vec![mount], Vec::new(), 0);
        while let Some(&part) = parts.get(next) {
            next += 1;
            let is_child = |other: &&Mount| {
                other.point.starts_with(&part.point)
                    && Path::new(&other.point).parent().and_then(|parent| self.holding(parent)) == Some(part)
            };
            for child in self.mounts.iter().filter(is_child) {
                let root = Path::new(&child.root);
                let overlaps = |seen: &&Mount| root.starts_with(&seen.root) || Path::new(&seen.root).starts_with(root);
                if child.device == mount.device && !child.hidden && !parts.iter().any(overlaps) {
                    parts.push(child);
                } else {
                    borders.push(child.point.clone());
                }
            }
        }
        borders
    }

    /// Resolves links as far as the first mount that may hang, and takes the rest of the path as it is spelled.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let parts = |path: &Path| path.components().rev().map(|part| PathBuf::from(part.as_os_str())).collect();
        let (mut resolved, mut rest, mut links): (_, Vec<PathBuf>, _) = (PathBuf::from("/"), parts(path), 0);
        while let Some(part) = rest.pop() {
            if part.components().eq([Component::ParentDir]) {
                resolved.pop();
                continue;
            }
            resolved.extend(part.components().filter(|component| *component != Component::CurDir));
            if self.hazard(&resolved).is_some() || self.holding(&resolved).is_some_and(|mount| mount.hidden) {
                continue;
            }
            match std::fs::read_link(&resolved) {
                Ok(_) if links == 40 => return Err(rustix::io::Errno::LOOP.into()),
                Ok(target) => {
                    links += 1;
                    resolved.pop();
                    rest.extend(parts(&target));
                }
                Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::PermissionDenied) => {
                }
                Err(error) => return Err(error),
            }
        }
        Ok(resolved)
    }

    pub fn read_only(&self, mount: &Mount) -> Option<ReadOnly> {
        let declared = self.fstab.iter().find(|entry| entry.point == mount.point);
        let writable_type = LOCAL.contains(&mount.fs_type.as_str());
        match (mount.mount_read_only, mount.superblock_read_only, declared) {
            (false, false, _) => None,
            (_, _, Some(FstabEntry { read_only: true, .. })) => Some(ReadOnly::ByDesign),
            // An overlay without a writable layer is an image too, such as the root of an ostree system.
            _ if IMAGES.contains(&mount.fs_type.as_str()) || mount.fs_type == "overlay" => Some(ReadOnly::ByDesign),
            (false, true, _) => Some(ReadOnly::AfterErrors),
            (true, true, Some(_)) => Some(ReadOnly::AgainstFstab),
            (true, true, None) if writable_type && mount.is_storage() => Some(ReadOnly::Unexplained),
            _ => Some(ReadOnly::ByDesign),
        }
    }

    /// What /etc/fstab mounts at boot and is not mounted now.
    pub fn missing(&self) -> impl Iterator<Item = &FstabEntry> {
        let is_mounted = |point: &Path| self.points.contains_key(point);
        self.fstab.iter().filter(move |entry| {
            let point = Path::new(&entry.point);
            entry.at_boot && !is_mounted(point) && !self.resolve(point).is_ok_and(|real| is_mounted(&real))
        })
    }
}

/// Leaves out a mount that another is stacked on, or that a later mount on a folder above it covers.
fn reachable(mountinfo: &str) -> Vec<Mount> {
    let all: Vec<Mount> = mountinfo.lines().filter_map(mount_entry).collect();
    let by_id: HashMap<&str, &Mount> = all.iter().map(|mount| (mount.id.as_str(), mount)).collect();
    let at: HashMap<(&str, &str), &Mount> = all.iter().map(|m| ((m.parent.as_str(), m.point.as_str()), m)).collect();
    let is_covered = |mount: &Mount| {
        let mut above = Path::new(&mount.point).ancestors().skip(1).filter_map(Path::to_str);
        above.any(|folder| at.get(&(mount.parent.as_str(), folder)).is_some_and(|cover| cover.id != mount.parent))
    };
    let covered: Vec<&Mount> = all.iter().filter(|mount| is_covered(mount)).collect();
    let is_reachable = |mount: &&Mount| {
        let lineage = std::iter::successors(Some(*mount), |mount| by_id.get(mount.parent.as_str()).copied());
        at.get(&(mount.id.as_str(), mount.point.as_str())).is_none_or(|top| top.id == mount.id)
            && (covered.is_empty() || !lineage.take(64).any(|link| covered.iter().any(|under| under.id == link.id)))
    };
    all.iter().filter(is_reachable).cloned().collect()
}

fn mount_entry(line: &str) -> Option<Mount> {
    let (head, tail) = line.split_once(" - ")?;
    let (mut head, mut tail) = (head.split(' '), tail.split(' '));
    let is_read_only = |options: &str| options.split(',').any(|option| matches!(option, "ro" | "emergency_ro"));
    Some(Mount {
        id: head.next()?.into(),
        parent: head.next()?.into(),
        device: head.next()?.into(),
        root: unescape(head.next()?),
        point: unescape(head.next()?),
        mount_read_only: is_read_only(head.next()?),
        fs_type: tail.next()?.into(),
        source: unescape(tail.next()?),
        superblock_read_only: is_read_only(tail.next()?),
        hidden: false,
    })
}

fn fstab_entry(line: &str) -> Option<FstabEntry> {
    let mut fields = line.split_ascii_whitespace();
    let source = fields.next().filter(|source| !source.starts_with('#'))?;
    let point = fields.next().filter(|point| point.starts_with('/'))?;
    let (fs_type, options) = (fields.next()?, fields.next().unwrap_or_default());
    let has = |wanted: &str| options.split(',').any(|option| option == wanted);
    Some(FstabEntry {
        source: unescape(source),
        point: crate::allow::normalise(Path::new(&unescape(point))).display().to_string(),
        fs_type: fs_type.into(),
        read_only: has("ro"),
        at_boot: !has("noauto") && !has("x-systemd.automount") && fs_type != "swap" && !PSEUDO.contains(&fs_type),
    })
}

fn unescape(field: &str) -> String {
    if !field.contains('\\') {
        return field.to_owned();
    }
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "\
        20 1 8:1 / / rw - ext4 /dev/sda1 rw
21 20 8:2 / /home rw - ext4 /dev/sda2 rw
22 20 8:3 / /srv/my\\040disk rw - ext4 /dev/sdb1 rw,emergency_ro
23 20 0:40 / /mnt/a/lost rw - tmpfs lost rw
24 20 0:41 / /mnt/a rw - nfs4 nas:/a rw
25 20 0:42 / /mnt/b rw - autofs systemd-1 rw
26 25 8:4 / /mnt/b ro - xfs /dev/sdc1 ro
";

    fn at<'a>(table: &'a MountTable, path: &str) -> &'a Mount {
        table.holding(Path::new(path)).unwrap()
    }

    #[test]
    fn covered_mounts_are_dropped_and_read_only_ones_are_judged_by_fstab() {
        let fstab = "# x /no ext4 defaults\n/dev/sdc1 /mnt/b/ xfs defaults 0 0\nnas:/c /mnt/c nfs nofail\n/dev/sr0 /cd udf noauto\n";
        let table = MountTable::parse(HOST, HOST, fstab);
        assert_eq!(at(&table, "/mnt/a/lost/x").source, "nas:/a");
        assert_eq!(table.inside(at(&table, "/")), ["/home", "/srv/my disk", "/mnt/a", "/mnt/b"]);
        assert_eq!(table.read_only(at(&table, "/srv/my disk")), Some(ReadOnly::AfterErrors));
        assert_eq!(table.read_only(at(&table, "/mnt/b")), Some(ReadOnly::AgainstFstab));
        assert_eq!(table.missing().map(|entry| &entry.point).collect::<Vec<_>>(), ["/mnt/c"]);
        assert!(table.hazard(Path::new("/mnt/a/x")).is_some() && table.hazard(Path::new("/mnt/b")).is_none());
    }

    #[test]
    fn a_units_hardening_does_not_falsify_the_table() {
        let own = "\
            50 49 8:1 / / ro - ext4 /dev/sda1 rw
51 50 8:2 / /home rw - ext4 /dev/sda2 rw
52 51 0:20 /systemd/inaccessible/dir /home ro - tmpfs tmpfs rw
53 50 8:1 /tmp/systemd-private-x/tmp /tmp rw - ext4 /dev/sda1 rw
";
        let table = MountTable::parse(own, HOST, "");
        assert_eq!(table.read_only(at(&table, "/")), None);
        assert_eq!((at(&table, "/home").source.as_str(), at(&table, "/home").hidden), ("/dev/sda2", true));
        assert_eq!(at(&table, "/tmp").point, "/");
    }

    #[test]
    fn subvolumes_are_one_disk_and_overlays_are_none() {
        let host = "\
            20 1 0:30 /@ / rw - btrfs /dev/sda2 rw
21 20 0:30 /@home /home rw - btrfs /dev/sda2 rw
22 21 0:40 / /home/ann/nas rw - nfs4 nas:/a rw
23 20 0:30 /@home/ann /srv/again rw - btrfs /dev/sda2 rw
24 20 0:41 / /run/k3s/pod/rootfs rw - overlay overlay rw
";
        let table = MountTable::parse(host, host, "");
        assert_eq!(table.inside(at(&table, "/")), ["/srv/again", "/run/k3s/pod/rootfs", "/home/ann/nas"]);
        assert!(!at(&table, "/run/k3s/pod/rootfs").is_storage());
        let ostree = "20 1 0:30 / / ro - overlay composefs ro\n";
        let table = MountTable::parse(ostree, ostree, "UUID=1 / btrfs subvol=root 0 0");
        assert_eq!(table.read_only(at(&table, "/")), Some(ReadOnly::ByDesign));
    }
}
