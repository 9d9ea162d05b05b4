//! The second step of the one path: the verdict.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use hearthgate_ledger::EventKind;
use hearthgate_policy::{Decision, Lexical, Origin, Resolve, Verdict};
use serde_json::json;

use super::Gateway;
use super::identify::{Call, Target};
use super::identity::{Identity, Subject};
use super::refusal::refusal;
use crate::config::regime::Regime;
use crate::config::upstream::UpstreamSpec;
use crate::mcp::Object;

/// An answer about one path can lead the policy to ask about another.
const RESOLVE_ROUNDS: usize = 8;

pub async fn decide(gateway: &Gateway, regime: &Regime, identity: &Identity, call: &Call) -> Decision {
    let agent = identity.agent(regime);
    let subject = call.subject();
    if let Some(refusal) = gateway.brakes.lock().stops(&agent, subject.read_only, Instant::now()) {
        return refusal;
    }
    let decision = match identity.refusal(regime, subject) {
        Some(refusal) => refusal,
        None => by_policy(gateway, regime, &agent, call).await,
    };
    if decision.verdict == Verdict::Block {
        count_block(gateway, regime, &agent);
    }
    decision
}

pub fn count_block(gateway: &Gateway, regime: &Regime, agent: &str) {
    if gateway.brakes.lock().count_block(&regime.settings.config.limits, agent, Instant::now()) {
        tracing::warn!(
            "{agent} was blocked too often, and may change nothing until it cools down or `hearthgate resume {agent}`"
        );
        gateway.ledger.note(EventKind::Breaker, json!({"agent": agent, "state": "open"}));
    }
}

/// The policy's verdict on a tool of `upstream`, or of `origin` where it has none. `check` uses this too.
pub fn decide_with(
    regime: &Regime,
    agent: &str,
    (subject, origin, upstream): (Subject, Origin, Option<&UpstreamSpec>),
    (arguments, schema): (&Object, Option<&Object>),
    resolver: &dyn Resolve,
) -> Decision {
    let home = upstream.and_then(|spec| spec.jail_home.as_deref().or(spec.config.env.get("HOME").map(Path::new)));
    let call = hearthgate_policy::Call {
        upstream_tool: subject.own_name,
        schema,
        read_only: subject.read_only,
        origin,
        default: subject.default,
        read_roots: upstream.map_or(&[], |spec| &spec.config.read),
        write_roots: upstream.map_or(&[], |spec| &spec.config.write),
        home,
        cwd: upstream.and_then(UpstreamSpec::base_folder),
        ..hearthgate_policy::Call::new(agent, subject.name, arguments)
    };
    regime.policy.decide(&call, resolver)
}

async fn by_policy(gateway: &Gateway, regime: &Regime, agent: &str, call: &Call) -> Decision {
    let (origin, entry) = match &call.target {
        Target::Host => (Origin::Host, None),
        Target::Ziti(operation) => return gateway.ziti.decide(regime, agent, operation, &call.arguments).await,
        Target::Upstream(entry, _) => (Origin::Upstream, Some(entry)),
    };
    let schema = entry.and_then(|entry| entry.definition.get("inputSchema")?.as_object());
    let what = (call.subject(), origin, entry.map(|entry| &entry.upstream.spec));
    let decide = |resolver: &dyn Resolve| decide_with(regime, agent, what, (&call.arguments, schema), resolver);
    let Some(upstream) = entry.map(|entry| &entry.upstream).filter(|upstream| !upstream.spec.is_remote()) else {
        return decide(&Lexical);
    };
    // The policy is pure and this process sees no files: decide, learn what was asked, and decide again if it matters.
    let mut known = HashMap::new();
    for _ in 0..RESOLVE_ROUNDS {
        let (decision, asked) = {
            let notebook = Notebook { known: &known, asked: RefCell::default() };
            (decide(&notebook), notebook.asked.into_inner())
        };
        if asked.is_empty() {
            return decision;
        }
        let found = match upstream.resolve(asked.clone()).await {
            Ok(found) if found.len() == asked.len() => found,
            Ok(_) => break,
            Err(reason) => return unresolved(&reason),
        };
        if asked.iter().zip(&found).all(|(asked, found)| found.as_ref() == Ok(asked)) {
            return decision;
        }
        known.extend(asked.into_iter().zip(found));
    }
    unresolved("they lead on to ever more paths")
}

fn unresolved(reason: &str) -> Decision {
    refusal("call.unresolved", format!("the paths in this call cannot be checked: {reason}"), "see `hearthgate status`")
}

/// Answers from what is known, and otherwise with the path itself, noting that it was asked.
struct Notebook<'a> {
    known: &'a HashMap<PathBuf, Result<PathBuf, String>>,
    asked: RefCell<Vec<PathBuf>>,
}

impl Resolve for Notebook<'_> {
    fn resolve(&self, path: &Path) -> Result<PathBuf, String> {
        self.known.get(path).cloned().unwrap_or_else(|| {
            self.asked.borrow_mut().push(path.into());
            Ok(path.into())
        })
    }
}
