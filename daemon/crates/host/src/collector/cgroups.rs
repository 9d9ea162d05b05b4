//! What a process belongs to and what that uses, on cgroup v1, v2 and the hybrid of both.

use std::collections::HashMap;
use std::os::unix::fs::DirEntryExt;
use std::path::Path;

use super::kernel::{self, value};
use crate::facts::{Owner, Usage};

const ROOT: &str = "/sys/fs/cgroup";
/// cgroup v1 writes "no limit" as a number near 2^63.
const NO_LIMIT: u64 = 1 << 60;

/// The owner that a cgroup path names, and the part of the path that is the owner's own cgroup.
pub fn owner(path: &str) -> (Owner, &str) {
    // The units inside an LXC or Incus guest must not pass for this host's.
    if let Some(rest) = ["/lxc/", "/lxc.payload.", "/lxc.payload/"].iter().find_map(|top| path.strip_prefix(top)) {
        let name = rest.split('/').next().unwrap_or_default();
        let guest = Owner { container: Some(name.to_owned()), engine: Some("lxc".into()), ..Owner::default() };
        return (guest, &path[..path.len() - rest.len() + name.len()]);
    }
    let (mut owner, mut own, mut length) = (Owner::default(), "", 0);
    for part in path.split('/').skip(1) {
        length += part.len() + 1;
        let id = part.trim_end_matches(".scope").rsplit('-').next().unwrap_or_default();
        if id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return (Owner { container: Some(id[..12].to_owned()), ..Owner::default() }, &path[..length]);
        }
        if [".service", ".scope", ".socket", ".mount", ".swap"].iter().any(|kind| part.ends_with(kind)) {
            match &owner.unit {
                None => owner.unit = Some(part.to_owned()),
                Some(unit) if unit.starts_with("user@") && owner.user_unit.is_none() => {
                    owner.user_unit = Some(part.to_owned())
                }
                Some(_) => continue,
            }
            own = &path[..length];
        }
    }
    (owner, own)
}

/// A process's owner, and the folders of that owner's cgroups.
#[derive(Default)]
pub struct Membership {
    pub owner: Owner,
    unified: Option<String>,
    v1: HashMap<String, String>,
}

/// Counters that only grow, so that their use is the difference between two readings.
#[derive(Clone, Copy, Default)]
pub struct CpuCounters {
    pub microseconds: Option<u64>,
    pub periods: u64,
    pub throttled_periods: u64,
}

impl Membership {
    pub fn of(pid: u32) -> Self {
        Self::parse(&kernel::read(format!("/proc/{pid}/cgroup")).unwrap_or_default())
    }

    /// The root of the cgroups that we can see. It has a limit when this host is itself a container.
    pub fn root() -> Self {
        let v1 = Some(format!("{ROOT}/memory")).filter(|folder| Path::new(folder).exists());
        Self {
            unified: Some(ROOT.into()),
            v1: v1.map(|folder| ("memory".into(), folder)).into_iter().collect(),
            ..Self::default()
        }
    }

    fn parse(text: &str) -> Self {
        let hierarchies: Vec<(&str, &str)> =
            text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')).collect();
        let path_in = |wanted| hierarchies.iter().find(|(name, _)| *name == wanted).map(|(_, path)| *path);
        // Either hierarchy may be there without systemd using it.
        let mut owners = [path_in("name=systemd"), path_in("")].into_iter().flatten().map(|path| owner(path).0);
        let mut membership =
            Self { owner: owners.find(|owner| *owner != Owner::default()).unwrap_or_default(), ..Self::default() };
        for (controllers, path) in &hierarchies {
            // A unit without accounting of its own is counted in its slice, whose figures are not the unit's.
            let (there, own) = owner(path);
            if own.is_empty() || there != membership.owner {
                continue;
            }
            if controllers.is_empty() {
                let mount =
                    if hierarchies.len() > 1 && Path::new(ROOT).join("unified").exists() { "/unified" } else { "" };
                membership.unified = Some(format!("{ROOT}{mount}{own}"));
            }
            for controller in controllers.split(',').filter(|name| matches!(*name, "memory" | "cpu" | "pids")) {
                membership.v1.insert(controller.to_owned(), format!("{ROOT}/{controllers}{own}"));
            }
        }
        membership
    }

    fn read(&self, controller: &str, file: &str) -> Option<String> {
        kernel::read(format!("{}/{file}", self.v1.get(controller).or(self.unified.as_ref())?)).ok()
    }

    fn number(&self, controller: &str, file: &str) -> Option<u64> {
        self.read(controller, file)?.trim().parse().ok().filter(|number| (1..NO_LIMIT).contains(number))
    }

    pub fn usage(&self) -> Option<Usage> {
        let stat = self.read("memory", "memory.stat")?;
        let sum = |keys: &[&str]| keys.iter().filter_map(|key| value(&stat, key)).sum::<u64>();
        let (memory_bytes, swap_bytes, limit, events) = match self.v1.contains_key("memory") {
            true => (
                sum(&["total_rss", "total_shmem"]),
                value(&stat, "total_swap"),
                "memory.limit_in_bytes",
                "memory.oom_control",
            ),
            false => {
                let memory = sum(&["anon", "shmem", "slab_unreclaimable", "pagetables", "sock"]);
                (memory, self.number("memory", "memory.swap.current"), "memory.max", "memory.events")
            }
        };
        let counter = |controller, file, key| value(&self.read(controller, file)?, key).filter(|count| *count > 0);
        let task_limit = counter("pids", "pids.events", "max").and_then(|_| self.number("pids", "pids.max"));
        Some(Usage {
            memory_bytes,
            shared_bytes: value(&stat, "total_shmem")
                .or(value(&stat, "shmem"))
                .filter(|shared| *shared > memory_bytes / 2),
            memory_limit_bytes: self.number("memory", limit),
            swap_bytes: swap_bytes.filter(|swap| *swap > 0),
            oom_kills: counter("memory", events, "oom_kill"),
            exhausted_task_limit: task_limit
                .filter(|limit| self.number("pids", "pids.current") >= Some(limit / 10 * 8)),
            ..Usage::default()
        })
    }

    pub fn cpu(&self) -> CpuCounters {
        let unified = self.unified.as_ref().and_then(|folder| kernel::read(format!("{folder}/cpu.stat")).ok());
        let quota = self.read("cpu", "cpu.stat").unwrap_or_default();
        CpuCounters {
            microseconds: unified.and_then(|stat| value(&stat, "usage_usec")),
            periods: value(&quota, "nr_periods").unwrap_or(0),
            throttled_periods: value(&quota, "nr_throttled").unwrap_or(0),
        }
    }
}

/// The most memory that a top-level slice has held, which outlives the cgroups of its units.
pub fn slice_peak(slice: &str) -> Option<u64> {
    kernel::number(format!("{ROOT}/memory/{slice}/memory.max_usage_in_bytes"))
        .or_else(|| kernel::number(format!("{ROOT}/{slice}/memory.peak")))
}

/// The owner of each cgroup v2 id, which is the inode of its folder.
pub fn owners_by_id() -> HashMap<u64, Owner> {
    let hybrid = format!("{ROOT}/unified");
    let root = if Path::new(&hybrid).exists() { hybrid.as_str() } else { ROOT };
    let (mut owners, mut folders) = (HashMap::new(), vec![String::new()]);
    while let Some(folder) = folders.pop() {
        let entries = std::fs::read_dir(format!("{root}{folder}")).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            let path = format!("{folder}/{}", entry.file_name().to_string_lossy());
            owners.insert(entry.ino(), owner(&path).0);
            folders.push(path);
        }
    }
    owners
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owners_are_read_from_every_layout() {
        let id = "0123456789ab".repeat(6)[..64].to_owned();
        let cases = [
            ("/system.slice/system-getty.slice/getty@tty1.service/sub".to_owned(), Some("getty@tty1.service")),
            (format!("/system.slice/docker-{id}.scope"), Some("container 0123456789ab")),
            (format!("/docker/{id}/system.slice/inner.service"), Some("container 0123456789ab")),
            (
                format!("/user.slice/user@1000.service/user.slice/libpod-{id}.scope/container"),
                Some("container 0123456789ab"),
            ),
            (
                "/user.slice/user@1000.service/app.slice/sync.service".into(),
                Some("sync.service (under user@1000.service)"),
            ),
            ("/lxc/101/ns/system.slice/nginx.service".into(), Some("LXC container 101")),
            (format!("/lxc.payload.web/system.slice/docker-{id}.scope"), Some("LXC container web")),
            ("/".into(), None),
        ];
        for (path, expected) in cases {
            assert_eq!(owner(&path).0.name().as_deref(), expected, "{path}");
        }
    }

    #[test]
    fn usage_on_cgroup_v2_leaves_out_the_page_cache() {
        let folder = tempfile::tempdir().unwrap();
        let files = [
            ("stat", "anon 100\nfile 9000\nshmem 20\nanon_thp 7\n"),
            ("max", "max\n"),
            ("events", "oom 5\noom_kill 2\n"),
        ];
        for (name, text) in files {
            std::fs::write(folder.path().join(format!("memory.{name}")), text).unwrap();
        }
        let membership = Membership { unified: Some(folder.path().display().to_string()), ..Membership::default() };
        assert_eq!(membership.usage(), Some(Usage { memory_bytes: 120, oom_kills: Some(2), ..Usage::default() }));
    }
}
