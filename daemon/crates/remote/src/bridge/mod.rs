//! One client's messages to one server: their order, their number, and the end of it all.

mod exchange;
mod handshake;
mod link;
mod session;
mod standing;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use exchange::Turn;
use futures_util::FutureExt;
use link::Link;
pub use link::{Options, Outage};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use crate::fault::{Fault, Kind};
use crate::lines::{Line, Lines};
use crate::message::{self, CANCELLED, INTERNAL_ERROR, Id, Outgoing, Unsendable};
use crate::{Endpoint, MAX_MESSAGE_BYTES};

/// For the requests that run or wait, and again for the other messages.
const QUEUE_BYTES: usize = 64 << 20;
/// What a message counts as at least, so that a queue holds 4,096 at most.
const SMALLEST_BYTES: usize = 16 << 10;
const QUEUE_FULL: &str = "has reached the limit of 4,096 requests or 64 MiB waiting, so this one was not sent";
/// For the calls under way when the server turns out to be down.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);
const GOODBYE_PATIENCE: Duration = Duration::from_secs(1);

/// Carries the lines in `input`, cut as [`crate::PIECE_BYTES`] says, and puts whole lines in `output`, until the client
/// leaves.
pub async fn bridge(
    endpoint: Arc<Endpoint>,
    options: Options,
    input: mpsc::Receiver<Vec<u8>>,
    output: mpsc::Sender<Vec<u8>>,
) -> Result<(), Fault> {
    let link = Arc::new(Link::new(endpoint, options, output));
    let (mut lines, mut traffic) = (Lines::new(input, MAX_MESSAGE_BYTES), Traffic::new(link.clone()));
    traffic.standing.spawn(standing::follow_sessions(link.clone()));
    let (mut reading, mut deadline) = (true, None);
    while deadline.is_none() || !traffic.running.is_empty() {
        tokio::select! {
            line = lines.next(), if reading => match line {
                Some(line) => traffic.take(line).await,
                None => (reading, deadline) = (false, Some(Instant::now() + link.options.last_calls)),
            },
            Some(Ok(id)) = traffic.running.join_next() => traffic.forget(id),
            Some(Ok(id)) = traffic.standing.join_next() => traffic.forget(id),
            () = link.went_down(), if deadline.is_none() => deadline = Some(Instant::now() + DRAIN_PATIENCE),
            () = async { sleep_until(deadline.unwrap_or_else(Instant::now)).await }, if deadline.is_some() => break,
            () = link.output.closed() => break,
        }
    }
    traffic.standing.shutdown().await;
    link.closing.send_replace(true);
    let _ = timeout(GOODBYE_PATIENCE, traffic.running.join_all()).await;
    if let Some(fault) = link.down() {
        return Err(fault);
    }
    let _ = timeout(GOODBYE_PATIENCE, link.end_session()).await;
    Ok(())
}

/// Answers every request with `reason`, for a client whose server cannot be had.
pub async fn refuse(reason: &str, input: mpsc::Receiver<Vec<u8>>, output: mpsc::Sender<Vec<u8>>) {
    let mut lines = Lines::new(input, MAX_MESSAGE_BYTES);
    while let Some(line) = lines.next().await {
        for id in Outgoing::read(line).map(|message| message.ids).unwrap_or_default() {
            let _ = output.send((message::error(Some(&id), INTERNAL_ERROR, reason, None) + "\n").into()).await;
        }
    }
}

struct Traffic {
    link: Arc<Link>,
    /// Each task gives the id by which it could be cancelled.
    running: JoinSet<Option<Id>>,
    /// Those that never end by themselves.
    standing: JoinSet<Option<Id>>,
    cancellable: HashMap<Id, oneshot::Sender<Outgoing>>,
    turn: Option<Turn>,
    requests: Arc<Semaphore>,
    others: Arc<Semaphore>,
}

impl Traffic {
    fn new(link: Arc<Link>) -> Self {
        let [requests, others] = [QUEUE_BYTES; 2].map(|bytes| Arc::new(Semaphore::new(bytes)));
        let (running, standing) = (JoinSet::new(), JoinSet::new());
        Self { link, running, standing, cancellable: HashMap::new(), turn: None, requests, others }
    }

    async fn take(&mut self, line: Line) {
        match Outgoing::read(line) {
            Ok(message) if !message.ids.is_empty() => self.request(message).await,
            Ok(message) if message.method == CANCELLED => {
                if let Some(request) = message.cancels.as_ref().and_then(|id| self.cancellable.remove(id)) {
                    let _ = request.send(message);
                }
            }
            Ok(message) => self.other(message).await,
            Err(Unsendable { error, for_server: false }) => self.link.pass(error).await,
            Err(Unsendable { error, for_server: true }) => {
                self.other(Outgoing { body: error.into(), ..Outgoing::default() }).await;
            }
        }
    }

    /// Past the queue's size a request is refused, so that cancellations and answers behind it still get through.
    async fn request(&mut self, message: Outgoing) {
        let full = |_| Kind::Failed.because(QUEUE_FULL);
        let place = self
            .link
            .down()
            .map_or_else(|| self.requests.clone().try_acquire_many_owned(cost(&message)).map_err(full), Err);
        let place = match place {
            Ok(place) => place,
            Err(fault) => return self.link.fail(&message, &message.ids, &fault).await,
        };
        let (cancel, cancelled) = oneshot::channel();
        let id = message.ids.first().filter(|_| !message.is_batch() && message.method != "initialize").cloned();
        self.cancellable.extend(id.clone().map(|id| (id, cancel)));
        let (link, (turn, holding_up)) = (self.link.clone(), self.take_turn(&message));
        let tasks = if message.method == standing::LISTEN { &mut self.standing } else { &mut self.running };
        tasks.spawn(async move {
            exchange::request(&link, &message, turn, cancelled).await;
            drop((place, holding_up));
            id
        });
    }

    /// A notification, or an answer to the server's question. Past the queue's size the client is not read.
    async fn other(&mut self, message: Outgoing) {
        let place = self.others.clone().acquire_many_owned(cost(&message)).await;
        let (link, (turn, holding_up)) = (self.link.clone(), self.take_turn(&message));
        self.running.spawn(async move {
            // The server may want its answer before it finishes the handshake.
            if let Some(turn) = turn.filter(|_| !message.method.is_empty()) {
                let _ = turn.await;
            }
            exchange::tell(&link, message).await;
            drop((place, holding_up));
            None
        });
    }

    /// What `message` waits for and, if later ones must wait for it, what it drops to let them go.
    fn take_turn(&mut self, message: &Outgoing) -> (Option<Turn>, Option<oneshot::Sender<()>>) {
        if !message.is_setup() {
            return (self.turn.clone(), None);
        }
        let (holding_up, next) = oneshot::channel();
        (self.turn.replace(next.shared()), Some(holding_up))
    }

    fn forget(&mut self, id: Option<Id>) {
        // The client may have used the id again already.
        if let Some(id) = id.filter(|id| self.cancellable.get(id).is_some_and(oneshot::Sender::is_closed)) {
            self.cancellable.remove(&id);
        }
    }
}

fn cost(message: &Outgoing) -> u32 {
    u32::try_from(message.body.len().max(SMALLEST_BYTES)).unwrap_or(u32::MAX)
}
