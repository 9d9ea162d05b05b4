//! One client's stream: reading its messages, running its requests side by side, and bounding what it can cost.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{Abortable, BoxFuture, join_all};
use hearthgate_shim::notes::Notes;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::identity::Identity;
use super::seats::Seat;
use super::session::Session;
use super::{Gateway, methods, notices};
use crate::config::Mode;
use crate::mcp::lines::{LineReader, LineWriter};
use crate::mcp::message::{self, MAX_BATCH, Message, Unreadable};
use crate::mcp::{Answer, ErrorData, MAX_MESSAGE_BYTES, Object};

/// Requests of one session that run at once. Others wait, while its answers and cancellations are still read.
const MAX_RUNNING: usize = 64;
/// Requests of one session that wait, run, or have unwritten replies. Past this we stop reading from it.
const MAX_IN_FLIGHT: u32 = 1024;
/// A request takes one more place for each such part of its size.
const BYTES_PER_PLACE: usize = 32 << 10;
/// Room for the error that stands in for a reply in a batch, with the longest id.
const DROPPED_REPLY_BYTES: usize = 4 << 10;
const LARGE_REPLY_BYTES: usize = 64 << 10;
const FREEING_DELAY: Duration = Duration::from_millis(20);
/// How long a `wrap` whose client has left already waits to learn whether its server could start at all.
const START_PATIENCE: Duration = Duration::from_secs(2);

/// Serves a client until it has left and has had its replies. An error is why `wrap` has nothing to serve.
pub async fn serve(
    gateway: &'static Gateway,
    seat: Seat,
    identity: Identity,
    mut reader: LineReader,
    writer: LineWriter,
    notes: Option<Arc<Notes>>,
) -> Result<(), String> {
    let session = Session::new(seat.number, identity, writer, notes);
    let (places, running) = (Semaphore::new(MAX_IN_FLIGHT as usize).into(), Semaphore::new(MAX_RUNNING).into());
    let intake = Intake { gateway, session: session.clone(), places, running };
    seat.take(&session);
    let _sweep = notices::Sweep(gateway, Some(seat), session.clone());
    if let Some(lasting) = session.inheritance() {
        methods::resume(gateway, &session, lasting);
    }
    let reading = async {
        while let Some((json, size)) = reader.next_json().await {
            intake.take(json, size).await;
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
        let _all_answered = intake.places.acquire_many(MAX_IN_FLIGHT).await;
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

struct Reply {
    id: Value,
    json: Vec<u8>,
    receipt: Option<Unanswered>,
    /// What `json` was written from.
    answer: Option<Answer>,
}

impl Reply {
    fn new(id: Value, answer: Answer, receipt: Option<Unanswered>) -> Self {
        Self { json: message::response(&id, &answer), id, receipt, answer: Some(answer) }
    }

    /// Freeing a large answer takes milliseconds, which can wait until a client that reads has its reply.
    async fn send(self, lines: &LineWriter) {
        let is_large = self.json.len() > LARGE_REPLY_BYTES;
        lines.send_then(self.json, Some(Box::new(self.receipt)));
        if is_large {
            let _ = tokio::time::timeout(FREEING_DELAY, lines.flush()).await;
        }
        drop(self.answer);
    }
}

/// The replies make one message, so those that would take it past the limit give way to errors as they come.
async fn answer_batch(session: &Session, replies: Vec<BoxFuture<'static, Option<Reply>>>) {
    let room = &Mutex::new(MAX_MESSAGE_BYTES - MAX_BATCH * DROPPED_REPLY_BYTES);
    let fitted = replies.into_iter().map(async |reply| {
        let (reply, mut room) = (reply.await?, room.lock());
        let Some(left) = room.checked_sub(reply.json.len()) else {
            let problem = "the request was run, but its reply was dropped: with the rest of its batch it is too large";
            return Some(Reply::new(reply.id, Err(ErrorData::internal_error(problem, None)), reply.receipt));
        };
        *room = left;
        Some(Reply { answer: None, ..reply })
    });
    let (mut json, mut receipts) = (Vec::new(), Vec::new());
    for reply in join_all(fitted).await.into_iter().flatten() {
        json.push(if json.is_empty() { b'[' } else { b',' });
        json.extend(reply.json);
        receipts.push(reply.receipt);
    }
    if !json.is_empty() {
        json.push(b']');
        session.peer.lines.send_then(json, Some(Box::new(receipts)));
    }
}

struct Intake {
    gateway: &'static Gateway,
    session: Arc<Session>,
    places: Arc<Semaphore>,
    running: Arc<Semaphore>,
}

impl Intake {
    async fn take(&self, json: Result<Value, Unreadable>, size: usize) {
        let session = self.session.clone();
        match json {
            Ok(Value::Array(batch)) if (1..=MAX_BATCH).contains(&batch.len()) => {
                let mut replies = Vec::new();
                for (message, size) in batch.into_iter().zip(std::iter::once(size).chain(std::iter::repeat(0))) {
                    replies.extend(self.begin(message.try_into(), size).await);
                }
                tokio::spawn(async move { answer_batch(&session, replies).await });
            }
            Ok(Value::Array(_)) => self.session.peer.respond(&Value::Null, &Err(message::bad_batch())),
            json => {
                if let Some(reply) = self.begin(json.and_then(Message::try_from), size).await {
                    tokio::spawn(async move {
                        if let Some(reply) = reply.await {
                            reply.send(&session.peer.lines).await;
                        }
                    });
                }
            }
        }
    }

    /// Deals with a message, and gives the work that leads to its reply, if it gets one.
    async fn begin(
        &self,
        message: Result<Message, Unreadable>,
        size: usize,
    ) -> Option<BoxFuture<'static, Option<Reply>>> {
        let (id, error) = match message {
            Ok(Message::Request { id, .. }) if self.session.is_in_flight(&id.to_string()) => {
                (Value::Null, message::id_in_use(&id))
            }
            Ok(Message::Request { id, method, params }) => {
                return Some(self.request(id, method, params, size).await);
            }
            Ok(Message::Notification { method, params }) => {
                match (method.as_str(), params.get("requestId")) {
                    (message::CANCELLED, Some(id)) => self.session.cancel(&id.to_string()),
                    _ => methods::notification(self.gateway, &method),
                }
                return None;
            }
            Ok(Message::Response { id, answer }) => {
                self.session.peer.answered(&id, answer);
                return None;
            }
            Err(Unreadable { id, is_response: true, error }) => {
                self.session.peer.answered(&id, Err(error));
                return None;
            }
            Err(Unreadable { id, error, .. }) => (id, error),
        };
        Some(Box::pin(std::future::ready(Some(Reply::new(id, Err(error), None)))))
    }

    async fn request(
        &self,
        id: Value,
        method: String,
        params: Object,
        size: usize,
    ) -> BoxFuture<'static, Option<Reply>> {
        let key = id.to_string();
        self.session.note_unanswered(|ids| ids.push(key.clone()));
        let mut unanswered = Unanswered { session: self.session.clone(), id: key.clone(), _place: None };
        // A listen lasts, and has a limit of its own.
        let lasts = method == methods::LISTEN;
        if !lasts {
            unanswered._place = self.places.clone().acquire_many_owned(1 + (size / BYTES_PER_PLACE) as u32).await.ok();
        }
        let (aborted, running) = (self.session.launch(key), self.running.clone());
        let answer = methods::answer(self.gateway, self.session.clone(), id.clone(), method, params);
        Box::pin(async move {
            let session = &unanswered.session;
            let in_turn = async {
                let _running = if lasts { None } else { running.acquire().await.ok() };
                session.peer.lines.room().await;
                answer.await
            };
            let answer = Abortable::new(in_turn, aborted).await.ok()?;
            session.land(&unanswered.id);
            Some(Reply::new(id, answer, Some(unanswered)))
        })
    }
}
