//! The settings in force, compiled.

use std::collections::BTreeMap;

use hearthgate_policy::{ConfigError, Names, Policy, Redactor, ToolSet};
use serde_json::Value;

use crate::config::{RateConfig, Settings};
use crate::mcp::{Answer, Object};

pub struct Regime {
    pub settings: Settings,
    pub policy: Policy,
    pub redactor: Redactor,
    /// Of everything that bears on a verdict.
    pub hash: String,
    pub lists: Lists,
}

/// The globs outside the policy.
pub struct Lists {
    pub agents: BTreeMap<String, ToolSet>,
    pub rates: Vec<Rate>,
}

pub struct Rate {
    pub agents: ToolSet,
    pub tools: ToolSet,
    pub config: RateConfig,
}

/// What [`Regime::new`] would refuse, apart from the policy.
pub fn check_settings(settings: &Settings) -> Result<(), ConfigError> {
    Lists::new(settings).map(drop)
}

impl Lists {
    fn new(settings: &Settings) -> Result<Self, ConfigError> {
        let config = &settings.config;
        let compile =
            |key: String, globs: &Option<Names>| globs.as_ref().map(|globs| ToolSet::new(&key, &globs.0)).transpose();
        let mut lists = Self { agents: BTreeMap::new(), rates: Vec::new() };
        for (name, agent) in &config.agents {
            lists
                .agents
                .extend(compile(format!("agents.{name}.tools"), &agent.tools)?.map(|tools| (name.clone(), tools)));
        }
        for (number, rate) in (1..).zip(&config.limits.rate) {
            lists.rates.push(Rate {
                agents: compile(format!("limits.rate[{number}].agent"), &rate.agent)?.unwrap_or_else(ToolSet::all),
                tools: compile(format!("limits.rate[{number}].tool"), &rate.tool)?.unwrap_or_else(ToolSet::all),
                config: rate.clone(),
            });
        }
        Ok(lists)
    }
}

impl Regime {
    pub fn new(settings: Settings) -> Result<Self, ConfigError> {
        let config = &settings.config;
        let roots: Vec<_> =
            settings.upstreams.iter().map(|(name, it)| (name, &it.config.read, &it.config.write)).collect();
        let deciding = (&config.rules, &config.policy, &config.agents, &config.host, &settings.firewall, roots);
        Ok(Self {
            hash: crate::text::hash_json(&deciding)[..16].into(),
            policy: settings.policy()?,
            redactor: Redactor::new(super::credentials::of(settings.upstreams.values())),
            lists: Lists::new(&settings)?,
            settings,
        })
    }

    /// Takes the secrets out of something that an upstream sent, and counts them.
    pub fn redact(&self, object: &mut Object) -> usize {
        let mut value = Value::Object(std::mem::take(object));
        let count = self.redactor.json(&mut value);
        *object = crate::mcp::into_object(value);
        count
    }

    pub fn redact_answer(&self, answer: &mut Answer) -> usize {
        match answer {
            Ok(result) => self.redact(result),
            Err(error) => {
                let message = self.redactor.text(&error.message);
                let count = usize::from(message != error.message);
                error.message = message.into_owned().into();
                count + error.data.as_mut().map_or(0, |data| self.redactor.json(data))
            }
        }
    }

    /// Text from outside, fit for a log or a record.
    pub fn for_record(&self, text: &str) -> String {
        const MAX_BYTES: usize = 2000;
        crate::text::clip(&self.redactor.text_strict(text), MAX_BYTES).into_owned()
    }
}
