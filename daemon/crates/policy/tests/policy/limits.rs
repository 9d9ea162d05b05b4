//! Huge, deep and hostile input gets a verdict on a test thread's 2 MiB of stack.

use hearthgate_policy::Redactor;
use serde_json::json;

use crate::{decide, policy, ruling};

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

/// Each of these once took time by the square of its length, which at this size is minutes.
#[test]
fn no_repeated_piece_is_read_again_and_again() {
    let many = |piece: &str| piece.repeat(150_000);
    let some = |piece: &str| piece.repeat(50_000);
    assert_eq!(shell("\x0b\n".repeat(90_000)), "allow");
    assert_eq!(shell(format!("cp {} {} b", some("a "), some("-x "))), "allow");
    assert_eq!(shell(format!("{}{}", many("a"), some(" <b"))), "allow");
    assert_eq!(shell(format!("chmod {} {}", some("a "), some("-v "))), "allow");
    assert_eq!(shell(format!("find {} {}", some("a "), some("-exec + "))), "shell.unparsed");
    assert_eq!(sql(format!("SELECT {}", many("é\u{a0}"))), "allow");
    assert_eq!(sql(format!("DELETE FROM t WHERE '{}' IN ({}'b')", many(" "), some("'b',"))), "sql.always-true");
    assert_eq!(Redactor::default().text(&many("IBAAKCAQEA")).len(), 1_500_000);

    let bodies = [
        format!("for {} in 1; do :; done", many("a")),
        format!("{}() {{ :; }}", many("a")),
        format!(": ${}", many("a")),
        format!("set --; a={}", some("$@")),
        format!("a={}", some("$()")),
        format!("[[ {}]]", some("'' ")),
        format!(": {}\n{}:", some("<<a "), some("a\n")),
    ];
    for body in bodies {
        assert_eq!(shell(format!("for a in {}; do {body}; done", some("1 "))), "shell.unparsed");
    }

    let unchecked = policy("policy.off = ['shell']");
    assert_eq!(
        ruling(&unchecked, "run", json!({ "args": vec!["a"; 50_000], "commands": vec!["ls"; 50_000] })),
        "allow"
    );
    let from_long_folder =
        |paths| ruling(&policy(""), "read", json!({ "cwd": "abc/".repeat(1024), "paths": vec!["a"; paths] }));
    assert_eq!([from_long_folder(1024), from_long_folder(1025)], ["allow", "fs.unresolved"]);
}

#[test]
fn each_stated_limit_is_met_exactly() {
    let reason = |name: &str, text: String| decide(&policy(""), "run", json!({ name: text })).reason;
    let path = |length: usize| "/abc".repeat(length)[..length].to_owned();
    let table: [(_, &dyn Fn(usize) -> String, _, _); 5] = [
        // The script itself is the first level, and the program that it runs the last.
        ("command", &|depth| nested("( ", "ls", " )", depth - 2), 64, "64 levels"),
        ("command", &|nodes| "a ".repeat(nodes - 1), 200_000, "200,000"),
        ("sql", &|depth| format!("SELECT {}", nested("(", "1", ")", depth)), 100, "100 levels"),
        ("sql", &|tokens| format!("SELECT{}", " 1".repeat(tokens - 1)), 2_000_000, "2,000,000"),
        ("path", &path, 4096, "4096"),
    ];
    for (name, text, limit, wording) in table {
        assert_eq!(reason(name, text(limit)), "", "{wording}");
        assert!(reason(name, text(limit + 1)).contains(wording), "{wording}");
    }
    let looped =
        |times: usize| format!("for a in {}; do for b in {}; do ls; done; done", "1 ".repeat(times), "1 ".repeat(100));
    assert_eq!(reason("command", looped(1000)), "");
    assert!(reason("command", looped(3000)).contains("32 MiB"));
}

#[test]
fn deep_arguments_are_walked_with_deep_text_at_the_bottom() {
    let bottom = json!({ "command": nested("echo $(", "ufw disable", ")", 60) });
    let mut arguments = (0..128).fold(bottom, |inner, _| json!({ "a": inner }));
    assert_eq!(Redactor::default().json_strict(&mut arguments), 0);
    assert_eq!(ruling(&policy(""), "bash", arguments), "shell.firewall");
}
