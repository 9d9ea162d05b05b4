//! The open sessions, within the limits on their number.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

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

impl Sessions {
    pub fn seat(&self, regime: &Regime, identity: &Identity) -> Result<Seat, String> {
        let (agent, limits) = (identity.agent(regime).into_owned(), &regime.settings.config.limits);
        let mut seating = self.0.lock();
        if seating.seats.len() >= limits.sessions {
            return Err(format!("the daemon has {} sessions, which is its `limits.sessions`", limits.sessions));
        }
        if seating.seats.values().filter(|(other, _)| *other == agent).count() >= limits.sessions_per_agent {
            return Err(format!(
                "{agent} has {} sessions, which is `limits.sessions_per_agent`",
                limits.sessions_per_agent
            ));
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
