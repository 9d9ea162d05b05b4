//! One server's entry, as each client spells it.

use serde_json::{Map, Value};

use crate::table::{Client, FromEnv};
use crate::{DEFAULT_NAME, TOKEN_VARIABLE};

pub(crate) type Object = Map<String, Value>;

pub(crate) const URL_KEYS: [&str; 3] = ["url", "serverUrl", "httpUrl"];
/// Programs that have some other process run the server, out of any jail's reach.
pub(crate) const DELEGATES: [&str; 7] = ["docker", "podman", "ssh", "sudo", "flatpak", "flatpak-spawn", "kubectl"];
/// Clients refuse an entry that mixes the settings of a program with those of an address.
const PROGRAM_KEYS: [&str; 8] =
    ["command", "args", "env", "environment", "env_vars", "envFile", "cwd", "working_directory"];
const ADDRESS_KEYS: [&str; 4] = ["headers", "http_headers", "env_http_headers", "bearer_token_env_var"];

/// How a client reaches a server.
#[derive(Clone, PartialEq, Eq)]
pub enum Entry {
    /// A program and its arguments.
    Program(Vec<String>),
    /// Without a token, the entry refers to [`TOKEN_VARIABLE`].
    Address { url: String, token: Option<String> },
}

impl Entry {
    /// `old` with this in place of its program or address. What else its owner has set stays.
    pub(crate) fn written_over(&self, mut entry: Object, client: &Client) -> Object {
        match self {
            Self::Program(words) => {
                entry.retain(|key, _| !URL_KEYS.contains(&&**key) && !ADDRESS_KEYS.contains(&&**key));
                set_kind(&mut entry, client.stdio_kind);
                set_words(&mut entry, client, words.iter().map(|word| word.as_str().into()).collect());
            }
            Self::Address { url, token } => {
                let Some(http) = client.http else { return entry };
                let has_token = [http.headers, "bearer_token_env_var"].iter().any(|key| entry.contains_key(*key));
                if token.is_none() && has_token && url_of(&entry) == Some((http.url, url)) {
                    return entry;
                }
                entry
                    .retain(|key, _| key == http.url || !URL_KEYS.contains(&&**key) && !PROGRAM_KEYS.contains(&&**key));
                set_kind(&mut entry, http.kind);
                entry.insert(http.url.into(), url.as_str().into());
                let bearer = match (token, http.from_env) {
                    (Some(token), _) => Some(format!("Bearer {token}")),
                    (None, FromEnv::Between(open, close)) => Some(format!("Bearer {open}{TOKEN_VARIABLE}{close}")),
                    (None, _) => None,
                };
                if let FromEnv::Key(key) = http.from_env {
                    set_or_remove(&mut entry, key, bearer.is_none().then(|| TOKEN_VARIABLE.into()));
                }
                set_inside(&mut entry, http.headers, "Authorization", bearer);
            }
        }
        entry
    }
}

/// A `type` that the client does not need is kept only while it is true.
fn set_kind(entry: &mut Object, kind: Option<&str>) {
    match kind {
        Some(kind) => drop(entry.insert("type".into(), kind.into())),
        None if entry.contains_key("command") || url_of(entry).is_some() => {}
        None => drop(entry.shift_remove("type")),
    }
}

fn set_or_remove(object: &mut Object, key: &str, value: Option<Value>) {
    match value {
        Some(value) => object.insert(key.into(), value),
        None => object.shift_remove(key),
    };
}

/// Sets or removes `name`, in any letter case, in the table under `key`, which goes when it is empty.
pub(crate) fn set_inside(entry: &mut Object, key: &str, name: &str, value: Option<String>) {
    let mut inner = entry.get(key).and_then(Value::as_object).cloned().unwrap_or_default();
    inner.retain(|other, _| other == name || !other.eq_ignore_ascii_case(name));
    set_or_remove(&mut inner, name, value.map(Value::from));
    set_or_remove(entry, key, (!inner.is_empty()).then(|| inner.into()));
}

/// The program and its arguments, if the entry has them in the client's form. An argument may be a number.
pub(crate) fn words_of(entry: &Object, client: &Client) -> Option<Vec<Value>> {
    let words = match (entry.get("command")?, entry.get("args")) {
        (Value::Array(words), _) if client.command_is_list => words.clone(),
        (_, _) if client.command_is_list => return None,
        (program, None | Some(Value::Null)) => vec![program.clone()],
        (program, Some(args)) => [program].into_iter().chain(args.as_array()?).cloned().collect(),
    };
    words.first()?.as_str().is_some_and(|program| !program.trim().is_empty()).then_some(words)
}

pub(crate) fn set_words(entry: &mut Object, client: &Client, mut words: Vec<Value>) {
    if client.command_is_list {
        entry.insert("command".into(), words.into());
    } else if !words.is_empty() {
        entry.insert("command".into(), words.remove(0));
        entry.insert("args".into(), words.into());
    }
}

pub(crate) fn url_of(entry: &Object) -> Option<(&'static str, &str)> {
    URL_KEYS.into_iter().find_map(|key| Some((key, entry.get(key)?.as_str()?)))
}

pub(crate) fn text(word: &Value) -> &str {
    word.as_str().unwrap_or_default()
}

pub(crate) fn file_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// Whether the entry starts one of our programs, here or through `ssh` or a container.
pub(crate) fn runs_hearthgate(entry: &Object, client: &Client) -> bool {
    let words = words_of(entry, client).unwrap_or_default();
    let words: Vec<_> = words.iter().map(|word| file_name(text(word))).collect();
    match words[..] {
        ["hearthgate" | "hearthgate-shim", ..] => true,
        // Among another program's arguments, our name may be a folder's.
        [program, ..] if DELEGATES.contains(&program) || program == "wsl" || program == "env" => {
            words.contains(&"hearthgate-shim")
                || words.windows(2).any(|it| matches!(it, ["hearthgate", "run" | "wrap"]))
        }
        _ => false,
    }
}

/// Whether the entry leads to Hearthgate's own tools. One that wraps a server is that server's.
pub(crate) fn is_own(name: &str, entry: &Object, client: &Client) -> bool {
    let wraps = words_of(entry, client).is_some_and(|words| words.get(1).is_some_and(|word| word == "wrap"));
    let named_so = name == DEFAULT_NAME || name.starts_with(DEFAULT_NAME) && url_of(entry).is_some();
    !wraps && (named_so || runs_hearthgate(entry, client))
}

/// Whether a client may replace part of `word` before it starts the server.
pub(crate) fn has_variable(word: &str) -> bool {
    word.contains('$') || word.contains("{env:") || word.contains("{file:")
}
