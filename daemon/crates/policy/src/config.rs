//! The `[[rules]]` and `[policy]` tables as the owner writes them.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Contract, Verdict, paths};

/// A setting that cannot work. The caller adds the file's name.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {problem}; {fix}")]
pub struct ConfigError {
    /// Such as `rules[2].when.path`. Entries count from 1.
    pub key: String,
    pub problem: String,
    pub fix: String,
}

impl ConfigError {
    pub(crate) fn new(key: impl Into<String>, problem: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { key: key.into(), problem: problem.into(), fix: fix.into() }
    }
}

/// "did you mean …?" when one of `known` is close to `word`, otherwise the whole list.
pub(crate) fn suggest<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    let word = word.to_lowercase();
    let scored = known.clone().map(|name| (strsim::jaro_winkler(&word, name), name));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, name)) if score > 0.8 => format!("did you mean `{name}`?"),
        _ => format!("use one of {}", known.collect::<Vec<_>>().join(", ")),
    }
}

/// A folder from the config, normalized.
pub(crate) fn folder(key: &str, text: &str) -> Result<String, ConfigError> {
    let text = text.trim();
    let (problem, fix) = if paths::is_windows(text) {
        (
            "is a Windows path",
            "Hearthgate runs on Linux, so a Windows or macOS desktop needs a Linux host: name a folder there",
        )
    } else if !text.starts_with('/') {
        ("is not an absolute path", "write it in full, from `/`")
    } else if text.contains('*') {
        ("holds a `*`", "name the folder alone, which covers all that is in it")
    } else {
        return Ok(paths::normalize(text).into_owned());
    };
    Err(ConfigError::new(key, format!("{text:?} {problem}"), fix))
}

/// Text as a TOML string, whose escapes are JSON's.
pub(crate) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// One `[[rules]]` entry.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct RuleConfig {
    /// Shown in refusals and records. Absent: `rules[N]`.
    pub id: Option<String>,
    /// Absent: every agent.
    #[serde(alias = "agents")]
    pub agent: Option<Names>,
    /// Absent: every tool.
    #[serde(alias = "tools")]
    pub tool: Option<Names>,
    #[serde(alias = "action")]
    pub verdict: Option<Verdict>,
    /// In place of `verdict`: the verdict for calls that no `allow` rule covers.
    pub default: Option<Verdict>,
    /// The rule applies when every one of these arguments meets its condition…
    pub when: Map<String, Value>,
    /// …unless every one of these does.
    pub unless: Map<String, Value>,
    pub reason: Option<String>,
    /// Record what this rule would do, without doing it.
    pub dry_run: bool,
}

/// The `[policy]` table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct PolicyConfig {
    /// Record what rules and contracts would do, without doing it.
    pub dry_run: bool,
    /// Contracts that check no arguments.
    pub off: Vec<Contract>,
    pub sql_read_only: bool,
    /// Absent: a statement must be harmless in all three dialects.
    pub sql_dialect: Option<Dialect>,
    #[serde(alias = "lifts")]
    pub lift: Vec<LiftConfig>,
    pub tools: Vec<ToolConfig>,
}

/// One `[[policy.lift]]` entry: an exception to one contract rule.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LiftConfig {
    pub rule: String,
    #[serde(alias = "tools")]
    pub tool: Option<Names>,
    #[serde(alias = "agents")]
    pub agent: Option<Names>,
    /// Files, or folders with all that is in them.
    #[serde(alias = "paths")]
    pub path: Option<Names>,
}

/// One `[[policy.tools]]` entry: how the contracts read some tools.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolConfig {
    #[serde(alias = "tools")]
    pub tool: Names,
    /// By argument name, or by dotted path for a nested one.
    #[serde(default)]
    pub arguments: BTreeMap<String, ArgumentKind>,
    pub sql_read_only: Option<bool>,
    pub sql_dialect: Option<Dialect>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    #[serde(alias = "postgresql", alias = "PostgreSQL", alias = "Postgres")]
    Postgres,
    #[serde(alias = "mariadb", alias = "MySQL", alias = "MariaDB")]
    Mysql,
    #[serde(alias = "SQLite", alias = "sqlite3")]
    Sqlite,
}

/// What an argument holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ArgumentKind {
    /// A command line, or a list of them.
    Shell,
    /// A program and its arguments, as a list.
    Argv,
    #[serde(alias = "SQL")]
    Sql,
    Path,
    /// None of those: only Secret-Filter reads it.
    Text,
    /// Meant to carry a credential: no contract reads it.
    Secret,
}

/// One string or a list of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Names(pub Vec<String>);

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;
        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Names;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list of strings")
            }
            fn visit_str<E: de::Error>(self, name: &str) -> Result<Names, E> {
                Ok(Names(vec![name.to_owned()]))
            }
            fn visit_seq<A: SeqAccess<'de>>(self, names: A) -> Result<Names, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(names)).map(Names)
            }
        }
        deserializer.deserialize_any(OneOrMany)
    }
}
