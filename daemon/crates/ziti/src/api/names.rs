//! A name works wherever an id does.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::request::ApiRequest;
use crate::catalog::Operation;
use crate::catalog::filter::quote;
use crate::catalog::table::{Kind, TABLE, Type};
use crate::protocol::{Cause, Failure, Spellings};
use crate::signin::Connection;

const NAMES_PER_REQUEST: usize = 25;
const MAX_CANDIDATES: usize = 5000;
const MAX_NAME_BYTES: usize = 1024;

/// The rows that a call's ids and names stand for, by kind and by what was typed.
#[derive(Default)]
pub(crate) struct Found(HashMap<(&'static str, String), Value>);

impl Found {
    pub fn row(&self, kind: &'static str, typed: &str) -> Option<&Value> {
        self.0.get(&(kind, typed.to_owned()))
    }

    /// `args` with each reference that was found replaced by its row's `field`: `id` or `name`.
    pub fn spell(&self, operation: &Operation, mut args: Map<String, Value>, field: &str) -> Map<String, Value> {
        each_reference(operation, &mut args, |kind, text, start| {
            if let Some(spelled) = self.row(kind, &text[start..]).and_then(|row| row[field].as_str()) {
                text.replace_range(start.., spelled);
            }
        });
        args
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// Whether a text could be an id that the controller made.
pub(crate) fn looks_like_id(text: &str) -> bool {
    text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b)) && !text.trim_matches('.').is_empty()
}

/// Calls `visit` with each text in `args` that refers to something: its kind, the text, and where the id starts in it.
fn each_reference(
    operation: &Operation,
    args: &mut Map<String, Value>,
    mut visit: impl FnMut(&'static str, &mut String, usize),
) {
    let mut text = |kind, value: &mut Value, prefix: &str| match value {
        Value::String(text) if text.len() > prefix.len() && text.starts_with(prefix) => visit(kind, text, prefix.len()),
        _ => {}
    };
    for (name, value) in args {
        match (operation.reference_type(name), value) {
            (Some(Type::Id(kind)), value) => text(kind, value, ""),
            (Some(Type::Ids(kind)), Value::Array(items)) => items.iter_mut().for_each(|item| text(kind, item, "")),
            (Some(Type::Roles(kind)), Value::Array(items)) => items.iter_mut().for_each(|item| text(kind, item, "@")),
            (Some(Type::Bindings), Value::Array(pairs)) => pairs.iter_mut().for_each(|pair| {
                text("services", &mut pair["serviceId"], "");
                text("configs", &mut pair["configId"], "");
            }),
            _ => {}
        }
    }
}

impl Connection {
    /// For the rules, which must know of every reference both its id and its name.
    pub(crate) async fn spellings(&self, operation: &Operation) -> Result<Spellings, Failure> {
        let found = self.find(operation, false).await?;
        let [ids, names] = ["id", "name"].map(|field| found.spell(operation, operation.references(), field));
        Ok(Spellings { ids, names })
    }

    /// With `may_assume_ids`, what cannot be listed and looks like an id is left as it is.
    pub(crate) async fn find(&self, operation: &Operation, may_assume_ids: bool) -> Result<Found, Failure> {
        let mut wanted: Vec<(&'static str, String)> = Vec::new();
        each_reference(operation, &mut operation.references(), |kind, text, start| {
            wanted.push((kind, text[start..].to_owned()))
        });
        wanted.sort();
        wanted.dedup();
        let mut found = Found::default();
        for batch in wanted.chunk_by(|a, b| a.0 == b.0).flat_map(|of_kind| of_kind.chunks(NAMES_PER_REQUEST)) {
            let Some(kind) = TABLE.kind(batch[0].0) else { continue };
            let typed: Vec<&str> = batch.iter().map(|(_, typed)| typed.as_str()).collect();
            let may_be_ids = may_assume_ids && typed.iter().all(|id| looks_like_id(id));
            let rows = match self.candidates(kind, &typed).await {
                // An identity may be allowed to change what it cannot list.
                Err(denied) if denied.cause == Cause::Permission && may_be_ids => continue,
                rows => rows?,
            };
            for typed in typed {
                let fits = |row: &&Value| row["id"] == typed || row["name"] == typed && !operation.by_id;
                let row = match rows.iter().filter(fits).collect::<Vec<_>>()[..] {
                    [] => return Err(self.missing(kind, typed).await),
                    [row] => row.clone(),
                    ref several => return Err(ambiguous(kind, typed, several)),
                };
                found.0.insert((kind.name, typed.into()), row);
            }
        }
        Ok(found)
    }

    /// Rows among which the exact matches are.
    async fn candidates(&self, kind: &Kind, typed: &[&str]) -> Result<Vec<Value>, Failure> {
        if typed.iter().any(|typed| typed.len() > MAX_NAME_BYTES) {
            return Err(Cause::BadArguments.because(format!("an id or name is at most {MAX_NAME_BYTES} bytes")));
        }
        let clause = |typed: &&str| match longest_spellable(typed) {
            whole if whole == *typed => format!("id={0} or name={0}", quote(whole)),
            part => format!("name contains {}", quote(part)),
        };
        self.search(kind, typed.iter().map(clause).collect::<Vec<_>>().join(" or "), MAX_CANDIDATES).await
    }

    async fn search(&self, kind: &Kind, filter: String, limit: usize) -> Result<Vec<Value>, Failure> {
        let listing = TABLE.listing(kind.name).map_or("", |op| op.name);
        Ok(self.list(&ApiRequest::of(listing, json!({ "filter": filter }))?, 0, limit).await?.items)
    }

    /// A name in another letter case is offered, never taken: rules are written about exact names.
    async fn missing(&self, kind: &Kind, typed: &str) -> Failure {
        let filter = format!("name icontains {}", quote(longest_spellable(typed.trim())));
        let similar = self.search(kind, filter, 50).await.unwrap_or_default();
        let is_twin =
            |row: &&Value| row["name"].as_str().is_some_and(|name| name.to_lowercase() == typed.to_lowercase());
        let twins: Vec<_> = similar.iter().filter(is_twin).collect();
        let shown = match twins.len() {
            0 => similar.iter().take(5).collect(),
            1 => twins,
            _ => return ambiguous(kind, typed, &twins),
        };
        let hint = if shown.is_empty() { String::new() } else { format!(". Did you mean {}?", enumerate(&shown)) };
        Cause::NotFound.because(format!("no {} has the id or name {typed:?}{hint}", kind.singular))
    }
}

/// Controllers misread an escaped backslash, and the language cannot spell most control characters.
fn longest_spellable(text: &str) -> &str {
    text.split(|c: char| c == '\\' || c.is_control()).max_by_key(|part| part.len()).unwrap_or_default()
}

fn ambiguous(kind: &Kind, typed: &str, rows: &[&Value]) -> Failure {
    Cause::Ambiguous.because(format!(
        "{typed:?} is ambiguous among {}: it could be {}. Give an id or name that fits only one",
        kind.plural,
        enumerate(rows)
    ))
}

fn enumerate(rows: &[&Value]) -> String {
    rows.iter().map(|row| format!("{} (id {})", row["name"], row["id"])).collect::<Vec<_>>().join(" or ")
}
