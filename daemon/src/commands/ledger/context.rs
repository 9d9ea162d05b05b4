//! What an instance knew of a call beyond its row: who the caller was, and what the pins say of the tool.

use std::collections::HashMap;

use hearthgate_ledger::{CallRecord, Pin, READ_ONLY_PIN};

use crate::config::Settings;
use crate::gateway::identity::Who;
use crate::mcp::{self, Object};

pub struct Context {
    owner: String,
    /// Whether each tool is read-only, and its schema, by the name that clients see.
    tools: HashMap<String, (bool, Option<Object>)>,
}

impl Context {
    pub fn new(settings: &Settings, pins: &[Pin]) -> Self {
        let mut accepted: Vec<_> = pins.iter().filter_map(|pin| Some((pin, pin.accepted.as_ref()?))).collect();
        // Where several wrapped servers have a tool of one name, the latest counts.
        accepted.sort_by_key(|(pin, version)| (version.seen, pin.name.ends_with(READ_ONLY_PIN)));
        let mut tools = HashMap::<_, (bool, _)>::new();
        for (pin, version) in accepted {
            let prefix = settings.upstreams.get(&pin.upstream).map_or("", |spec| &spec.prefix);
            let tool = tools.entry(format!("{prefix}{}", pin.name.trim_end_matches(READ_ONLY_PIN))).or_default();
            if pin.name.ends_with(READ_ONLY_PIN) {
                tool.0 = true;
            } else if let Ok(definition) = mcp::json::parse(version.definition.get().as_bytes()) {
                tool.1 = definition["inputSchema"].as_object().cloned();
            }
        }
        Self { owner: settings.agent_of(settings.owner).into_owned(), tools }
    }

    /// Only the owner starts a private instance. Other users, like tokens, have no tool that the config does not give.
    pub fn caller(&self, call: &CallRecord) -> Who {
        match call.transport.as_str() {
            "stdio" => Who::Owner(call.agent.clone()),
            "socket" if call.agent == self.owner => Who::Owner(call.agent.clone()),
            _ => Who::Token { agent: call.agent.clone(), id: String::new() },
        }
    }

    pub fn tool(&self, call: &CallRecord) -> (bool, Option<&Object>) {
        self.tools.get(&call.tool).map_or((false, None), |(read_only, schema)| (*read_only, schema.as_ref()))
    }
}
