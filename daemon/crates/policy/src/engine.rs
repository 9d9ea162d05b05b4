//! One call, one verdict.

use std::cell::Cell;
use std::path::PathBuf;

use serde_json::Map;

use crate::guard::{Guard, Lift};
use crate::paths::Locator;
use crate::protected::Protected;
use crate::rules::Rules;
use crate::{
    Call, ConfigError, Decision, FirewallPolicy, PolicyConfig, Redactor, Resolve, RuleConfig, ToolSet, Verdict,
    arguments,
};

/// Rules and contracts, compiled.
#[derive(Debug)]
pub struct Policy {
    rules: Rules,
    config: PolicyConfig,
    lifts: Vec<Lift>,
    /// The tools of each entry in `config.tools`.
    tools: Vec<ToolSet>,
    protected: Protected,
}

impl Policy {
    /// `protected` lists Hearthgate's own config, policy and state, as absolute paths, in every known spelling.
    pub fn new(
        rules: &[RuleConfig],
        config: &PolicyConfig,
        firewall: Option<&FirewallPolicy>,
        protected: Vec<PathBuf>,
    ) -> Result<Self, ConfigError> {
        let mut rules = Rules::new(rules)?;
        for rule in firewall.map(FirewallPolicy::rules).transpose()?.into_iter().flatten() {
            rules.push(rule);
        }
        let lifts = (1..).zip(&config.lift).map(|(number, lift)| Lift::new(&format!("policy.lift[{number}]"), lift));
        let tools = (1..)
            .zip(&config.tools)
            .map(|(number, entry)| ToolSet::scope(&format!("policy.tools[{number}].tool"), Some(&entry.tool)));
        Ok(Self {
            rules,
            config: config.clone(),
            lifts: lifts.collect::<Result<_, _>>()?,
            tools: tools.collect::<Result<_, _>>()?,
            protected: Protected::new(&protected),
        })
    }

    pub fn decide(&self, call: &Call<'_>, resolver: &dyn Resolve) -> Decision {
        let locator = Locator::new(call, resolver);
        let dry_run = self.config.dry_run;
        let (mut decision, mut trial) = self.rules.decide(call, &locator, dry_run);
        if decision.verdict == Verdict::Block {
            return decision;
        }
        if let Some(refusal) = self.contracts(call, &locator, false) {
            let enforced = if dry_run { self.contracts(call, &locator, true) } else { Some(refusal.clone()) };
            match enforced {
                Some(refusal) => return refusal,
                None if trial.as_ref().is_some_and(|trial| trial.verdict == Verdict::Block) => {}
                None => trial = Some(refusal),
            }
        }
        if let Some(trial) = trial {
            decision = Decision { verdict: decision.verdict, would: Some(trial.verdict), ..trial };
        }
        decision
    }

    fn contracts(&self, call: &Call<'_>, locator: &Locator<'_>, all_off: bool) -> Option<Decision> {
        let entries = || self.config.tools.iter().zip(&self.tools).filter(|(_, tools)| tools.contains(call.tool));
        let entries = || entries().map(|(entry, _)| entry);
        let read_only = entries().filter_map(|entry| entry.sql_read_only).max();
        let dialect = entries().find_map(|entry| entry.sql_dialect);
        let guard = Guard {
            call,
            locator,
            protected: &self.protected,
            lifts: &self.lifts,
            off: &self.config.off,
            all_off,
            shell_fuel: &Cell::new(None),
            joined: &Cell::new(0),
            sql_read_only: read_only.unwrap_or(self.config.sql_read_only),
            sql_dialect: dialect.or(self.config.sql_dialect),
        };
        let overrides: Vec<_> = entries().map(|entry| &entry.arguments).filter(|kinds| !kinds.is_empty()).collect();
        let finding = arguments::check(&guard, &overrides, read_only.is_some() || dialect.is_some()).err()?;
        let mut decision = finding.explain(call);
        // A path or a resolver's message may itself hold a secret.
        for text in [&mut decision.reason].into_iter().chain(&mut decision.fix) {
            *text = Redactor::default().text(text).into_owned();
        }
        Some(decision)
    }

    /// Whether a rule for this agent and tool has a condition on one of the call's arguments.
    pub fn has_rule_on_arguments(&self, call: &Call<'_>) -> bool {
        self.rules.read_arguments(call)
    }

    /// Whether the tool is blocked for this agent whatever its arguments, and so is not worth listing.
    pub fn always_blocks(&self, agent: &str, tool: &str, upstream_tool: &str, default: Verdict) -> bool {
        let arguments = Map::new();
        let call = Call { upstream_tool, default, ..Call::new(agent, tool, &arguments) };
        !self.config.dry_run && self.rules.always_block(&call)
    }
}
