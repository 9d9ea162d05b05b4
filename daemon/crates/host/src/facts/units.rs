//! systemd units and their logs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Flag, Usage};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Which {
    /// One unit, with the units it waits for or starts. `log_lines` are wanted even if it is healthy.
    Named { name: String, log_lines: usize },
    /// Those that have failed, restarted, stalled or lost a dependency.
    Troubled,
    /// Timers, what they start, failed services, and services named like a backup. Finding `disabled` timers is slow.
    Jobs { disabled: bool },
    /// Socket units that are listening.
    Sockets,
}

records! {
    pub struct Units {
        pub units: Vec<Unit>,
        /// How many allowed units were looked at.
        pub checked: u64,
        /// What could not be read.
        pub gaps: Vec<String>,
    }

    pub struct Unit {
        pub name: String,
        pub load_state: String,
        pub active_state: String,
        pub sub_state: String,
        pub unit_file_state: Option<String>,
        pub file: Option<String>,
        pub load_error: Option<String>,
        pub result: Option<String>,
        /// When it entered this state.
        pub since: Option<Timestamp>,
        pub service_type: Option<String>,
        /// Never its arguments, which may hold secrets.
        pub program: Option<String>,
        pub user: Option<String>,
        pub main_pid: Option<u32>,
        /// The kernel's letter for the main process, where that is T (stopped) or D (waiting on I/O).
        pub main_process_state: Option<char>,
        pub restarts: Option<u32>,
        pub memory_limit_bytes: Option<u64>,
        pub usage: Option<Usage>,
        /// The unit file changed after systemd read it.
        pub needs_reload: Flag,
        pub reload_failed: Flag,
        /// A start job is queued.
        pub waiting: Flag,
        pub failed_condition: Option<String>,
        /// Hard dependencies that are not active.
        pub inactive_requirements: Vec<String>,
        pub triggers: Vec<String>,
        pub triggered_by: Vec<String>,
        /// When a timer last fired.
        pub last_fired: Option<Timestamp>,
        /// How its last finished run ended.
        pub last_run: Option<Run>,
        /// What is wrong with the users, files and folders that it is set up with.
        pub obstacles: Vec<Obstacle>,
        /// Numbers in its command line and environment that could be ports. Dropped before a reply.
        pub possible_ports: Vec<u16>,
        /// Absolute paths in its command line. Dropped before a reply.
        pub mentioned_paths: Vec<String>,
        /// When its recent runs that failed began and ended.
        pub failed_runs: Vec<(Timestamp, Timestamp)>,
        /// The last few lines of a run that failed.
        pub log: Vec<String>,
        /// Its latest lines, where the owner lets them be read.
        pub journal: Vec<String>,
    }

    pub struct Run {
        pub ended: Option<Timestamp>,
        pub ran_seconds: Option<u64>,
        /// systemd's word, such as `exit-code`, `timeout` or `success`, or a job's, such as `dependency`.
        pub result: String,
        /// Such as `ExecStartPre`, where it was not `ExecStart` that failed.
        pub step: Option<String>,
        pub status: Option<i32>,
        pub signal: Option<i32>,
        pub last_words: Option<LastWords>,
        /// What systemd said about it, beyond the routine.
        pub remarks: Vec<String>,
        pub start_limit_hit: Flag,
        /// Someone stopped it or sent the signal through systemd.
        pub on_request: Flag,
        /// The setting behind a timeout or another limit that it ran into, such as `WatchdogSec=5`.
        pub limit: Option<String>,
        pub oom: Option<Oom>,
    }

    /// What a program wrote before it ended.
    pub struct LastWords {
        /// The line most likely to give the reason.
        pub cause: String,
        /// It reads like an error, and is not merely the last line.
        pub is_error: Flag,
        /// Its last line, where that is another and may matter too.
        pub then: Option<String>,
    }

    pub struct Search {
        /// A unit or a container.
        pub source: Option<String>,
        pub since: Option<Timestamp>,
        pub until: Option<Timestamp>,
        pub priority: Option<u8>,
        /// In lower case.
        pub text: String,
        pub lines: usize,
    }

    pub struct Log {
        /// Oldest first.
        pub entries: Vec<LogEntry>,
        /// Why older matches may exist.
        pub left_out: Option<String>,
    }

    pub struct LogEntry {
        pub time: Timestamp,
        pub source: Option<String>,
        pub priority: Option<u8>,
        pub text: String,
    }
}

/// What is known about the OOM killer's part in a SIGKILL.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Oom {
    /// The kernel logged killing it at its cgroup's limit.
    AtOwnLimit,
    /// The kernel logged killing it for the sake of the whole host.
    HostWide,
    Possible,
    RuledOut,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    NoUser(String),
    NoGroup(String),
    /// `setting` is the one that names the path, such as `WorkingDirectory`.
    Missing {
        setting: String,
        path: String,
    },
    /// The program exists, and yet the kernel finds no such file.
    NoInterpreter(String),
    NotExecutable {
        path: String,
        mode: String,
    },
    /// The path, or the folder on the way to it, that the unit's user may not use.
    Forbidden {
        path: String,
        mode: String,
        owner: String,
    },
}

impl Unit {
    pub fn is_active(&self) -> bool {
        matches!(self.active_state.as_str(), "active" | "reloading")
    }

    pub fn is_failed(&self) -> bool {
        self.active_state == "failed"
    }

    pub fn awaits_restart(&self) -> bool {
        self.sub_state.starts_with("auto-restart")
    }
}

/// Whether a unit's or a folder's name says that it is about backups.
pub fn is_backup_name(name: &str) -> bool {
    let words =
        ["backup", "borg", "restic", "rsnapshot", "duplic", "kopia", "sanoid", "syncoid", "btrbk", "vzdump", "pg_dump"];
    let name = name.to_lowercase();
    !name.starts_with("dpkg-db-backup") && words.iter().any(|word| name.contains(word))
}

impl Run {
    /// By SIGKILL that nobody is known to have asked for. A shell reports that of its child as status 137.
    pub fn was_killed(&self) -> bool {
        let by_signal = self.signal == Some(9) || self.status == Some(137);
        self.result == "oom-kill" || (by_signal && !self.on_request && !matches!(&*self.result, "timeout" | "watchdog"))
    }
}
