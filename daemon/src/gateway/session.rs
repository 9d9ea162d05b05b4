//! One client's stream: reading its messages, running its requests side by side, and bounding what it can cost.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{AbortHandle, Abortable, BoxFuture, join_all};
use hearthgate_shim::notes::{Notes, Page};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::identity::Identity;
use super::notices::{self, Interest};
use super::{Gateway, methods};
use crate::config::Mode;
use crate::config::regime::Regime;
use crate::mcp::era::Client;
use crate::mcp::lines::{LineReader, LineWriter};
use crate::mcp::message::{self, MAX_BATCH, Message, Unreadable};
use crate::mcp::peer::Peer;
use crate::mcp::{ErrorData, Object};

/// Requests of one session that run at once. Others wait, while its answers and cancellations are still read.
const MAX_RUNNING: usize = 64;
/// Requests of one session that wait, run, or have unwritten replies. Past this we stop reading from it.
const MAX_IN_FLIGHT: u32 = 1024;
/// A request takes one more place for each such part of its size.
const BYTES_PER_PLACE: usize = 32 << 10;
/// How long a `wrap` whose client has left already waits to learn whether its server could start at all.
const START_PATIENCE: Duration = Duration::from_secs(2);

pub struct Session {
    pub number: u64,
    pub identity: Identity,
    pub peer: Peer,
    state: Mutex<State>,
    places: Arc<Semaphore>,
    running: Semaphore,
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

#[derive(Default)]
pub struct Sessions(Arc<Mutex<Seating>>);

#[derive(Default)]
struct Seating {
    last_number: u64,
    seats: HashMap<u64, (String, Option<Arc<Session>>)>,
}

/// A connection's place under the limits. Dropping it ends its session.
pub struct Seat {
    number: u64,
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

/// Serves a client until it has left and has had its replies. An error is why `wrap` has nothing to serve.
pub async fn serve(
    gateway: &'static Gateway,
    seat: Seat,
    identity: Identity,
    mut reader: LineReader,
    writer: LineWriter,
    notes: Option<Arc<Notes>>,
) -> Result<(), String> {
    let lasting = notes.as_ref().and_then(|notes| serde_json::from_str(&notes.read(Page::Handshake)).ok());
    let session = Arc::new(Session {
        number: seat.number,
        running: Semaphore::new(MAX_RUNNING),
        identity,
        peer: Peer::new(writer),
        state: Mutex::default(),
        places: Arc::new(Semaphore::new(MAX_IN_FLIGHT as usize)),
        notes,
    });
    seat.seating.lock().seats.entry(seat.number).and_modify(|(_, place)| *place = Some(session.clone()));
    let _sweep = notices::Sweep(gateway, Some(seat), session.clone());
    if let Some(lasting) = lasting {
        methods::resume(gateway, &session, lasting);
    }
    let reading = async {
        while let Some((json, size)) = reader.next_json().await {
            session.take(gateway, json, size).await;
            session.peer.lines.room().await;
        }
        tokio::time::timeout(START_PATIENCE, wrapped_failure(gateway)).await.ok().flatten()
    };
    let conversation = async {
        let failure = tokio::select! {
            biased;
            failure = reading => failure,
            Some(failure) = wrapped_failure(gateway) => Some(failure),
        };
        session.peer.end();
        let _all_answered = session.places.acquire_many(MAX_IN_FLIGHT).await;
        session.peer.lines.flush().await;
        failure.map_or(Ok(()), Err)
    };
    tokio::select! {
        biased;
        () = session.peer.lines.closed() => Ok(()),
        ending = conversation => ending,
    }
}

/// Why the server of a `wrap` never started, once that is known.
async fn wrapped_failure(gateway: &'static Gateway) -> Option<String> {
    let is_wrap = gateway.regime().settings.mode == Mode::Wrap;
    gateway.upstreams().pop().filter(|_| is_wrap)?.first_failure().await
}

/// Holds a request's place, and its line in the notes, until its reply is written or it is cancelled.
struct Unanswered {
    session: Arc<Session>,
    id: String,
    _place: Option<OwnedSemaphorePermit>,
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        self.session
            .note_unanswered(|ids| drop(ids.iter().position(|id| *id == self.id).map(|at| ids.swap_remove(at))));
    }
}

type Reply = (Vec<u8>, Option<Unanswered>);

impl Session {
    async fn take(self: &Arc<Self>, gateway: &'static Gateway, json: Result<Value, Unreadable>, size: usize) {
        let session = self.clone();
        match json {
            Ok(Value::Array(batch)) if (1..=MAX_BATCH).contains(&batch.len()) => {
                let mut replies = Vec::new();
                for (message, size) in batch.into_iter().zip(std::iter::once(size).chain(std::iter::repeat(0))) {
                    replies.extend(self.begin(gateway, message.try_into(), size).await);
                }
                tokio::spawn(async move {
                    let (texts, receipts): (Vec<_>, Vec<_>) = join_all(replies).await.into_iter().flatten().unzip();
                    if !texts.is_empty() {
                        let json = [&b"["[..], &texts.join(&b','), b"]"].concat();
                        session.peer.lines.send_then(json, Some(Box::new(receipts)));
                    }
                });
            }
            Ok(Value::Array(_)) => {
                let problem = format!("a batch must have 1 to {MAX_BATCH} messages");
                self.peer.respond(&Value::Null, &Err(ErrorData::invalid_request(problem, None)));
            }
            json => {
                if let Some(reply) = self.begin(gateway, json.and_then(Message::try_from), size).await {
                    tokio::spawn(async move {
                        if let Some((json, receipt)) = reply.await {
                            session.peer.lines.send_then(json, Some(Box::new(receipt)));
                        }
                    });
                }
            }
        }
    }

    /// Deals with a message, and gives the work that leads to its reply, if it gets one.
    async fn begin(
        self: &Arc<Self>,
        gateway: &'static Gateway,
        message: Result<Message, Unreadable>,
        size: usize,
    ) -> Option<BoxFuture<'static, Option<Reply>>> {
        let (id, error) = match message {
            Ok(Message::Request { id, .. }) if self.state.lock().in_flight.contains_key(&id.to_string()) => (
                Value::Null,
                ErrorData::invalid_request(format!("the id {id} is in use by an unanswered request"), None),
            ),
            Ok(Message::Request { id, method, params }) => {
                return Some(self.request(gateway, id, method, params, size).await);
            }
            Ok(Message::Notification { method, params }) => {
                match (method.as_str(), params.get("requestId")) {
                    ("notifications/cancelled", Some(id)) => self.cancel(&id.to_string()),
                    _ => methods::notification(gateway, &method),
                }
                return None;
            }
            Ok(Message::Response { id, answer }) => {
                self.peer.answered(&id, answer);
                return None;
            }
            Err(Unreadable { id, is_response: true, error }) => {
                self.peer.answered(&id, Err(error));
                return None;
            }
            Err(Unreadable { id, error, .. }) => (id, error),
        };
        Some(Box::pin(std::future::ready(Some((message::response(&id, &Err(error)), None)))))
    }

    async fn request(
        self: &Arc<Self>,
        gateway: &'static Gateway,
        id: Value,
        method: String,
        params: Object,
        size: usize,
    ) -> BoxFuture<'static, Option<Reply>> {
        let key = id.to_string();
        self.note_unanswered(|ids| ids.push(key.clone()));
        let mut unanswered = Unanswered { session: self.clone(), id: key.clone(), _place: None };
        // A listen lasts, and has a limit of its own.
        let lasts = method == methods::LISTEN;
        if !lasts {
            unanswered._place = self.places.clone().acquire_many_owned(1 + (size / BYTES_PER_PLACE) as u32).await.ok();
        }
        let (abort, aborted) = AbortHandle::new_pair();
        self.state.lock().in_flight.insert(key, abort);
        let answer = methods::answer(gateway, self.clone(), id.clone(), method, params);
        Box::pin(async move {
            let session = &unanswered.session;
            let in_turn = async {
                let _running = if lasts { None } else { session.running.acquire().await.ok() };
                session.peer.lines.room().await;
                answer.await
            };
            let answer = Abortable::new(in_turn, aborted).await.ok()?;
            session.state.lock().in_flight.remove(&unanswered.id);
            Some((message::response(&id, &answer), Some(unanswered)))
        })
    }

    fn cancel(&self, id: &str) {
        if let Some(request) = self.state.lock().in_flight.remove(id) {
            request.abort();
        }
    }

    /// The notes keep the ids: to the client these requests are lost, not withdrawn.
    fn cancel_all(&self) {
        let mut state = self.state.lock();
        state.unanswered.clear();
        state.in_flight.drain().for_each(|(_, request)| request.abort());
    }

    fn note_unanswered(&self, change: impl FnOnce(&mut Vec<String>)) {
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
}
