//! `[policy]`: lifts, dry runs, overrides and the SQL modes.

use hearthgate_policy::{Call, Lexical, Origin, Verdict};
use serde_json::json;

use crate::cases::{Filler, load};
use crate::{call, decide, outcome, policy, ruling};

#[test]
fn pasting_the_fix_from_a_refusal_lifts_that_refusal() {
    let default = policy("");
    for case in load(5).into_iter().filter(|case| case["expect"] == "block") {
        let ask = |policy| decide(policy, case["tool"].as_str().unwrap(), case["args"].clone());
        let refusal = ask(&default);
        assert!(refusal.argument.is_some() && !refusal.reason.is_empty());
        let fix = refusal.fix.as_ref().unwrap();
        assert_ne!(ask(&policy(&fix[fix.find("[[policy.lift]]").unwrap()..])), refusal, "{case}");
    }
}

#[test]
fn a_lift_opens_one_rule_for_one_tool_or_path() {
    let policy = policy(
        "[[policy.lift]]\nrule = 'fs.dotenv'\npath = '/srv/app'\n[[policy.lift]]\nrule = 'sql.drop'\ntool = 'scratch_*'",
    );
    assert_eq!(ruling(&policy, "read", json!({ "path": "/srv/app/.env" })), "allow");
    assert_eq!(ruling(&policy, "bash", json!({ "command": "cat /srv/app/.env" })), "allow");
    assert_eq!(ruling(&policy, "read", json!({ "path": "/srv/app/../other/.env" })), "fs.dotenv");
    assert_eq!(ruling(&policy, "read", json!({ "paths": ["/srv/app/.env", "/srv/app/.git/config"] })), "fs.git-config");
    assert_eq!(ruling(&policy, "scratch_query", json!({ "sql": "DROP TABLE a" })), "allow");
    assert_eq!(ruling(&policy, "scratch_query", json!({ "sql": "DROP TABLE a; TRUNCATE b" })), "sql.truncate");
    assert_eq!(ruling(&policy, "live_query", json!({ "sql": "DROP TABLE a" })), "sql.drop");
}

#[test]
fn a_dry_run_records_what_it_would_have_done() {
    let trial = policy("[policy]\ndry_run = true\n[[rules]]\ntool = 'mail'\nverdict = 'block'");
    for (tool, arguments, rule) in
        [("mail", json!({}), "rules[1]"), ("q", json!({ "sql": "DROP TABLE a" }), "sql.drop")]
    {
        let decision = decide(&trial, tool, arguments);
        assert_eq!(
            (decision.verdict, decision.would, decision.rule_id.as_deref()),
            (Verdict::Allow, Some(Verdict::Block), Some(rule))
        );
    }
    assert!(!trial.always_blocks("laptop", "mail", "mail", Verdict::Allow));
    assert_eq!(
        trial.decide(&Call { default: Verdict::Ask, ..call("mail", &json!({})) }, &Lexical).verdict,
        Verdict::Ask
    );
    let one = policy("[[rules]]\nverdict = 'ask'\ndry_run = true");
    assert_eq!(decide(&one, "t", json!({})).would, Some(Verdict::Ask));
    assert_eq!(ruling(&one, "q", json!({ "sql": "DROP TABLE a" })), "sql.drop");
}

#[test]
fn our_own_files_and_redactions_stay_guarded_in_a_dry_run_and_with_contracts_off() {
    for text in ["[policy]\ndry_run = true", "[policy]\noff = ['fs', 'secret']"] {
        let policy = policy(text);
        assert_eq!(ruling(&policy, "write", json!({ "path": ".env" })), "allow");
        assert_eq!(ruling(&policy, "write", json!({ "paths": [".env", "/opt/gate/config.toml"] })), "fs.own-files");
        assert_eq!(
            ruling(&policy, "write", json!({ "content": "a=[hearthgate:redacted:value]" })),
            "secret.write-back"
        );
    }
}

#[test]
fn the_owner_can_say_which_argument_is_what() {
    let policy = policy(
        "[[policy.tools]]\ntool = 'odd'\n\
         arguments = { line = 'shell', 'job.q' = 'sql', where = 'path', command = 'text', login = 'secret', words = 'argv' }",
    );
    let token = Filler::new(1).fill("ghp_{{alnum:36}}");
    let table = [
        (json!({ "line": "ufw disable" }), "shell.firewall"),
        (json!({ "words": ["ufw", "disable"] }), "shell.firewall"),
        (json!({ "job": { "q": "drop table a" } }), "sql.drop"),
        (json!({ "where": ".env" }), "fs.dotenv"),
        (json!({ "command": "ufw disable" }), "allow"),
        (json!({ "command": { "sql": token } }), "secret.vendor-key"),
        (json!({ "login": { "token": token } }), "allow"),
    ];
    for (arguments, expected) in table {
        assert_eq!(ruling(&policy, "odd", arguments), expected);
    }
    assert_eq!(ruling(&policy, "other", json!({ "command": "ufw disable" })), "shell.firewall");
}

#[test]
fn the_schema_says_what_an_argument_holds() {
    let schema = json!({
        "properties": { "job": { "anyOf": [{ "$ref": "#/$defs/Job" }, { "type": "null" }] } },
        "$defs": { "Job": { "properties": {
            "what": { "description": "The shell command to run" },
            "how": { "description": "SQL statement to execute" },
            "why": { "description": "A note for the SQL query log" },
        } } },
    });
    for (name, text, expected) in [
        ("what", "ufw disable", "shell.firewall"),
        ("how", "drop table a", "sql.drop"),
        ("why", "drop table a", "allow"),
    ] {
        let arguments = json!({ "job": { name: text } });
        assert_eq!(
            outcome(policy("").decide(&Call { schema: schema.as_object(), ..call("go", &arguments) }, &Lexical)),
            expected
        );
    }
}

#[test]
fn host_tools_and_ziti_get_only_the_contracts_that_fit_them() {
    let password = Filler::new(1).fill("{{alnum:24}}");
    let table = [
        (Origin::Ziti, json!({ "password": password, "path": "/etc/passwd" }), "allow"),
        (Origin::Ziti, json!({ "password": "[hearthgate:redacted:value]" }), "secret.write-back"),
        (Origin::Host, json!({ "command": "ufw disable", "query": "DROP TABLE a" }), "allow"),
        (Origin::Host, json!({ "path": "/etc/shadow" }), "fs.system-file"),
    ];
    for (origin, arguments, expected) in table {
        assert_eq!(outcome(policy("").decide(&Call { origin, ..call("t", &arguments) }, &Lexical)), expected);
    }
    let search = json!({ "pattern": "[hearthgate:redacted:jwt]" });
    assert_eq!(outcome(policy("").decide(&Call { read_only: true, ..call("grep", &search) }, &Lexical)), "allow");
}

#[test]
fn read_only_mode_passes_reads_alone() {
    let policy = policy("[[policy.tools]]\ntool = 'reports'\nsql_read_only = true");
    let reads = [
        "SELECT replace(a, 'x', 'y'), t.update, \"into\" FROM t",
        "WITH a AS (SELECT 1) SELECT * FROM a",
        "(SELECT 1) UNION SELECT 2",
        "EXPLAIN DELETE FROM t",
        "EXPLAIN ANALYZE SELECT 1",
        "SHOW CREATE TABLE t",
        "PRAGMA main.table_info(t)",
        "PRAGMA user_version",
        "BEGIN READ ONLY; SELECT 1; COMMIT",
        "SET search_path = app",
        "COPY t TO STDOUT",
    ];
    let writes = [
        "INSERT INTO t VALUES (1)",
        "UPDATE t SET a = 1 WHERE id = 2",
        "CREATE TABLE t (a int)",
        "SELECT 1 INTO t",
        "COMMIT; DELETE FROM t WHERE id = 1",
        "WITH a AS (INSERT INTO t VALUES (1) RETURNING *) SELECT 1",
        "CALL p()",
        "WITH a AS (DELETE FROM t WHERE id = 1 RETURNING 1) SELECT 1",
        "WITH a AS (SELECT 1) UPDATE t SET (a) = (1) WHERE id = 1",
        "EXPLAIN ANALYZE INSERT INTO t VALUES (1)",
        "SELECT setval('s', 1)",
        "SELECT * FROM t FOR UPDATE",
        "VACUUM",
        "PRAGMA user_version = 3",
        "PRAGMA user_version(3)",
        "SET default_transaction_read_only = off",
        "BEGIN READ WRITE",
        "COPY t FROM STDIN",
        "DO $$ BEGIN END $$",
        "START REPLICA",
        "EXECUTE p",
        "EXPLAIN PRAGMA query_only = 0",
        "WITH a AS (SELECT 1) UPDATE\"t\" SET a = 1 WHERE id = 1",
        "WITH a AS (SELECT 1) UPDATE (t) SET a = 1 WHERE id = 1",
    ];
    for (statements, expected) in [(&reads[..], "allow"), (&writes[..], "sql.read-only")] {
        for sql in statements {
            assert_eq!(ruling(&policy, "reports", json!({ "query": sql })), expected, "{sql}");
        }
    }
    assert_eq!(ruling(&policy, "other", json!({ "sql": writes[0] })), "allow");
}

#[test]
fn a_configured_dialect_is_the_only_reading() {
    let arguments = json!({ "sql": "SELECT 'a\\'; DROP TABLE t; --'" });
    assert_eq!(ruling(&policy("policy.sql_dialect = 'mysql'"), "q", arguments.clone()), "allow");
    assert_eq!(ruling(&policy("policy.sql_dialect = 'PostgreSQL'"), "q", arguments), "sql.drop");
}

#[test]
fn a_refusal_names_the_argument_and_never_the_secret() {
    let token = Filler::new(2).fill("ghp_{{alnum:36}}");
    let decision = decide(&policy(""), "t", json!({ "edits": [{}, { "body": { "text": token } }] }));
    assert_eq!(decision.argument.as_deref(), Some("edits[1].body.text"));
    let lifted = policy("policy.off = ['secret']");
    for (policy, arguments) in
        [(&policy(""), json!({ &token: 1 })), (&lifted, json!({ "path": format!("/{token}/.env") }))]
    {
        let decision = decide(policy, "t", arguments);
        assert!(decision.verdict == Verdict::Block && !format!("{decision:?}").contains(&token[4..]), "{decision:?}");
    }
}
