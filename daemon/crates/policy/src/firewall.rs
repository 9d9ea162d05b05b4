//! Agentic Firewall's `policy.json`, turned into rules.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use crate::config::{folder, quoted};
use crate::rules::Rule;
use crate::{ConfigError, Names, RuleConfig, Verdict};

/// Agentic Firewall guarded tools alone, so its allow list does not speak of these.
const NOT_TOOLS: [&str; 2] = ["resources/read", "prompts/get"];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FirewallPolicy {
    allow_list: Option<Vec<String>>,
    #[serde(default)]
    arg_constraints: BTreeMap<String, BTreeMap<String, String>>,
    deny_behavior: Option<String>,
}

impl FirewallPolicy {
    pub fn parse(text: &str) -> Result<Self, ConfigError> {
        let shape = "expected JSON with `allow_list`, `arg_constraints` and `deny_behavior`";
        let policy: Self = serde_json::from_str(&without_comments(text.trim_start_matches('\u{feff}')))
            .map_err(|error| ConfigError::new("policy", error.to_string(), shape))?;
        policy.rules()?;
        Ok(policy)
    }

    /// The tools that may be called.
    pub fn allow_list(&self) -> Vec<&str> {
        match &self.allow_list {
            Some(tools) => tools.iter().map(|tool| tool.trim()).collect(),
            None => self.arg_constraints.keys().map(|tool| tool.trim()).collect(),
        }
    }

    /// The `SANDBOX:` folders, which the upstream may read and write.
    pub fn roots(&self) -> Vec<PathBuf> {
        let constraints = self.arg_constraints.values().flat_map(BTreeMap::values);
        let roots: BTreeSet<_> = constraints.filter_map(|text| folder("", sandbox(text)?).ok()).collect();
        roots.into_iter().map(PathBuf::from).collect()
    }

    pub(crate) fn rules(&self) -> Result<Vec<Rule>, ConfigError> {
        if let Some(other) = self.deny_behavior.as_ref().filter(|text| !text.trim().to_lowercase().starts_with("block"))
        {
            let fix = "write \"block_and_log\"; to record without blocking, set dry_run = true under [policy]";
            return Err(ConfigError::new("deny_behavior", format!("{other:?} is not known"), fix));
        }
        let mut rules = Vec::new();
        for (tool, arguments) in &self.arg_constraints {
            for (argument, constraint) in arguments {
                let key = format!("arg_constraints.{tool}.{argument}");
                let Some(root) = sandbox(constraint) else {
                    let problem = format!("{constraint:?} is not a known constraint");
                    return Err(ConfigError::new(key, problem, "write \"SANDBOX:/folder\""));
                };
                let config = RuleConfig {
                    id: Some("firewall.sandbox".to_owned()),
                    tool: Some(Names(vec![tool.clone()])),
                    verdict: Some(Verdict::Block),
                    unless: Map::from_iter([(argument.clone(), json!({ "under": folder(&key, root)? }))]),
                    reason: Some("the path is outside the sandbox".to_owned()),
                    ..RuleConfig::default()
                };
                let mut rule = Rule::new(&key, &config)?;
                rule.fix = Some(format!("Widen {} in policy.json.", quoted(&key)));
                rules.push(rule);
            }
        }
        let config = RuleConfig {
            id: Some("firewall.allow-list".to_owned()),
            verdict: Some(Verdict::Block),
            reason: Some("the tool is not in allow_list".to_owned()),
            ..RuleConfig::default()
        };
        let mut rule = Rule::new("allow_list", &config)?;
        rule.except = crate::ToolSet::new("allow_list", self.allow_list().into_iter().chain(NOT_TOOLS))?;
        rule.fix = Some("Add the tool to \"allow_list\" in policy.json.".to_owned());
        rules.push(rule);
        Ok(rules)
    }
}

fn sandbox(constraint: &str) -> Option<&str> {
    let (kind, root) = constraint.split_once(':')?;
    kind.trim().eq_ignore_ascii_case("SANDBOX").then_some(root)
}

/// Agentic Firewall's own manual puts a `//` comment in the file.
fn without_comments(text: &str) -> Cow<'_, str> {
    Regex::new(r#"("(?:[^"\\]|\\.)*")|//[^\n]*"#).map_or(Cow::Borrowed(text), |regex| regex.replace_all(text, "$1"))
}
