//! The `[host]` table.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::allow::{self, normalise};

/// What the host tools may look at, and their limits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostConfig {
    /// Units whose state may be read, with the last lines of one that is failing. Names or globs.
    pub services: Vec<String>,
    /// The same for containers.
    pub containers: Vec<String>,
    /// `"*"`, or the exact paths whose filesystems may be measured.
    pub disks: Vec<String>,
    /// Units and containers whose logs may be searched freely. `"kernel"` is the kernel's log.
    pub journals: Vec<String>,
    /// Files that may be tailed.
    pub logs: Vec<PathBuf>,
    /// Certificate files, or folders of them.
    pub certificates: Vec<PathBuf>,
    /// Files that a backup touches, or folders that it writes to.
    pub backup_markers: Vec<PathBuf>,
    pub config_files: Vec<PathBuf>,
    pub config_manifest: Option<PathBuf>,
    pub deployment_manifest: Option<PathBuf>,
    /// Packages to hold against `advisory_db`. Empty means every installed package.
    pub watch_packages: Vec<String>,
    pub advisory_db: Option<PathBuf>,
    /// Where to append one line a call, in homelab-mcp's format.
    pub audit_log: Option<PathBuf>,
    /// Docker or Podman API sockets. Empty means the usual places.
    pub container_sockets: Vec<PathBuf>,
    pub command_timeout_seconds: u64,
    pub max_output_bytes: usize,
    pub du_max_output_bytes: usize,
    pub max_log_lines: usize,
    /// Journal lines that a report shows of a healthy unit outside `journals`.
    pub healthy_log_lines: usize,
    pub disk_threshold_percent: u8,
    pub backup_max_age_hours: u64,
    pub certificate_warning_days: u64,
}

impl Default for HostConfig {
    fn default() -> Self {
        let everything = || vec!["*".to_owned()];
        Self {
            services: everything(),
            containers: everything(),
            disks: everything(),
            journals: Vec::new(),
            logs: Vec::new(),
            certificates: Vec::new(),
            backup_markers: Vec::new(),
            config_files: Vec::new(),
            config_manifest: None,
            deployment_manifest: None,
            watch_packages: Vec::new(),
            advisory_db: None,
            audit_log: None,
            container_sockets: Vec::new(),
            command_timeout_seconds: 5,
            max_output_bytes: 16384,
            du_max_output_bytes: 16384,
            max_log_lines: 200,
            healthy_log_lines: 0,
            disk_threshold_percent: 85,
            backup_max_age_hours: 24,
            certificate_warning_days: 14,
        }
    }
}

/// A value in `[host]` that cannot work.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("host.{key}: {problem}")]
pub struct ConfigError {
    pub key: &'static str,
    pub problem: String,
}

pub(crate) const MAX_TIMEOUT_SECONDS: u64 = 600;
pub(crate) const MAX_OUTPUT_BYTES: u64 = 4 << 20;
pub(crate) const MAX_LOG_LINES: u64 = 100_000;
pub(crate) const MAX_AGE_HOURS: u64 = 1_000_000;

impl HostConfig {
    /// Rejects what deserialising cannot: relative paths, broken globs and numbers out of range.
    pub fn validate(&self) -> Result<(), ConfigError> {
        let fail = |key, problem| Err(ConfigError { key, problem });
        for (key, patterns) in
            [("services", &self.services), ("containers", &self.containers), ("journals", &self.journals)]
        {
            for pattern in patterns {
                if let Err(problem) = allow::check_pattern(pattern) {
                    return fail(key, format!("{pattern:?} can never match: {problem}"));
                }
            }
        }
        if let Some(disk) = self.disks.iter().find(|disk| *disk != "*" && !is_exact_path(Path::new(disk))) {
            return fail("disks", format!("{disk:?} must be \"*\" or one absolute path, such as \"/srv/data\""));
        }
        let others = [("audit_log", self.audit_log.as_slice()), ("container_sockets", &self.container_sockets)];
        for (key, paths) in self.file_lists().into_iter().chain(others) {
            if let Some(path) = paths.iter().find(|path| !is_exact_path(path)) {
                return fail(key, format!("{path:?} must be an absolute path, written out without ~ or wildcards"));
            }
        }
        if let Some(name) = self.watch_packages.iter().find(|name| !allow::is_package_name(name)) {
            return fail("watch_packages", format!("{name:?} is not a package name"));
        }
        for (key, value, least, most) in [
            ("command_timeout_seconds", self.command_timeout_seconds, 1, MAX_TIMEOUT_SECONDS),
            ("max_output_bytes", self.max_output_bytes as u64, 1, MAX_OUTPUT_BYTES),
            ("du_max_output_bytes", self.du_max_output_bytes as u64, 1, MAX_OUTPUT_BYTES),
            ("max_log_lines", self.max_log_lines as u64, 1, MAX_LOG_LINES),
            ("healthy_log_lines", self.healthy_log_lines as u64, 0, MAX_LOG_LINES),
            ("disk_threshold_percent", self.disk_threshold_percent.into(), 1, 100),
            ("backup_max_age_hours", self.backup_max_age_hours, 1, MAX_AGE_HOURS),
            ("certificate_warning_days", self.certificate_warning_days, 0, 3650),
        ] {
            if !(least..=most).contains(&value) {
                return fail(key, format!("{value} is outside {least} to {most}"));
            }
        }
        Ok(())
    }

    /// Every configured file. The collector asks for one by its index here, and never by its path.
    pub fn files(&self) -> Vec<PathBuf> {
        self.file_lists().into_iter().flat_map(|(_, paths)| paths).cloned().collect()
    }

    fn file_lists(&self) -> [(&'static str, &[PathBuf]); 7] {
        [
            ("logs", &self.logs),
            ("certificates", &self.certificates),
            ("backup_markers", &self.backup_markers),
            ("config_files", &self.config_files),
            ("config_manifest", self.config_manifest.as_slice()),
            ("deployment_manifest", self.deployment_manifest.as_slice()),
            ("advisory_db", self.advisory_db.as_slice()),
        ]
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_secs(self.command_timeout_seconds)
    }

    pub(crate) fn allows_every_disk(&self) -> bool {
        self.disks.iter().any(|disk| disk == "*")
    }

    pub(crate) fn allows_disk(&self, path: &str) -> bool {
        let path = normalise(Path::new(path));
        self.allows_every_disk() || self.disks.iter().any(|disk| normalise(Path::new(disk)) == path)
    }

    /// The position in `logs` of the file that `path` spells.
    pub(crate) fn log_index(&self, path: &str) -> Option<usize> {
        let path = normalise(Path::new(path));
        self.logs.iter().position(|log| normalise(log) == path)
    }
}

fn is_exact_path(path: &Path) -> bool {
    path.is_absolute() && !path.as_os_str().as_encoded_bytes().iter().any(|byte| matches!(byte, b'*' | 0))
}
