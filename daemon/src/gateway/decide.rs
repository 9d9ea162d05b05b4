//! The second step of the one path: the verdict, and how a refusal is put to the model.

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
use crate::config::regime::Regime;
use crate::config::upstream::UpstreamSpec;
use crate::mcp::{self, Answer, ErrorCode, ErrorData, Object};

/// Where a refused tool call's `_meta` holds the decision.
pub const REFUSAL_KEY: &str = "hearthgate/decision";
/// Outside the range that JSON-RPC reserves.
const REFUSED: ErrorCode = ErrorCode(-31403);
/// An answer about one path can lead the policy to ask about another.
const RESOLVE_ROUNDS: usize = 8;

pub fn refusal(rule_id: &str, reason: String, fix: impl Into<String>) -> Decision {
    Decision {
        verdict: Verdict::Block,
        rule_id: Some(rule_id.into()),
        reason,
        fix: Some(fix.into()),
        ..Decision::ALLOW
    }
}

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

/// A refusal as the model gets it: the rule, the argument at fault, the reason, and what the owner can change.
pub fn explain(method: &str, headline: &str, decision: &Decision) -> Answer {
    let rule = decision.rule_id.as_deref().unwrap_or("default");
    let mut text = format!("{headline} (rule {rule}): {}", decision.reason);
    text.extend(decision.argument.as_ref().map(|argument| format!("\nArgument: {argument}")));
    text.extend(decision.fix.as_ref().map(|fix| format!("\nWhat the owner can do: {fix}")));
    if method != "tools/call" {
        return Err(ErrorData::new(REFUSED, text, Some(json!(decision))));
    }
    // Not as structured content, which a client would hold to the tool's own output schema.
    let mut result = mcp::tool_error(text);
    result.insert("_meta".into(), json!({REFUSAL_KEY: decision}));
    Ok(result)
}
