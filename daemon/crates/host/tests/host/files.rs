use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::{Host, assert_has, hypotheses};

fn write(folder: &Path, name: &str, contents: &str, age_hours: i64) -> PathBuf {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, contents).unwrap();
    let (now, shift) = (SystemTime::now(), Duration::from_secs(age_hours.unsigned_abs() * 3600));
    fs::File::open(&path).unwrap().set_modified(if age_hours < 0 { now + shift } else { now - shift }).unwrap();
    path
}

#[tokio::test]
async fn no_doubtful_backup_marker_passes() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    write(root, "idle/db.tar.gz", "data", 240);
    write(root, "idle/dpkg.status.1.gz", "data", 1);
    write(root, "shrunk/db-20250101.sql", &"x".repeat(5000), 25);
    write(root, "shrunk/db-20250102.sql", "x", 1);
    write(root, "good/db.tar.gz", "data", 1);
    for (marker, expected) in [
        (root.join("none/absent"), "is missing"),
        (write(root, "a/stale", "", 72), "is 3 days old, over the limit of 24 hours"),
        (write(root, "b/future", "", -48), "in the future"),
        (write(root, "idle/latest", "", 0), "db.tar.gz, is 10 days old"),
        (root.join("idle"), "db.tar.gz, is 10 days old"),
        (root.join("shrunk"), "has only 1 B"),
    ] {
        assert_has(hypotheses(&Host::with(json!({"backup_markers": [marker]})).report("backups").await)[0], expected);
    }
    let good = Host::with(json!({"backup_markers": [write(root, "good/latest", "", 1)]})).report("backups").await;
    assert_eq!((hypotheses(&good).len(), good["evidence"]["markers"][0]["age_hours"].as_f64()), (0, Some(1.0)));
    let none = Host::with(json!({})).report("backups").await;
    assert_eq!((&none["ok"], &none["confidence"]), (&json!(false), &json!("unknown")));
}

#[tokio::test]
async fn config_drift_is_named_and_a_file_without_a_hash_is_not_called_fine() {
    const ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let root = tempfile::tempdir().unwrap();
    let root = &root.path().canonicalize().unwrap();
    let [same, changed, unlisted] =
        [("same", "abc"), ("changed", "abd"), ("unlisted", "")].map(|(name, text)| write(root, name, text, 0));
    std::os::unix::fs::symlink(&same, root.join("link")).unwrap();
    let hashes = json!({same.to_str().unwrap(): ABC.to_uppercase(), changed.to_str().unwrap(): ABC});
    let manifest = write(root, "manifest", &format!("\u{feff}{hashes:#}\r\n"), 0);
    let check =
        async |files| Host::with(json!({"config_files": files, "config_manifest": manifest})).report("config").await;

    let report = check(json!([root.join("link"), changed, root.join("gone")])).await;
    let found = hypotheses(&report);
    assert!(
        found.len() == 2 && found[0].contains("changed has changed") && found[1].contains("gone is missing"),
        "{found:?}"
    );
    assert_eq!(report["evidence"]["files"][0]["expected_sha256"], ABC);
    assert_eq!(check(json!([same])).await["confidence"], "medium");
    assert_eq!(check(json!([unlisted])).await["confidence"], "unknown");
}

#[tokio::test]
async fn a_deployment_names_its_changes_and_keeps_its_secrets() {
    let root = tempfile::tempdir().unwrap();
    let check = async |text: String| {
        Host::with(json!({"deployment_manifest": write(root.path(), "m", &text, 0)})).report("deployment").await
    };
    let before =
        json!({"image": "app:1", "db_password": "canary-1", "same": 1, "empty": null, "env": {"X": "canary-2"}});
    let after = json!({"image": "app:2", "db_password": "canary-3", "same": 1, "env": ["Y=canary-4"]});
    let report = check(json!({"last_deploy": "Friday", "before": before, "after": after}).to_string()).await;
    assert_eq!(report["hypothesis"][0]["evidence"], json!({"changed_keys": ["db_password", "env", "image"]}));
    assert_has(hypotheses(&report)[0], "image (from \"app:1\" to \"app:2\")");
    assert!(!report.to_string().contains("canary"));
    for (text, reason) in
        [("{", "not JSON"), ("[]", "not a JSON object"), (r#"{"before": {}, "after": {}}"#, "last_deploy")]
    {
        let report = check(text.into()).await;
        assert_eq!(report["confidence"], "unknown");
        assert_has(&report["limitations"], reason);
    }
    let least = r#"{"last_deploy": "Friday", "before": {}, "after": {}}"#;
    assert_eq!(check(least.to_owned() + &" ".repeat(65536 - least.len())).await["ok"], true);
    assert_has(&check(" ".repeat(65537)).await["limitations"], "larger than 64 KB");
}

#[tokio::test]
async fn a_missing_or_bad_advisory_database_gives_unknown() {
    let root = tempfile::tempdir().unwrap();
    let foreign = json!({"id": "X", "affected": [{"package": {"ecosystem": "npm", "name": "bash"}}]}).to_string();
    let bad = ["", "{", "[]", "{}", "PK", &foreign]
        .into_iter()
        .enumerate()
        .map(|(n, text)| write(root.path(), &n.to_string(), text, 0));
    for database in bad.chain([root.path().join("absent"), root.path().to_owned()]) {
        let report = Host::with(json!({"advisory_db": database})).report("vulnerabilities").await;
        assert_eq!((&report["ok"], &report["confidence"]), (&json!(false), &json!("unknown")), "{database:?}");
    }
}
