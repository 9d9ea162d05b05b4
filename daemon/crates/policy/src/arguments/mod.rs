//! Walks a call's arguments and hands each to the contract that reads it.

mod roles;

use std::collections::BTreeMap;

use roles::{Role, Traits};
use serde_json::{Map, Value};

use crate::guard::{Certainty, Checked, Finding, Guard};
use crate::words::{Words, one_of};
use crate::{ArgumentKind, Origin, fs, secret, shell, sql};

/// The owner's word on which argument is what.
pub(crate) type Overrides<'a> = [&'a BTreeMap<String, ArgumentKind>];

pub(crate) fn check(guard: &Guard<'_>, overrides: &Overrides<'_>, sql_tool: bool) -> Checked {
    let call = guard.call;
    let mut traits = Traits::new(call.upstream_tool, call.schema);
    // The prefix is the owner's name for the upstream, so `postgres_query` says more than `query`.
    traits.sql |= sql_tool || call.tool != call.upstream_tool && Traits::new(call.tool, None).sql;
    let walker = Walker { guard, overrides, traits };
    let place = Place { role: Role::Other, dotted: "", name: "", schema: None, cwd: None, siblings: call.arguments };
    walker.object(call.arguments, call.schema, &place)
}

struct Walker<'a> {
    guard: &'a Guard<'a>,
    overrides: &'a Overrides<'a>,
    traits: Traits,
}

/// Where a value stands.
#[derive(Clone, Copy)]
struct Place<'a> {
    role: Role,
    name: &'a str,
    /// Kept only when there are overrides to look up.
    dotted: &'a str,
    schema: Option<&'a Value>,
    cwd: Option<&'a str>,
    siblings: &'a Map<String, Value>,
}

/// Builds the argument's name from the inside out, so that a call that passes pays nothing for it.
fn within(step: impl Fn() -> String) -> impl Fn(Box<Finding>) -> Box<Finding> {
    move |mut finding| {
        let dot = if finding.argument.is_empty() || finding.argument.starts_with('[') { "" } else { "." };
        finding.argument = format!("{}{dot}{}", step(), finding.argument);
        finding
    }
}

fn first_of<'v>(object: &'v Map<String, Value>, keys: &[&str]) -> Option<&'v Value> {
    // Hashing each key costs more than a look through a few arguments.
    if object.len() > 16 {
        return keys.iter().find_map(|key| object.get(*key).filter(|value| !value.is_null()));
    }
    object.iter().find(|(key, value)| keys.contains(&key.as_str()) && !value.is_null()).map(|(_, value)| value)
}

const ARGUMENT_LISTS: [&str; 6] = ["args", "arguments", "argv", "params", "flags", "command_args"];
const FOLDERS: [&str; 10] = [
    "cwd",
    "workdir",
    "working_directory",
    "workingDirectory",
    "working_dir",
    "workingDir",
    "directory",
    "dir",
    "dir_path",
    "folder",
];

impl Walker<'_> {
    fn object(&self, object: &Map<String, Value>, schema: Option<&Map<String, Value>>, parent: &Place<'_>) -> Checked {
        let properties = schema.and_then(|schema| schema.get("properties"));
        let cwd = first_of(object, &FOLDERS).and_then(Value::as_str).or(parent.cwd);
        for (name, value) in object {
            let dotted = match parent.dotted {
                _ if self.overrides.is_empty() => String::new(),
                "" => name.clone(),
                parent => format!("{}.{name}", &parent[..parent.floor_char_boundary(256)]),
            };
            let schema = properties.and_then(|properties| self.follow(properties.get(name)?));
            let names_it = |known: &String| known.eq_ignore_ascii_case(&dotted) || known.eq_ignore_ascii_case(name);
            let chosen =
                self.overrides.iter().copied().flatten().find(|(known, _)| names_it(known)).map(|(_, kind)| kind);
            let role = match chosen {
                Some(ArgumentKind::Text) if value.is_object() || value.is_array() => {
                    self.prose(value, name).map_err(within(|| shown(name)))?;
                    continue;
                }
                Some(&kind) => kind.into(),
                None if parent.role == Role::Credential => Role::Credential,
                None if value.is_number() || value.is_boolean() => Role::Text,
                None => match (self.traits.role(&Words::new(name), object, schema), parent.role) {
                    // `{"sql": {"text": …}}`, `{"file": {"name": …}}`
                    (Role::Text | Role::Other, Role::Sql(_) | Role::Shell(_)) if one_of!(&**name, "text" "value") => {
                        parent.role
                    }
                    (Role::Other, Role::Path(_)) => Role::Path(Certainty::Maybe),
                    (Role::Other, _) if name == "name" && cwd.is_some() => Role::Path(Certainty::Maybe),
                    (role, _) => role,
                },
            };
            let place = Place {
                role,
                name: secret::name_of(name, || secret::label(object)),
                dotted: &dotted,
                schema,
                cwd,
                siblings: object,
            };
            let key = || match parent.role {
                // `{"files": {".env": "…"}}`
                Role::Path(_) => self.text(name, &Place { role: Role::Path(Certainty::Maybe), name: "", ..place }),
                _ => secret::check(self.guard, "", name),
            };
            key().and_then(|()| self.value(value, &place)).map_err(within(|| shown(name)))?;
        }
        Ok(())
    }

    /// The schema behind a `$ref`, or the first choice of an `anyOf`, which is how optional arguments are written.
    fn follow<'s>(&'s self, schema: &'s Value) -> Option<&'s Value> {
        let inner = schema.get("anyOf").or(schema.get("allOf")).and_then(|choices| choices.get(0)).unwrap_or(schema);
        match inner.get("$ref").and_then(Value::as_str).and_then(|path| path.strip_prefix("#/")?.split_once('/')) {
            Some((table, name)) => self.guard.call.schema?.get(table)?.get(name),
            None => Some(schema),
        }
    }

    fn value(&self, value: &Value, place: &Place<'_>) -> Checked {
        match value {
            Value::String(text) => self.text(text, place),
            Value::Object(object) => self.object(object, place.schema.and_then(Value::as_object), place),
            Value::Array(items) => self.list(items, place),
            _ => Ok(()),
        }
    }

    fn list(&self, items: &[Value], place: &Place<'_>) -> Checked {
        let schema = place.schema.and_then(|schema| self.follow(schema.get("items")?)).or(place.schema);
        let mut each = Place { schema, ..*place };
        if let (Role::Shell(_) | Role::Argv, Some(words)) = (place.role, words_of(items)) {
            // A list may be one program's words or several command lines. Where in doubt it is read both ways.
            let plural = place.role != Role::Argv && place.name.ends_with('s');
            let lines = plural || words.first().is_some_and(|word| word.contains(' '));
            if !(plural || self.is_tail(place)) {
                self.command(place, |how| shell::check_argv(self.guard, words, how))?;
            }
            each.role = match place.role {
                _ if !lines || self.is_tail(place) => Role::Text,
                Role::Argv => Role::Shell(Certainty::Maybe),
                role => role,
            };
        }
        for (index, item) in items.iter().enumerate() {
            let name = secret::flag_before(items, index).unwrap_or(place.name);
            // Each list in a list of commands is one program's words.
            let role = if item.is_array() && matches!(each.role, Role::Shell(_)) { Role::Argv } else { each.role };
            self.value(item, &Place { name, role, ..each }).map_err(within(|| format!("[{index}]")))?;
        }
        Ok(())
    }

    /// Whether this is the argument list of a program that a sibling names, and so is checked with that sibling.
    fn is_tail(&self, place: &Place<'_>) -> bool {
        let programs = ["command", "cmd", "program", "executable", "binary", "bin", "exe", "file"];
        ARGUMENT_LISTS.contains(&place.name) && first_of(place.siblings, &programs).is_some()
    }

    /// Runs a check of a command, with what its siblings say about it.
    fn command(&self, place: &Place<'_>, check: impl FnOnce(&shell::Invocation<'_>) -> Checked) -> Checked {
        // Only a lifted limit lets the walk go on with no work left, and then each command would copy its siblings in vain.
        if self.guard.call.origin != Origin::Upstream || self.guard.shell_fuel.get() == Some(0) {
            return Ok(());
        }
        let tail = first_of(place.siblings, &ARGUMENT_LISTS).filter(|_| !ARGUMENT_LISTS.contains(&place.name));
        check(&shell::Invocation {
            cwd: place.cwd,
            stdin: first_of(place.siblings, &["stdin", "input"]).and_then(Value::as_str),
            environment: first_of(place.siblings, &["env", "environment"]).and_then(Value::as_object),
            arguments: tail.and_then(Value::as_array).and_then(|items| words_of(items)).unwrap_or_default(),
            rest_of_line: tail.and_then(Value::as_str),
        })
    }

    fn text(&self, text: &str, place: &Place<'_>) -> Checked {
        let guard = self.guard;
        if place.role == Role::Credential {
            return secret::check_marker(guard, text);
        }
        secret::check(guard, place.name, text)?;
        let (role, origin) = (place.role, guard.call.origin);
        if origin == Origin::Ziti || origin == Origin::Host && !matches!(role, Role::Path(_)) {
            return Ok(());
        }
        match role {
            Role::Shell(certainty) => self.command(place, |how| shell::check(guard, text, certainty, how)),
            Role::Argv if self.is_tail(place) => Ok(()),
            Role::Argv => self.command(place, |how| shell::check(guard, text, Certainty::Maybe, how)),
            Role::Sql(certainty) => sql::check(guard, text, certainty),
            Role::Path(certainty) => fs::check(guard, self.traits.effects, place.name, text, certainty, place.cwd),
            Role::Other if fs::is_written_as_path(text) => {
                fs::check(guard, self.traits.effects, place.name, text, Certainty::Maybe, None)
            }
            Role::Other if sql::is_written_as_sql(text) && place.name == "query" => {
                sql::check(guard, text, Certainty::Maybe)
            }
            Role::Other | Role::Text | Role::Credential => Ok(()),
        }
    }

    /// Everything inside an argument that the owner calls text.
    fn prose(&self, value: &Value, name: &str) -> Checked {
        match value {
            Value::String(text) => secret::check(self.guard, name, text),
            Value::Array(items) => items.iter().try_for_each(|item| self.prose(item, name)),
            Value::Object(object) => object
                .iter()
                .try_for_each(|(name, item)| secret::check(self.guard, "", name).and_then(|()| self.prose(item, name))),
            _ => Ok(()),
        }
    }
}

/// A list of scalars as a program's words.
fn words_of(items: &[Value]) -> Option<Vec<String>> {
    let word = |item: &Value| match item {
        Value::String(text) => Some(text.clone()),
        Value::Array(_) | Value::Object(_) => None,
        scalar => Some(scalar.to_string()),
    };
    items.iter().map(word).collect()
}

/// An argument's name is the model's text too: it may be huge, or hold a secret or control characters.
fn shown(name: &str) -> String {
    let clean = secret::Redactor::default().text_strict(name);
    clean.chars().take(64).flat_map(char::escape_debug).collect()
}
