//! What core asks the ledger to record. Core redacts every text before it sends it.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Args, Verdict};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Entry {
    Decision(Decision),
    Outcome(Outcome),
    Event(Event),
}

/// Ties an outcome to its decision.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallId(pub u64);

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Counts up from a random start, so that ids differ between instances and stay close in the index.
#[derive(Debug)]
pub struct CallIds(AtomicU64);

impl Default for CallIds {
    fn default() -> Self {
        Self(AtomicU64::new(getrandom::u64().unwrap_or_else(|_| Timestamp::now().as_nanosecond() as u64)))
    }
}

impl CallIds {
    pub fn next(&self) -> CallId {
        CallId(self.0.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Decision {
    pub call: CallId,
    pub time: Timestamp,
    pub agent: String,
    /// `stdio`, `socket` or `http`.
    pub transport: String,
    pub tool: String,
    /// What the tool stands for, where that is something else: the operation behind a compact Ziti tool.
    pub operation: Option<String>,
    pub args: Args,
    /// Redaction changed the arguments, so a replay cannot judge them.
    pub args_redacted: bool,
    pub verdict: Verdict,
    pub rule_id: Option<String>,
    pub reason: Option<String>,
    pub policy_hash: String,
    /// What the policy would have said, had it been enforced.
    pub dry_run_verdict: Option<Verdict>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OutcomeKind {
    Ok,
    Error,
    Blocked,
    Cancelled,
    Timeout,
    /// The reply said that the call waits for approval.
    Waiting,
    /// The owner said no, or did not answer.
    Denied,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outcome {
    pub call: CallId,
    pub time: Timestamp,
    pub outcome: OutcomeKind,
    pub duration_us: u64,
    pub detail: Option<String>,
    /// Secrets taken out of the reply.
    pub redactions: u32,
}

/// The events that core reports. The ledger itself records starts, stops, unclean stops, pins and tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind {
    Reload,
    Approval,
    Pause,
    Resume,
    /// An agent's breaker opened or closed.
    Breaker,
    /// An upstream started, ended or failed.
    Upstream,
    /// A role died and was restarted.
    Restart,
}

impl EventKind {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reload => "reload",
            Self::Approval => "approval",
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::Breaker => "breaker",
            Self::Upstream => "upstream",
            Self::Restart => "restart",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub kind: EventKind,
    pub detail: Value,
}

impl Event {
    pub fn now(kind: EventKind, detail: Value) -> Self {
        Self { time: Timestamp::now(), kind, detail }
    }
}
