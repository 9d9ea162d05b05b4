use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, symlink};

use hearthgate_host::*;
use serde_json::{Value, json};

use crate::{Down, Host, assert_has};

fn example(tool: &str) -> Value {
    match tool {
        "incident_report" | "evidence_snapshot" => json!({"kind": "memory"}),
        "propose_remediation" => json!({"kind": "memory", "evidence_json": "{}"}),
        "service_status" => json!({"service": "hearthgate-test-a"}),
        "container_logs" => json!({"container": "hearthgate-test-a"}),
        "tail_logs" => json!({"path": "/etc/passwd"}),
        _ => json!({}),
    }
}

#[tokio::test]
async fn every_tool_answers_within_its_schema_and_the_list_is_small() {
    let host = Host::with(json!({"logs": ["/etc/passwd"], "journals": ["hearthgate-test-a"], "disks": ["/dev"]}));
    let mut size = 0;
    for tool in tools() {
        size +=
            json!([tool.name, tool.title, tool.description, tool.input_schema, tool.output_schema]).to_string().len();
        let reply = host.call(tool.name, example(tool.name)).await;
        assert!(!reply.text.is_empty() && reply.structured["ok"] == reply.ok && reply.refusal.is_none(), "{reply:?}");
        for (key, schema) in tool.output_schema["properties"].as_object().unwrap() {
            let Some(value) = reply.structured.get(key) else { continue };
            let fits = match schema["type"].as_str().unwrap() {
                "string" => value.is_string(),
                "integer" => value.is_u64(),
                "number" => value.is_number(),
                "boolean" => value.is_boolean(),
                "array" => value.is_array(),
                _ => value.is_object(),
            };
            assert!(fits, "{}.{key} is {value}", tool.name);
        }
    }
    assert!(size < 14_000, "{size}");
}

#[tokio::test]
async fn with_the_roles_down_nothing_reads_as_fine() {
    let config = HostConfig { logs: vec!["/etc/passwd".into()], journals: vec!["*".into()], ..HostConfig::default() };
    for tool in tools().iter().filter(|tool| tool.name != "health") {
        let reply = call(tool.name, example(tool.name).as_object().unwrap(), &config, &Down).await.unwrap();
        assert!(!reply.ok && reply.is_error && reply.structured["error"].is_string(), "{}", tool.name);
        assert_has(&reply.text, "is down");
    }
}

#[tokio::test]
async fn bad_arguments_are_named() {
    let host = Host::with(json!({"services": ["*"], "journals": ["*"]}));
    for (tool, arguments, message) in [
        ("uptime", json!({"x": 1}), "unknown field `x`"),
        ("tail_logs", json!({}), "missing field `path`"),
        ("tail_logs", json!({"path": "/a", "lines": "ten"}), "lines: invalid type"),
        ("disk_usage", json!({"path": "srv"}), "absolute path"),
        ("service_status", json!({"service": "a b; c"}), "one unit's name"),
        ("search_journal", json!({"unit": "ssh*"}), "one unit's name"),
        ("search_journal", json!({"since": "2025-01-01 10:00"}), "with its offset"),
        ("search_journal", json!({"priority": "loud"}), "priority: expected"),
        ("container_logs", json!({"container": "../images"}), "one container's name"),
        ("listening_ports", json!({"port": 70000}), "port: invalid value"),
    ] {
        assert_has(host.try_call(tool, arguments).await.unwrap_err(), message);
    }
    let unknown = host.call("evidence_snapshot", json!({"kind": "weather"})).await;
    assert!(!unknown.ok);
    assert_has(&unknown.structured["limitations"], "unsupported incident kind");
}

#[tokio::test]
async fn a_refusal_is_the_same_whatever_exists() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| format!("{}/{name}", folder.path().display());
    fs::write(at("listed"), "hello\n").unwrap();
    fs::write(at("other"), "private\n").unwrap();
    symlink(at("other"), at("link")).unwrap();
    let host = Host::with(json!({"logs": [at("listed")], "disks": [at("listed")], "containers": ["web"]}));
    for tool in ["tail_logs", "disk_usage"] {
        let absent = host.call(tool, json!({"path": at("absent")})).await;
        assert_eq!(absent.refusal.as_ref().unwrap().argument, "path");
        for path in [at("other"), at("link"), at("listed/../other"), at("listed2"), at(""), "listed".into()] {
            assert_eq!(host.call(tool, json!({"path": path})).await, absent);
        }
        assert!(host.call(tool, json!({"path": at("absent/..//./listed")})).await.ok);
    }
    for (tool, arguments, rule) in [
        ("service_status", json!({"service": "ssh"}), "host.services"),
        ("incident_report", json!({"kind": "service", "service": "ssh"}), "host.services"),
        ("evidence_snapshot", json!({"kind": "containers", "container": "db"}), "host.containers"),
        ("propose_remediation", json!({"kind": "disk", "evidence_json": "{\"path\": \"/etc\"}"}), "host.disks"),
        ("search_journal", json!({}), "host.journals"),
        ("container_logs", json!({"container": "web"}), "host.journals"),
    ] {
        let reply = host.call(tool, arguments).await;
        assert_eq!((reply.ok, reply.refusal.unwrap().rule_id), (false, rule));
    }
}

#[tokio::test]
async fn a_tail_keeps_the_newest_lines_of_any_file_and_never_hangs() {
    let folder = tempfile::tempdir().unwrap();
    let [huge, fifo, odd] = ["huge", "fifo", "odd"].map(|name| folder.path().join(name));
    let lines: String = (0..300).map(|number| format!("line {number:03}\n")).collect();
    fs::File::create(&huge).unwrap().write_all_at(lines.as_bytes(), 10 << 30).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RWXU).unwrap();
    fs::write(&odd, b"\x1b[31mred\x1b[0m \xff\x1b]0;title\x07\rend").unwrap();
    let host = Host::with(json!({"logs": [huge, fifo, odd, "/dev/zero"], "max_output_bytes": 90}));

    let tail = host.call("tail_logs", json!({"path": huge, "lines": 1_000_000})).await.structured;
    assert_eq!((&tail["lines"][0], &tail["lines"][9]), (&json!("line 290"), &json!("line 299")));
    assert_has(&tail["left_out"], "190 older lines");
    assert_eq!(host.call("tail_logs", json!({"path": huge, "lines": -5})).await.text, "line 299");
    assert_eq!(host.call("tail_logs", json!({"path": odd})).await.text, "red \u{fffd}\\u{1b}]0;title\\u{7}\\rend");
    for path in [fifo, "/dev/zero".into()] {
        assert_has(host.call("tail_logs", json!({"path": path})).await.text, "not a regular file");
    }
}

#[tokio::test]
async fn a_tail_reaches_four_megabytes_back() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let host = Host::with(json!({"logs": [log.path()]}));
    for (back, lines) in [((4 << 20) - 1, 2), (4 << 20, 1)] {
        fs::write(&log, format!("older\n{}\nend\n", ".".repeat(back - 5))).unwrap();
        let tail = host.call("tail_logs", json!({"path": log.path(), "lines": 2})).await;
        assert_eq!(
            (tail.structured["lines"].as_array().unwrap().len(), tail.text.contains("4 MB")),
            (lines, lines == 1)
        );
    }
}

#[tokio::test]
async fn the_walk_counts_allocated_space_once_and_marks_a_partial_answer() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    for name in ["a/b/c", "many", "mounted"] {
        fs::create_dir_all(at(name)).unwrap();
    }
    let noise: Vec<u8> = (0..1u32 << 18).flat_map(|n| n.wrapping_mul(2_654_435_761).to_le_bytes()).collect();
    fs::write(at("a/b/c/real"), &noise).unwrap();
    fs::write(at("mounted/theirs"), &noise).unwrap();
    fs::hard_link(at("a/b/c/real"), at("a/b/c/again")).unwrap();
    fs::File::create(at("sparse")).unwrap().set_len(1 << 34).unwrap();
    symlink("/usr", at("link")).unwrap();
    (0..5000).for_each(|number| fs::write(at(&format!("many/{number}")), "").unwrap());
    let host = Host::with(json!({}));
    let walk = async |budget_ms| {
        let (root, mounts) = (folder.path().display().to_string(), vec![at("mounted").display().to_string()]);
        let ProbeFacts::Walk(walk) = host.probe.answer(ProbeQuery::Walk { root, mounts, budget_ms }).await else {
            unreachable!()
        };
        walk.unwrap()
    };
    let whole = walk(5000).await;
    let counted = ["", "a", "a/b", "a/b/c", "a/b/c/real", "many", "sparse", "link"];
    assert_eq!(
        whole.bytes,
        counted.map(|name| at(name).symlink_metadata().unwrap().blocks() * 512).iter().sum::<u64>()
    );
    assert_eq!((whole.entries, whole.partial, whole.files.len()), (5007, false, 1));
    assert!(whole.folders[0].path.ends_with("a/b/c"));
    assert!(walk(0).await.partial);
}

#[tokio::test]
async fn a_port_is_traced_to_its_process() {
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let host = Host::with(json!({"services": ["*"]}));
    let found = host.call("listening_ports", json!({"port": socket.local_addr().unwrap().port()})).await.structured;
    assert_eq!(found["listeners"][0]["holder"]["pid"], std::process::id());
    assert_eq!(found["listeners"][0]["address"], "127.0.0.1");
    let blind = Host { probe_is_down: true, ..host };
    let found = blind.call("listening_ports", json!({"port": socket.local_addr().unwrap().port()})).await;
    assert_has(&found.structured["limitations"], "holders could not be checked");
}

#[tokio::test]
async fn a_mount_that_only_the_probe_can_measure_names_the_probes_failure() {
    struct Closed;

    impl Sources for Closed {
        async fn collector(&self, _: CollectorQuery) -> Result<CollectorFacts, String> {
            let (mount, unreadable) = ("/closed".into(), Some(facts::Unreadable::Denied));
            Ok(CollectorFacts::Filesystems(Ok(vec![facts::Filesystem { mount, unreadable, ..Default::default() }])))
        }

        async fn probe(&self, query: ProbeQuery) -> Result<ProbeFacts, String> {
            Down.probe(query).await
        }

        async fn containers(&self, query: ContainersQuery) -> Result<ContainersFacts, String> {
            Down.containers(query).await
        }

        async fn gateway(&self) -> GatewayHealth {
            GatewayHealth::default()
        }
    }

    let arguments = json!({"kind": "disk"});
    let report = call("incident_report", arguments.as_object().unwrap(), &HostConfig::default(), &Closed).await;
    assert_has(report.unwrap().structured, "/closed could not be measured: the probe is down");
}
