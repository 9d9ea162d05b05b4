//! Which folders a server's jail must grant.
//!
//! A jail that lacks one file breaks a server, perhaps only on some later call. So by default only those servers are
//! jailed of which it is known that they use nothing but what their arguments name.

use std::path::Path;

use serde_json::Value;

use super::Setup;
use crate::entry::{DELEGATES, file_name, has_variable, text};

#[derive(Clone, Copy)]
enum Uses {
    /// Every argument is a folder.
    Folders,
    /// The repository after one of these flags.
    Repository(&'static [&'static str]),
    /// The file after one of these flags, and the journals that it makes beside it.
    Database(&'static [&'static str]),
}

/// By the name of the package, program or module.
const KNOWN: [(&[&str], Uses); 3] = [
    (&["@modelcontextprotocol/server-filesystem", "mcp-server-filesystem"], Uses::Folders),
    (&["mcp-server-git", "mcp_server_git"], Uses::Repository(&["--repository", "-r"])),
    (&["mcp-server-sqlite", "mcp_server_sqlite"], Uses::Database(&["--db-path"])),
];
/// Programs that can start a server inside a jail, by how their names begin.
const STARTERS: [&str; 4] = ["npx", "node", "uvx", "python"];
/// Where a starter is told how to fetch packages, and the words that say so. A jail's home has no such file.
const FETCH_SETTINGS: [(&str, &str, [&str; 2]); 2] =
    [("npx", ".npmrc", ["registry", "proxy"]), ("uvx", ".config/uv/uv.toml", ["index", "find-links"])];

#[derive(Default)]
pub struct Jail {
    /// The command line, with `~` spelled out, since the jail has a home of its own.
    pub words: Vec<Value>,
    read: Vec<String>,
    write: Vec<String>,
    missing: Vec<String>,
}

impl Jail {
    pub fn flags(&self) -> Vec<String> {
        let grants = [("--write", &self.write), ("--read", &self.read)];
        grants.iter().flat_map(|(flag, paths)| paths.iter().flat_map(|path| [flag.to_string(), path.clone()])).collect()
    }

    pub fn describe(&self) -> String {
        let parts =
            [("may write", &self.write), ("may read", &self.read), ("not found, so not granted:", &self.missing)];
        let said = parts.iter().filter(|(_, paths)| !paths.is_empty());
        said.map(|(what, paths)| format!("{what} {}", paths.join(", "))).collect::<Vec<_>>().join("; ")
    }

    /// A variable or a relative path is granted as it is written: the client and `wrap` give it its meaning.
    fn grant_write(&mut self, path: &str) {
        let lacking = path.starts_with('/') && !has_variable(path) && !Path::new(path).exists();
        let list = if lacking { &mut self.missing } else { &mut self.write };
        if !path.is_empty() && !list.iter().any(|other| other == path) {
            list.push(path.into());
        }
    }
}

/// The error says why there is to be no jail.
pub fn for_server(words: &[Value], env: Option<&Value>, setup: &Setup) -> Result<Jail, String> {
    let program = file_name(text(&words[0]));
    if !setup.kernel_can_jail {
        return Err("this kernel has no Landlock".into());
    } else if DELEGATES.contains(&program) {
        return Err(format!("{program} runs it out of a jail's reach"));
    } else if moves_home(env) {
        return Err("it sets its own home or XDG folders".into());
    }
    let spelled_out =
        |word: &Value| word.as_str().map_or_else(|| word.clone(), |word| expanded(word, &setup.home).into());
    let mut jail = Jail { words: words.iter().map(spelled_out).collect(), ..Jail::default() };
    let words: Vec<String> = jail.words.iter().map(|word| text(word).into()).collect();
    match recognise(&words) {
        Some((uses, arguments)) => grant_known(&mut jail, uses, arguments)?,
        None if setup.jail_unknown => grant_named(&mut jail, &words[1..], env),
        None => return Err("which files it needs is not known; see --jail".into()),
    }
    if jail.write.is_empty() && jail.read.is_empty() {
        return Err("its entry names no folder that exists".into());
    }
    for (_, file, marks) in FETCH_SETTINGS.iter().filter(|(starter, ..)| *starter == program && !setup.jail_unknown) {
        let settings = std::fs::read_to_string(setup.home.join(file)).unwrap_or_default();
        let mut keys =
            settings.lines().filter(|line| !line.starts_with(['#', ';', '/'])).flat_map(|it| it.split('=').next());
        if keys.any(|key| marks.iter().any(|mark| key.contains(mark))) {
            return Err(format!("{program} needs ~/{file} to fetch it; install the server, and name its program"));
        }
    }
    Ok(jail)
}

/// A known server and its own arguments, where it is the program or the first thing that a starter is given.
fn recognise(words: &[String]) -> Option<(Uses, &[String])> {
    let is_starter = STARTERS.iter().any(|starter| file_name(&words[0]).starts_with(starter));
    let at = if is_starter { 1 + words[1..].iter().position(|word| !word.starts_with('-'))? } else { 0 };
    let is_it = |name: &&str| {
        let after = words[at].rsplit_once(name).filter(|(before, _)| before.is_empty() || before.ends_with('/'));
        after.is_some_and(|(_, rest)| rest.is_empty() || rest.starts_with(['@', '=']) || rest == "/dist/index.js")
    };
    KNOWN.iter().find(|(names, _)| names.iter().any(is_it)).map(|(_, uses)| (*uses, &words[at + 1..]))
}

fn grant_known(jail: &mut Jail, uses: Uses, arguments: &[String]) -> Result<(), &'static str> {
    match uses {
        Uses::Folders => arguments.iter().filter(|word| !word.starts_with('-')).for_each(|it| jail.grant_write(it)),
        Uses::Repository(flags) => {
            let repository = value_of(flags, arguments).ok_or("without --repository it may use any repository")?;
            let folder = Path::new(repository);
            if folder.is_absolute() && folder.is_dir() && !folder.join(".git").is_dir() {
                return Err("its repository keeps its history in another folder");
            }
            jail.grant_write(repository);
        }
        Uses::Database(flags) => {
            let file = value_of(flags, arguments).ok_or("its entry does not name its database")?;
            if Path::new(file).is_symlink() {
                return Err("its database is a symlink");
            }
            match file.rsplit_once('/') {
                Some((folder, name)) if !has_variable(name) => jail.grant_write(folder),
                None if !has_variable(file) => jail.grant_write("."),
                _ => return Err("a variable hides the folder of its database"),
            }
        }
    }
    Ok(())
}

fn value_of<'w>(flags: &[&str], words: &'w [String]) -> Option<&'w str> {
    words.iter().enumerate().rev().find_map(|(at, word)| match word.split_once('=') {
        Some((flag, value)) if flags.contains(&flag) => Some(value),
        _ => words.get(at + 1).filter(|_| flags.contains(&word.as_str())).map(String::as_str),
    })
}

/// Folders may be written, and files read.
fn grant_named(jail: &mut Jail, arguments: &[String], env: Option<&Value>) {
    let variables = env.and_then(Value::as_object).into_iter().flatten().filter(|(name, _)| *name != "PATH");
    let values = arguments.iter().filter_map(|word| word.rsplit('=').next());
    for value in values.chain(variables.map(|(_, value)| text(value))) {
        let path = Path::new(value);
        if value == "." || value.starts_with("${workspaceFolder}") || path.is_absolute() && path.is_dir() {
            jail.grant_write(value);
        } else if path.is_absolute() && path.is_file() {
            jail.read.push(value.into());
        }
    }
}

/// With the home for a `~` that starts the word, or the value of its flag.
pub fn expanded(word: &str, home: &Path) -> String {
    let value_at = word.find('=').filter(|_| word.starts_with('-')).map_or(0, |at| at + 1);
    match word[value_at..].strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => format!("{}{}{rest}", &word[..value_at], home.display()),
        None => word.into(),
    }
}

/// Whether the entry's environment says where a home is, which `wrap` would take for its own.
pub fn moves_home(env: Option<&Value>) -> bool {
    let mut names = env.and_then(Value::as_object).into_iter().flat_map(|env| env.keys());
    names.any(|name| name == "HOME" || name.starts_with("XDG_") && name.ends_with("_HOME"))
}
