//! Telling whose call an upstream's message belongs to.
//!
//! Progress names its call. A log message or a legacy question does not, so it goes to a client only when no other
//! client can be meant. To make that the usual case, a call that may ask has the upstream to itself for a short turn.
//! A tool that is known not to ask takes no turn.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use crate::mcp::Object;

const QUEUED_EVENTS: usize = 1024;
const TURN: Duration = Duration::from_millis(500);
/// The turn of a tool that may have asked too late to be understood.
const LONG_TURN: Duration = Duration::from_secs(10);
/// How long an upstream is taken to go on with a call that was cancelled or timed out.
const AFTERLIFE: Duration = Duration::from_secs(10);

pub enum Event {
    Progress(Object),
    Log(Object),
    Question { id: Value, method: String, params: Object },
}

pub enum Whose {
    Call(mpsc::Sender<Event>),
    Several,
    Nobody,
}

#[derive(Default)]
pub struct Calls {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    last_number: u64,
    running: BTreeMap<u64, Running>,
    /// The sessions whose calls ended unanswered, and when the last did.
    abandoned: HashMap<u64, Instant>,
    /// By tool: zero for one that has finished and never asked. One that is not here has yet to show.
    turns: HashMap<String, Duration>,
}

impl State {
    fn turn_of(&self, party: &Party) -> Duration {
        if party.can_be_asked { self.turns.get(&party.tool).copied().unwrap_or(TURN) } else { Duration::ZERO }
    }
}

struct Running {
    party: Party,
    events: mpsc::Sender<Event>,
    /// `None` while it waits for its client's answer, and so will say nothing.
    active_since: Option<Instant>,
}

#[derive(Clone)]
pub struct Party {
    pub session: u64,
    pub tool: String,
    /// Its client can be asked, and the upstream asks without naming the call.
    pub can_be_asked: bool,
}

/// A call's place among the running ones. Its number is its progress token.
pub struct Place<'a> {
    calls: &'a Calls,
    party: Party,
    pub number: u64,
    answered: bool,
}

impl Calls {
    pub async fn enter(&self, party: Party) -> (Place<'_>, mpsc::Receiver<Event>) {
        self.turn(&party).await;
        let (events, received) = mpsc::channel(QUEUED_EVENTS);
        let mut state = self.state.lock();
        state.last_number += 1;
        let number = state.last_number;
        state.running.insert(number, Running { party: party.clone(), events, active_since: Some(Instant::now()) });
        (Place { calls: self, party, number, answered: false }, received)
    }

    async fn turn(&self, party: &Party) {
        let mut give_up = None;
        loop {
            let changed = self.changed.notified();
            let until = {
                let state = self.state.lock();
                let own_turn = state.turn_of(party);
                let rivals = state.running.values().filter(|it| it.party.session != party.session);
                let turns = rivals.filter_map(|it| Some((it.active_since?, state.turn_of(&it.party).max(own_turn))));
                let Some((since, turn)) = turns.max_by_key(|(since, turn)| *since + *turn) else { return };
                (since + turn).min(*give_up.get_or_insert_with(|| Instant::now() + turn * 2))
            };
            if until <= Instant::now() || tokio::time::timeout_at(until, changed).await.is_err() {
                return;
            }
        }
    }

    pub fn progress(&self, params: Object) {
        let token =
            params.get("progressToken").and_then(|token| token.as_u64().or_else(|| token.as_str()?.parse().ok()));
        let state = self.state.lock();
        let _ =
            token.and_then(|token| state.running.get(&token)).map(|call| call.events.try_send(Event::Progress(params)));
    }

    /// Whose a message that names no call is: of one client's calls, the newest's. A question ends that call's turn.
    pub fn whose(&self, is_question: bool) -> Whose {
        let State { running, abandoned, turns, .. } = &mut *self.state.lock();
        abandoned.retain(|_, since| since.elapsed() < AFTERLIFE);
        let any_active = running.values().any(|call| call.active_since.is_some());
        let mut candidates: Vec<_> =
            running.values_mut().filter(|call| call.active_since.is_some() == any_active).collect();
        let Some(newest) = candidates.last().map(|call| call.party.session) else {
            return if abandoned.is_empty() { Whose::Nobody } else { Whose::Several };
        };
        let shared = candidates.iter().any(|call| call.party.session != newest);
        for call in candidates.iter().filter(|_| is_question) {
            let turn = turns.entry(call.party.tool.clone()).or_default();
            // A tool gets the long turn when a short one has not been enough.
            *turn = if shared && !turn.is_zero() { LONG_TURN } else { TURN.max(*turn) };
        }
        let (Some(first), false) = (candidates.pop(), shared || abandoned.keys().any(|session| *session != newest))
        else {
            return Whose::Several;
        };
        if is_question {
            first.active_since = None;
            self.changed.notify_waiters();
        }
        Whose::Call(first.events.clone())
    }
}

impl Place<'_> {
    /// The upstream has answered, and so is done with this call.
    pub fn leave(mut self) {
        self.answered = true;
    }

    /// Waits until its client has no other call running.
    pub async fn alone(&self) {
        loop {
            let changed = self.calls.changed.notified();
            let is_its_clients = |call: &&Running| call.party.session == self.party.session;
            if self.calls.state.lock().running.values().filter(is_its_clients).count() <= 1 {
                return;
            }
            changed.await;
        }
    }

    /// Waits for a turn in which to go on after a question.
    pub async fn resume(&self) {
        self.calls.turn(&self.party).await;
        self.calls.state.lock().running.entry(self.number).and_modify(|call| call.active_since = Some(Instant::now()));
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = self.calls.state.lock();
        state.running.remove(&self.number);
        if !self.answered {
            state.abandoned.retain(|_, since| since.elapsed() < AFTERLIFE);
            state.abandoned.insert(self.party.session, Instant::now());
        } else if self.party.can_be_asked {
            state.turns.entry(std::mem::take(&mut self.party.tool)).or_default();
        }
        self.calls.changed.notify_waiters();
    }
}
