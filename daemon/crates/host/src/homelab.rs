//! homelab-mcp's environment variables and audit format.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde_json::json;

use crate::config::{MAX_AGE_HOURS, MAX_LOG_LINES, MAX_OUTPUT_BYTES, MAX_TIMEOUT_SECONDS};
use crate::{HostConfig, allow};

impl HostConfig {
    /// Applies the `HOMELAB_*` variables among `variables`. Relative paths in them start at `working_dir`.
    ///
    /// Returns a warning for each value that was ignored: homelab-mcp started in spite of those, so we do too.
    pub fn apply_homelab_env<N: AsRef<str>, V: AsRef<str>>(
        &mut self,
        variables: impl IntoIterator<Item = (N, V)>,
        working_dir: &Path,
    ) -> Vec<String> {
        let ours = |(name, value): (N, V)| {
            Some((name.as_ref().strip_prefix("HOMELAB_")?.to_owned(), value.as_ref().trim().to_owned()))
        };
        let variables: Vec<_> = variables.into_iter().filter_map(ours).collect();
        if variables.iter().any(|(name, _)| ["ALLOWED_SERVICES", "ALLOWED_LOGS", "ALLOWED_DISKS"].contains(&&**name)) {
            self.narrow_defaults();
        }
        let apply = |(name, value): &(String, String)| {
            self.apply(name, value, working_dir).err().map(|problem| format!("HOMELAB_{name}: {problem}"))
        };
        variables.iter().filter_map(apply).collect()
    }

    /// Whoever lists what is allowed expects homelab-mcp's defaults for the rest, so that switching exposes nothing.
    fn narrow_defaults(&mut self) {
        let wide = Self::default();
        if self.services == wide.services {
            self.services = vec!["ssh.service".into()];
        }
        if self.disks == wide.disks {
            self.disks = vec!["/".into()];
        }
        if self.logs == wide.logs {
            self.logs = vec!["/var/log/syslog".into()];
        }
        if self.healthy_log_lines == wide.healthy_log_lines {
            self.healthy_log_lines = 100;
        }
    }

    fn apply(&mut self, name: &str, value: &str, working_dir: &Path) -> Result<(), String> {
        let items = || value.split(',').map(str::trim).filter(|item| !item.is_empty());
        let absolute = |item: &str| allow::normalise(&working_dir.join(item));
        let paths = || items().map(absolute).collect::<Vec<PathBuf>>();
        let path = || (!value.is_empty()).then(|| absolute(value));
        let number = |most: u64| match value.parse::<u64>() {
            Ok(number) if number > 0 => Ok(number.min(most)),
            _ => Err(format!("{value:?} is not a positive whole number, so it is ignored")),
        };
        match name {
            "ALLOWED_SERVICES" => self.services = items().map(str::to_owned).collect(),
            "ALLOWED_LOGS" => self.logs = paths(),
            "ALLOWED_DISKS" => self.disks = paths().iter().map(|path| path.display().to_string()).collect(),
            "BACKUP_MARKERS" => self.backup_markers = paths(),
            "CONFIG_FILES" => self.config_files = paths(),
            "CONFIG_MANIFEST" => self.config_manifest = path(),
            "DEPLOYMENT_MANIFEST" => self.deployment_manifest = path(),
            "ADVISORY_DB" => self.advisory_db = path(),
            "AUDIT_LOG" => self.audit_log = path(),
            "COMMAND_TIMEOUT_SECONDS" => self.command_timeout_seconds = number(MAX_TIMEOUT_SECONDS)?,
            "MAX_OUTPUT_BYTES" => self.max_output_bytes = number(MAX_OUTPUT_BYTES)? as usize,
            "DU_MAX_OUTPUT_BYTES" => self.du_max_output_bytes = number(MAX_OUTPUT_BYTES)? as usize,
            "MAX_LOG_LINES" => self.max_log_lines = number(MAX_LOG_LINES)? as usize,
            "DISK_THRESHOLD_PERCENT" => self.disk_threshold_percent = number(100)? as u8,
            "BACKUP_MAX_AGE_HOURS" => self.backup_max_age_hours = number(MAX_AGE_HOURS)?,
            "WATCH_PACKAGES" => {
                let (names, rest): (Vec<_>, Vec<_>) =
                    items().map(str::to_owned).partition(|item| allow::is_package_name(item));
                self.watch_packages = names;
                if !rest.is_empty() {
                    return Err(format!("{rest:?} are not package names, so they are ignored"));
                }
            }
            _ => return Err("no such variable, so it is ignored".into()),
        }
        Ok(())
    }
}

/// The line, with its newline, that homelab-mcp would append to its audit log for this call.
pub fn audit_line(tool: &str, ok: bool, now: Timestamp) -> String {
    let timestamp = now.strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string();
    format!("{}\n", json!({"timestamp": timestamp, "tool": tool, "ok": ok}))
}
