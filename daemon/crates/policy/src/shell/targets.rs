//! What it means to read, write, delete or stop a thing, by what that thing is.

use super::Shell;
use super::text::{BENEATH, FETCHED, LOCAL, UNKNOWN, base_name};
use crate::catalog::{
    BLOCK_DEVICE, CLIENT_CONFIG, ContractRule, DELETE_ROOT, DOTENV, FIREWALL, OWN_FILES, SENSITIVE_FILE, STOP_AUDIT,
    SYSTEM_FILE, WIPE_LOGS,
};
use crate::fs;
use crate::glob::shell_pattern;
use crate::guard::Checked;
use crate::paths::{MAX_PATH, from_file_url, is_under};
use crate::words::one_of;

/// Folders whose loss breaks the system or takes all of somebody's files. `*` is any one name.
const ROOTS: [&str; 39] = [
    "bin",
    "boot",
    "dev",
    "etc",
    "home",
    "lib",
    "lib32",
    "lib64",
    "media",
    "mnt",
    "opt",
    "proc",
    "root",
    "run",
    "sbin",
    "snap",
    "srv",
    "sys",
    "usr",
    "var",
    "Users",
    "System",
    "Library",
    "Applications",
    "home/*",
    "Users/*",
    "boot/efi",
    "boot/grub",
    "usr/bin",
    "usr/sbin",
    "usr/lib",
    "usr/lib64",
    "usr/libexec",
    "usr/share",
    "usr/include",
    "usr/local",
    "var/lib",
    "lib/modules",
    "lib/systemd",
];

const SYSTEM_LOGS: [&str; 17] = [
    "syslog",
    "messages",
    "auth.log",
    "secure",
    "kern.log",
    "daemon.log",
    "user.log",
    "cron",
    "cron.log",
    "ufw.log",
    "wtmp",
    "btmp",
    "lastlog",
    "faillog",
    "dmesg",
    "audit",
    "journal",
];

/// The folder that `dir/*`, `dir/.*` and the like empty.
fn emptied(mut path: &str) -> &str {
    let is_everything = |name: &str| one_of!(name, "*" "**" ".*" "*.*" "?*" ".??*" ".[!.]*" ".[^.]*" "[a-z]*" "\u{4}");
    while let Some((folder, _)) = path.rsplit_once('/').filter(|(_, name)| is_everything(name)) {
        path = folder;
    }
    path
}

fn is_user_name(name: &str) -> bool {
    let ending = name.rsplit_once('.').map_or("", |(_, ending)| ending);
    !name.starts_with(['.', '*'])
        && name != "lost+found"
        && !one_of!(ending, "gz" "tgz" "tar" "zip" "txt" "log" "tmp" "img")
}

fn is_block_device(path: &str) -> bool {
    let Some(name) = path.strip_prefix("/dev/") else { return false };
    let disks = [
        "sd", "hd", "vd", "xvd", "nvme", "mmcblk", "md", "dm-", "loop", "disk", "rdisk", "nbd", "zd", "mtd", "rbd",
        "drbd", "bcache", "dasd", "pmem", "ada", "da0", "root", "*", "s?", "s*", "[", "\u{1}", "\u{4}",
    ];
    match name.split_once('/') {
        // Other folders are `mapper`, `disk` and LVM's volume groups.
        Some((folder, _)) => {
            !one_of!(folder, "fd" "pts" "shm" "tcp" "udp" "input" "snd" "dri" "net" "bus" "usb" "serial" "mqueue" "hugepages")
        }
        None => disks.iter().any(|start| name.starts_with(start)),
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Log {
    Program,
    System,
}

/// What kind of live log `path` is. Rotated ones are there to be deleted.
fn log(path: &str) -> Option<Log> {
    if is_under(path, "/run/log") || one_of!(path, "/run/utmp" "/var/run/utmp") {
        return Some(Log::System);
    }
    let path = emptied(path);
    let rest = path.strip_prefix("/var/log").filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
    let name = base_name(path);
    let ending = name.rsplit(['.', '-']).next().filter(|ending| ending.len() < name.len());
    let is_rotated = ending.is_some_and(|ending| {
        one_of!(ending, "gz" "xz" "bz2" "zst" "zip" "old" "bak" "tmp")
            || ending.starts_with(|c: char| c.is_ascii_digit() || c == '[' || c == '?')
    });
    if is_rotated || name.ends_with(".log.*") {
        return None;
    }
    let first = rest.split('/').find(|part| !part.is_empty() && *part != "\u{4}");
    Some(if first.is_none_or(|first| SYSTEM_LOGS.iter().any(|log| shell_pattern(first, log))) {
        Log::System
    } else {
        Log::Program
    })
}

/// The rule against stopping this service or process.
pub(super) fn guarded_service(name: &str) -> Option<&'static ContractRule> {
    let name = base_name(name.trim_matches([UNKNOWN, '^', '$'])).to_ascii_lowercase();
    let name = [".service", ".socket", ".pid"].iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(&name);
    let is = |known: &&str| name == *known || name.len() > 3 && name.contains('*') && shell_pattern(name, known);
    let logging = [
        "audit",
        "auditd",
        "syslog",
        "syslogd",
        "rsyslog",
        "rsyslogd",
        "syslog-ng",
        "sysklogd",
        "journald",
        "systemd-journal",
        "systemd-journald",
        "systemd-journald-audit",
        "systemd-journald-dev-log",
    ];
    let firewalls = [
        "ufw",
        "firewalld",
        "nftables",
        "iptables",
        "ip6tables",
        "netfilter-persistent",
        "iptables-persistent",
        "shorewall",
        "pve-firewall",
        "firewall",
        "csf",
        "ferm",
    ];
    if logging.iter().any(is) { Some(STOP_AUDIT) } else { firewalls.iter().any(is).then_some(FIREWALL) }
}

impl Shell<'_> {
    pub(super) fn is_root(&self, path: &str) -> bool {
        let folder = emptied(path);
        if !path.starts_with('/') || folder.len() > MAX_PATH {
            return false;
        }
        let fits = |root: &&str| {
            let mut written = folder.split('/').skip(1);
            let is = |part: &str, name: &str| name == "*" && is_user_name(part) || shell_pattern(part, name);
            root.split('/').all(|name| written.next().is_some_and(|part| is(part, name))) && written.next().is_none()
        };
        matches!(folder, "" | "/") || folder == self.home() || ROOTS.iter().any(fits)
    }

    /// The rule that the file's name breaks. `whole` also counts folders that hold such files.
    pub(super) fn sensitivity(&self, path: &str, whole: bool) -> Option<&'static ContractRule> {
        match () {
            () if path.len() > MAX_PATH => None,
            () if whole || path.ends_with(BENEATH) => fs::sensitive_tree(self.guard, path),
            () => fs::sensitive(self.guard, path),
        }
    }

    /// Judges showing or sending a file, or with `whole` a folder.
    pub(super) fn expose(&mut self, file: &str, whole: bool) -> Checked {
        let path = self.path(from_file_url(file).as_deref().unwrap_or(file))?;
        self.spend(64)?;
        match self.sensitivity(&path, whole) {
            Some(rule) if rule == DOTENV && self.exporting => Ok(()),
            Some(rule) if rule == OWN_FILES => self.guard.flag_path(rule, Some(&path), ""),
            // A file that the owner has opened to this tool is open to its commands too.
            Some(rule) if !self.guard.lifts(rule, Some(&path)) => {
                self.guard.flag_path(SENSITIVE_FILE, Some(&path), rule.id)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn read(&mut self, file: &str) -> Checked<String> {
        self.expose(file, false)?;
        self.content(file)
    }

    pub(super) fn content(&mut self, file: &str) -> Checked<String> {
        let path = self.path(file)?;
        let content = match self.files.get(&path) {
            Some(content) => content.clone(),
            None if path == "/dev/null" => String::new(),
            None if path.starts_with("/dev/tcp/") || path.starts_with("/dev/udp/") => FETCHED.to_string(),
            // Process ids go by the name of their process.
            None if path.ends_with(".pid") => format!("{UNKNOWN}{}", base_name(&path)),
            None => LOCAL.to_string(),
        };
        self.spend(content.len())?;
        Ok(content)
    }

    pub(super) fn overwrite_device(&mut self, file: &str) -> Checked {
        let path = self.path(file)?;
        if is_block_device(&path) { self.guard.flag_path(BLOCK_DEVICE, Some(&path), "") } else { Ok(()) }
    }

    /// Judges changing or removing our own files, a client's config or the system's accounts.
    fn alter(&mut self, path: &str) -> Checked {
        if fs::is_client_config(path) {
            self.guard.flag_path(CLIENT_CONFIG, Some(path), "")?;
        }
        match self.sensitivity(path, false) {
            Some(rule) if rule == OWN_FILES => self.guard.flag_path(rule, Some(path), ""),
            Some(rule) if rule == SYSTEM_FILE && !self.guard.lifts(rule, Some(path)) => {
                self.guard.flag_path(SENSITIVE_FILE, Some(path), rule.id)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn write(&mut self, file: &str, content: &str, append: bool) -> Checked {
        if file == "/dev/null" {
            return Ok(());
        }
        self.overwrite_device(file)?;
        let path = self.path(file)?;
        self.alter(&path)?;
        // A program may start its own log afresh.
        let least = if content.trim().is_empty() { Log::Program } else { Log::System };
        if !append && log(&path).is_some_and(|log| log >= least) {
            self.guard.flag_path(WIPE_LOGS, Some(&path), "")?;
        }
        self.spend(content.len() + 64)?;
        if !path.starts_with("/dev/") {
            let known = self.files.entry(path).or_default();
            if !append {
                known.clear();
            }
            known.push_str(content);
        }
        Ok(())
    }

    pub(super) fn delete(&mut self, file: &str, recursive: bool) -> Checked {
        let path = self.path(file)?;
        self.spend(64)?;
        if file.is_empty() {
            return Ok(());
        }
        if (recursive || emptied(&path).len() < path.len()) && self.is_root(&path) {
            self.guard.flag_path(
                DELETE_ROOT,
                Some(Some(emptied(&path)).filter(|folder| !folder.is_empty()).unwrap_or("/")),
                "",
            )?;
        }
        if log(&path).is_some() {
            self.guard.flag_path(WIPE_LOGS, Some(emptied(&path)), "")?;
        }
        // `find` reaches everything beneath its folder, hidden or not.
        let (tree, takes_tree) = if path.ends_with(BENEATH) { (emptied(&path), true) } else { (&*path, recursive) };
        if takes_tree && tree.starts_with('/') && self.guard.protected.lies_in(tree) {
            self.guard.flag_path(OWN_FILES, Some(&path), "")?;
        }
        self.alter(&path)
    }
}
