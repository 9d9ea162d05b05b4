//! Core's side of the ledger: turning calls into redacted rows.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use hearthgate_ledger::{
    Args, CallId, CallIds, Durability, Entry, Event, EventKind, Outcome, OutcomeKind, Recorded, Request, Response,
};
use hearthgate_policy::{Decision, Verdict};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;

use super::identity::Identity;
use super::outbox::{Outbox, Unconfirmed};
use crate::channel::Caller;
use crate::config::regime::Regime;
use crate::mcp::Object;

const MAX_TOOL_BYTES: usize = 200;

#[derive(Default)]
pub struct Recorder {
    outbox: Arc<Outbox>,
    ids: CallIds,
    /// The last row went into the chain.
    recording: AtomicBool,
    /// Calls so far, for the metrics: allowed, held and blocked.
    pub verdicts: Mutex<[u64; 3]>,
}

/// A decision's row, redacted, that lacks only its verdict.
pub struct Draft(Box<hearthgate_ledger::Decision>, Instant);

impl Draft {
    pub fn new(regime: &Regime, identity: &Identity, tool: &str, operation: Option<&str>, arguments: &Object) -> Self {
        let args_redacted = regime.redactor.would_change_strict(arguments);
        let args = if args_redacted {
            let mut copy = Value::from(arguments.clone());
            regime.redactor.json_strict(&mut copy);
            Args::of(&copy)
        } else {
            Args::of_object(arguments)
        };
        let row = hearthgate_ledger::Decision {
            call: CallId(0),
            time: Timestamp::now(),
            agent: identity.agent(regime).into_owned(),
            transport: identity.transport.into(),
            tool: crate::text::clip(&regime.redactor.text_strict(tool), MAX_TOOL_BYTES).into_owned(),
            operation: operation.map(String::from),
            args,
            args_redacted,
            verdict: Verdict::Block,
            rule_id: None,
            reason: None,
            policy_hash: regime.hash.clone(),
            dry_run_verdict: None,
        };
        Self(Box::new(row), Instant::now())
    }

    fn decided(self, call: CallId, decision: &Decision) -> Entry {
        Entry::Decision(hearthgate_ledger::Decision {
            call,
            verdict: decision.verdict,
            rule_id: decision.rule_id.clone(),
            reason: Some(decision.reason.clone()).filter(|reason| !reason.is_empty()),
            dry_run_verdict: decision.would,
            ..*self.0
        })
    }
}

/// A call whose outcome is still to be recorded. Dropping it records that it was cancelled.
pub struct Row {
    recorder: &'static Recorder,
    call: CallId,
    started: Instant,
    /// `None` where the ledger has no decision for it to belong to.
    ending: Option<(OutcomeKind, Option<String>, usize)>,
}

impl Row {
    pub fn id(&self) -> CallId {
        self.call
    }

    pub fn finish(mut self, outcome: OutcomeKind, detail: Option<String>, redactions: usize) {
        self.ending = Some((outcome, detail, redactions));
    }

    /// Ends a call whose decision was not confirmed, and gives the reason.
    pub fn give_up(mut self, outcome: OutcomeKind, Unconfirmed { reason, is_kept }: Unconfirmed) -> String {
        self.ending = is_kept.then(|| (outcome, Some(reason.clone()), 0));
        reason
    }
}

impl Drop for Row {
    fn drop(&mut self) {
        let Some((outcome, detail, redactions)) = self.ending.take() else { return };
        self.recorder.outbox.append_lazily(Entry::Outcome(Outcome {
            call: self.call,
            time: Timestamp::now(),
            outcome,
            duration_us: self.started.elapsed().as_micros().try_into().unwrap_or(u64::MAX),
            detail,
            redactions: redactions.try_into().unwrap_or(u32::MAX),
        }));
    }
}

impl Recorder {
    pub async fn connect(&self) -> Result<Caller<Request>, String> {
        self.outbox.connect().await
    }

    pub async fn ask(&self, request: &Request) -> Result<Response, String> {
        self.outbox.ask(request).await
    }

    /// Whether a read-only call may start before its row is committed: only while rows are known to get through.
    pub fn is_recording(&self) -> bool {
        self.recording.load(Ordering::Relaxed)
    }

    /// Sends a decision's row now. The future ends when the row is as durable as was asked.
    pub fn begin(
        &'static self,
        link: &Caller<Request>,
        draft: Draft,
        decision: &Decision,
        durability: Durability,
        may_spool: bool,
    ) -> (Row, impl Future<Output = Result<Recorded, Unconfirmed>> + use<>) {
        self.verdicts.lock()[decision.verdict as usize] += 1;
        let row = Row {
            recorder: self,
            call: self.ids.next(),
            started: draft.1,
            ending: Some((OutcomeKind::Cancelled, None, 0)),
        };
        let entry = draft.decided(row.call, decision);
        let reply = self.outbox.append(link, Request::Append { entry, durability, may_spool });
        (row, async move { self.appended(reply.await) })
    }

    /// Records a blocked call. It stays blocked if that fails, and its row waits for the ledger's return.
    pub async fn refuse(&self, draft: Draft, decision: &Decision) {
        self.verdicts.lock()[decision.verdict as usize] += 1;
        let entry = draft.decided(self.ids.next(), decision);
        let reply = match self.connect().await {
            Ok(link) => {
                self.outbox
                    .append(&link, Request::Append { entry, durability: Durability::Committed, may_spool: true })
                    .await
            }
            Err(reason) => {
                self.outbox.append_lazily(entry);
                Err(Unconfirmed { reason, is_kept: true })
            }
        };
        if let Err(Unconfirmed { reason, .. }) = self.appended(reply) {
            tracing::error!("a blocked call is not recorded yet: {reason}");
        }
    }

    /// Records a step of an approval, which takes effect only once that is on the disk.
    pub async fn approval(&self, detail: Value) -> Result<(), String> {
        let entry = Entry::Event(Event::now(EventKind::Approval, detail));
        let reply = self.ask(&Request::Append { entry, durability: Durability::Synced, may_spool: false }).await;
        let reply = reply.map_err(|reason| Unconfirmed { reason, is_kept: false });
        self.appended(reply).map(drop).map_err(|unconfirmed| unconfirmed.reason)
    }

    pub fn note(&self, kind: EventKind, detail: Value) {
        self.outbox.append_lazily(Entry::Event(Event::now(kind, detail)));
    }

    /// Sets the events that are recorded when this core ends, even if it is killed.
    pub fn note_at_the_end(&self, events: Vec<Event>) {
        self.outbox.bequeath(events);
    }

    /// The last thing that core does.
    pub async fn flush(&self) {
        self.outbox.flush().await;
    }

    fn appended(&self, reply: Result<Response, Unconfirmed>) -> Result<Recorded, Unconfirmed> {
        self.recording.store(matches!(reply, Ok(Response::Appended(Recorded::Chained { .. }))), Ordering::Relaxed);
        match reply? {
            Response::Appended(recorded) => Ok(recorded),
            _ => Err(Unconfirmed { reason: "the ledger answered another question".into(), is_kept: false }),
        }
    }
}
