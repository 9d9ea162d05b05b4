//! Showing a plan. Only settings that change are shown, never the lines around them, which hold other servers' keys.

use hearthgate_policy::Redactor;
use serde_json::Value;

use crate::entry::{URL_KEYS, text};
use crate::{Change, Plan, Syntax, TOKEN_VARIABLE};

const HIDDEN: &str = "[hidden]";
/// Stands for a run of arguments that stay as they are.
const SAME: &str = "…";

impl Plan {
    pub fn diff(&self, file: &str, syntax: Syntax) -> Vec<String> {
        let heading = [format!("--- {file}"), format!("+++ {file}")].into_iter().filter(|_| !self.changes.is_empty());
        heading.chain(self.changes.iter().flat_map(|change| hunk(change, syntax))).collect()
    }
}

fn hunk(change: &Change, syntax: Syntax) -> Vec<String> {
    let mut lines = vec![format!("@@ {} @@", change.path.join("."))];
    let (old, new) = (change.old.clone().unwrap_or_default(), change.new.clone().unwrap_or_default());
    for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
        let (before, after) = (old.get(key), new.get(key));
        for (sign, value, other) in [('-', before, after), ('+', after, before)] {
            let Some(value) = value.filter(|_| before != after) else { continue };
            let value = shown(key, value, other, syntax);
            lines.push(format!("{sign}  {}", pair(key, &value, syntax)));
        }
    }
    lines
}

fn pair(key: &str, value: &str, syntax: Syntax) -> String {
    if syntax == Syntax::Toml { format!("{key} = {value}") } else { format!("{}: {value}", Value::from(key)) }
}

fn shown(key: &str, value: &Value, other: Option<&Value>, syntax: Syntax) -> String {
    match value {
        Value::Array(words) => shown_words(words, other.and_then(Value::as_array).map_or(&[], Vec::as_slice)),
        // Variables and headers: any of them may be a secret, whatever it is called.
        Value::Object(table) => {
            let hidden = |value: &Value| Value::from(if refers_to_token(text(value)) { text(value) } else { HIDDEN });
            let pairs: Vec<_> = table.iter().map(|(name, it)| pair(name, &hidden(it).to_string(), syntax)).collect();
            format!("{{ {} }}", pairs.join(", "))
        }
        Value::String(word) if URL_KEYS.contains(&key) || matches!(key, "command" | "type") => {
            Value::from(&*Redactor::default().text_strict(&without_keys(word))).to_string()
        }
        Value::String(word) if word != TOKEN_VARIABLE => Value::from(HIDDEN).to_string(),
        other => other.to_string(),
    }
}

fn refers_to_token(header: &str) -> bool {
    let name = header.strip_prefix("Bearer ").map(|rest| rest.trim_matches(['$', '{', '}']).trim_start_matches("env:"));
    name == Some(TOKEN_VARIABLE)
}

/// A server's own arguments end both lists, and are left out: a password among them can look like any other word.
fn shown_words(words: &[Value], other: &[Value]) -> String {
    let mut clean = Value::from(words);
    Redactor::default().json_strict(&mut clean);
    let is_same =
        |at: usize| (at + other.len()).checked_sub(words.len()).is_some_and(|there| other[there] == words[at]);
    let show = |(at, word): (usize, &Value)| match word {
        _ if is_same(at) => SAME.into(),
        Value::String(word) => Value::from(without_keys(word)).to_string(),
        other => other.to_string(),
    };
    let mut shown: Vec<String> = clean.as_array().into_iter().flatten().enumerate().map(show).collect();
    shown.dedup_by(|next, last| next == SAME && last == SAME);
    format!("[{}]", shown.join(", "))
}

/// An address without its user, its query and the parts of its path that may be keys. Other text stays.
pub(crate) fn without_keys(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.into() };
    let (place, query) = rest.split_once(['?', '#']).map_or((rest, None), |(place, _)| (place, Some(HIDDEN)));
    let may_be_key = |(at, part): (usize, &str)| if at == 0 { part.contains('@') } else { part.len() >= 16 };
    let parts = place.split('/').enumerate().map(|part| if may_be_key(part) { HIDDEN } else { part.1 });
    let place = parts.collect::<Vec<_>>().join("/");
    format!("{scheme}://{place}{}", query.map(|query| format!("?{query}")).unwrap_or_default())
}
