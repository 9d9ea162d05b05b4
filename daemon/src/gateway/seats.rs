//! The open sessions, within the limits on their number.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::identity::Identity;
use super::session::Session;
use crate::config::regime::Regime;

#[derive(Default)]
pub struct Sessions(Arc<Mutex<Seating>>);

#[derive(Default)]
struct Seating {
    last_number: u64,
    seats: HashMap<u64, (String, Option<Arc<Session>>)>,
}

/// A connection's place under the limits. Dropping it ends its session.
pub struct Seat {
    pub number: u64,
    seating: Arc<Mutex<Seating>>,
}

/// Why there is no seat.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{limit}")]
pub struct Full {
    pub limit: String,
    /// It is the agent's own limit, so ending the sessions of others would not help.
    pub is_own: bool,
}

impl Full {
    pub fn shared(limit: String) -> Self {
        Self { limit, is_own: false }
    }
}

impl Sessions {
    pub fn seat(&self, regime: &Regime, identity: &Identity) -> Result<Seat, Full> {
        let (agent, limits) = (identity.agent(regime).into_owned(), &regime.settings.config.limits);
        let mut seating = self.0.lock();
        let (own, all) = (limits.sessions_per_agent, limits.sessions);
        if seating.seats.values().filter(|(other, _)| *other == agent).count() >= own {
            let limit = format!("{agent} has {own} sessions, which is `limits.sessions_per_agent`");
            return Err(Full { limit, is_own: true });
        }
        if seating.seats.len() >= all {
            return Err(Full::shared(format!("the daemon has {all} sessions, which is its `limits.sessions`")));
        }
        seating.last_number += 1;
        let number = seating.last_number;
        seating.seats.insert(number, (agent, None));
        Ok(Seat { number, seating: self.0.clone() })
    }

    pub fn all(&self) -> Vec<Arc<Session>> {
        self.0.lock().seats.values().filter_map(|(_, session)| session.clone()).collect()
    }

    /// Cancels every request. The streams stay as they are, for a shim to hand to the next daemon.
    pub fn end_all(&self) {
        self.all().iter().for_each(|session| session.cancel_all());
    }
}

impl Seat {
    pub fn take(&self, session: &Arc<Session>) {
        self.seating.lock().seats.entry(self.number).and_modify(|(_, place)| *place = Some(session.clone()));
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let seat = self.seating.lock().seats.remove(&self.number);
        if let Some((_, Some(session))) = seat {
            session.cancel_all();
            session.peer.end();
            session.peer.lines.close();
        }
    }
}
