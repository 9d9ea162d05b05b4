//! Agentic Firewall's policy.json.

use std::path::PathBuf;

use hearthgate_policy::{FirewallPolicy, Policy, PolicyConfig, Verdict};
use serde_json::json;

use crate::ruling;

const FILE: &str = r#"{
  "allow_list": ["read_file", "list_directory", "get_file_info"],
  "arg_constraints": {
    "read_file": { "path": "SANDBOX:/srv/code" },
    "list_directory": { "path": "SANDBOX:/srv/code/" }
  },
  "deny_behavior": "block_and_log"
}"#;

fn engine(text: &str) -> Policy {
    let sent = serde_json::to_string(&FirewallPolicy::parse(text).unwrap()).unwrap();
    Policy::new(&[], &PolicyConfig::default(), Some(&serde_json::from_str(&sent).unwrap()), Vec::new()).unwrap()
}

#[test]
fn it_works_as_written_and_as_windows_saves_it() {
    let commented = FILE.replace("\"get_file_info\"],", "\"get_file_info\"], // Not write_file");
    for text in [FILE.to_owned(), format!("\u{feff}{}", FILE.replace('\n', "\r\n")), commented] {
        let policy = engine(&text);
        assert_eq!(ruling(&policy, "list_directory", json!({ "path": "/srv/code" })), "allow");
        assert_eq!(ruling(&policy, "create_directory", json!({ "path": "/srv/code/a" })), "firewall.allow-list");
        assert_eq!(ruling(&policy, "read_file", json!({ "path": "/srv/code/.env" })), "fs.dotenv");
        assert_eq!(ruling(&policy, "resources/read", json!({ "uri": "note://a" })), "allow");
        for path in
            [json!("/srv/code/../../secrets.txt"), json!("/srv/code2"), json!("C:\\Windows"), json!(7), json!(null)]
        {
            assert_eq!(ruling(&policy, "read_file", json!({ "path": path })), "firewall.sandbox");
        }
        assert!(policy.always_blocks("a", "write_file", "write_file", Verdict::Allow));
        assert!(!policy.always_blocks("a", "read_file", "read_file", Verdict::Allow));
        assert_eq!(FirewallPolicy::parse(&text).unwrap().roots(), [PathBuf::from("/srv/code")]);
    }
}

#[test]
fn with_no_allow_list_only_the_constrained_tools_are_allowed() {
    let policy = engine(r#"{ "arg_constraints": { "read_file": { "path": "SANDBOX:/data" } } }"#);
    assert_eq!(ruling(&policy, "read_file", json!({ "path": "/data/a" })), "allow");
    assert_eq!(ruling(&policy, "write_file", json!({ "path": "/data/a" })), "firewall.allow-list");
}

#[test]
fn what_cannot_be_enforced_is_an_error() {
    let table = [
        ("SANDBOX:/srv/code\"", "SANDBOX:D:/Coding\"", "Linux host"),
        ("SANDBOX:/srv/code\"", "SANDBOX:code\"", "absolute"),
        ("SANDBOX:/srv/code\"", "REGEX:.*\"", "arg_constraints.read_file.path"),
        ("block_and_log", "log_only", "dry_run"),
        ("allow_list", "allowlist", "allow_list"),
    ];
    for (from, to, expected) in table {
        let error = FirewallPolicy::parse(&FILE.replace(from, to)).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
