//! Commands and queries here are strings to classify. Nothing runs them.

#![allow(clippy::unwrap_used, clippy::panic)]

mod cases;
mod firewall;
mod jail;
mod limits;
mod properties;
mod redaction;
mod rules;
mod settings;

use hearthgate_policy::{Call, ConfigError, Decision, Lexical, Policy, PolicyConfig, RuleConfig, Verdict};
use serde::Deserialize;
use serde_json::Value;

/// The two tables as the daemon's config embeds them.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Config {
    rules: Vec<RuleConfig>,
    policy: PolicyConfig,
}

fn build(text: &str) -> Result<Policy, ConfigError> {
    let config: Config = toml::from_str(text).unwrap();
    Policy::new(&config.rules, &config.policy, None, vec!["/opt/gate/config.toml".into(), "/opt/gate/state".into()])
}

fn policy(text: &str) -> Policy {
    build(text).unwrap()
}

fn call<'a>(tool: &'a str, arguments: &'a Value) -> Call<'a> {
    Call::new("laptop", tool, arguments.as_object().unwrap())
}

fn decide(policy: &Policy, tool: &str, arguments: Value) -> Decision {
    policy.decide(&call(tool, &arguments), &Lexical)
}

/// `allow`, or the id of the rule that asked or blocked.
fn outcome(decision: Decision) -> String {
    if decision.verdict == Verdict::Allow { "allow".to_owned() } else { decision.rule_id.unwrap() }
}

fn ruling(policy: &Policy, tool: &str, arguments: Value) -> String {
    outcome(decide(policy, tool, arguments))
}
