//! What a command means to do to a file, and what it tells the owner.

use serde::Serialize;

use crate::document::{Change, Server};
use crate::entry::Object;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Added,
    Updated,
    Unchanged,
    Removed,
    /// Behind the rules, the contracts and the ledger, in a jail.
    Jailed,
    /// The same, with no jail.
    Guarded,
    Restored,
    Stays,
}

#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub server: String,
    pub outcome: Verdict,
    pub detail: String,
}

#[derive(Default)]
pub struct Plan {
    pub changes: Vec<Change>,
    pub outcomes: Vec<Outcome>,
}

impl Plan {
    pub(crate) fn tell(&mut self, server: &Server, outcome: Verdict, detail: impl Into<String>) {
        self.outcomes.push(Outcome { server: server.label(), outcome, detail: detail.into() });
    }

    pub(crate) fn change(&mut self, server: &Server, new: Option<Object>) {
        self.changes.push(Change { path: server.path.clone(), old: server.entry.cloned(), new });
    }
}
