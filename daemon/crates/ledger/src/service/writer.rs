//! The writer's loop: gathers requests into groups, and keeps the few deadlines there are. Idle, it has none.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::recorder::{Asker, Group, Recorder};
use super::{Durability, Job, Reply, Request, Response, chores};
use crate::pins::{PinChange, Pins};
use crate::registry::{Registry, State};
use crate::store::{GROUP, Store};
use crate::tokens::{LEASE, Tokens};
use crate::{LedgerConfig, Result, row};

/// The longest that a lazy row waits for company.
const LINGER: Duration = Duration::from_millis(20);
/// How often a ledger that cannot be written is tried again while no call comes.
const RECOVERY: Duration = Duration::from_secs(2);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// Roughly how much is written to the write-ahead log before it is folded into the database.
const WAL_BUDGET: usize = 8 << 20;
/// What a commit adds to that log besides its rows, and a row besides its bytes: whole pages of the table and indexes.
const COMMIT_COST: usize = 8 << 10;
const ROW_COST: usize = 1 << 10;
const READERS: usize = 4;

pub(super) struct Writer {
    recorder: Recorder,
    config: LedgerConfig,
    group: Group,
    tokens: Registry<Tokens>,
    pins: Registry<Pins>,
    commit_due: Option<Instant>,
    checkpoint_due: Option<Instant>,
    prune_due: Instant,
    tokens_due: Instant,
    wal_written: usize,
    folding: Option<JoinHandle<()>>,
    signing: Option<JoinHandle<()>>,
    pruning: Option<JoinHandle<()>>,
    readers: Arc<Semaphore>,
    closing: Arc<AtomicBool>,
}

fn background<T>(what: &'static str, work: impl Future<Output = Result<T>> + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(async move {
        if let Err(error) = work.await {
            tracing::warn!("cannot {what}: {error}");
        }
    })
}

impl Writer {
    pub fn new(recorder: Recorder, config: LedgerConfig) -> Self {
        Self {
            recorder,
            config,
            group: Group::default(),
            tokens: Registry::default(),
            pins: Registry::default(),
            commit_due: None,
            checkpoint_due: None,
            prune_due: Instant::now(),
            tokens_due: Instant::now(),
            wal_written: 0,
            folding: None,
            signing: None,
            pruning: None,
            readers: Arc::new(Semaphore::new(READERS)),
            closing: Arc::default(),
        }
    }

    pub async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Job>) {
        self.own_event("start").await;
        self.prune();
        let done = loop {
            let recovery = self.recorder.is_failing().then(|| Instant::now() + RECOVERY);
            let job = match [self.commit_due, self.checkpoint_due, recovery].into_iter().flatten().min() {
                Some(due) => timeout_at(due, queue.recv()).await,
                None => Ok(queue.recv().await),
            };
            match job {
                Ok(Some(Job::Request(request, reply))) => self.handle(request, reply).await,
                Ok(Some(Job::Close(done))) => break Some(done),
                Ok(None) => break None,
                Err(_) => Box::pin(self.recover()).await,
            }
            let now = Instant::now();
            let is_due = self.commit_due.is_some_and(|due| due <= now);
            if self.group.len() >= GROUP || is_due || (queue.is_empty() && self.group.is_awaited()) {
                self.commit(!queue.is_empty()).await;
            }
            if self.checkpoint_due.take_if(|due| *due <= now).is_some() {
                Box::pin(self.sign()).await;
            }
        };
        Box::pin(self.close()).await;
        done.map(|done| done.send(()));
    }

    async fn own_event(&mut self, name: &str) {
        let (body, asker) = self.recorder.own_event(name);
        self.group.push(body, asker);
        self.commit(false).await;
    }

    async fn handle(&mut self, request: Request, reply: Reply) {
        let (entry, durability, may_spool) = match request {
            Request::Append { entry, durability, may_spool } => (entry, durability, may_spool),
            Request::Restore(entry) if Box::pin(self.recorder.has(&entry)).await => return,
            Request::Restore(entry) => (entry, Durability::Lazy, true),
            request => return Box::pin(self.answer(request, reply)).await,
        };
        let may_spool = may_spool || durability == Durability::Lazy;
        self.group.push(row::encode(&entry), Asker { durability, may_spool, reply: Some(reply) });
        self.commit_due.get_or_insert_with(|| Instant::now() + LINGER);
    }

    async fn answer(&mut self, request: Request, reply: Reply) {
        // Each request sees all that was submitted before it. Rows cannot change what a token is.
        if !matches!(request, Request::Token { .. }) {
            self.commit(true).await;
        }
        let folder = self.recorder.folder.clone();
        let response = match request {
            Request::Append { .. } | Request::Restore(_) | Request::Will(_) | Request::AwaitTouch => return,
            Request::Query(query) => return self.beside(reply, chores::query(folder, query)),
            Request::Verify => return self.beside(reply, chores::verify(folder)),
            Request::Checkpoint => return self.beside(reply, chores::checkpoint(folder)),
            Request::Status => Ok(Response::Status(self.recorder.status().await)),
            Request::Token { hash } => self.token(&hash).await,
            Request::Pins { upstream } => look(&mut self.recorder, &mut self.pins)
                .await
                .map(|pins| Response::Pins(pins.list(upstream.as_deref()))),
            Request::ObservePins { upstream, offered } => {
                self.change_pins(Some(&upstream), |pins| Ok(pins.observe(&upstream, &offered))).await
            }
            Request::AcceptPins { choices, by } => self.change_pins(None, |pins| pins.accept(&choices, &by)).await,
        };
        let _ = reply.send(response.map_err(|error| error.to_string()));
    }

    async fn token(&mut self, hash: &str) -> Result<Response> {
        let now = Instant::now();
        if self.tokens_due <= now {
            look(&mut self.recorder, &mut self.tokens).await?;
            self.tokens_due = now + LEASE;
        }
        Ok(Response::Token(self.tokens.known().valid(hash)))
    }

    fn beside(&self, reply: Reply, work: impl Future<Output = Result<Response>> + Send + 'static) {
        let readers = Arc::clone(&self.readers);
        tokio::spawn(async move {
            let _turn = readers.acquire().await;
            let _ = reply.send(work.await.map_err(|error| error.to_string()));
        });
    }

    async fn change_pins(
        &mut self,
        upstream: Option<&str>,
        decide: impl Fn(&Pins) -> Result<Vec<PinChange>>,
    ) -> Result<Response> {
        let pins = look(&mut self.recorder, &mut self.pins).await?;
        if decide(pins)?.is_empty() {
            return Ok(Response::Pins(pins.list(upstream)));
        }
        let store = &mut self.recorder.open().await?.store;
        let pins = self.pins.change(store, decide).await?.list(upstream);
        store.sync()?;
        self.want_checkpoint();
        Ok(Response::Pins(pins))
    }

    fn want_checkpoint(&mut self) {
        let interval = self.config.checkpoint_interval.0.min(Duration::from_secs(u32::MAX.into()));
        self.checkpoint_due.get_or_insert_with(|| Instant::now() + interval);
    }

    async fn commit(&mut self, busy: bool) {
        self.commit_due = None;
        if self.group.len() == 0 {
            return;
        }
        self.wal_written += COMMIT_COST + self.group.len() * ROW_COST + self.group.bytes();
        self.recorder.record(&mut self.group, busy).await;
        if !self.recorder.is_failing() {
            self.want_checkpoint();
            if self.wal_written > WAL_BUDGET {
                Box::pin(self.fold_wal()).await;
            }
        }
    }

    /// The log starts over only if all of it was folded in. So another connection does the bulk while commits go on,
    /// and the writer then does the little that they added.
    async fn fold_wal(&mut self) {
        if self.folding.take_if(|folding| folding.is_finished()).is_some() {
            self.wal_written = 0;
            if let Ok(open) = self.recorder.open().await {
                // If this fails, the log grows until a commit fails, and that is reported.
                let _ = open.store.fold_wal().await;
            }
        } else if self.folding.is_none() {
            self.folding = Some(background("fold the ledger's log", chores::fold_wal(self.recorder.folder.clone())));
        }
    }

    async fn recover(&mut self) {
        if self.recorder.is_failing() && self.recorder.open().await.is_ok() {
            self.want_checkpoint();
        }
    }

    async fn sign(&mut self) {
        self.recorder.adopt_spool().await;
        if self.signing.as_ref().is_some_and(|signing| !signing.is_finished()) {
            return self.want_checkpoint();
        }
        self.signing = Some(background("sign a checkpoint", chores::checkpoint(self.recorder.folder.clone())));
        self.prune();
    }

    fn prune(&mut self) {
        let Some(retention) = self.config.retention else { return };
        let is_free = !self.recorder.is_failing() && self.pruning.as_ref().is_none_or(JoinHandle::is_finished);
        if is_free && self.prune_due <= Instant::now() {
            self.prune_due = Instant::now() + PRUNE_INTERVAL.min(retention.0);
            let (folder, mirror) = (self.recorder.folder.clone(), self.recorder.mirror.clone());
            let work = chores::prune(folder, retention, mirror, Arc::clone(&self.closing));
            self.pruning = Some(background("prune the ledger", work));
        }
    }

    async fn close(mut self) {
        self.closing.store(true, Ordering::Relaxed);
        self.commit(false).await;
        for chore in [self.folding.take(), self.signing.take(), self.pruning.take()].into_iter().flatten() {
            let _ = chore.await;
        }
        self.wal_written = 0;
        self.recorder.adopt_spool().await;
        self.own_event("stop").await;
        self.recorder.close().await;
    }
}

/// The current tokens or pins. They can still be read when the ledger cannot be written.
async fn look<'a, S: State>(recorder: &mut Recorder, registry: &'a mut Registry<S>) -> Result<&'a S> {
    if !recorder.is_failing()
        && let Ok(open) = recorder.open().await
    {
        return registry.current(&mut open.store).await;
    }
    let mut store = Store::read(&recorder.folder).await?;
    let state = registry.current(&mut store).await;
    store.close().await;
    state
}
