//! FS-Jail, path folding and name globs, each against a plain model.

use std::cell::RefCell;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use hearthgate_policy::{Call, Lexical, Policy, Resolve, ToolSet};
use serde_json::json;

use crate::support::{call, outcome, policy, ruling};

/// Walks a path as the kernel does. With `links`, `/srv/share/out` leads to `/etc`.
fn walk(path: &Path, links: bool) -> PathBuf {
    let mut place = PathBuf::from("/");
    for part in path.components() {
        match part {
            Component::Normal(name) => place.push(name),
            Component::ParentDir => drop(place.pop()),
            _ => {}
        }
        if links && place == Path::new("/srv/share/out") {
            place = "/etc".into();
        }
    }
    place
}

/// Notes what it is asked about.
#[derive(Default)]
struct Disk(RefCell<Vec<PathBuf>>);

impl Resolve for Disk {
    fn resolve(&self, path: &Path) -> Result<PathBuf, String> {
        assert!(path.is_absolute() && !self.0.borrow().iter().any(|seen| seen.as_os_str() == path), "{path:?}");
        self.0.borrow_mut().push(path.into());
        Ok(walk(path, true))
    }
}

pub fn jail(data: &[u8]) {
    static CONTRACT: LazyLock<Policy> = LazyLock::new(|| policy("policy.off = ['secret']"));
    static RULE: LazyLock<Policy> = LazyLock::new(|| {
        policy("policy.off = ['secret', 'fs']\nrules = [{ verdict = 'block', unless.path.under = '/srv/share' }]")
    });
    let Ok(text) = str::from_utf8(data) else { return };
    let (roots, arguments) = (["/srv/share".into()], json!({ "path": text }));
    let tool = ["read_file", "write_file", "move_file"][data.len() % 3];
    let call = Call { write_roots: &roots, home: Some(Path::new("/home/kim")), ..call(tool, &arguments) };

    // To a server that opens the text as it is, with or without folding `..` first.
    let written = roots[0].join(text);
    let places = [walk(&written, true), walk(&walk(&written, false), true)];
    let escapes = places.iter().any(|place| !place.starts_with(&roots[0]));
    let is_url = text.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("file:"));
    for policy in [&*CONTRACT, &*RULE] {
        let disk = Disk::default();
        let allowed = outcome(policy.decide(&call, &disk)) == "allow";
        assert!(!allowed || !escapes || is_url, "{text:?} leads to {places:?}");
        if allowed && text.starts_with('/') {
            assert_eq!(disk.0.borrow()[0].as_os_str(), walk(&written, false), "folded wrongly");
        }
    }

    // A sensitive name is one in any folder.
    let arguments = json!({ "path": format!("/{text}/.env") });
    assert_ne!(outcome(CONTRACT.decide(&crate::support::call(tool, &arguments), &Lexical)), "allow");
    ruling(&CONTRACT, tool, "source", text);
}

/// A glob and a name, on two lines.
pub fn globs(data: &[u8]) {
    let Some((glob, name)) = str::from_utf8(data).ok().and_then(|text| text.split_once('\n')) else { return };
    let Ok(set) = ToolSet::new("tools", [glob]) else { return };
    let name_chars: Vec<char> = name.chars().collect();
    // Whether the glob so far matches each start of the name.
    let mut reached: Vec<bool> = (0..=name_chars.len()).map(|length| length == 0).collect();
    for wanted in glob.trim().chars() {
        let mut next = vec![wanted == '*' && reached[0]];
        for (at, &found) in name_chars.iter().enumerate() {
            next.push(match wanted {
                '*' => reached[at + 1] || next[at],
                _ => reached[at] && (wanted == '?' || wanted == found),
            });
        }
        reached = next;
    }
    assert_eq!(Some(&set.contains(name)), reached.last());
}
