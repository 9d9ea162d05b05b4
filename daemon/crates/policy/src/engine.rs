//! One call, one verdict.

use std::path::PathBuf;

use serde_json::Map;

use crate::paths::Locator;
use crate::rules::Rules;
use crate::{Call, ConfigError, Decision, FirewallPolicy, PolicyConfig, Resolve, RuleConfig, Verdict};

/// Rules and contracts, compiled.
#[derive(Debug)]
pub struct Policy {
    rules: Rules,
    dry_run: bool,
}

impl Policy {
    /// `protected` lists Hearthgate's own config, policy and state, as absolute paths, in every known spelling.
    pub fn new(
        rules: &[RuleConfig],
        config: &PolicyConfig,
        firewall: Option<&FirewallPolicy>,
        _protected: Vec<PathBuf>,
    ) -> Result<Self, ConfigError> {
        let mut rules = Rules::new(rules)?;
        for rule in firewall.map(FirewallPolicy::rules).transpose()?.into_iter().flatten() {
            rules.push(rule);
        }
        Ok(Self { rules, dry_run: config.dry_run })
    }

    pub fn decide(&self, call: &Call<'_>, resolver: &dyn Resolve) -> Decision {
        let locator = Locator::new(call, resolver);
        match self.rules.decide(call, &locator, self.dry_run) {
            (decision, Some(trial)) => Decision { verdict: decision.verdict, would: Some(trial.verdict), ..trial },
            (decision, None) => decision,
        }
    }

    /// Whether the tool is blocked for this agent whatever its arguments, and so is not worth listing.
    pub fn always_blocks(&self, agent: &str, tool: &str, upstream_tool: &str, default: Verdict) -> bool {
        let arguments = Map::new();
        let call = Call { upstream_tool, default, ..Call::new(agent, tool, &arguments) };
        !self.dry_run && self.rules.always_block(&call)
    }
}
