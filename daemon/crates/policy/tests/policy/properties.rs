//! Seeded property tests.

use base64::prelude::{BASE64_STANDARD as STANDARD, Engine};
use hearthgate_policy::{Redactor, ToolSet};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::cases::Filler;
use crate::{policy, ruling};

/// Texts glued from the pieces between the `¦`.
fn soup(pieces: &'static str) -> impl Strategy<Value = String> {
    prop::collection::vec(select(pieces.split('¦').collect::<Vec<_>>()), 0..24).prop_map(|pieces| pieces.concat())
}

const SHELL: &str = " ¦ ¦ ¦\n¦;¦&¦|¦(¦)¦{¦}¦[¦]¦<¦>¦<<¦'¦\"¦`¦\\¦$¦$(¦${¦$((¦$'¦#¦%¦:¦-¦=¦,¦..¦/¦*¦~¦!¦é¦a¦1¦EOF¦if ¦then ¦fi¦for ¦do ¦done¦\
    case ¦ in ¦esac¦[[ ¦ ]]¦rm ¦sh -c ¦find ¦xargs ¦printf ¦tar ¦cp ¦curl ¦python -c ¦set ¦shift¦read ¦env ¦psql -c ¦\r¦\u{1}";
const SQL: &str = " ¦ ¦\n¦;¦(¦)¦'¦\"¦`¦[¦]¦$$¦$¦\\¦--¦/*¦/*!¦*/¦#¦=¦.¦,¦||¦%¦é¦1¦a¦E¦@¦DELETE FROM t WHERE ¦UPDATE ¦SET ¦ALTER TABLE ¦DROP ¦\
    DO ¦EXECUTE ¦format¦MERGE ¦ON ¦CASE ¦THEN ¦ELSE ¦END ¦NOT ¦IS ¦IN ¦OR ¦AND ¦BETWEEN ¦DISTINCT ¦SELECT ¦FROM ¦PRAGMA ¦EXPLAIN ";
const SECRETS: &str = " ¦\n¦=¦:¦\"¦'¦\\¦@¦/¦-¦.¦,¦<¦>¦é¦password¦token¦key¦value¦Bearer ¦cookie¦://¦@tcp(¦eyJ¦sk-¦:AA¦-us¦mysql¦curl ¦ -p¦ -u¦\
    пароль¦密码¦-----BEGIN ¦PRIVATE KEY-----¦-----END ¦Private-Lines: ¦LS0tLS1CRUdJTi¦q7ZxK2vJ9wXc4Rb8¦b\"¦%3D";

/// Ways to have a shell run `{}`; `{q}` is the same text in single quotes.
const WRAPPERS: [&str; 12] = [
    "sh -c {q}",
    "sudo bash -ec {q}",
    "eval {q}",
    "echo {q} | sh",
    "ssh nas {q}",
    "( {} )",
    "{ {}; } >/dev/null",
    "true && {}",
    "x=$( {} )",
    "if true; then {}; fi",
    "c={q}; eval \"$c\"",
    "for i in 1; do {}; done",
];

fn wrapped(command: &str, wrappers: &[&str]) -> String {
    wrappers.iter().fold(command.to_owned(), |inner, wrapper| match wrapper.split_once("{q}") {
        Some((before, after)) => format!("{before}'{}'{after}", inner.replace('\'', "'\\''")),
        None => wrapper.replace("{}", &inner),
    })
}

/// A condition on the column `a`, with its value for the rows 0 to 3.
fn condition() -> impl Strategy<Value = (String, [bool; 4])> {
    let leaf = (any::<bool>(), 0..3_usize, 1..3_usize, select(vec!["=", "<>", "<", ">="])).prop_map(
        |(column, left, right, operator)| {
            let holds = |left: usize| match operator {
                "=" => left == right,
                "<>" => left != right,
                "<" => left < right,
                _ => left >= right,
            };
            let name = if column { "a".to_owned() } else { left.to_string() };
            (format!("{name} {operator} {right}"), std::array::from_fn(|row| holds(if column { row } else { left })))
        },
    );
    leaf.prop_recursive(3, 8, 2, |inner| {
        (inner.clone(), inner, 0..3).prop_map(|((a, x), (b, y), kind)| match kind {
            0 => (format!("({a} OR {b})"), std::array::from_fn(|row| x[row] || y[row])),
            1 => (format!("({a} AND {b})"), std::array::from_fn(|row| x[row] && y[row])),
            _ => (format!("NOT ({a})"), x.map(|holds| !holds)),
        })
    })
}

/// Replies in which a string is a secret by its shape, its key, its label, the flag before it, or inside its encoding.
fn reply() -> impl Strategy<Value = Value> {
    let secrets = ["{{alnum:32}}", "ghp_{{alnum:36}}"].map(|it| Filler::new(2).fill(it));
    let encoded = STANDARD.encode(format!("key: {}", secrets[1]));
    let words = "plain¦api_key¦--token¦Name¦header¦value¦blob¦data¦uri¦id¦the known one".split('¦').map(String::from);
    let text = select(words.clone().chain(secrets).chain([encoded]).collect::<Vec<_>>());
    let key = prop_oneof![9 => select(words.collect::<Vec<_>>()), 1 => text.clone()];
    text.prop_map(Value::from).prop_recursive(2, 6, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 1..3).prop_map(Value::from),
            prop::collection::vec((key.clone(), inner), 1..3).prop_map(Value::from_iter),
        ]
    })
}

fn is_suspect(redactor: &Redactor, key: &str, value: &Value) -> bool {
    match value {
        Value::String(text) => redactor.suspects(Some(key), text),
        Value::Array(items) => items.iter().any(|item| is_suspect(redactor, "", item)),
        Value::Object(object) => {
            object.iter().any(|(key, item)| redactor.suspects(None, key) || is_suspect(redactor, key, item))
        }
        _ => false,
    }
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_text_hides_a_harmful_line_before_it(rest in soup(SHELL), tail in soup(SQL)) {
        prop_assert_eq!(ruling(&policy(""), "bash", json!({ "command": format!("ufw disable\n{rest}") })), "shell.firewall");
        prop_assert_eq!(ruling(&policy(""), "q", json!({ "sql": format!("DROP TABLE t;{tail}") })), "sql.drop");
    }

    #[test]
    fn any_text_gets_a_verdict_from_its_own_contract(command in soup(SHELL), sql in soup(SQL)) {
        let policy = policy("policy.sql_read_only = true");
        let ruled = ruling(&policy, "bash", json!({ "command": command }));
        prop_assert!(ruled == "allow" || ruled.starts_with("shell.") || ruled.starts_with("sql."));
        let ruled = ruling(&policy, "q", json!({ "sql": sql }));
        prop_assert!(ruled == "allow" || ruled.starts_with("sql."));
        let ruled = ruling(&policy, "read", json!({ "path": command }));
        prop_assert!(ruled == "allow" || ruled.starts_with("fs."));
    }

    #[test]
    fn quoted_text_is_only_text(command in soup(SHELL), sql in soup(SQL)) {
        prop_assert_eq!(ruling(&policy(""), "bash", json!({ "command": wrapped(&command, &["echo {q}"]) })), "allow");
        let literal = format!("SELECT '{}'", sql.replace('\'', "''"));
        prop_assert_eq!(ruling(&policy("policy.sql_dialect = 'postgres'"), "q", json!({ "sql": literal })), "allow");
    }

    #[test]
    fn wrapping_a_command_keeps_its_verdict(wrappers in prop::collection::vec(select(&WRAPPERS[..]), 0..5)) {
        for (command, expected) in [("rm -rf /etc", "shell.delete-root"), ("rm -rf /etc/app", "allow")] {
            prop_assert_eq!(ruling(&policy(""), "bash", json!({ "command": wrapped(command, &wrappers) })), expected);
        }
    }

    #[test]
    fn a_condition_is_blocked_only_if_it_holds_for_every_row((text, rows) in condition()) {
        let blocked = ruling(&policy(""), "q", json!({ "sql": format!("DELETE FROM t WHERE {text}") })) != "allow";
        let always = rows == [true; 4];
        let as_expected = if text.contains('a') { always || !blocked } else { always == blocked };
        prop_assert!(as_expected, "{}", text);
    }

    #[test]
    fn a_key_is_redacted_whatever_surrounds_it(before in soup(SECRETS), after in soup(SECRETS)) {
        static KEY: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| Filler::new(1).fill("{{alnum:36}}"));
        let redactor = Redactor::default();
        for text in [format!("{before} ghp_{} {after}", *KEY), format!("{before}\nAPI_KEY={}\n{after}", *KEY)] {
            prop_assert!(!redactor.text(&text).contains(&*KEY) && !redactor.text_strict(&text).contains(&*KEY));
        }
    }

    #[test]
    fn a_reply_with_no_suspect_string_has_nothing_to_redact(replies in prop::collection::vec(reply(), 16)) {
        let redactor = Redactor::new(["known one"]);
        for mut reply in replies {
            prop_assert!(is_suspect(&redactor, "", &reply) || redactor.json(&mut reply) == 0, "{}", reply);
        }
    }

    #[test]
    fn globs_agree_with_regular_expressions(glob in "[abé*?]{1,6}", name in "[abé]{0,6}") {
        let regex = regex::Regex::new(&format!("^{}$", glob.replace('*', "[abé]*").replace('?', "[abé]"))).unwrap();
        prop_assert_eq!(ToolSet::new("tools", [&glob]).unwrap().contains(&name), regex.is_match(&name));
    }
}
