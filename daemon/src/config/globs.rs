//! The config's globs outside the policy, compiled: agents' allow lists, and rate limits.

use std::collections::BTreeMap;

use hearthgate_policy::{ConfigError, Names, ToolSet};

use super::{Config, RateConfig};

pub struct Globs {
    pub agents: BTreeMap<String, ToolSet>,
    pub rates: Vec<Rate>,
}

pub struct Rate {
    pub agents: ToolSet,
    pub tools: ToolSet,
    pub config: RateConfig,
}

impl Globs {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let compile =
            |key: String, globs: &Option<Names>| globs.as_ref().map(|globs| ToolSet::new(&key, &globs.0)).transpose();
        let mut all = Self { agents: BTreeMap::new(), rates: Vec::new() };
        for (name, agent) in &config.agents {
            all.agents
                .extend(compile(format!("agents.{name}.tools"), &agent.tools)?.map(|tools| (name.clone(), tools)));
        }
        for (number, rate) in (1..).zip(&config.limits.rate) {
            all.rates.push(Rate {
                agents: compile(format!("limits.rate[{number}].agent"), &rate.agent)?.unwrap_or_else(ToolSet::all),
                tools: compile(format!("limits.rate[{number}].tool"), &rate.tool)?.unwrap_or_else(ToolSet::all),
                config: rate.clone(),
            });
        }
        Ok(all)
    }
}
