//! The owner's `[[rules]]`: compiled once, and found by tool name.

mod condition;
mod select;

use std::collections::{BTreeSet, HashMap};

use condition::{Condition, Doubt};

use crate::catalog::is_circumstantial;
use crate::config::quoted;
use crate::paths::Locator;
use crate::{Call, ConfigError, Decision, RuleConfig, ToolSet, Verdict};

#[derive(Debug)]
pub(crate) struct Rule {
    id: String,
    agents: ToolSet,
    tools: ToolSet,
    verdict: Verdict,
    is_default: bool,
    when: Vec<Condition>,
    unless: Vec<Condition>,
    reason: Option<String>,
    dry_run: bool,
    /// Tools that the rule leaves alone.
    pub except: ToolSet,
    /// Replaces the advice on `[[rules]]`, for a rule that came from elsewhere.
    pub fix: Option<String>,
}

impl Rule {
    pub fn new(key: &str, config: &RuleConfig) -> Result<Self, ConfigError> {
        let error = |problem, fix| Err(ConfigError::new(key, problem, fix));
        let verdict = match (config.verdict, config.default) {
            (None, None) => return error("the rule has no verdict", "add verdict = \"allow\", \"ask\" or \"block\""),
            (Some(_), Some(_)) => return error("the rule has both `verdict` and `default`", "write two rules"),
            (None, Some(Verdict::Allow)) => {
                return error("default = \"allow\" changes nothing", "write verdict = \"allow\", or remove the rule");
            }
            (Some(verdict), None) | (None, Some(verdict)) => verdict,
        };
        if config.dry_run && verdict == Verdict::Allow {
            return error("an `allow` rule has nothing to try out", "remove `dry_run`");
        }
        if !config.when.is_empty() && config.when == config.unless {
            return error("`unless` takes back all that `when` matches", "remove one of them");
        }
        if config.id.as_deref().is_some_and(is_circumstantial) {
            return error("ids that start so are Hearthgate's own", "write a dash in place of the dot");
        }
        let (mut when, mut unless) = (Vec::new(), Vec::new());
        condition::compile(&format!("{key}.when"), "", &config.when, &mut when)?;
        condition::compile(&format!("{key}.unless"), "", &config.unless, &mut unless)?;
        Ok(Self {
            id: config.id.clone().unwrap_or_else(|| key.to_owned()),
            agents: ToolSet::scope(&format!("{key}.agent"), config.agent.as_ref())?,
            tools: ToolSet::scope(&format!("{key}.tool"), config.tool.as_ref())?,
            verdict,
            is_default: config.default.is_some(),
            when,
            unless,
            reason: config.reason.clone(),
            dry_run: config.dry_run,
            except: ToolSet::default(),
            fix: None,
        })
    }

    /// A rule that restricts reads names generously. One that allows does not, as an upstream chooses its own names.
    fn covers(&self, call: &Call<'_>) -> bool {
        if self.verdict == Verdict::Allow {
            return self.agents.contains(call.agent) && self.tools.contains(call.tool);
        }
        self.agents.contains_in_any_case(call.agent)
            && !self.except.contains(call.tool)
            && (self.tools.contains_in_any_case(call.tool) || self.tools.contains_in_any_case(call.upstream_tool))
    }

    fn is_unconditional(&self) -> bool {
        self.when.is_empty() && self.unless.is_empty()
    }

    fn matches(&self, call: &Call<'_>, locator: &Locator<'_>) -> bool {
        let (when, unless) =
            if self.verdict == Verdict::Allow { (Doubt::Fails, Doubt::Holds) } else { (Doubt::Holds, Doubt::Fails) };
        self.when.iter().all(|condition| condition.holds(call, when, locator))
            && (self.unless.is_empty() || !self.unless.iter().all(|c| c.holds(call, unless, locator)))
    }

    fn explain(&self, call: &Call<'_>, locator: &Locator<'_>) -> Decision {
        let Self { id, verdict, .. } = self;
        let rule_id = Some(id.clone());
        if *verdict == Verdict::Allow {
            return Decision { rule_id, reason: self.reason.clone().unwrap_or_default(), ..Decision::ALLOW };
        }
        let unmet = self.unless.iter().find(|condition| !condition.holds(call, Doubt::Fails, locator));
        let culprit = unmet.or(self.when.first());
        let mut fix = format!("Change or remove the rule `{id}` under [[rules]].");
        let detail = match culprit {
            Some(condition @ Condition { argument, .. }) if condition.is_missing(call.arguments) => {
                fix = format!("If `{argument}` may be left out, add `optional = true` to its condition in `{id}`.");
                format!("the rule constrains `{argument}`, which is missing")
            }
            Some(Condition { argument, wording, .. }) if unmet.is_some() => format!("`{argument}` must meet {wording}"),
            Some(Condition { argument, wording, .. }) => {
                format!("`{argument}` meets {wording}, or is not of a type that this can test")
            }
            None if self.is_default => "no rule allows this call".to_owned(),
            None => format!("the owner's rule says `{verdict}` for this tool"),
        };
        if self.is_default {
            fix = allow_rule(call);
        }
        Decision {
            verdict: *verdict,
            rule_id,
            argument: culprit.map(|condition| condition.argument.clone()),
            reason: match &self.reason {
                Some(reason) if culprit.is_some() => format!("{reason} ({detail})"),
                Some(reason) => reason.clone(),
                None => detail,
            },
            fix: Some(self.fix.clone().unwrap_or(fix)),
            would: None,
        }
    }
}

fn allow_rule(call: &Call<'_>) -> String {
    let agent = if call.agent.is_empty() { String::new() } else { format!("agent = {}\n", quoted(call.agent)) };
    format!("To allow it, add:\n[[rules]]\n{agent}tool = {}\nverdict = \"allow\"", quoted(call.tool))
}

#[derive(Debug, Default)]
pub(crate) struct Rules {
    rules: Vec<Rule>,
    /// Rules by the lower-case text before a tool glob's first wildcard, so that a call meets few of them.
    by_prefix: HashMap<String, Vec<usize>>,
    prefix_lengths: BTreeSet<usize>,
}

impl Rules {
    pub fn new(configs: &[RuleConfig]) -> Result<Self, ConfigError> {
        let mut rules = Self::default();
        let mut ids = HashMap::new();
        for (number, config) in (1..).zip(configs) {
            let key = format!("rules[{number}]");
            if let Some(first) = config.id.as_ref().and_then(|id| ids.insert(id, number)) {
                return Err(ConfigError::new(format!("{key}.id"), format!("rules[{first}] has this id"), "rename one"));
            }
            rules.push(Rule::new(&key, config)?);
        }
        rules.refuse_hopeless_allows()?;
        Ok(rules)
    }

    /// People who know first-match firewalls write "block all" and then "allow one", which here allows nothing.
    fn refuse_hopeless_allows(&self) -> Result<(), ConfigError> {
        let blanket = |rule: &&Rule| {
            rule.verdict != Verdict::Allow && rule.is_unconditional() && !rule.is_default && !rule.dry_run
        };
        let blankets: Vec<_> = self.rules.iter().filter(blanket).collect();
        for (number, allow) in (1..).zip(&self.rules).filter(|(_, rule)| rule.verdict == Verdict::Allow) {
            let beats = |rule: &&&Rule| rule.tools.includes(&allow.tools) && rule.agents.includes(&allow.agents);
            if let Some(Rule { id, verdict, .. }) = blankets.iter().find(beats) {
                return Err(ConfigError::new(
                    format!("rules[{number}]"),
                    format!("this never allows anything, because `{id}` covers the same calls and the strictest wins"),
                    format!("in `{id}`, write default = \"{verdict}\" in place of verdict = \"{verdict}\""),
                ));
            }
        }
        Ok(())
    }

    pub fn push(&mut self, rule: Rule) {
        for prefix in rule.tools.prefixes() {
            self.prefix_lengths.insert(prefix.len());
            self.by_prefix.entry(prefix.to_ascii_lowercase()).or_default().push(self.rules.len());
        }
        self.rules.push(rule);
    }

    /// The rules for this agent and tool, in the order written.
    fn covering(&self, call: &Call<'_>) -> Vec<&Rule> {
        if self.rules.is_empty() {
            return Vec::new();
        }
        let mut found = Vec::new();
        for name in [Some(call.tool), Some(call.upstream_tool).filter(|name| *name != call.tool)].into_iter().flatten()
        {
            let name = name.to_ascii_lowercase();
            let prefixes = self.prefix_lengths.range(..=name.len()).filter_map(|&length| name.get(..length));
            found.extend(prefixes.filter_map(|prefix| self.by_prefix.get(prefix)).flatten().copied());
        }
        found.sort_unstable();
        found.dedup();
        found.into_iter().map(|index| &self.rules[index]).filter(|rule| rule.covers(call)).collect()
    }

    /// The rules' verdict in force, and that of the rules on trial if it is stricter.
    pub fn decide(&self, call: &Call<'_>, locator: &Locator<'_>, dry_run: bool) -> (Decision, Option<Decision>) {
        let mut matching = self.covering(call);
        matching.retain(|rule| rule.matches(call, locator));
        let allowed = matching.iter().find(|rule| rule.verdict == Verdict::Allow);
        let strictest = |on_trial: bool| {
            let restricts = |rule: &&&Rule| rule.verdict != Verdict::Allow && !(rule.is_default && allowed.is_some());
            let rules = matching.iter().filter(restricts).filter(|rule| (dry_run || rule.dry_run) == on_trial);
            rules.rev().max_by_key(|rule| (rule.verdict, !rule.is_default))
        };
        let default = if allowed.is_some() { Verdict::Allow } else { call.default };
        let decision = match strictest(false).filter(|rule| rule.verdict >= default).or(allowed) {
            Some(rule) => rule.explain(call, locator),
            None if default == Verdict::Allow => Decision::ALLOW,
            None => Decision {
                verdict: default,
                rule_id: Some("default".to_owned()),
                reason: format!("this tool's default is `{default}`, and no rule allows the call"),
                fix: Some(allow_rule(call)),
                ..Decision::ALLOW
            },
        };
        let trial = strictest(true).filter(|rule| rule.verdict > decision.verdict);
        (decision, trial.map(|rule| rule.explain(call, locator)))
    }

    pub fn read_arguments(&self, call: &Call<'_>) -> bool {
        let mut conditions = self.covering(call).into_iter().flat_map(|rule| rule.when.iter().chain(&rule.unless));
        conditions.any(|condition| condition.reads_any_of(call.arguments))
    }

    pub fn always_block(&self, call: &Call<'_>) -> bool {
        let rules = self.covering(call);
        let may_allow = rules.iter().any(|rule| rule.verdict == Verdict::Allow);
        let blocks = |rule: &&Rule| rule.verdict == Verdict::Block && rule.is_unconditional() && !rule.dry_run;
        call.default == Verdict::Block && !may_allow
            || rules.iter().any(|rule| blocks(rule) && !(rule.is_default && may_allow))
    }
}
