//! The one path: identify, decide, record, run, filter the reply, record the outcome.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use hearthgate_ledger::{Durability, OutcomeKind, Recorded};
use hearthgate_policy::{Decision, Verdict};
use serde_json::json;

use super::decide::{count_block, decide};
use super::exchange::Exchange;
use super::holds::{self, Release};
use super::identify::{Call, Target, identify};
use super::identity::Identity;
use super::ran::Ran;
use super::recorder::{Draft, Row};
use super::refusal::{BLOCKED, explain, refusal};
use super::{Gateway, host};
use crate::config::regime::Regime;
use crate::mcp::{self, Answer, ErrorData, Object};
use crate::upstream::Failure;

pub async fn run(gateway: &'static Gateway, exchange: Arc<Exchange>, method: String, params: Object) -> Answer {
    let session = exchange.front().session;
    let identity = &session.identity;
    let call = identify(gateway, &gateway.regime(), identity, method, params).await;
    let regime = gateway.regime();
    let call = match call {
        Ok(call) => call,
        Err(rejection) => {
            let draft = Draft::new(&regime, identity, &rejection.tool, None, &rejection.arguments);
            gateway.ledger.refuse(draft, &rejection.decision).await;
            return rejection.answer.unwrap_or_else(|| explain("tools/call", BLOCKED, &rejection.decision));
        }
    };

    let mut decision = decide(gateway, &regime, identity, &call).await;
    if decision.verdict != Verdict::Block {
        let agent = identity.agent(&regime);
        decision =
            gateway.brakes.lock().over_rate(&regime, &agent, call.subject().name, Instant::now()).unwrap_or(decision);
    }
    let draft = Draft::new(&regime, identity, &call.tool, call.operation(), &call.for_record());
    let path = Path { gateway, regime: &regime, identity, exchange: &exchange, call: &call };
    let answer = match decision.verdict {
        Verdict::Block => {
            gateway.ledger.refuse(draft, &decision).await;
            return explain(&call.method, BLOCKED, &decision);
        }
        Verdict::Ask => path.hold_then_run(draft, &decision).await,
        Verdict::Allow => path.record_and_run(draft, &decision).await,
    };
    answer.unwrap_or_else(|reason| {
        let reason = format!("the call cannot be recorded: {reason}");
        explain(&call.method, BLOCKED, &refusal("ledger.unavailable", reason, "run `hearthgate doctor`"))
    })
}

/// A call that was not blocked. Its steps fail only where the ledger does.
struct Path<'a> {
    gateway: &'static Gateway,
    regime: &'a Regime,
    identity: &'a Identity,
    exchange: &'a Arc<Exchange>,
    call: &'a Call,
}

impl Path<'_> {
    async fn record_and_run(&self, draft: Draft, decision: &Decision) -> Result<Answer, String> {
        let ledger = &self.gateway.ledger;
        let is_host_tool = matches!(self.call.target, Target::Host);
        let read_only = self.call.subject().read_only;
        let link = ledger.connect().await?;
        let mut running = pin!(self.run());
        // A host tool's own allow lists answer at once, and their refusal is the call's verdict.
        let early = if is_host_tool { (&mut running).now_or_never() } else { None };
        if let Some(Ran { refusal: Some(refusal), answer, .. }) = early {
            count_block(self.gateway, self.regime, &self.identity.agent(self.regime));
            ledger.refuse(draft, &refusal).await;
            return Ok(answer);
        }
        let durability = if read_only { Durability::Committed } else { Durability::Synced };
        // The row of a call that is already running must not be lost, so it may go to the spool.
        let runs_at_once = is_host_tool || read_only && ledger.is_recording();
        let (row, recorded) = ledger.begin(&link, draft, decision, durability, runs_at_once);
        let running = async { if let Some(ran) = early { ran } else { running.await } };
        let both = if runs_at_once {
            tokio::try_join!(recorded, running.map(Ok))
        } else {
            async { Ok((recorded.await?, running.await)) }.await
        };
        match both {
            Ok((Recorded::Chained { .. }, ran)) => Ok(self.finish(row, ran)),
            Ok((Recorded::Spooled { reason }, mut ran)) if is_host_tool => {
                ran.answer.iter_mut().for_each(|result| host::mention_spool(result, &reason));
                Ok(self.finish(row, ran))
            }
            Ok((Recorded::Spooled { reason }, _)) => {
                row.finish(OutcomeKind::Error, Some(format!("its reply was withheld, since {reason}")), 0);
                Err(reason)
            }
            Err(unconfirmed) if runs_at_once => Err(row.give_up(OutcomeKind::Cancelled, unconfirmed)),
            Err(unconfirmed) => Err(row.give_up(OutcomeKind::Blocked, unconfirmed)),
        }
    }

    async fn hold_then_run(&self, draft: Draft, decision: &Decision) -> Result<Answer, String> {
        let ledger = &self.gateway.ledger;
        let (row, recorded) = ledger.begin(&ledger.connect().await?, draft, decision, Durability::Synced, false);
        if let Err(unconfirmed) = recorded.await {
            return Err(row.give_up(OutcomeKind::Blocked, unconfirmed));
        }
        let release = holds::hold(self.gateway, self.regime, self.exchange, self.call, decision).await;
        let (outcome, headline, refusal) = match release {
            Release::Approved { id } => {
                // The config, a pause or a link may have changed while the call waited.
                let regime = &self.gateway.regime();
                let anew = self.call.identify_again(self.gateway, regime, self.identity).await;
                let call = anew.as_ref().ok().and_then(Option::as_ref).unwrap_or(self.call);
                let decision = match &anew {
                    Ok(_) => decide(self.gateway, regime, self.identity, call).await,
                    Err(rejection) => rejection.decision.clone(),
                };
                if decision.verdict != Verdict::Block {
                    let used = json!({"hold": id, "decision": "used", "call": row.id().to_string()});
                    if let Err(reason) = ledger.approval(used).await {
                        row.finish(OutcomeKind::Blocked, Some(reason.clone()), 0);
                        return Err(reason);
                    }
                    return Ok(self.finish(row, Path { regime, call, ..*self }.run().await));
                }
                (OutcomeKind::Blocked, BLOCKED, decision)
            }
            Release::Waiting(refusal) => (OutcomeKind::Waiting, "Waiting for the owner's approval", refusal),
            Release::Denied(refusal) => (OutcomeKind::Denied, "Not approved", refusal),
        };
        row.finish(outcome, Some(refusal.reason.clone()), 0);
        Ok(explain(&self.call.method, headline, &refusal))
    }

    async fn run(&self) -> Ran {
        let Call { method, tool, arguments, target } = self.call;
        let (entry, responses) = match target {
            Target::Host => return self.gateway.host.run(self.gateway, self.regime, tool, arguments).await,
            Target::Ziti(operation) => {
                return self.gateway.ziti.run(self.regime, &self.identity.agent(self.regime), operation).await;
            }
            // Only judged here: the upstream is subscribed once, for all clients.
            Target::Upstream(..) if method == "resources/subscribe" => return Ran::new(Ok(Object::new()), 0),
            Target::Upstream(entry, responses) => (entry, responses.clone()),
        };
        let request = crate::upstream::Request { method, own_name: &entry.own_name, arguments, responses };
        let (mut answer, timed_out) = match entry.upstream.call(request, &**self.exchange).await {
            Ok(answer) => (answer, false),
            Err(Failure { reason, timed_out }) if method == "tools/call" => (Ok(mcp::tool_error(reason)), timed_out),
            Err(Failure { reason, timed_out }) => (Err(ErrorData::internal_error(reason, None)), timed_out),
        };
        let redactions = self.regime.redact_answer(&mut answer);
        let ran = Ran::new(answer, redactions);
        Ran { outcome: if timed_out { OutcomeKind::Timeout } else { ran.outcome }, ..ran }
    }

    fn finish(&self, row: Row, ran: Ran) -> Answer {
        const DETAIL_BYTES: usize = 300;
        let detail = match &ran.answer {
            _ if ran.outcome == OutcomeKind::Ok => None,
            Ok(result) => result.get("content").and_then(|content| content[0]["text"].as_str()),
            Err(error) => Some(&*error.message),
        };
        let detail = detail.map(|text| crate::text::clip(&self.regime.for_record(text), DETAIL_BYTES).into_owned());
        row.finish(if ran.refusal.is_some() { OutcomeKind::Blocked } else { ran.outcome }, detail, ran.redactions);
        ran.answer
    }
}
