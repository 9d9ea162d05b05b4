use std::fs::File;
use std::time::Duration;

use hearthgate_ledger::*;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::support::*;

async fn export(site: &Site, format: Format) -> String {
    let mut out = Vec::new();
    site.ledger().await.export(&Filter::default(), format, &mut out).await.unwrap();
    String::from_utf8(out).unwrap()
}

async fn site_with(decisions: impl IntoIterator<Item = Decision>) -> Site {
    let site = Site::new();
    let service = site.start();
    decisions.into_iter().for_each(|decision| record_call(&service, decision));
    service.close().await;
    site
}

/// RFC 6986 prints messages and hashes as numbers, so their bytes are in reverse.
#[test]
fn streebog_gives_the_hashes_of_rfc_6986() {
    let reversed = |digits: &str| hex::decode(digits).unwrap().into_iter().rev().collect::<Vec<u8>>();
    for (message, hash) in [
        (
            "323130393837363534333231303938373635343332313039383736353433323130\
             393837363534333231303938373635343332313039383736353433323130",
            "00557be5e584fd52a449b16b0251d05d27f94ab76cbaa6da890b59d8ef1e159d",
        ),
        (
            "fbe2e5f0eee3c820fbeafaebef20fffbf0e1e0f0f520e0ed20e8ece0ebe5f0f2f120fff0\
             eeec20f120faf2fee5e2202ce8f6f3ede220e8e6eee1e8f0f2d1202ce8f0f2e5e220e5d1",
            "508f7e553c06501d749a66fc28c6cac0b005746d97537fa85d9e40904efed29d",
        ),
    ] {
        assert_eq!(HashAlgorithm::Streebog256.hex(&[&reversed(message)]), hex::encode(reversed(hash)));
    }
}

#[test]
fn only_large_arguments_are_cut() {
    let kept = |value: &Value| {
        let args = Args::of(value);
        (serde_json::from_str::<Value>(args.json.get()).unwrap(), args.cut)
    };
    let several = json!({ "a": "x".repeat(3000), "b": "y".repeat(3000) });
    assert_eq!(kept(&several), (several, false));

    let content = format!("a{}", "é".repeat(5000));
    let sha256 = HashAlgorithm::Sha256.hex(&[content.as_bytes()]);
    let summary = json!({ "start": &content[..255], "size": 10_001, "sha256": sha256 });
    assert_eq!(kept(&json!({ "content": content, "path": "/a" })), (json!({ "content": summary, "path": "/a" }), true));

    let mut padded: Value = (0..5).map(|number| (format!("pad{number}"), "x".repeat(3500 + number))).collect();
    padded["target"] = "the name".into();
    let (row, cut) = kept(&padded);
    assert_eq!(
        (&row["target"], &row["pad3"], &row["pad4"]["size"], cut),
        (&padded["target"], &padded["pad3"], &json!(3504), true)
    );

    let many: Value = (0..10_000).map(|number| (format!("k{number}"), json!(number))).collect();
    for whole in [many, json!(vec![1; 10_000]), json!({ "k".repeat(100_000): 1 })] {
        let (summary, cut) = kept(&whole);
        assert_eq!((&summary["size"], cut), (&json!(whole.to_string().len()), true));
    }
}

#[tokio::test]
async fn the_text_export_is_agentic_firewalls() {
    let args = Args::of(&json!({ "path": "D:/a, \"b\\", "lines": [1, 2] }));
    let allowed = Decision { args: args.clone(), ..decision(CallId(1), "a", "list_directory", Verdict::Allow) };
    let reason = Some("Tool 'rm' is not in allow_list".into());
    let site = site_with([allowed, Decision { args, reason, ..decision(CallId(2), "a", "rm", Verdict::Block) }]).await;
    let expected = r#"[ALLOWED] Tool: list_directory | Args: {"path": "D:/a, \"b\\", "lines": [1, 2]}
[BLOCKED] Tool 'rm' is not in allow_list | Tool: rm | Args: {"path": "D:/a, \"b\\", "lines": [1, 2]}
"#;
    assert_eq!(export(&site, Format::Text).await, expected);
}

#[tokio::test]
async fn what_an_agent_wrote_stays_text_in_every_export() {
    let tools =
        ["=cmd|' /C calc'!A0", " @SUM(1,2)", "a\n[ALLOWED] Tool: b", "\u{1b}[2J\u{9b}\u{202e}\u{e0041}", "x;=1\""];
    let pretty =
        RawValue::from_string("{\r\n\t\"n\": 1.10,\n \"big\": 123456789012345678901234567890}".into()).unwrap();
    let args = Args { json: pretty, cut: false };
    let call = |(tool, id)| Decision { args: args.clone(), ..decision(CallId(id), "a", tool, Verdict::Allow) };
    let site = site_with(tools.into_iter().zip(1..).map(call)).await;

    for format in [Format::Jsonl, Format::Csv, Format::Text] {
        let text = export(&site, format).await;
        assert_eq!(text.lines().count(), tools.len() + usize::from(format == Format::Csv));
        assert!(text.lines().all(|line| line.bytes().all(|byte| (b' '..=b'~').contains(&byte))), "{text}");
    }
    for (line, tool) in export(&site, Format::Jsonl).await.lines().zip(tools) {
        let record: Value = serde_json::from_str(line).unwrap();
        assert_eq!(record["tool"], tool);
        assert_eq!(record["args"].to_string(), r#"{"n":1.10,"big":123456789012345678901234567890}"#);
        assert!(["agent", "verdict", "rule_id", "outcome"].iter().all(|key| record.get(key).is_some()));
    }
    let csv = export(&site, Format::Csv).await;
    for cell in [",'=cmd|' /C calc'!A0,", ",\"' @SUM(1,2)\",", ",\"x;=1\"\"\","] {
        assert!(csv.contains(cell), "{cell} in {csv}");
    }
    assert_eq!(site.chain().await.lines().count(), 13);
}

#[tokio::test]
async fn the_mirror_gets_this_instances_rows_as_the_chain_has_them() {
    let site = Site::new();
    let path = site.0.path().join("mirror.jsonl");
    let mirror = File::options().append(true).create(true).open(&path).unwrap();
    let service = Service::start(&site.state(), &site.runtime(), LedgerConfig::default(), Some(mirror));
    record_call(&service, decision(CallId(1), "claude-code", "query", Verdict::Allow));
    service.close().await;
    assert_eq!(std::fs::read_to_string(&path).unwrap(), site.chain().await);

    site.fill(2).await;
    let compare = async || compare_mirror(&site.state(), &path).await.unwrap().map(|found| (found.status, found.row));
    assert_eq!(compare().await, None);
    site.sql("DELETE FROM chain WHERE seq > 4").await;
    assert_eq!(compare().await, Some((Finding::Truncated, Some(5))));
    site.sql("UPDATE chain SET body = replace(body, 'query', 'other')").await;
    assert_eq!(compare().await, Some((Finding::Altered, Some(3))));
}

#[tokio::test]
async fn checkpoints_are_found_as_people_save_them() {
    let site = site_with([]).await;
    let checkpoint = site.trust().await.checkpoints.remove(0);
    let pretty = serde_json::to_string_pretty(&checkpoint).unwrap().replace('\n', "\r\n");
    assert_eq!(Checkpoint::find_all(&format!("\u{feff}{pretty}\r\n")).unwrap(), std::slice::from_ref(&checkpoint));
    let line = format!("Jan 02 10:00:00 nas hearthgate[7]: ledger checkpoint {checkpoint}\nother {{text}} {{\n");
    assert_eq!(Checkpoint::find_all(&line.repeat(2)).unwrap().len(), 2);
    assert!(Checkpoint::find_all(&format!("{line}{}", line.replace("\"size\"", "\"sise\""))).is_err());
}

#[test]
fn the_config_takes_what_people_write_and_refuses_what_is_unclear() {
    let parse = |value| serde_json::from_value::<LedgerConfig>(value);
    let config = parse(json!({ "hash": "Streebog-256", "retention": " 90 Days " })).unwrap();
    assert_eq!(
        (config.hash, config.retention),
        (HashAlgorithm::Streebog256, Some(Period(Duration::from_secs(7_776_000))))
    );
    assert_eq!(parse(serde_json::to_value(&config).unwrap()).unwrap(), config);
    assert_eq!("1 year".parse(), Ok(Period(Duration::from_secs(366 * 86_400))));
    for retention in [json!(90), json!("90"), json!("0d"), json!("-1d"), json!("6M"), json!("6m"), json!("")] {
        assert!(parse(json!({ "retention": retention })).is_err(), "{retention}");
    }
    assert!(parse(json!({ "retension": "1d" })).is_err() && parse(json!({ "hash": "md5" })).is_err());
}

/// `format-1/` is a state folder as the first release wrote it. Every later one must go on from there.
#[tokio::test]
async fn a_ledger_of_format_1_still_opens() {
    let site = Site::new();
    std::fs::create_dir(site.state()).unwrap();
    std::fs::write(site.state().join("ledger.db"), "").unwrap();
    std::fs::write(site.state().join("ledger.checkpoint"), include_str!("format-1/checkpoint.json")).unwrap();
    site.sql(include_str!("format-1/dump.sql")).await;
    assert!(site.verify().await.is_intact());

    let service = site.start();
    record_call(&service, decision(CallId(9), "laptop", "later", Verdict::Allow));
    let Ok(Response::Pins(pins)) = service.submit(Request::Pins { upstream: None }).await else { panic!("no pins") };
    assert!(pins[0].allows("1"));
    service.close().await;
    assert_eq!(site.ledger().await.tokens().await.unwrap()[0].agent, "laptop");
    let found = calls(site.records(Filter { agent: Some("laptop".into()), ..Filter::default() }).await);
    assert!(
        found.iter().map(|call| (call.tool.as_str(), call.outcome.as_str())).eq([("tool_0", "ok"), ("later", "ok")])
    );
    assert!(site.verify().await.is_intact());
}
