//! A client's file as text and as values. Changes are made to the text, so all else stays byte for byte.

mod json;
mod toml;

use serde_json::Value;

use crate::entry::Object;
use crate::{Client, Error, Syntax};

const BOM: &str = "\u{feff}";

pub struct Document<'t> {
    pub(crate) client: &'static Client,
    bom: &'static str,
    text: &'t str,
    /// At least what leads to servers.
    root: Object,
    /// The line of the first comment, where the client reads none.
    pub unreadable_comment: Option<usize>,
}

/// One entry, before and after.
#[derive(Clone, PartialEq)]
pub struct Change {
    /// The keys that lead to the entry, its name last.
    pub path: Vec<String>,
    pub old: Option<Object>,
    pub new: Option<Object>,
}

/// A place for an entry, and what is there.
pub(crate) struct Server<'d> {
    pub path: Vec<String>,
    pub entry: Option<&'d Object>,
}

impl Server<'_> {
    pub fn name(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    /// With the project, for an entry that is one project's.
    pub fn label(&self) -> String {
        match &self.path[..] {
            [_, project, _, name] => format!("{name} ({project})"),
            _ => self.name().into(),
        }
    }
}

impl<'t> Document<'t> {
    pub fn parse(client: &'static Client, text: &'t str) -> Result<Self, Error> {
        let (bom, text) = text.strip_prefix(BOM).map_or(("", text), |rest| (BOM, rest));
        let (root, unreadable_comment) = match client.syntax {
            Syntax::Toml => (toml::read(text, client)?, None),
            _ => json::read(text, client)?,
        };
        Ok(Self { client, bom, text, root, unreadable_comment })
    }

    /// The place of the user-level entry `name`.
    pub(crate) fn server(&self, name: &str) -> Server<'_> {
        let everywhere = |server: &Server| server.path[0] == self.client.key;
        self.servers().into_iter().find(|server| everywhere(server) && server.name() == name).unwrap_or_else(|| {
            let section = self.sections().into_iter().map(|(path, _)| path).rfind(|path| path[0] == self.client.key);
            let mut path = section.unwrap_or_else(|| vec![self.client.key.into()]);
            path.push(name.into());
            Server { path, entry: None }
        })
    }

    pub(crate) fn servers(&self) -> Vec<Server<'_>> {
        let mut servers = Vec::new();
        for (section, entries) in self.sections() {
            for (name, entry) in entries {
                let path = [&section[..], std::slice::from_ref(name)].concat();
                if entry.is_object() && self.client.also.is_none_or(|also| also != path) {
                    servers.push(Server { path, entry: entry.as_object() });
                }
            }
        }
        servers
    }

    fn sections(&self) -> Vec<(Vec<String>, &Object)> {
        let found = |pattern: &[&str]| {
            let mut level = vec![(Vec::new(), &self.root)];
            for step in pattern {
                let inner = level.into_iter().flat_map(|(path, object): (Vec<String>, &Object)| {
                    let named = object.iter().filter(|(key, _)| *step == "*" || key == step);
                    named.filter_map(move |(key, it)| {
                        Some(([&path[..], std::slice::from_ref(key)].concat(), it.as_object()?))
                    })
                });
                level = inner.collect();
            }
            level
        };
        [found(&[self.client.key]), self.client.also.map(found).unwrap_or_default()].concat()
    }

    /// The whole new text. It is read back, and refused unless it says exactly what was meant.
    pub fn apply(&self, changes: &[Change]) -> Result<String, Error> {
        let mut wanted = self.root.clone();
        for change in changes {
            put(&mut wanted, &change.path, change.new.as_ref());
        }
        let text = match self.client.syntax {
            _ if changes.is_empty() => self.text.into(),
            Syntax::Toml => toml::edit(self.text, &self.root, &wanted)?,
            _ => json::edit(self.text, &self.root, &wanted)?,
        };
        // A TOML table that only its entries implied goes with the last of them.
        let settled = |mut root: Object| {
            root.entry(self.client.key).or_insert(Object::new().into());
            root
        };
        if !Document::parse(self.client, &text).is_ok_and(|written| settled(written.root) == settled(wanted)) {
            return Err(Error::Refused("its layout cannot be edited safely; make the change by hand".into()));
        }
        Ok(format!("{}{text}", self.bom))
    }
}

fn put(object: &mut Object, path: &[String], entry: Option<&Object>) {
    match (path, entry) {
        ([], _) => {}
        ([name], Some(entry)) => drop(object.insert(name.clone(), entry.clone().into())),
        ([name], None) => drop(object.shift_remove(name)),
        ([key, rest @ ..], _) => {
            let slot = object.entry(key).or_insert(Value::Null);
            let mut inner = if let Value::Object(inner) = slot.take() { inner } else { Object::new() };
            put(&mut inner, rest, entry);
            *slot = inner.into();
        }
    }
}

/// What is wrong with a top-level key, if the client would not find its servers under it.
fn misplaced(client: &Client, key: &str, holds_table: bool) -> Option<String> {
    let plain = |key: &str| key.trim().to_lowercase().replace(['_', '-'], "");
    if key == client.key {
        (!holds_table).then(|| format!("`{key}` must hold servers by name"))
    } else {
        (plain(key) == plain(client.key)).then(|| format!("{} reads `{}`, not `{key}`", client.title, client.key))
    }
}

/// How to make one list into another. They are lined up at their ends, since wrapping a command adds words in front.
struct ListEdit<'v> {
    remove_first: usize,
    /// By position after the removal.
    replace: Vec<(usize, &'v Value)>,
    insert_first: &'v [Value],
}

impl<'v> ListEdit<'v> {
    fn new(old: &[Value], new: &'v [Value]) -> Self {
        let shared = old.len().min(new.len());
        let (remove_first, (insert_first, rest)) = (old.len() - shared, new.split_at(new.len() - shared));
        let replace = rest.iter().enumerate().filter(|(at, value)| old[remove_first + at] != **value).collect();
        Self { remove_first, replace, insert_first }
    }
}
