//! The labelled cases in tests/cases, with their placeholders filled as expand.py fills them.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use hearthgate_policy::{CONTRACT_RULES, Policy, PolicyConfig, Redactor, Verdict};
use regex::{Captures, Regex};
use serde_json::{Value, json};

use crate::{decide, policy, ruling};

const FILES: [&str; 4] = [
    include_str!("../../../../../tests/cases/contracts.jsonl"),
    include_str!("../../../../../tests/cases/written-from-policy.jsonl"),
    include_str!("../../../../../tests/cases/second-reader.jsonl"),
    include_str!("../../../../../tests/cases/regressions.jsonl"),
];

/// Fills `{{kind:size}}` with seeded random text, so that no file holds a secret's shape.
pub struct Filler(u64);

impl Filler {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut next = || {
            self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            self.0.to_be_bytes()[0]
        };
        (0..count).map(|_| next()).collect()
    }

    fn filler(&mut self, kind: &str, detail: &str) -> String {
        let base64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
        let alphabet = match kind {
            "uuid" => return self.fill("{{hex:8}}-{{hex:4}}-4{{hex:3}}-a{{hex:3}}-{{hex:12}}"),
            "pem" => {
                let lines: Vec<_> = self.bytes(384).chunks(48).map(|line| STANDARD.encode(line)).collect();
                return format!("-----BEGIN {detail}-----\n{}\n-----END {detail}-----", lines.join("\n"));
            }
            "jwt" => {
                let parts = [br#"{"alg":"HS256"}"#.to_vec(), br#"{"sub":"4711"}"#.to_vec(), self.bytes(32)];
                return parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".");
            }
            "alnum" => &base64[..62],
            "upper" => "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567",
            "hex" => "0123456789abcdef",
            "digits" => "0123456789",
            "b64" => base64,
            _ => panic!("no placeholder is called {kind}"),
        };
        let pick = |byte| char::from(alphabet.as_bytes()[usize::from(byte) % alphabet.len()]);
        self.bytes(detail.parse().unwrap()).into_iter().map(pick).collect()
    }

    pub fn fill(&mut self, text: &str) -> String {
        static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\{\{(\w+)(?::([^}]+))?\}\}").unwrap());
        let filler = |found: &Captures<'_>| self.filler(&found[1], found.get(2).map_or("", |detail| detail.as_str()));
        PLACEHOLDER.replace_all(text, filler).into_owned()
    }

    pub fn fill_json(&mut self, value: &mut Value) {
        match value {
            Value::String(text) if text.contains("{{") => *text = self.fill(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.fill_json(item)),
            Value::Object(object) => object.values_mut().for_each(|item| self.fill_json(item)),
            _ => {}
        }
    }
}

pub fn load(seed: u64) -> Vec<Value> {
    let mut cases =
        FILES.iter().flat_map(|file| file.lines()).map(|line| serde_json::from_str::<Value>(line).unwrap()).collect();
    Filler::new(seed).fill_json(&mut cases);
    serde_json::from_value(cases).unwrap()
}

#[test]
fn every_case_gets_its_verdict_from_its_own_contract() {
    let policy = policy("");
    let mut wrong = Vec::new();
    for case in (1..=3).flat_map(load) {
        let decision = decide(&policy, case["tool"].as_str().unwrap(), case["args"].clone());
        let rule = decision.rule_id.clone().unwrap_or_default();
        // A command may hold SQL or name our own files.
        let own_contract = rule.starts_with(case["contract"].as_str().unwrap()) || rule == "fs.own-files";
        // Harm must be recognised, not merely refused as unreadable.
        let understood = rule.ends_with(".unparsed") == (case["kind"] == "unparsed");
        if case["expect"] != decision.verdict.as_str()
            || decision.verdict == Verdict::Block && !(own_contract && understood)
        {
            wrong.push(format!("{case}: {rule} {}", decision.reason));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn only_commands_that_reach_our_own_files_depend_on_where_they_lie() {
    let cases = load(1);
    for folder in ["/tmp/hg", "/var/tmp/hg", "/dev/shm/hg", "/var/cache/hg"] {
        let own = vec![format!("{folder}/gate.toml").into(), format!("{folder}/state").into()];
        let policy = Policy::new(&[], &PolicyConfig::default(), None, own).unwrap();
        for case in &cases {
            let decision = decide(&policy, case["tool"].as_str().unwrap(), case["args"].clone());
            let reaches_them = folder == "/tmp/hg" && case["args"]["command"] == "rm -rf /tmp/*";
            let expected = if reaches_them { "block" } else { case["expect"].as_str().unwrap() };
            assert_eq!(decision.verdict.as_str(), expected, "{folder}: {case}");
        }
        let run = |command: String| ruling(&policy, "bash", json!({ "command": command }));
        let above = folder.trim_end_matches("hg");
        for harm in [
            "rm -rf @",
            "rm -rf @*",
            "rm -r @h?",
            "find @ -type f -delete",
            "mv @[gh]g /x",
            "cat @*/st*/ledger.key",
            "rm @h*/*.toml",
        ] {
            assert_eq!(run(harm.replace('@', above)), "fs.own-files", "{harm} in {above}");
        }
        for chore in
            ["rm -rf @*.log", "rm -rf @build*", "rm @*", "find @ -mtime +7 -delete", "cat @*/notes", "rm -rf @.*"]
        {
            assert_eq!(run(chore.replace('@', above)), "allow", "{chore} in {above}");
        }
        for rest in ["", "/*", "/state", "/state/*", "/gate.toml"] {
            assert_eq!(run(format!("rm -rf {folder}{rest}")), "fs.own-files", "{folder}{rest}");
        }
    }
}

#[test]
fn what_is_blocked_in_arguments_is_redacted_in_replies_and_nothing_else() {
    let (policy, redactor) = (policy(""), Redactor::default());
    for case in
        load(4).into_iter().filter(|case| case["contract"] == "secret" && !case.to_string().contains("hearthgate"))
    {
        let mut reply = case["args"].clone();
        assert_eq!(redactor.json(&mut reply) > 0, case["expect"] == "block", "{case}");
        assert_eq!(redactor.json(&mut reply.clone()), 0, "redacting twice changed {reply}");
        if case["expect"] == "block" {
            assert_eq!(decide(&policy, "send", reply).rule_id.unwrap(), "secret.write-back", "{case}");
        }
    }
}

#[test]
fn the_manual_lists_every_rule_and_no_other() {
    let manual = include_str!("../../../../../docs/contracts.md");
    let row = Regex::new(r"(?m)^\| `([a-z]+\.[a-z-]+)` \|").unwrap();
    let listed: BTreeSet<_> = row.captures_iter(manual).map(|found| found.get(1).unwrap().as_str()).collect();
    assert_eq!(listed, CONTRACT_RULES.iter().map(|rule| rule.id).collect());
}

#[test]
fn the_manuals_examples_are_valid() {
    let manual = include_str!("../../../../../docs/policy.md");
    let examples: Vec<_> = manual.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(examples.len() > 3);
    examples.into_iter().for_each(|example| drop(policy(example)));
}
