//! `propose_remediation` diagnoses supplied evidence alone, which also reaches states that are hard to stage.

use hearthgate_host::{HostConfig, call};
use serde_json::{Value, json};

use crate::{Down, assert_has, hypotheses};

async fn propose(kind: &str, mut evidence: Value) -> Value {
    evidence["collected_at"] = "2025-01-10T12:00:00Z".into();
    let arguments = json!({"kind": kind, "evidence_json": evidence.to_string()});
    call("propose_remediation", arguments.as_object().unwrap(), &HostConfig::default(), &Down).await.unwrap().structured
}

fn full_disk(fs_type: &str, walk: Value) -> Value {
    let usage = json!({"total_bytes": 1000, "used_bytes": 990, "available_bytes": 10, "used_percent": 99});
    json!({"filesystems": [{"mount": "/d", "fs_type": fs_type, "usage": usage}], "contents": [{"mount": "/d", "walk": walk}]})
}

#[tokio::test]
async fn commands_name_the_culprit_and_quote_it() {
    let walk = json!({"root": "/d", "bytes": 990, "files": [{"path": "/d/a b;$(x).log", "bytes": 900}]});
    let report = propose("disk", full_disk("ext4", walk)).await;
    assert_eq!(report["commands_requiring_confirmation"], json!(["truncate -s 0 '/d/a b;$(x).log'"]));
    assert_eq!(report["evidence"], json!({"supplied": true}));
}

#[tokio::test]
async fn space_that_cannot_be_seen_is_not_blamed_on_what_can() {
    let photos = json!([{"path": "/d/photos", "bytes": 50}]);
    for (fs_type, walk, expected, confidence) in [
        ("zfs", json!({"root": "/d", "bytes": 50, "folders": photos}), "held by snapshots", "medium"),
        (
            "ext4",
            json!({"root": "/d", "bytes": 50, "folders": photos, "unreadable_folders": 2}),
            "may not read",
            "medium",
        ),
        ("ext4", json!({"root": "/d", "bytes": 50, "folders": photos, "partial": true}), "99% full", "low"),
    ] {
        let report = propose("disk", full_disk(fs_type, walk)).await;
        assert_has(hypotheses(&report)[0], expected);
        assert!(!report.to_string().contains("photos") && report["confidence"] == confidence, "{report}");
    }
}

#[tokio::test]
async fn a_full_pool_is_put_down_to_its_largest_dataset() {
    let dataset = |mount: &str, source, used: u64, free: u64| {
        let usage = json!({"used_bytes": used << 30, "available_bytes": free << 20, "used_percent": 99});
        json!({"mount": mount, "source": source, "fs_type": "zfs", "usage": usage})
    };
    let filesystems = [
        dataset("/", "tank/root", 9, 90),
        dataset("/media", "tank/media", 900, 91),
        dataset("/quota", "tank/quota", 5, 0),
        dataset("/other", "other", 7, 90),
    ];
    let report = propose("disk", json!({"filesystems": filesystems})).await;
    let subjects: Vec<_> = report["hypothesis"].as_array().unwrap().iter().map(|found| &found["subject"]).collect();
    assert_eq!(subjects, ["/media", "/quota", "/other"]);
    let report = propose("disk", json!({"filesystems": filesystems[..2], "targeted": true})).await;
    assert_has(hypotheses(&report)[0], "shares its ZFS pool with /media, which takes 900 GB");
}

#[tokio::test]
async fn a_write_ahead_log_is_never_emptied() {
    let walk = json!({"root": "/d", "bytes": 990, "files": [{"path": "/d/db/000123.log", "bytes": 900}]});
    assert!(!propose("disk", full_disk("ext4", walk)).await.to_string().contains("truncate"));
}

#[tokio::test]
async fn no_engine_is_guessed_for_a_container() {
    for (engine, expected) in
        [(json!("podman"), json!(["podman restart a"])), (json!("lxc"), json!([])), (json!(null), json!([]))]
    {
        let workload = json!({"owner": {"container": "a", "engine": engine}, "usage": {"memory_bytes": 1 << 30}});
        let report = propose("memory", json!({"workloads": [workload]})).await;
        assert_eq!(report["commands_requiring_confirmation"], expected);
    }
}

#[tokio::test]
async fn evidence_of_the_largest_size_is_read() {
    let evidence = full_disk("ext4", json!(null)).to_string();
    let arguments = json!({"kind": "disk", "evidence_json": format!("{evidence:32768}")});
    assert!(
        call("propose_remediation", arguments.as_object().unwrap(), &HostConfig::default(), &Down).await.unwrap().ok
    );
}

#[tokio::test]
async fn a_restart_is_a_loop_only_until_the_unit_has_proved_itself() {
    for (since, restarts, ran_seconds, expected) in [
        ("2025-01-10T11:59:58Z", 1, 6, "is in a crash loop"),
        ("2025-01-10T11:00:00Z", 9, 7200, "is in a crash loop"),
        ("2025-01-10T11:58:00Z", 1, 900_000, "crashed 2 minutes ago and was restarted"),
        ("2025-01-10T11:58:00Z", 4, 1, "is running steadily now"),
        ("2025-01-01T00:00:00Z", 4, 600, "is running steadily now"),
    ] {
        let run = json!({"result": "exit-code", "status": 1, "ran_seconds": ran_seconds});
        let unit = json!({"name": "a.service", "active_state": "active", "since": since, "restarts": restarts, "last_run": run});
        assert_has(
            hypotheses(&propose("service", json!({"service": "a.service", "units": [unit]})).await)[0],
            expected,
        );
    }
}

#[tokio::test]
async fn an_oom_kill_that_systemd_confirms_is_certain() {
    let unit = json!({"name": "a.service", "active_state": "failed", "memory_limit_bytes": 1 << 25, "last_run": {"result": "oom-kill", "signal": 9}});
    let report = propose("service", json!({"units": [unit]})).await;
    assert_has(hypotheses(&report)[0], "it ran out of memory at its limit of 32 MB");
    assert_eq!(report["confidence"], "high");
    assert_eq!(report["commands_requiring_confirmation"][0], "systemctl set-property a.service 'MemoryMax=64M'");
}

#[tokio::test]
async fn evidence_that_is_too_large_or_not_json_is_refused_in_homelab_mcps_words() {
    for (evidence, words) in
        [(" ".repeat(32769), "invalid kind or oversized evidence"), ("{".into(), "evidence_json must be JSON")]
    {
        let arguments = json!({"kind": "disk", "evidence_json": evidence});
        let reply =
            call("propose_remediation", arguments.as_object().unwrap(), &HostConfig::default(), &Down).await.unwrap();
        assert!(!reply.ok);
        assert_has(&reply.structured["limitations"], words);
    }
}

#[tokio::test]
async fn extreme_numbers_and_circular_requirements_in_evidence_cause_no_panic() {
    let (most, end) = (u64::MAX, "9999-01-01T00:00:00Z");
    let usage = json!({"total_bytes": most, "used_bytes": most, "used_percent": 255, "inodes_used_percent": 255, "memory_bytes": most, "swap_bytes": most, "cpu_percent": most});
    let run = json!({"result": "dependency", "ran_seconds": most, "ended": end, "status": i32::MIN});
    let unit = |name, other| json!({"name": name, "active_state": "inactive", "inactive_requirements": [other], "last_run": run, "mentioned_paths": ["/m"]});
    let file = json!({"path": "/f", "bytes": most, "deleted": true, "holders": [{"pid": 2}]});
    let evidence = json!({
        "filesystems": [{"mount": "/", "usage": usage}],
        "contents": [{"mount": "/", "open_files": [file, file], "walk": {"root": "/", "bytes": most, "files": [file, file]}}],
        "units": [unit("a.service", "b.service"), unit("b.service", "a.service")],
        "jobs": [unit("a.service", "b.service")],
        "markers": [{"path": "/m", "exists": true, "modified": end}],
        "workloads": [{"usage": usage}],
        "tmpfs": [{"usage": usage}],
        "records": [{"name": "c", "state": "running", "restart_count": most, "created_at": end, "exit_code": i64::MIN}],
    });
    for kind in ["disk", "service", "backups", "memory", "cpu", "containers"] {
        assert_eq!(propose(kind, evidence.clone()).await["ok"], true, "{kind}");
    }
}
