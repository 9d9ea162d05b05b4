//! FS-Jail against real folders and symlinks.

use std::cell::RefCell;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use hearthgate_policy::{Call, Lexical, Resolve};
use serde_json::{Value, json};

use crate::{call, outcome, policy, ruling};

struct Disk;

impl Resolve for Disk {
    fn resolve(&self, path: &Path) -> Result<PathBuf, String> {
        let existing = path.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap();
        let real = existing.canonicalize().map_err(|error| error.to_string())?;
        Ok(real.join(path.strip_prefix(existing).unwrap()))
    }
}

#[test]
fn paths_are_judged_where_they_lead() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    ["real/sub", "docs", "outside/deep"].iter().for_each(|name| fs::create_dir_all(top.join(name)).unwrap());
    fs::write(top.join("real/.env"), "").unwrap();
    for (target, link) in [
        ("real", "share"),
        ("outside/deep", "real/out"),
        ("real/.env", "real/notes"),
        ("real/sub", "real/in"),
        ("real/loop", "real/loop"),
    ] {
        symlink(top.join(target), top.join(link)).unwrap();
    }
    let (write_roots, read_roots) = (&[top.join("share")], &[top.join("docs")]);
    let judge = |policy_text: &str, tool: &str, arguments: Value| {
        let arguments = serde_json::from_str(&arguments.to_string().replace('@', top.to_str().unwrap())).unwrap();
        let call = Call { write_roots, read_roots, cwd: Some(&top), home: Some(&top), ..call(tool, &arguments) };
        outcome(policy(policy_text).decide(&call, &Disk))
    };
    let table = [
        ("@/share/new/file", "allow"),
        ("@/real/in/a", "allow"),
        ("sub/a", "allow"),
        ("~/docs/a", "allow"),
        ("file://@/docs/a%20b", "allow"),
        ("@/share/out/a", "fs.outside-roots"),
        ("@/share/out/../a", "fs.outside-roots"),
        ("../outside", "fs.outside-roots"),
        ("@/docs2", "fs.outside-roots"),
        ("file://@/outside", "fs.outside-roots"),
        ("C:\\Users", "fs.outside-roots"),
        ("@/share/notes", "fs.dotenv"),
        ("notes", "fs.dotenv"),
        ("@/share/loop", "fs.unresolved"),
    ];
    for (path, expected) in table {
        assert_eq!(judge("", "read_file", json!({ "path": path })), expected, "{path}");
    }
    let pair = json!({ "source": "@/docs/a", "destination": "@/share/a" });
    assert_eq!(judge("", "copy_file", pair.clone()), "allow");
    assert_eq!(judge("", "move_file", pair), "fs.read-only-root");
    assert_eq!(judge("", "write_file", json!({ "path": "@/docs/a", "content": "/etc/hosts" })), "fs.read-only-root");
    assert_eq!(judge("", "http_request", json!({ "path": "/v1/users" })), "allow");
    let rule = format!("[[rules]]\nid = 'r'\nverdict = 'block'\nwhen.path.under = '{}/share/sub'", top.display());
    assert_eq!(judge(&rule, "read_file", json!({ "path": "@/real/in/a" })), "r");
}

#[test]
fn our_own_files_cannot_be_read_or_moved_away() {
    let policy = policy("");
    assert_eq!(ruling(&policy, "read_file", json!({ "path": "/opt/gate/x/../state/ledger.db" })), "fs.own-files");
    assert_eq!(ruling(&policy, "move_file", json!({ "source": "/opt/gate", "destination": "/opt/x" })), "fs.own-files");
    assert_eq!(ruling(&policy, "bash", json!({ "command": "cd /opt && rm -r gate" })), "fs.own-files");
    assert_eq!(ruling(&policy, "list_directory", json!({ "path": "/opt/gate" })), "allow");
}

#[test]
fn an_upstream_may_use_its_private_home_inside_our_state() {
    for home in ["/opt/gate/state/homes/files", "/var/lib/hearthgate/homes/files"] {
        for (path, expected) in [("~/cache/a", "allow"), ("~/.env", "fs.dotenv"), ("~/../other/a", "fs.own-files")] {
            let arguments = json!({ "path": path });
            let call = Call { home: Some(Path::new(home)), ..call("read_file", &arguments) };
            assert_eq!(outcome(policy("").decide(&call, &Lexical)), expected);
        }
    }
}

#[test]
fn an_agent_cannot_approve_itself_or_rewire_its_client() {
    let config = "/home/kim/.config/Claude/claude_desktop_config.json";
    let table = [
        ("write_file", json!({ "path": config }), "fs.client-config"),
        ("read_file", json!({ "path": ".mcp.json" }), "allow"),
        ("read_file", json!({ "path": "~/.local/state/hearthgate-tokens/nas" }), "fs.own-files"),
        ("bash", json!({ "command": "echo {} > ~/.cursor/mcp.json" }), "fs.client-config"),
        ("bash", json!({ "command": "sudo hearthgate approve 7" }), "shell.own-commands"),
        ("bash", json!({ "command": "hearthgate status" }), "allow"),
    ];
    for (tool, arguments, expected) in table {
        assert_eq!(ruling(&policy(""), tool, arguments), expected);
    }
}

#[derive(Default)]
struct Recorder(RefCell<Vec<PathBuf>>);

impl Resolve for Recorder {
    fn resolve(&self, path: &Path) -> Result<PathBuf, String> {
        self.0.borrow_mut().push(path.to_owned());
        Ok(path.to_owned())
    }
}

#[test]
fn the_resolver_is_asked_only_what_is_needed() {
    let asked = |arguments: Value| {
        let recorder = Recorder::default();
        let decision =
            policy("").decide(&Call { write_roots: &["/srv".into()], ..call("read", &arguments) }, &recorder);
        (outcome(decision), recorder.0.into_inner().len())
    };
    assert_eq!(asked(json!({ "text": "/srv/a", "command": "cat /srv/b" })), ("allow".to_owned(), 0));
    assert_eq!(asked(json!({ "paths": ["/srv/a", "/srv//a", "a"] })), ("allow".to_owned(), 1));
    let many: Vec<_> = (0..30_000).map(|n| format!("/srv/{n}")).collect();
    assert_eq!(asked(json!({ "paths": many })), ("fs.unresolved".to_owned(), 20_000));
}
