//! Loading `[[rules]]`, `[policy]` and `policy.json`, and what the result then decides.

use hearthgate_policy::{FirewallPolicy, Lexical, Policy, PolicyConfig, RuleConfig, Verdict};
use serde_json::{Value, json};

use crate::support::{Config, call};

/// A config, with a `tool` and `args` to try it on.
pub fn config(data: &[u8]) {
    let (Ok(config), Ok(case)) = (toml::from_slice::<Config>(data), toml::from_slice::<Value>(data)) else { return };
    let policy = match config.build() {
        Ok(policy) => policy,
        Err(error) => return assert!(!error.key.is_empty() && !error.fix.is_empty(), "{error:?}"),
    };
    let tool = case["tool"].as_str().unwrap_or("git_push");
    let arguments = if case["args"].is_object() { case["args"].clone() } else { json!({}) };
    let verdict = |policy: &Policy| policy.decide(&call(tool, &arguments), &Lexical).verdict;
    let given = verdict(&policy);
    assert!(given == Verdict::Block || !policy.always_blocks("laptop", tool, tool, Verdict::Allow));

    let mut changed = config.clone();
    match data.len() % 3 {
        0 => {
            changed.rules.reverse();
            assert_eq!(verdict(&changed.build().unwrap()), given, "order matters");
        }
        1 => {
            let restricts = |rule: &RuleConfig| rule.verdict != Some(Verdict::Allow);
            changed.rules.pop_if(|rule| restricts(rule));
            assert!(verdict(&changed.build().unwrap()) <= given, "a rule that restricts let a call through");
        }
        _ => {
            // The roles receive the config as JSON.
            changed.rules = serde_json::from_str(&json!(config.rules).to_string()).unwrap();
            changed.policy = serde_json::from_str(&json!(config.policy).to_string()).unwrap();
            assert_eq!(verdict(&changed.build().unwrap()), given);
        }
    }
}

pub fn firewall(data: &[u8]) {
    let Ok(text) = str::from_utf8(data) else { return };
    let Ok(firewall) = FirewallPolicy::parse(text) else { return };
    let saved_on_windows =
        format!("\u{feff}// a \"comment\r\n{}", text.trim_start_matches('\u{feff}').replace('\n', "\r\n"));
    assert_eq!(FirewallPolicy::parse(&saved_on_windows).as_ref(), Ok(&firewall));
    assert!(firewall.roots().iter().all(|root| root.is_absolute()));
    let policy = Policy::new(&[], &PolicyConfig::default(), Some(&firewall), vec![]).unwrap();
    let is_blocked = |tool| policy.always_blocks("laptop", tool, tool, Verdict::Allow);
    let listed = firewall.allow_list();
    assert!(!listed.iter().any(|tool| is_blocked(tool)));
    assert!(is_blocked("a,b") || listed.iter().any(|tool| tool.contains(['*', '?'])));
}
