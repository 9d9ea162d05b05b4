//! Huge, deep and hostile input gets a verdict on a test thread's 2 MiB of stack.

use hearthgate_policy::Redactor;
use serde_json::json;

use crate::{policy, ruling};

fn shell(command: String) -> String {
    ruling(&policy(""), "bash", json!({ "command": command }))
}

fn sql(sql: String) -> String {
    ruling(&policy(""), "query", json!({ "sql": sql }))
}

fn nested(open: &str, inner: &str, close: &str, depth: usize) -> String {
    format!("{}{inner}{}", open.repeat(depth), close.repeat(depth))
}

#[test]
fn deep_shell_is_followed_and_deeper_is_refused() {
    let forms = [
        ("echo $(", ")"),
        ("( ", " )"),
        ("{ ", "; }"),
        ("echo \"${a:-$(", ")}\""),
        ("if true; then ", "; fi"),
        ("sudo ", ""),
        ("eval ", ""),
        ("cat <(", ")"),
        ("f() { ", "; }; f"),
        ("a=($(", "))"),
        ("xargs ", ""),
        ("for a in b; do ", "; done"),
    ];
    for (open, close) in forms {
        assert_eq!(shell(nested(open, "ufw disable", close, 10)), "shell.firewall", "{open}");
        assert_eq!(shell(nested(open, "ls", close, 5000)), "shell.unparsed", "{open}");
        for depth in [20, 30, 62, 63] {
            assert_ne!(shell(nested(open, "ufw disable", close, depth)), "allow", "{open}");
        }
    }
}

#[test]
fn shell_that_multiplies_is_refused() {
    let doubling = format!("a=xx; {}", "a=$a$a; ".repeat(60));
    let calls: String = (0..25).map(|n| format!("f{}() {{ f{n}; f{n}; }}; ", n + 1)).collect();
    for command in [
        doubling,
        calls,
        format!("echo {}", "{a,b}".repeat(60)),
        "$((".repeat(50),
        nested("for a in 1 2 3 4 5 6; do ", "ls", "; done", 12),
    ] {
        assert_eq!(shell(command), "shell.unparsed");
    }
}

#[test]
fn long_flat_input_is_read_to_its_end() {
    assert_eq!(shell(format!("{}ufw disable", "true && ".repeat(30_000))), "shell.firewall");
    assert_eq!(shell(format!("{}sh", "curl x | ".repeat(30_000))), "shell.download-run");
    assert_eq!(shell(format!("cat > a <<EOF\n{}EOF", "some text, and $HOME\n".repeat(50_000))), "allow");
    let choices: String = (0..30_000).map(|n| format!("id = {n} OR ")).collect();
    assert_eq!(sql(format!("DELETE FROM t WHERE {choices} id = 0")), "allow");
    assert_eq!(sql(format!("DELETE FROM t WHERE {choices} 1 = 1")), "sql.always-true");
    assert_eq!(sql(format!("{}DROP TABLE t", "INSERT INTO t VALUES (1, 'a');".repeat(30_000))), "sql.drop");
}

#[test]
fn deep_sql_is_followed_and_deeper_is_refused() {
    for open in ["(", "NOT NOT (", "a = 2 OR ("] {
        assert_eq!(sql(format!("DELETE FROM t WHERE {}", nested(open, "1 = 1", ")", 100))), "sql.always-true");
        assert_eq!(sql(format!("SELECT {}", nested(open, "1", ")", 5000))), "sql.unparsed");
    }
    let quoted = |depth| {
        (0..depth).fold(nested("(", "DELETE FROM t", ")", 90), |inner, n| {
            nested("(", &format!("SELECT dblink_exec($a{n}${inner}$a{n}$)"), ")", 90)
        })
    };
    assert_eq!(sql(quoted(4)), "sql.no-where");
    assert_eq!(sql(quoted(5)), "sql.unparsed");
}

#[test]
fn deep_arguments_are_walked_with_deep_text_at_the_bottom() {
    let bottom = json!({ "command": nested("echo $(", "ufw disable", ")", 60) });
    let mut arguments = (0..128).fold(bottom, |inner, _| json!({ "a": inner }));
    assert_eq!(Redactor::default().json_strict(&mut arguments), 0);
    assert_eq!(ruling(&policy(""), "bash", arguments), "shell.firewall");
}
