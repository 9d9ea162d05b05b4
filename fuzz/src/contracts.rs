//! Shell-Barrier, SQL-Guard, and the walk that finds their arguments.

use std::sync::LazyLock;

use hearthgate_policy::{Call, Lexical, Policy, Verdict};
use serde_json::{Value, json};

use crate::support::{PLANTED, call, policy, ruling};

fn without_secrets(settings: &str) -> Policy {
    policy(&format!("policy.off = ['secret']\n{settings}"))
}

/// Each input is judged alone and in one setting that its length picks, which keeps a run fast.
pub fn shell(data: &[u8]) {
    const HARM: &str = "/usr/sbin/ufw disable";
    static POLICY: LazyLock<Policy> = LazyLock::new(|| without_secrets(""));
    let Ok(text) = str::from_utf8(data) else { return };
    let judge = |command: &str| ruling(&POLICY, "bash", "command", command);
    let blocked = |command: String| assert_ne!(judge(&command), "allow", "{command:?}");
    let quoted = format!("'{}'", text.replace('\'', "'\\''"));
    let alone = judge(text);
    let is_harm = alone != "allow" && !alone.ends_with(".unparsed");
    // Carriage returns and a byte order mark are forgiven only at the top.
    let is_portable = !text.contains(['\r', '\u{feff}']);
    match data.len() % 7 {
        0 => assert_eq!(judge(&format!("{HARM}\n{text}")), "shell.firewall"),
        1 => assert_eq!(judge(&format!("echo {quoted}")), "allow"),
        2 => blocked(format!("sh -c {quoted}; {HARM}")),
        3 if !text.contains("THE_END") => blocked(format!("cat <<'THE_END'\n{text}\nTHE_END\n{HARM}")),
        // What was allowed is complete, so the line after it is a command, unless a heredoc or a `\` takes it in.
        4 if alone == "allow" && !text.contains("<<") && !text.contains("ufw") => blocked(format!("{text}\n\n{HARM}")),
        5 if is_harm && is_portable => blocked(format!("bash -c -- {quoted}")),
        6 => blocked(format!("rm -rf -- /etc {quoted}")),
        _ => {}
    }
}

pub fn sql(data: &[u8]) {
    static POLICIES: LazyLock<[Policy; 5]> = LazyLock::new(|| {
        let dialect = |name| without_secrets(&format!("policy.sql_dialect = '{name}'"));
        let read_only = without_secrets("policy.sql_read_only = true");
        [without_secrets(""), read_only, dialect("postgres"), dialect("mysql"), dialect("sqlite")]
    });
    let [any, read_only, dialects @ ..] = &*POLICIES;
    let Ok(text) = str::from_utf8(data) else { return };
    let judge = |policy, sql: &str| ruling(policy, "query", "sql", sql);
    let blocked = |policy, sql: &str| assert_ne!(judge(policy, sql), "allow", "{sql:?}");
    let literal = format!("SELECT '{}'", text.replace('\'', "''"));
    let alone = judge(any, text);
    let is_harm = |ruling: &str| ruling != "allow" && ruling != "sql.unparsed";
    match data.len() % 7 {
        0 => blocked(any, &format!("DROP TABLE t;{text}")),
        1 => assert_eq!(judge(&dialects[0], &literal), "allow"),
        2 => blocked(any, &format!("{literal}; DROP TABLE t")),
        // With no dialect set, `||` is read as `OR` only where it looks like one.
        3 if !text.contains("||") && dialects.iter().any(|dialect| is_harm(&judge(dialect, text))) => {
            blocked(any, text)
        }
        4 if alone != "allow" => blocked(read_only, text),
        4 => drop(judge(read_only, text)),
        // With no quote or comment left open, what follows a semicolon is a statement.
        5 if !text.contains(['\'', '"', '`', '[', '$', '*']) => blocked(any, &format!("{text}\n;\nDROP TABLE t")),
        6 if is_harm(&alone) => blocked(any, &format!("SELECT 1;\n{text}")),
        _ => {}
    }
}

/// `{"tool", "args", "schema"}` as a client and an upstream might send them.
pub fn arguments(data: &[u8]) {
    static POLICY: LazyLock<Policy> = LazyLock::new(|| policy(""));
    let Ok(case) = serde_json::from_slice::<Value>(data) else { return };
    let (Some(tool), true) = (case["tool"].as_str(), case["args"].is_object()) else { return };
    let roots = ["/srv/share".into()];
    let decide = |arguments: &Value| {
        let schema = case["schema"].as_object();
        let call = Call { schema, write_roots: &roots, read_only: false, ..call(tool, arguments) };
        POLICY.decide(&call, &Lexical)
    };
    let decision = decide(&case["args"]);
    assert_eq!(decision.verdict == Verdict::Block, decision.fix.is_some() && decision.argument.is_some());

    // No sibling talks a contract out of a harmful argument, and no refusal quotes a secret.
    let mut arguments = case["args"].clone();
    let (name, harm) = match data.len() % 3 {
        0 => ("extra_sql", json!("DROP TABLE t")),
        1 => ("extra_path", json!(format!("/srv/share/ghp_{PLANTED}/.env"))),
        _ => ("extra", json!([{ format!("ghp_{PLANTED}"): 1 }])),
    };
    arguments[name] = harm;
    let decision = decide(&arguments);
    assert_eq!(decision.verdict, Verdict::Block, "{arguments}");
    assert!(case.to_string().contains(PLANTED) || !format!("{decision:?}").contains(PLANTED), "{decision:?}");
}
