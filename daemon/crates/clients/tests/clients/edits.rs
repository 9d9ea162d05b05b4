use hearthgate_clients::{Entry, install, remote};
use serde_json::{Value, json};

use crate::{edited, installed, program, uninstalled};

#[test]
fn jsonc_keeps_its_comments_tabs_line_endings_and_bom() {
    let old = "\u{feff}// mine\r\n{\r\n\t\"theme\": 1.50, /* x */\r\n\t\"context_servers\": {\r\n\t\t\"a\": {}, // a\r\n\t},\r\n}";
    let added =
        "\t\t\"hearthgate\": {\r\n\t\t\t\"command\": \"/bin/hearthgate\",\r\n\t\t\t\"args\": [\"run\"],\r\n\t\t},\r\n";
    let new = installed("zed", old).unwrap();
    assert_eq!(new, old.replace("// a\r\n", &format!("// a\r\n{added}")));
    assert_eq!(uninstalled("zed", &new), old);
}

#[test]
fn a_toml_entry_goes_below_closing_comments_and_leaves_them_behind() {
    let old = "model = 'x' # mine\r\n\r\n[tui]\r\n# theme = 'dark'\r\n";
    let new = installed("codex", old).unwrap();
    assert_eq!(
        new,
        format!("{old}\r\n[mcp_servers.hearthgate]\r\ncommand = \"/bin/hearthgate\"\r\nargs = [\"run\"]\r\n")
    );
    assert_eq!(uninstalled("codex", &new), old);
    assert_eq!(uninstalled("codex", &format!("{new}\r\n[later]\r\n")), format!("{old}\r\n[later]\r\n"));
}

#[test]
fn servers_may_be_missing_null_inline_or_dotted() {
    for old in ["", " \n", "// only this", "{}", r#"{"mcpServers": null}"#] {
        assert!(installed("cursor", old).unwrap().contains("/bin/hearthgate"), "{old}");
    }
    for old in ["", "mcp_servers = { a = { command = 'a' } }\n", "mcp_servers.a.command = 'a'\n", "[mcp_servers]\n"] {
        assert_eq!(uninstalled("codex", &installed("codex", old).unwrap()), old);
    }
}

#[test]
fn history_that_was_cut_inside_a_character_is_no_obstacle() {
    let old =
        "{\n  \"history\": \"\\ud83d\\ude00 \\\\ud83d \\ude00 \\ud83d\",\n  \"mcpServers\": {\n    \"a\": {}\n  }\n}\n";
    assert_eq!(uninstalled("claude-code", &installed("claude-code", old).unwrap()), old);
}

#[test]
fn errors_name_the_line_and_quote_no_value() {
    for (client, text, start) in [
        ("cursor", "{\n\"a\": 1\n\"b\": \"hunter2\"}", "line 2: "),
        ("cursor", "{\n\"a\": hunter2}", "line 2: "),
        ("claude", "{\n\"a\": \"hunter2\",\n}", "line 2: "),
        ("cursor", "\n[]", "line 2: the file must hold one object"),
        ("cursor", "{\n\"mcpServers\": []}", "line 2: `mcpServers` must hold servers"),
        ("cursor", "{\n\"MCPServers\": {}}", "line 2: Cursor reads `mcpServers`, not `MCPServers`"),
        ("cursor", "{\"mcpServers\": {},\n\"mcpServers\": {}}", "line 2: `mcpServers` stands here a second time"),
        ("codex", "a = 1\r\nb = hunter2", "line 2: "),
        ("codex", "\n[mcpServers.a]", "line 2: Codex reads `mcp_servers`"),
        ("cursor", &"[".repeat(100_000), "line 1: "),
    ] {
        let message = installed(client, text).unwrap_err().to_string();
        assert!(message.starts_with(start) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_second_install_keeps_the_owners_settings_but_not_those_of_another_kind() {
    let old = json!({"servers": {"hearthgate": {"command": "old", "env": {"A": "1"}, "disabled": true}}}).to_string();
    let entry = |text: &str| serde_json::from_str::<Value>(text).unwrap()["servers"]["hearthgate"].take();
    let local =
        json!({"type": "stdio", "command": "/bin/hearthgate", "args": ["run"], "env": {"A": "1"}, "disabled": true});
    assert_eq!(entry(&installed("vscode", &old).unwrap()), local);
    let address = Entry::Address { url: "https://a/mcp".into(), token: None };
    let (new, _) = edited("vscode", &old, |it| install::add(it, "hearthgate", &address)).unwrap();
    let headers = json!({"Authorization": "Bearer ${env:HEARTHGATE_TOKEN}"});
    assert_eq!(entry(&new), json!({"type": "http", "url": "https://a/mcp", "headers": headers, "disabled": true}));
}

#[test]
fn another_servers_entry_is_neither_replaced_nor_removed() {
    let old = r#"{"mcpServers": {"git": {"command": "uvx"}}}"#;
    assert!(edited("cursor", old, |it| install::add(it, "git", &program(&["/bin/hearthgate", "run"]))).is_err());
    assert!(edited("cursor", old, |it| install::remove(it, Some("git"))).is_err());
}

#[test]
fn opencode_gets_its_entry_in_the_form_that_its_file_has() {
    let entry = json!({"type": "local", "command": ["/bin/hearthgate", "run"]});
    let read = |old| serde_json::from_str::<Value>(&installed("opencode", old).unwrap()).unwrap();
    assert_eq!(read("{}"), json!({"mcp": {"hearthgate": entry}}));
    assert_eq!(read(r#"{"mcp": {"servers": {}}}"#), json!({"mcp": {"servers": {"hearthgate": entry}}}));
}

#[test]
fn addresses_and_tokens_are_taken_as_people_paste_them() {
    assert_eq!(remote::address(" HTTPS://NAS.lan:8790 ", false).unwrap(), "https://nas.lan:8790/mcp");
    assert_eq!(remote::address("http://[::1]:1/x", false).unwrap(), "http://[::1]:1/x");
    for bad in ["nas.lan:8790", "http://nas.lan/mcp", "https://u:hunter2@nas/mcp", "https://nas/mcp?k=hunter2"] {
        assert!(!remote::address(bad, false).unwrap_err().to_string().contains("hunter2"));
    }
    assert!(remote::address("http://nas.lan/mcp", true).is_ok());
    assert_eq!(remote::token("bearer abc_1\r\n").unwrap().unwrap(), "abc_1");
    assert!(remote::token("a\nb").is_err());
}

#[test]
fn a_token_stays_for_its_own_address_and_is_not_sent_to_another() {
    let add = |text: &str, url: &str, token: Option<&str>| {
        let address = Entry::Address { url: url.into(), token: token.map(String::from) };
        edited("codex", text, |it| install::add(it, "hearthgate", &address)).unwrap().0
    };
    let old = add("", "https://a/mcp", Some("hunter2"));
    assert!(old.contains(r#"http_headers = { Authorization = "Bearer hunter2" }"#));
    assert_eq!(add(&old, "https://a/mcp", None), old);
    assert_eq!(add(&old, "https://b/mcp", None), add("", "https://b/mcp", None));
}
