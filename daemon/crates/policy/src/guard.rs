//! What the contracts share while they check one call: its settings, and the owner's exceptions.

use std::cell::Cell;

use crate::catalog::{self, CONTRACT_RULES, ContractRule};
use crate::config::{folder, quoted, suggest};
use crate::paths::{Locator, SOME_HOME};
use crate::protected::Protected;
use crate::{Call, ConfigError, Contract, Decision, Dialect, LiftConfig, ToolSet, Verdict};

/// How sure it is that a text is of the kind that a contract reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Certainty {
    /// Text that cannot be parsed is refused.
    Sure,
    /// It may be something else, so only harm that is recognised counts.
    Maybe,
}

/// A contract rule that a call breaks.
#[derive(Debug)]
pub(crate) struct Finding {
    pub rule: &'static ContractRule,
    /// Our own words, never the argument's text.
    detail: String,
    path: Option<String>,
    pub argument: String,
}

pub(crate) type Checked<T = ()> = Result<T, Box<Finding>>;

impl Finding {
    pub fn explain(&self, call: &Call<'_>) -> Decision {
        let ContractRule { id, reason, .. } = self.rule;
        let mut fix =
            format!("To lift this rule, add:\n[[policy.lift]]\nrule = \"{id}\"\ntool = {}", quoted(call.tool));
        if let Some(path) = self.path.as_ref().filter(|path| folder("", path).is_ok() && is_plain(path)) {
            fix = format!("{fix}\npath = {}", quoted(path));
        }
        if [catalog::OUTSIDE_ROOTS, catalog::READ_ONLY_ROOT].contains(&self.rule) {
            let grant = "Add the folder to the upstream's `read` or `write` list (for `wrap`: --read or --write).";
            fix = format!("{grant} A lift leaves the kernel jail as it is. {fix}");
        }
        Decision {
            verdict: Verdict::Block,
            rule_id: Some((*id).to_owned()),
            argument: Some(self.argument.clone()),
            reason: if self.detail.is_empty() { (*reason).to_owned() } else { format!("{reason} ({})", self.detail) },
            fix: Some(fix),
            would: None,
        }
    }
}

/// Short, and free of the stand-ins for parts that only the running shell will know.
fn is_plain(path: &str) -> bool {
    path.len() <= 256 && !path.contains(char::is_control) && !path.starts_with(SOME_HOME)
}

#[derive(Debug)]
pub(crate) struct Lift {
    rule: &'static ContractRule,
    tools: ToolSet,
    agents: ToolSet,
    paths: Option<Vec<String>>,
}

impl Lift {
    pub fn new(key: &str, config: &LiftConfig) -> Result<Self, ConfigError> {
        let Some(rule) = CONTRACT_RULES.iter().find(|rule| rule.id.eq_ignore_ascii_case(config.rule.trim())) else {
            let fix = suggest(&config.rule, CONTRACT_RULES.iter().map(|rule| rule.id));
            return Err(ConfigError::new(format!("{key}.rule"), format!("{:?} is no contract rule", config.rule), fix));
        };
        if config.tool.is_none() && config.path.is_none() {
            return Err(ConfigError::new(key, "the lift names no tool or path", "add one; tool = \"*\" means all"));
        }
        let about_paths = rule.contract == Contract::Fs
            || [catalog::DELETE_ROOT, catalog::PERMISSIONS_ROOT, catalog::BLOCK_DEVICE, catalog::WIPE_LOGS]
                .contains(rule)
            || *rule == catalog::SENSITIVE_FILE;
        let path_key = format!("{key}.path");
        if config.path.as_ref().is_some_and(|paths| paths.0.is_empty() || !about_paths) {
            return Err(ConfigError::new(path_key, format!("this never matches `{}`", rule.id), "lift it by `tool`"));
        }
        let paths = config.path.as_ref().map(|paths| paths.0.iter().map(|path| folder(&path_key, path)).collect());
        Ok(Self {
            rule,
            tools: ToolSet::scope(&format!("{key}.tool"), config.tool.as_ref())?,
            agents: ToolSet::scope(&format!("{key}.agent"), config.agent.as_ref())?,
            paths: paths.transpose()?,
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Guard<'a> {
    pub call: &'a Call<'a>,
    pub locator: &'a Locator<'a>,
    pub protected: &'a Protected,
    pub lifts: &'a [Lift],
    pub off: &'a [Contract],
    /// Every contract is off, as in the enforced part of a dry run.
    pub all_off: bool,
    pub sql_read_only: bool,
    pub sql_dialect: Option<Dialect>,
    /// What the call's earlier commands left of the work that all of them may take together.
    pub shell_fuel: &'a Cell<Option<usize>>,
    /// The bytes of working folders that the call's paths were joined to so far.
    pub joined: &'a Cell<usize>,
}

impl Guard<'_> {
    /// Fails with a finding, unless the owner has lifted the rule. Checking then goes on, so a lift hides nothing else.
    pub fn flag(&self, rule: &'static ContractRule, detail: &str) -> Checked {
        self.flag_path(rule, None, detail)
    }

    pub fn flag_path(&self, rule: &'static ContractRule, path: Option<&str>, detail: &str) -> Checked {
        let is_off = self.all_off || self.off.contains(&rule.contract);
        if is_off && !rule.is_always_on() || self.lifts(rule, path) {
            return Ok(());
        }
        let mut finding = self.finding(rule, detail);
        finding.path = path.map(str::to_owned);
        Err(finding)
    }

    /// A finding, lifted or not.
    pub fn finding(&self, rule: &'static ContractRule, detail: &str) -> Box<Finding> {
        Box::new(Finding { rule, detail: detail.to_owned(), path: None, argument: String::new() })
    }

    pub fn lifts(&self, rule: &ContractRule, path: Option<&str>) -> bool {
        let covers = |folders: &Vec<String>| {
            path.is_some_and(|path| folders.iter().any(|folder| self.locator.holds(folder, path)))
        };
        self.lifts.iter().any(|lift| {
            lift.rule.id == rule.id
                && lift.tools.contains(self.call.tool)
                && lift.agents.contains(self.call.agent)
                && lift.paths.as_ref().is_none_or(covers)
        })
    }
}
