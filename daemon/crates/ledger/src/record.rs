//! Rows as people read them: one record for a call, made of its decision and its outcome.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;

use crate::{Args, Verdict, row};

const UNREADABLE: &str = "unreadable";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "the large variant is the common one")]
pub enum Record {
    Call(CallRecord),
    Event(EventRecord),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CallRecord {
    /// The row of the decision.
    #[serde(default)]
    pub seq: i64,
    pub time: Timestamp,
    pub call: String,
    pub agent: String,
    pub transport: String,
    pub tool: String,
    pub operation: Option<String>,
    pub args: Box<RawValue>,
    #[serde(default)]
    pub args_cut: bool,
    #[serde(default)]
    pub args_redacted: bool,
    pub verdict: Verdict,
    pub rule_id: Option<String>,
    pub reason: Option<String>,
    pub policy_hash: String,
    pub dry_run_verdict: Option<Verdict>,
    /// An [`OutcomeKind`](crate::OutcomeKind), or [`CallRecord::UNFINISHED`].
    #[serde(default)]
    pub outcome: String,
    pub duration_us: Option<u64>,
    pub detail: Option<String>,
    #[serde(default)]
    pub redactions: u32,
    #[serde(default)]
    pub spooled: bool,
}

impl CallRecord {
    /// The outcome of a call that still runs, or whose instance died before it ended.
    pub const UNFINISHED: &str = "unfinished";
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EventRecord {
    #[serde(default)]
    pub seq: i64,
    pub time: Timestamp,
    pub event: String,
    pub detail: Box<RawValue>,
    #[serde(default)]
    pub spooled: bool,
}

#[derive(Default, Deserialize)]
struct Ending {
    outcome: String,
    duration_us: Option<u64>,
    detail: Option<String>,
    #[serde(default)]
    redactions: u32,
}

impl Record {
    pub fn seq(&self) -> i64 {
        match self {
            Self::Call(call) => call.seq,
            Self::Event(event) => event.seq,
        }
    }

    pub fn time(&self) -> Timestamp {
        match self {
            Self::Call(call) => call.time,
            Self::Event(event) => event.time,
        }
    }

    /// It stands for a row that was edited into something that is no record.
    pub fn is_unreadable(&self) -> bool {
        matches!(self, Self::Event(event) if event.event == UNREADABLE)
    }

    /// Reads an event, or a decision with its outcome's row. One spoilt row does not hide the others.
    pub(crate) fn read(seq: i64, body: &[u8], outcome: Option<&[u8]>) -> Self {
        Self::parse(seq, body, outcome).unwrap_or_else(|_| {
            let detail = Args::of(&json!({ "body": String::from_utf8_lossy(body) })).json;
            Self::Event(EventRecord {
                seq,
                time: Timestamp::UNIX_EPOCH,
                event: UNREADABLE.into(),
                detail,
                spooled: false,
            })
        })
    }

    fn parse(seq: i64, body: &[u8], outcome: Option<&[u8]>) -> serde_json::Result<Self> {
        if row::event_name(body).is_some() {
            return Ok(Self::Event(EventRecord { seq, ..serde_json::from_slice(body)? }));
        }
        let call: CallRecord = serde_json::from_slice(body)?;
        let Ending { outcome, duration_us, detail, redactions } = match outcome {
            Some(outcome) => serde_json::from_slice(outcome)?,
            None if call.verdict == Verdict::Block => Ending { outcome: "blocked".into(), ..Ending::default() },
            None => Ending { outcome: CallRecord::UNFINISHED.into(), ..Ending::default() },
        };
        Ok(Self::Call(CallRecord { seq, outcome, duration_us, detail, redactions, ..call }))
    }
}
