//! Guessing which grant a program lacked when it died in its jail.

use std::path::{Path, PathBuf};

use hearthgate_sandbox::landlock::{Grants, Ports};

use super::Plan;

const DENIED: &[&str] = &["eacces", "eperm", "permission", "not permitted", "unable to open", "read-only", "readonly"];
const OFFLINE: &[&str] =
    &["getaddrinfo", "eai_again", "enotfound", "name resolution", "dns error", "network", "socket"];
const WRITING: &[&str] = &["mkdir", "write", "create", "readonly", "read-only", "rename", "unlink"];

impl Plan {
    /// One sentence, or nothing if the jail does not look at fault.
    pub fn advise(&self, stderr: &str) -> String {
        let Some(grants) = &self.grants else { return String::new() };
        let mentions = |text: &str, words: &[&str]| words.iter().any(|word| text.to_lowercase().contains(word));
        let denials = stderr.lines().rev().filter(|line| mentions(line, DENIED));
        let named = denials.flat_map(|line| paths_in(line).map(move |path| (path, mentions(line, WRITING))));
        let arguments = self.words.iter().skip(1).map(|word| self.cwd.join(word.rsplit('=').next().unwrap_or(word)));
        let given = arguments.filter(|path| path.exists() && *path != self.cwd).map(|path| (path, false));
        let lacking = named.chain(given).find(|(path, write)| !is_granted(grants, path, *write));
        match lacking {
            Some((path, write)) => self.grant_for(&path, write),
            None if grants.ports == Ports::None && mentions(stderr, OFFLINE) => {
                let setting = if self.by_flags { "--no-network" } else { "network = false" };
                format!("It seems to need the network, which `{setting}` cuts.")
            }
            None => String::new(),
        }
    }

    fn grant_for(&self, path: &Path, write: bool) -> String {
        use std::os::unix::fs::FileTypeExt;
        let is_socket = path.metadata().is_ok_and(|file| file.file_type().is_socket());
        let existing = path.ancestors().find(|path| path.exists()).unwrap_or(path);
        let (flag, key) = match (is_socket, write || existing != path) {
            (true, _) => ("--socket", "sockets"),
            (false, true) => ("--write", "write"),
            (false, false) => ("--read", "read"),
        };
        let setting =
            if self.by_flags { format!("{flag} {}", existing.display()) } else { format!("{key} = [{existing:?}]") };
        format!("Its jail does not grant {}: it may need `{setting}`.", path.display())
    }
}

fn paths_in(line: &str) -> impl Iterator<Item = PathBuf> {
    let words = line.split(|c: char| c.is_whitespace() || "'\"`,:()[]".contains(c));
    words.filter(|word| word.starts_with('/') && !word.starts_with("//") && word.len() > 1).map(PathBuf::from)
}

fn is_granted(grants: &Grants, path: &Path, write: bool) -> bool {
    let readable = [&grants.read, &grants.execute, &grants.sockets].into_iter().filter(|_| !write);
    readable.chain([&grants.write, &grants.own]).flatten().any(|granted| path.starts_with(granted))
}
