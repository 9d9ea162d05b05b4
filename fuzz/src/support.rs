//! What the targets share.

use std::sync::LazyLock;

use hearthgate_policy::{Call, ConfigError, Decision, Lexical, Policy, PolicyConfig, RuleConfig, Verdict};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Builder::new_current_thread().enable_all().build().unwrap());

/// Random-looking text, to plant as a secret.
pub const PLANTED: &str = "q7ZxK2vJ9wXc4Rb8Tn3Lp6Hd5Gf1Ms0YkWzB";

/// The two tables as the daemon's config embeds them.
#[derive(Deserialize, Default, Clone)]
#[serde(default)]
pub struct Config {
    pub rules: Vec<RuleConfig>,
    pub policy: PolicyConfig,
}

impl Config {
    pub fn build(&self) -> Result<Policy, ConfigError> {
        Policy::new(&self.rules, &self.policy, None, vec!["/opt/gate/config.toml".into(), "/opt/gate/state".into()])
    }
}

pub fn policy(settings: &str) -> Policy {
    toml::from_str::<Config>(settings).unwrap().build().unwrap()
}

/// A read-only call, so that a redaction marker in the text is no reason to refuse it.
pub fn call<'a>(tool: &'a str, arguments: &'a Value) -> Call<'a> {
    Call { read_only: true, ..Call::new("laptop", tool, arguments.as_object().unwrap()) }
}

/// `allow`, or the id of the rule that asked or blocked.
pub fn outcome(decision: Decision) -> String {
    if decision.verdict == Verdict::Allow { "allow".into() } else { decision.rule_id.unwrap() }
}

pub fn ruling(policy: &Policy, tool: &str, name: &str, text: &str) -> String {
    outcome(policy.decide(&call(tool, &json!({ name: text })), &Lexical))
}
