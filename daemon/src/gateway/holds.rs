//! Calls that wait for the owner. An approval covers one call, once, and expires; no answer means no.

use std::time::Duration;

use hearthgate_ledger::{Event, EventKind};
use hearthgate_policy::{Decision, Verdict};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Gateway;
use super::exchange::Exchange;
use super::identify::Call;
use super::recorder::Recorder;
use crate::config::Mode;
use crate::config::regime::Regime;
use crate::control::Held;
use crate::ipc::Link;
use crate::ipc::egress;
use crate::mcp::object;
use crate::upstream::Requester;

const MAX_PER_AGENT: usize = 32;
/// What a person can be expected to read in a client's dialog. A larger call is approved elsewhere.
const MAX_DIALOG_BYTES: usize = 8 << 10;

pub struct Holds {
    holds: watch::Sender<Vec<Hold>>,
    webhook: Link<egress::Request>,
}

struct Hold {
    held: Held,
    /// Of the agent, the operation and its arguments: what makes a later call the identical one.
    fingerprint: String,
    expires: Instant,
    approved: Option<bool>,
}

impl Hold {
    /// With its expiry by the wall clock as that is now, since it may have been set meanwhile.
    fn shown(&self) -> Held {
        let left = self.expires.saturating_duration_since(Instant::now());
        let expires = Timestamp::now().saturating_add(left).ok();
        let moved = expires.filter(|expires| expires.duration_since(self.held.expires).as_secs() != 0);
        Held { expires: moved.unwrap_or(self.held.expires), ..self.held.clone() }
    }

    /// For the ledger. A denial is there already, and is the end of it.
    fn ending(&self, how: &str) -> Option<Value> {
        (self.approved != Some(false)).then(|| step(&self.held, how))
    }
}

fn step(held: &Held, decision: &str) -> Value {
    json!({"hold": held.id, "decision": decision, "agent": held.agent, "tool": held.tool})
}

pub enum Release {
    Approved { id: String },
    Waiting(Decision),
    Denied(Decision),
}

impl Default for Holds {
    fn default() -> Self {
        Self { holds: watch::Sender::default(), webhook: Link::to(egress::WEBHOOK) }
    }
}

/// Holds `call`, or joins the hold of the identical one, and waits a while for the owner.
pub async fn hold(
    gateway: &'static Gateway,
    regime: &Regime,
    exchange: &Exchange,
    call: &Call,
    asked: &Decision,
) -> Release {
    let front = exchange.front();
    let (settings, identity) = (&regime.settings, &front.session.identity);
    let approvals = &settings.config.approvals;
    // The instance of a `call` ends with its reply, and the hold with it.
    let lifetime =
        if settings.mode == Mode::Call { approvals.expire.0.min(approvals.wait.0) } else { approvals.expire.0 };
    let say = |verdict, reason: String, fix| Decision { verdict, reason, fix, ..asked.clone() };
    let denied =
        |why: &str| Release::Denied(say(Verdict::Block, format!("{why}; {}", asked.reason), asked.fix.clone()));
    let held = match gateway.holds.enter(&gateway.ledger, regime, &identity.agent(regime), call, asked, lifetime) {
        Ok(held) => held,
        Err(problem) => return denied(&problem),
    };

    let in_client = !settings.mode.is_daemon() || identity.entry(regime).is_some_and(|entry| entry.approve_in_client);
    let asking = async {
        if in_client
            && gateway.holds.is_waiting(&held.id)
            && let Some(approve) = ask_client(exchange, &held).await
        {
            let _ = gateway.holds.decide(gateway, &held.id, approve, "the client's user").await;
        }
        std::future::pending().await
    };
    let mut changes = gateway.holds.holds.subscribe();
    let settled = async {
        let _ = changes.wait_for(|holds| !holds.iter().any(|it| it.held.id == held.id && it.approved.is_none())).await;
    };
    // A modern client's call is parked while its user reads, and its answer must count however long that took.
    let by_retry = in_client && front.client.is_modern() && front.client.can_answer("elicitation/create").is_ok();
    let waited = async {
        tokio::time::sleep(approvals.wait.0.min(lifetime)).await;
        if by_retry {
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
    };
    tokio::select! {
        biased;
        () = settled => {}
        () = asking => {}
        () = waited => {}
    }
    match gateway.holds.collect(&gateway.ledger, &held.id) {
        Some(Some(true)) => Release::Approved { id: held.id },
        Some(Some(false)) => denied("the owner denied this call"),
        None => denied("its hold expired unanswered, or an identical call used the approval"),
        Some(None) => {
            let reason =
                format!("{}; it has not run. Once it is approved, make the identical call again", asked.reason);
            let fix = format!("run `hearthgate approve {}` before {:.0}", held.id, held.expires);
            Release::Waiting(say(Verdict::Ask, reason, Some(fix)))
        }
    }
}

/// `None` if the client cannot ask, or its user gave no answer.
async fn ask_client(exchange: &Exchange, held: &Held) -> Option<bool> {
    let arguments = crate::text::printable_lines(&format!("{:#}", held.args));
    if arguments.len() > MAX_DIALOG_BYTES {
        return None;
    }
    let params = json!({
        "message": format!("Hearthgate holds a call: {}\n\n{} {arguments}", held.reason, held.tool),
        // A field that must be set, since some clients accept an empty form without showing it.
        "requestedSchema": {
            "type": "object",
            "properties": {"approve": {"type": "boolean", "title": "Run this call once"}},
            "required": ["approve"],
        },
    });
    let responses =
        exchange.ask(object! {"approval": {"method": "elicitation/create", "params": params}}).await.ok()?;
    let response = responses.get("approval")?;
    match response["action"].as_str()? {
        "accept" => response["content"]["approve"].as_bool(),
        "decline" => Some(false),
        _ => None,
    }
}

impl Holds {
    fn enter(
        &'static self,
        ledger: &'static Recorder,
        regime: &Regime,
        agent: &str,
        call: &Call,
        asked: &Decision,
        lifetime: Duration,
    ) -> Result<Held, String> {
        let (tool, args) = (call.subject().name, Value::from(call.arguments.clone()));
        let mut sorted = args.clone();
        sorted.sort_all_objects();
        let fingerprint = crate::text::hash_json(&(agent, &call.method, tool, sorted, call.withheld_arguments()));
        self.drop_expired(ledger);
        if let Some(same) = self.holds.borrow().iter().find(|hold| hold.fingerprint == fingerprint) {
            return Ok(same.shown());
        }
        if self.holds.borrow().iter().filter(|hold| hold.held.agent == agent).count() >= MAX_PER_AGENT {
            return Err(format!("{MAX_PER_AGENT} calls of {agent} wait for the owner already"));
        }
        let since = Timestamp::now();
        let held = Held {
            id: crate::text::random_hex(4).map_err(|error| error.to_string())?,
            agent: agent.into(),
            tool: tool.into(),
            args,
            rule_id: asked.rule_id.clone(),
            reason: asked.reason.clone(),
            since,
            expires: since.saturating_add(lifetime).unwrap_or(since),
        };
        let hold = Hold { held: held.clone(), fingerprint, expires: Instant::now() + lifetime, approved: None };
        self.change(ledger, |holds| holds.push(hold));
        tokio::spawn(self.expire(ledger, held.id.clone()));
        self.announce(regime, &held);
        Ok(held)
    }

    /// Without the arguments: a notification passes through other people's servers.
    fn announce(&'static self, regime: &Regime, held: &Held) {
        let text = format!(
            "{} wants to call {}. Run `hearthgate approve {id}` or `hearthgate deny {id}`.",
            held.agent,
            held.tool,
            id = held.id
        );
        tracing::warn!("{text}");
        if regime.settings.config.approvals.webhook.is_some() {
            tokio::spawn(async move {
                let notice = egress::Request::Notify { title: "Hearthgate: a call waits for approval".into(), text };
                if let Err(reason) = self.webhook.call(&notice).await {
                    tracing::warn!("the webhook failed: {reason}");
                }
            });
        }
    }

    /// Gives the hold, if it was waiting here. The decision takes effect once the ledger has it.
    pub async fn decide(&self, gateway: &Gateway, id: &str, approve: bool, by: &str) -> Result<Option<Held>, String> {
        let Some(held) = self.waiting().into_iter().find(|held| held.id == id) else { return Ok(None) };
        let mut detail = step(&held, if approve { "approved" } else { "denied" });
        detail["by"] = by.into();
        // A no needs no record to hold.
        gateway.ledger.approval(detail).await.or_else(|reason| if approve { Err(reason) } else { Ok(()) })?;
        let expires = Instant::now() + gateway.regime().settings.config.approvals.expire.0;
        let took_effect = self.change(&gateway.ledger, |holds| {
            let hold = holds.iter_mut().find(|hold| hold.held.id == id && hold.approved.is_none());
            hold.map(|hold| (hold.approved, hold.expires) = (Some(approve), expires)).is_some()
        });
        Ok(took_effect.then_some(held))
    }

    pub fn waiting(&self) -> Vec<Held> {
        let is_waiting = |hold: &&Hold| hold.approved.is_none() && hold.expires > Instant::now();
        self.holds.borrow().iter().filter(is_waiting).map(Hold::shown).collect()
    }

    fn is_waiting(&self, id: &str) -> bool {
        self.holds.borrow().iter().any(|hold| hold.held.id == id && hold.approved.is_none())
    }

    /// What the owner said, if the hold still exists. A decision is given out once.
    fn collect(&self, ledger: &Recorder, id: &str) -> Option<Option<bool>> {
        self.drop_expired(ledger);
        let approved = self.holds.borrow().iter().find(|hold| hold.held.id == id)?.approved;
        self.change(ledger, |holds| holds.retain(|hold| hold.held.id != id || hold.approved.is_none()));
        Some(approved)
    }

    /// Lasts as long as the hold, whose time a decision renews.
    async fn expire(&self, ledger: &Recorder, id: String) {
        let mut changes = self.holds.subscribe();
        let expiry = || self.holds.borrow().iter().find(|hold| hold.held.id == id).map(|hold| hold.expires);
        while let Some(expires) = expiry() {
            if tokio::time::timeout_at(expires, changes.changed()).await.is_err() {
                self.drop_expired(ledger);
            }
        }
    }

    fn drop_expired(&self, ledger: &Recorder) {
        let now = Instant::now();
        if self.holds.borrow().iter().any(|hold| hold.expires <= now) {
            self.change(ledger, |holds| {
                let endings =
                    holds.extract_if(.., |hold| hold.expires <= now).filter_map(|hold| hold.ending("expired"));
                endings.for_each(|detail| ledger.note(EventKind::Approval, detail));
            });
        }
    }

    /// Holds end with core, so the ledger is told which are open.
    fn change<T>(&self, ledger: &Recorder, change: impl FnOnce(&mut Vec<Hold>) -> T) -> T {
        let mut holds = self.holds.send_replace(Vec::new());
        let outcome = change(&mut holds);
        let lost = holds.iter().filter_map(|hold| hold.ending("lost"));
        ledger.note_at_the_end(lost.map(|detail| Event::now(EventKind::Approval, detail)).collect());
        self.holds.send_replace(holds);
        outcome
    }
}
