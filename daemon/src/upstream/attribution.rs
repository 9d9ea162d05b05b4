//! Telling whose call an upstream's message belongs to.
//!
//! Progress names its call. A log message or a legacy question does not, so it goes to a client only when no other
//! client can be meant. To make that the usual case, clients that can be asked take turns: a call waits until other
//! clients' calls have asked, finished, or run so long that they are unlikely to ask.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use crate::mcp::Object;

const QUEUED_EVENTS: usize = 1024;
const TURN: Duration = Duration::from_secs(1);
/// The turn of an upstream that has once asked too late to be understood.
const LONG_TURN: Duration = Duration::from_secs(30);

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
    asks_late: bool,
}

struct Running {
    party: Party,
    events: mpsc::Sender<Event>,
    /// `None` while it waits for its client's answer, and so will say nothing.
    active_since: Option<Instant>,
}

#[derive(Clone, Copy)]
pub struct Party {
    /// Tells sessions apart.
    pub session: usize,
    /// Its client can be asked, and the upstream asks without naming the call.
    pub takes_turns: bool,
}

/// A call's place among the running ones. Its number is its progress token.
pub struct Place<'a> {
    calls: &'a Calls,
    party: Party,
    pub number: u64,
}

impl Calls {
    pub async fn enter(&self, party: Party) -> (Place<'_>, mpsc::Receiver<Event>) {
        self.turn(party).await;
        let (events, received) = mpsc::channel(QUEUED_EVENTS);
        let mut state = self.state.lock();
        state.last_number += 1;
        let number = state.last_number;
        state.running.insert(number, Running { party, events, active_since: Some(Instant::now()) });
        (Place { calls: self, party, number }, received)
    }

    async fn turn(&self, party: Party) {
        let mut give_up = None;
        loop {
            let changed = self.changed.notified();
            let until = {
                let state = self.state.lock();
                let turn = if state.asks_late { LONG_TURN } else { TURN };
                let rivals = state.running.values().filter(|it| it.party.session != party.session);
                let newest = rivals
                    .filter(|it| it.party.takes_turns || party.takes_turns)
                    .filter_map(|it| it.active_since)
                    .max();
                let Some(newest) = newest else { return };
                (newest + turn).min(*give_up.get_or_insert_with(|| Instant::now() + turn * 2))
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
        let mut state = self.state.lock();
        let any_active = state.running.values().any(|call| call.active_since.is_some());
        let mut candidates = state.running.values_mut().rev().filter(|call| call.active_since.is_some() == any_active);
        let Some(first) = candidates.next() else { return Whose::Nobody };
        if candidates.any(|call| call.party.session != first.party.session) {
            state.asks_late |= is_question;
            return Whose::Several;
        }
        if is_question {
            first.active_since = None;
            self.changed.notify_waiters();
        }
        Whose::Call(first.events.clone())
    }
}

impl Place<'_> {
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
        self.calls.turn(self.party).await;
        self.calls.state.lock().running.entry(self.number).and_modify(|call| call.active_since = Some(Instant::now()));
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.calls.state.lock().running.remove(&self.number);
        self.calls.changed.notify_waiters();
    }
}
