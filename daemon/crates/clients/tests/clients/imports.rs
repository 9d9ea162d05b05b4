use hearthgate_clients::{Syntax, Verdict, import};
use serde_json::{Value, json};

use crate::{edited, imported, setup, uninstalled};

fn one(client: &str, entry: &Value) -> (Value, Verdict, String) {
    let (text, mut plan) = imported(client, &json!({"mcpServers": {"s": entry}}).to_string());
    let outcome = plan.outcomes.remove(0);
    (serde_json::from_str::<Value>(&text).unwrap()["mcpServers"]["s"].take(), outcome.outcome, outcome.detail)
}

fn entry(line: &str) -> Value {
    let words: Vec<_> = line.split(' ').collect();
    json!({"command": words[0], "args": words[1..]})
}

/// The flags that `wrap` is given.
fn flags(entry: &Value) -> String {
    let words = entry["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    words.skip(1).take_while(|word| *word != "--").collect::<Vec<_>>().join(" ")
}

#[test]
fn known_servers_are_granted_what_their_arguments_name() {
    for (line, expected) in [
        ("npx -y @modelcontextprotocol/server-filesystem@latest /etc /no/such ~/lib", "--write /etc --write /usr/lib"),
        ("mcp-server-filesystem ${workspaceFolder} . .", "--write ${workspaceFolder} --write ."),
        ("node /x/@modelcontextprotocol/server-filesystem/dist/index.js /etc", "--write /etc"),
        ("uvx mcp-server-git==1.0 --repository=${workspaceFolder}", "--write ${workspaceFolder}"),
        ("/x/python3.12 -m mcp_server_git -v -r .", "--write ."),
        ("uvx mcp-server-sqlite --db-path ~/lib/new.db", "--write /usr/lib"),
    ] {
        let (new, verdict, _) = one("cursor", &entry(line));
        assert_eq!((flags(&new), verdict), (expected.into(), Verdict::Jailed), "{line}");
    }
}

#[test]
fn a_server_that_a_jail_might_break_gets_none_and_is_told_why() {
    for (line, reason) in [
        ("uv --directory /etc run server.py", "not known"),
        ("npx -y not-mcp-server-filesystem /etc", "not known"),
        ("docker run -v /etc:/etc mcp-server-filesystem /etc", "out of a jail's reach"),
        ("uvx mcp-server-git", "any repository"),
        ("uvx mcp-server-git -r /etc", "history in another folder"),
        ("npx @modelcontextprotocol/server-filesystem", "names no folder"),
    ] {
        let (new, verdict, detail) = one("cursor", &entry(line));
        assert!(flags(&new).is_empty() && verdict == Verdict::Guarded && detail.contains(reason), "{line}: {detail}");
    }
}

#[test]
fn a_private_registry_keeps_npx_out_of_a_jail() {
    let home = tempfile::tempdir().unwrap();
    let text = json!({"mcpServers": {"s": entry("npx -y @modelcontextprotocol/server-filesystem /etc")}}).to_string();
    let setup = import::Setup { home: home.path().into(), ..setup() };
    for (npmrc, verdict) in [("//host/:_authToken=x\nfund=false", Verdict::Jailed), ("registry=x", Verdict::Guarded)] {
        std::fs::write(home.path().join(".npmrc"), npmrc).unwrap();
        assert_eq!(edited("cursor", &text, |it| import::plan(it, &[], &setup)).unwrap().1.outcomes[0].outcome, verdict);
    }
}

#[test]
fn on_request_any_server_is_jailed_to_the_paths_that_it_names() {
    let server =
        json!({"command": "x", "args": ["--out=/etc", "/etc/passwd", "word"], "env": {"DATA": "/usr", "PATH": "/bin"}});
    let (text, setup) =
        (json!({"mcpServers": {"s": server}}).to_string(), import::Setup { jail_unknown: true, ..setup() });
    let new: Value =
        serde_json::from_str(&edited("cursor", &text, |it| import::plan(it, &[], &setup)).unwrap().0).unwrap();
    assert_eq!(flags(&new["mcpServers"]["s"]), "--write /etc --write /usr --read /etc/passwd");
}

#[test]
fn a_long_timeout_and_a_moved_home_are_allowed_for() {
    assert_eq!(flags(&one("gemini", &json!({"command": "x", "timeout": 600_000})).0), "--timeout 600s");
    assert_eq!(flags(&one("gemini", &json!({"command": "x", "timeout": 5000})).0), "");
    assert_eq!(flags(&one("cursor", &json!({"command": "x", "env": {"HOME": "/h"}})).0), "--state-dir /state");
}

#[test]
fn what_cannot_be_moved_stays_with_its_reason() {
    let bearer = json!({"Authorization": "Bearer t"});
    for (old, reason) in [
        (json!({"url": "https://a/mcp"}), "OAuth"),
        (json!({"url": "https://a/sse", "headers": bearer}), "Streamable HTTP"),
        (json!({"url": "https://a/mcp?key=1", "headers": bearer}), "may hold a secret"),
        (json!({"url": "http://nas/mcp", "headers": bearer}), "plain HTTP"),
        (json!({"url": "https://a/mcp", "headers": {"X-Key": "k"}}), "other than a bearer"),
        (json!({"url": "https://a/mcp", "oauth": {}}), "`oauth`"),
        (json!({"url": "https://a", "headers": bearer}), "no path"),
        (json!({"command": "npx -y x"}), "has spaces"),
        (json!({"command": "x", "args": "y"}), "no `command`"),
        (json!({"command": "x", "sandboxEnabled": true}), "own sandbox"),
        (json!({"settings": {}}), "no `command`"),
    ] {
        let (new, verdict, detail) = one("cursor", &old);
        assert!(new == old && verdict == Verdict::Stays && detail.contains(reason), "{old}: {detail}");
    }
}

#[test]
fn a_remote_server_goes_through_the_shim_and_comes_back() {
    let old = json!({"type": "http", "url": "https://a/mcp", "headers": {"Authorization": "Bearer ${KEY}"}});
    let args = ["wrap", "--", "/bin/hearthgate-shim", "--url", "https://a/mcp"];
    let new =
        json!({"type": "stdio", "command": "/bin/hearthgate", "args": args, "env": {"HEARTHGATE_TOKEN": "${KEY}"}});
    assert_eq!(one("claude-code", &old).0, new);
    let back = uninstalled("claude-code", &json!({"mcpServers": {"s": new}}).to_string());
    assert_eq!(serde_json::from_str::<Value>(&back).unwrap()["mcpServers"]["s"], old);
}

#[test]
fn claude_codes_servers_for_single_projects_are_moved_too() {
    let old = json!({"projects": {"/p": {"mcpServers": {"s": entry("x y")}}, "/q": {}}}).to_string();
    let (new, plan) = imported("claude-code", &old);
    assert!(plan.outcomes[0].server == "s (/p)" && new.contains("wrap"));
    assert_eq!(uninstalled("claude-code", &new).replace(' ', ""), old);
}

#[test]
fn a_folder_with_our_name_does_not_count_as_hearthgate() {
    for (line, verdict) in [
        ("uv --directory /src/hearthgate run server.py", Verdict::Guarded),
        ("some-server /src/hearthgate-shim", Verdict::Guarded),
        ("ssh nas /usr/bin/hearthgate-shim", Verdict::Unchanged),
        ("docker exec -i gate hearthgate run", Verdict::Unchanged),
    ] {
        assert_eq!(one("cursor", &entry(line)).1, verdict, "{line}");
    }
}

#[test]
fn a_wrap_with_the_owners_own_options_is_not_undone() {
    let old = json!({"mcpServers": {"s": entry("hearthgate wrap --policy p.json -- x")}}).to_string();
    assert_eq!((imported("cursor", &old).0, uninstalled("cursor", &old)), (old.clone(), old));
}

#[test]
fn a_diff_shows_no_secret_however_it_is_called() {
    let servers = json!({"mcpServers": {
        "a": {"command": "x", "args": ["-p", "hunter2", "~/hunter2"], "env": {"X": "hunter2"}},
        "b": {"url": "https://b/mcp", "headers": {"Authorization": "Bearer hunter2"}},
        "hearthgate": {"url": "https://hunter2@c/hunter2hunter2hunter2?hunter2", "headers": {"X": "hunter2"}, "y": "hunter2"},
    }});
    let (new, there) = imported("cursor", &servers.to_string());
    let (_, back) = edited("cursor", &new, |it| hearthgate_clients::install::remove(it, None)).unwrap();
    for plan in [there, back] {
        let shown = format!("{:?} {:?}", plan.diff("f", Syntax::Json), plan.outcomes);
        assert!(shown.contains("wrap") && !shown.contains("hunter2"), "{shown}");
    }
}
