//! Putting a client's servers behind Hearthgate, and the way back.
//!
//! Each entry stays where it is, and `hearthgate wrap` goes in front of its command. So its name, its tools' names,
//! its environment, the client's variables and the client's own permissions for it all hold as before, no secret is
//! copied anywhere, and the entry itself is all that the way back needs.

mod address;
mod jail;

use std::path::PathBuf;

use serde_json::Value;

use crate::document::Server;
use crate::entry::{Object, has_variable, is_own, runs_hearthgate, set_words, text, url_of, words_of};
use crate::{Client, Document, Error, Plan, Verdict};

/// How long `wrap` lets a call take unless it is told otherwise, and the most that it can be told.
const USUAL_SECONDS: f64 = 120.0;
const LONGEST_SECONDS: f64 = 30.0 * 24.0 * 3600.0;
/// The flags of `wrap` that an import writes. Each takes a value.
const OWN_FLAGS: [&str; 5] = ["--config", "--state-dir", "--timeout", "--read", "--write"];
/// Settings with which the client starts the program in a way, or in a place, that `wrap` cannot share.
const SPECIAL_STARTS: [(&str, &str); 4] = [
    ("sandboxEnabled", "it runs in the client's own sandbox, where the ledger cannot be written"),
    ("dev", "it is set up for development, and the client attaches to its command"),
    ("remote", "the client starts it on another host"),
    ("experimental_environment", "the client starts it on another host"),
];

#[derive(Clone, Default)]
pub struct Setup {
    pub hearthgate: String,
    pub shim: Option<String>,
    /// `--config` and `--state-dir`, where they are not the usual ones.
    pub places: Vec<String>,
    /// The same, always spelled out, for an entry whose environment would move them.
    pub fixed_places: Vec<String>,
    pub home: PathBuf,
    pub kernel_can_jail: bool,
    /// Jail servers that are not known too, to the paths that their entries name.
    pub jail_unknown: bool,
}

/// What an entry becomes, or why it stays.
type Moved = Result<(Object, Verdict, String), String>;

/// Of the servers in `names`, or of all.
pub fn plan(document: &Document, names: &[String], setup: &Setup) -> Result<Plan, Error> {
    let (client, mut plan) = (document.client, Plan::default());
    for server in chosen(document, names)? {
        let Some(entry) = server.entry else { continue };
        if is_own(server.name(), entry, client) || runs_hearthgate(entry, client) {
            plan.tell(&server, Verdict::Unchanged, "it already goes through Hearthgate");
            continue;
        }
        let moved = match (words_of(entry, client), url_of(entry)) {
            (Some(words), None) => wrap_program(entry, words, client, setup),
            (None, Some(_)) => address::wrap(entry, client, setup, !names.is_empty()),
            (Some(_), Some(_)) => Err("it has both a command and an address".into()),
            (None, None) => Err(format!("it has no `command` or address in the form that {} reads", client.title)),
        };
        match moved {
            Ok((new, verdict, detail)) => {
                let off = entry.get("disabled") == Some(&true.into()) || entry.get("enabled") == Some(&false.into());
                plan.tell(&server, verdict, if off { format!("still disabled; {detail}") } else { detail });
                plan.change(&server, Some(new));
            }
            Err(reason) => plan.tell(&server, Verdict::Stays, reason),
        }
    }
    Ok(plan)
}

pub fn undo(document: &Document, names: &[String]) -> Result<Plan, Error> {
    let (client, mut plan) = (document.client, Plan::default());
    for server in chosen(document, names)? {
        let Some(entry) = server.entry.filter(|entry| runs_hearthgate(entry, client)) else { continue };
        let words = words_of(entry, client).unwrap_or_default();
        if words.get(1).is_none_or(|word| word != "wrap") {
            continue;
        }
        let flags = words[2..].chunks(2).take_while(|pair| OWN_FLAGS.contains(&text(&pair[0]))).count();
        match words.get(2 + 2 * flags..).unwrap_or_default() {
            [dashes, inner @ ..] if dashes == "--" && !inner.is_empty() => {
                let new =
                    address::unwrap(entry, inner, client).unwrap_or_else(|| with_words(entry, client, inner.into()));
                plan.tell(&server, Verdict::Restored, "");
                plan.change(&server, Some(new));
            }
            _ => plan.tell(&server, Verdict::Stays, "its `wrap` has options of your own; take it out by hand"),
        }
    }
    Ok(plan)
}

fn chosen<'d>(document: &'d Document, names: &[String]) -> Result<Vec<Server<'d>>, Error> {
    let mut servers = document.servers();
    if let Some(missing) = names.iter().find(|name| servers.iter().all(|server| server.name() != *name)) {
        let known = servers.iter().map(Server::name).collect::<Vec<_>>().join(", ");
        return Err(Error::Usage(format!("it has no server {missing:?}; it has [{known}]")));
    }
    servers.retain(|server| names.is_empty() || names.iter().any(|name| name == server.name()));
    Ok(servers)
}

fn wrap_program(entry: &Object, mut words: Vec<Value>, client: &Client, setup: &Setup) -> Moved {
    let is_set = |key: &str| entry.get(key).is_some_and(|value| value != false && value != "local");
    if let Some((_, reason)) = SPECIAL_STARTS.iter().find(|(key, _)| is_set(key)) {
        return Err((*reason).into());
    }
    let program = jail::expanded(text(&words[0]), &setup.home);
    if program.contains(char::is_whitespace) && !has_variable(&program) && !PathBuf::from(&program).is_file() {
        return Err(
            "its `command` has spaces and is no file; give it the program alone, and the rest as arguments".into()
        );
    }
    words[0] = program.into();
    let (verdict, detail, grants) = match jail::for_server(&words, entry.get(client.env), setup) {
        Ok(jail) => {
            words = jail.words.clone();
            (Verdict::Jailed, jail.describe(), jail.flags())
        }
        Err(reason) => (Verdict::Guarded, format!("no jail: {reason}"), Vec::new()),
    };
    let front = front(entry, client, setup, grants);
    Ok((with_words(entry, client, front.into_iter().map(Value::from).chain(words).collect()), verdict, detail))
}

/// The words before the server's own.
fn front(entry: &Object, client: &Client, setup: &Setup, grants: Vec<String>) -> Vec<String> {
    let places = if jail::moves_home(entry.get(client.env)) { &setup.fixed_places } else { &setup.places };
    let seconds = client.timeout.and_then(|(key, units)| Some(entry.get(key)?.as_f64()? / units));
    let timeout = seconds.filter(|seconds| *seconds > USUAL_SECONDS).map(|seconds| seconds.min(LONGEST_SECONDS));
    let timeout = timeout.map(|seconds| vec!["--timeout".into(), format!("{}s", seconds.ceil())]).unwrap_or_default();
    [vec![setup.hearthgate.clone(), "wrap".into()], places.clone(), timeout, grants, vec!["--".into()]].concat()
}

fn with_words(entry: &Object, client: &Client, words: Vec<Value>) -> Object {
    let mut entry = entry.clone();
    set_words(&mut entry, client, words);
    entry
}
