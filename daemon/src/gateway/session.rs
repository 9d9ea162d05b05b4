//! What is known of one client: who it is, what it has set up, and which of its requests are unanswered.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures_util::future::{AbortHandle, AbortRegistration};
use hearthgate_shim::notes::{Notes, Page};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::identity::Identity;
use crate::mcp::Object;
use crate::mcp::era::{Client, SUBSCRIPTION_KEY};
use crate::mcp::lines::LineWriter;
use crate::mcp::peer::Peer;
use crate::upstream::Lists;

pub struct Session {
    pub number: u64,
    pub identity: Identity,
    pub peer: Peer,
    state: Mutex<State>,
    notes: Option<Arc<Notes>>,
}

#[derive(Default)]
struct State {
    lasting: Lasting,
    /// By the JSON text of their ids.
    in_flight: HashMap<String, AbortHandle>,
    /// Ids whose replies have not been written yet, kept only for the notes.
    unanswered: Vec<String>,
    listens: HashMap<String, Interest>,
}

/// What a legacy client has set up, and expects to hold after our restart.
#[derive(Default, Serialize, Deserialize)]
pub struct Lasting {
    pub client: Option<Arc<Client>>,
    pub interest: Interest,
}

/// What one stream wants to hear of: a legacy session, or a modern client's listen.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Interest {
    /// The id of the listen.
    #[serde(skip)]
    pub listen: Option<Value>,
    /// What a listen asked for, or what a legacy client has listed.
    pub lists: Lists,
    pub uris: BTreeSet<String>,
}

impl Session {
    pub fn new(number: u64, identity: Identity, writer: LineWriter, notes: Option<Arc<Notes>>) -> Arc<Self> {
        Arc::new(Self { number, identity, peer: Peer::new(writer), state: Mutex::default(), notes })
    }

    /// What the client had set up with an earlier core.
    pub fn inheritance(&self) -> Option<Lasting> {
        serde_json::from_str(&self.notes.as_ref()?.read(Page::Handshake)).ok()
    }

    pub fn is_in_flight(&self, id: &str) -> bool {
        self.state.lock().in_flight.contains_key(id)
    }

    /// Until [`Self::land`], the request can be cancelled by its id.
    pub fn launch(&self, id: String) -> AbortRegistration {
        let (abort, aborted) = AbortHandle::new_pair();
        self.state.lock().in_flight.insert(id, abort);
        aborted
    }

    pub fn land(&self, id: &str) {
        self.state.lock().in_flight.remove(id);
    }

    pub fn cancel(&self, id: &str) {
        if let Some(request) = self.state.lock().in_flight.remove(id) {
            request.abort();
        }
    }

    /// The notes keep the ids: to the client these requests are lost, not withdrawn.
    pub fn cancel_all(&self) {
        let mut state = self.state.lock();
        state.unanswered.clear();
        state.in_flight.drain().for_each(|(_, request)| request.abort());
    }

    pub fn note_unanswered(&self, change: impl FnOnce(&mut Vec<String>)) {
        let Some(notes) = &self.notes else { return };
        let mut state = self.state.lock();
        let before = state.unanswered.len();
        change(&mut state.unanswered);
        if state.unanswered.len() != before {
            notes.write(Page::Unanswered, &state.unanswered.join("\n"));
        }
    }

    /// The client, if it has shaken hands.
    pub fn legacy_client(&self) -> Option<Arc<Client>> {
        self.state.lock().lasting.client.clone()
    }

    pub fn change_lasting(&self, change: impl FnOnce(&mut Lasting)) {
        let mut state = self.state.lock();
        change(&mut state.lasting);
        if let (Some(notes), Ok(text)) = (&self.notes, serde_json::to_string(&state.lasting)) {
            notes.write(Page::Handshake, &text);
        }
    }

    pub fn change_listens<T>(&self, change: impl FnOnce(&mut HashMap<String, Interest>) -> T) -> T {
        change(&mut self.state.lock().listens)
    }

    /// Each stream of notifications that the client has asked for.
    pub fn each_interest(&self, each: impl FnMut(&Interest)) {
        let state = self.state.lock();
        let legacy = state.lasting.client.as_ref().map(|_| &state.lasting.interest);
        legacy.into_iter().chain(state.listens.values()).for_each(each);
    }

    /// Sends a notification that the client can do without, unless it is not keeping up.
    pub fn offer(&self, method: &str, params: &Object) {
        if !self.peer.lines.is_congested() {
            self.peer.notify(method, params);
        }
    }

    /// The same, on the stream of this interest.
    pub fn tell(&self, interest: &Interest, method: &str, mut params: Object) {
        params.extend(interest.listen.as_ref().map(|id| ("_meta".into(), json!({SUBSCRIPTION_KEY: id}))));
        self.offer(method, &params);
    }
}
