//! Saying no, in words that teach.

use hearthgate_policy::{Decision, Verdict, is_circumstantial};
use serde_json::json;

use crate::mcp::{self, Answer, ErrorCode, ErrorData, Object};

pub const BLOCKED: &str = "Blocked by Hearthgate";
/// Where a refused tool call's `_meta` holds the decision.
pub const REFUSAL_KEY: &str = "hearthgate/decision";
/// Outside the range that JSON-RPC reserves.
const REFUSED: ErrorCode = ErrorCode(-31403);

pub fn refusal(rule_id: &str, reason: String, fix: impl Into<String>) -> Decision {
    // `ledger replay` must be able to tell which refusals a policy has a say in.
    debug_assert!(is_circumstantial(rule_id) || matches!(rule_id, "agent.tools" | "agent.read-only"), "{rule_id}");
    Decision {
        verdict: Verdict::Block,
        rule_id: Some(rule_id.into()),
        reason,
        fix: Some(fix.into()),
        ..Decision::ALLOW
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

/// A request that names nothing to run. It is recorded all the same.
pub struct Rejection {
    pub tool: String,
    pub arguments: Object,
    pub decision: Decision,
    /// `None` for the usual refusal.
    pub answer: Option<Answer>,
}

impl Rejection {
    /// Answered with a JSON-RPC error.
    pub fn invalid(tool: &str, arguments: Object, rule: &str, code: ErrorCode, problem: String) -> Box<Self> {
        let data =
            arguments.get("uri").filter(|_| code == ErrorCode::RESOURCE_NOT_FOUND).map(|uri| json!({"uri": uri}));
        let answer = Some(Err(ErrorData::new(code, problem.clone(), data)));
        Box::new(Self {
            tool: tool.into(),
            arguments,
            decision: Decision { fix: None, ..refusal(rule, problem, "") },
            answer,
        })
    }

    pub fn malformed(tool: &str, arguments: Object, problem: &str) -> Box<Self> {
        Self::invalid(tool, arguments, "call.malformed", ErrorCode::INVALID_PARAMS, problem.into())
    }
}
