use std::path::{Path, PathBuf};

use hearthgate_host::{HostConfig, audit_line};
use serde_json::json;

fn from_env(variables: &[(&str, &str)]) -> (HostConfig, Vec<String>) {
    let mut config = HostConfig::default();
    let variables = variables.iter().map(|(name, value)| (format!("HOMELAB_{name}"), value));
    let warnings = config.apply_homelab_env(variables.chain([("PATH".into(), &"/bin")]), Path::new("/home/me"));
    config.validate().unwrap();
    (config, warnings)
}

#[test]
fn all_sixteen_variables_apply() {
    let (config, warnings) = from_env(&[
        ("ALLOWED_SERVICES", " ssh.service, ,nginx.service "),
        ("ALLOWED_LOGS", "logs/../a.log"),
        ("ALLOWED_DISKS", "/,/srv/"),
        ("COMMAND_TIMEOUT_SECONDS", "7"),
        ("MAX_OUTPUT_BYTES", "1000"),
        ("MAX_LOG_LINES", "9"),
        ("AUDIT_LOG", "audit.jsonl"),
        ("DISK_THRESHOLD_PERCENT", "400"),
        ("DU_MAX_OUTPUT_BYTES", "500"),
        ("BACKUP_MAX_AGE_HOURS", "48"),
        ("BACKUP_MARKERS", "/b"),
        ("CONFIG_FILES", "/c,/d"),
        ("CONFIG_MANIFEST", "/m"),
        ("DEPLOYMENT_MANIFEST", "/n"),
        ("WATCH_PACKAGES", "libstdc++6"),
        ("ADVISORY_DB", "/v"),
    ]);
    let expected = json!({
        "services": ["ssh.service", "nginx.service"], "logs": ["/home/me/a.log"], "disks": ["/", "/srv"],
        "command_timeout_seconds": 7, "max_output_bytes": 1000, "max_log_lines": 9, "audit_log": "/home/me/audit.jsonl",
        "disk_threshold_percent": 100, "du_max_output_bytes": 500, "backup_max_age_hours": 48, "backup_markers": ["/b"],
        "config_files": ["/c", "/d"], "config_manifest": "/m", "deployment_manifest": "/n",
        "watch_packages": ["libstdc++6"], "advisory_db": "/v", "healthy_log_lines": 100,
    });
    assert_eq!((config, warnings), (serde_json::from_value(expected).unwrap(), Vec::new()));
}

#[test]
fn one_allow_list_narrows_the_others_and_an_empty_one_allows_nothing() {
    let (config, _) = from_env(&[("ALLOWED_DISKS", "")]);
    assert_eq!((config.disks, config.services), (vec![], vec!["ssh.service".to_owned()]));
    assert_eq!(config.logs, [PathBuf::from("/var/log/syslog")]);
    assert_eq!(from_env(&[("MAX_LOG_LINES", "5")]).0.services, ["*"]);
}

#[test]
fn bad_variables_keep_the_default_and_are_named() {
    let (config, warnings) = from_env(&[("MAX_LOG_LINES", "-1"), ("WATCH_PACKAGES", "a b"), ("TYPO", "1")]);
    assert_eq!((config, warnings.len()), (HostConfig::default(), 3));
}

#[test]
fn values_that_cannot_work_name_their_key() {
    for (key, value) in [
        ("logs", json!(["~/app.log"])),
        ("logs", json!(["/var/log/*.log"])),
        ("disks", json!(["srv"])),
        ("services", json!(["ssh,nginx"])),
        ("journals", json!(["[a"])),
        ("disk_threshold_percent", json!(0)),
    ] {
        let config: HostConfig = serde_json::from_value(json!({key: value})).unwrap();
        assert_eq!(config.validate().unwrap_err().key, key);
    }
}

#[test]
fn the_audit_line_is_homelab_mcps() {
    let line = audit_line("uptime", false, "2025-01-02T03:04:05.06Z".parse().unwrap());
    assert_eq!(line, "{\"timestamp\":\"2025-01-02T03:04:05.060000+00:00\",\"tool\":\"uptime\",\"ok\":false}\n");
}
