//! Who is calling, and which tools are theirs.

use std::borrow::Cow;

use hearthgate_policy::{Decision, ToolSet, Verdict};
use hearthgate_shim::Narrowing;

use super::refusal::refusal;
use crate::config::AgentConfig;
use crate::config::regime::Regime;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Who {
    /// Known by `SO_PEERCRED`.
    User(u32),
    /// The owner, under the name that `--agent` gave.
    Owner(String),
    /// Known by a token, which names the agent.
    Token { agent: String, id: String },
}

pub struct Identity {
    pub who: Who,
    /// `stdio`, `socket` or `http`.
    pub transport: &'static str,
    narrowed_to: Option<ToolSet>,
    read_only: bool,
}

/// What allow lists and the policy need to know of a tool, or of the operation behind one.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub name: &'a str,
    /// The upstream's own name for it.
    pub own_name: &'a str,
    pub read_only: bool,
    pub is_host_tool: bool,
    /// It passes `--tools` and `--read-only`, as OpenZiti's sign-in tools do.
    pub always_offered: bool,
    /// The verdict when no rule speaks.
    pub default: Verdict,
}

impl<'a> Subject<'a> {
    pub fn new(name: &'a str, read_only: bool) -> Self {
        Self { name, own_name: name, read_only, is_host_tool: false, always_offered: false, default: Verdict::Allow }
    }
}

impl Identity {
    pub fn new(who: Who, transport: &'static str) -> Self {
        Self { who, transport, narrowed_to: None, read_only: false }
    }

    pub fn narrowed(self, narrowing: &Narrowing) -> Result<Self, hearthgate_policy::ConfigError> {
        let narrowed_to = narrowing.tools.as_ref().map(|globs| ToolSet::new("--tools", globs)).transpose()?;
        Ok(Self { narrowed_to, read_only: narrowing.read_only, ..self })
    }

    /// Looked up for each call, since a reload can make a user another agent.
    pub fn agent<'a>(&'a self, regime: &'a Regime) -> Cow<'a, str> {
        match &self.who {
            Who::User(uid) => regime.settings.agent_of(*uid),
            Who::Owner(agent) | Who::Token { agent, .. } => agent.into(),
        }
    }

    pub fn entry<'a>(&self, regime: &'a Regime) -> Option<&'a AgentConfig> {
        regime.settings.config.agents.get(&*self.agent(regime))
    }

    /// Why this caller may not use the tool at all, if that is so.
    pub fn refusal(&self, regime: &Regime, subject: Subject) -> Option<Decision> {
        let (agent, tool) = (self.agent(regime), subject.name);
        let is_owner = matches!(self.who, Who::Owner(_)) || self.who == Who::User(regime.settings.owner);
        if !regime.globs.agents.get(&*agent).map_or(is_owner || subject.is_host_tool, |tools| tools.contains(tool)) {
            let fix = format!("add \"{tool}\" to `tools` under [agents.{agent}] in the config");
            return Some(refusal(
                "agent.tools",
                format!("`{tool}` is not on the allow list of the agent {agent}"),
                fix,
            ));
        }
        if subject.always_offered {
            return None;
        }
        if !subject.read_only && self.entry(regime).is_some_and(|entry| entry.read_only) {
            let fix = format!("remove `read_only` under [agents.{agent}] in the config");
            return Some(refusal(
                "agent.read-only",
                format!("`{tool}` may change something, and {agent} is read-only"),
                fix,
            ));
        }
        if !subject.read_only && self.read_only {
            let reason = format!("`{tool}` may change something, and this session is read-only");
            return Some(refusal("session.read-only", reason, "start the client without --read-only"));
        }
        let left_out = self.narrowed_to.as_ref().is_some_and(|tools| !tools.contains(tool));
        left_out.then(|| {
            refusal(
                "session.tools",
                format!("`{tool}` is not on this session's allow list"),
                format!("add {tool} to --tools"),
            )
        })
    }

    /// A tool that an agent may not call is not listed either.
    pub fn sees(&self, regime: &Regime, subject: Subject) -> bool {
        self.refusal(regime, subject).is_none()
            && !regime.policy.always_blocks(&self.agent(regime), subject.name, subject.own_name, subject.default)
    }
}
