//! Gets rows into the chain, or into the spool while the chain cannot be written, and finds the way back.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::lookups;
use super::presence::Presence;
use super::spool::Spool;
use super::syncer::{Syncer, Waiters};
use super::{Durability, Recorded, Reply, Response, Status};
use crate::folder::{Folder, PATIENCE};
use crate::store::Store;
use crate::{CallIds, Entry, Error, HashAlgorithm, Result, row};

/// How often calls that can do without the ledger try it again. Other calls always do.
const RETRY: Duration = Duration::from_secs(1);

/// Rows that commit together.
#[derive(Default)]
pub(super) struct Group {
    bodies: Vec<String>,
    askers: Vec<Asker>,
}

pub(super) struct Asker {
    pub durability: Durability,
    pub may_spool: bool,
    pub reply: Option<Reply>,
}

impl Group {
    pub fn push(&mut self, body: String, asker: Asker) {
        self.bodies.push(body);
        self.askers.push(asker);
    }

    pub fn len(&self) -> usize {
        self.bodies.len()
    }

    pub fn is_awaited(&self) -> bool {
        self.askers.iter().any(|asker| asker.durability != Durability::Lazy)
    }

    pub fn bytes(&self) -> usize {
        self.bodies.iter().map(String::len).sum()
    }
}

pub(super) struct Open {
    pub store: Store,
    pub syncer: Syncer,
}

pub(super) struct Recorder {
    pub folder: Folder,
    pub mirror: Option<Arc<File>>,
    hash: HashAlgorithm,
    instance: String,
    open: Option<Open>,
    presence: Option<Presence>,
    spool: Spool,
    /// Why the last attempt to write failed, and when.
    failure: Option<(String, Instant)>,
}

impl Recorder {
    pub fn new(state_dir: &Path, runtime_dir: &Path, hash: HashAlgorithm, mirror: Option<File>) -> Self {
        let folder = Folder::new(state_dir);
        let (spool, mirror) = (Spool::new(runtime_dir, &folder), mirror.map(Arc::new));
        let instance = CallIds::default().next().to_string();
        Self { folder, mirror, hash, instance, open: None, presence: None, spool, failure: None }
    }

    /// A row that says this instance started or stopped.
    pub fn own_event(&self, name: &str) -> (String, Asker) {
        let detail = json!({ "instance": self.instance, "version": env!("CARGO_PKG_VERSION") });
        (row::event(name, detail), Asker { durability: Durability::Lazy, may_spool: true, reply: None })
    }

    pub fn is_failing(&self) -> bool {
        self.failure.is_some()
    }

    /// The open ledger, with the spool chained in.
    pub async fn open(&mut self) -> Result<&mut Open> {
        if let Some(lost) = self.open.take_if(|open| !open.store.is_in_place() || open.syncer.has_failed()) {
            tracing::error!("ledger.db was moved, replaced or could not be synced; opening it again");
            lost.store.close().await;
            if let Some(presence) = self.presence.take() {
                presence.leave(&self.folder);
            }
        }
        match self.open {
            Some(ref mut open) => Ok(open),
            None => match Box::pin(self.connect()).await {
                Ok(open) => Ok(self.open.insert(open)),
                Err(error) => {
                    self.note(&error);
                    Err(error)
                }
            },
        }
    }

    async fn connect(&mut self) -> Result<Open> {
        let mut store = Store::write_or_create(&self.folder, self.hash, self.mirror.clone()).await?;
        let prepared = async {
            // A lock that was held too long once, as by an open sqlite3 shell, must not stall every later attempt.
            if self.failure.is_some() {
                store.set_patience(RETRY / 4).await?;
            }
            if self.presence.is_none() {
                self.presence = Some(Presence::enter(&mut store, &self.instance).await?);
            }
            self.spool.drain(&mut store).await?;
            // Calls were refused meanwhile, without rows. Writing this one also proves that the trouble is over.
            if let Some((reason, _)) = &self.failure {
                store.append(&[row::event("recovered", json!({ "after": reason }))]).await?;
                store.set_patience(PATIENCE).await?;
            }
            store.wal()
        };
        let wal = match prepared.await {
            Ok(wal) => wal,
            Err(error) => {
                store.close().await;
                return Err(error);
            }
        };
        if store.identity.hash != self.hash && self.hash != HashAlgorithm::default() {
            tracing::warn!(
                "[ledger] hash counts only for a new ledger; this one keeps {}",
                store.identity.hash.as_str()
            );
        }
        if self.failure.take().is_some() {
            tracing::warn!("the ledger can be written again, and the spool is chained in");
        }
        Ok(Open { store, syncer: Syncer::new(wal) })
    }

    fn note(&mut self, error: &Error) {
        let reason = format!("the ledger cannot be written: {error}");
        if self.failure.is_none() {
            tracing::error!("{reason}; until it can, only host tools work, and their rows wait in the spool");
        }
        self.failure = Some((reason, Instant::now()));
    }

    /// Commits a group and answers those who wait for it. `busy` says that more requests are queued.
    pub async fn record(&mut self, group: &mut Group, busy: bool) {
        let can_wait = self.failure.as_ref().is_some_and(|(_, when)| when.elapsed() < RETRY)
            && group.askers.iter().all(|asker| asker.may_spool);
        if !can_wait && let Ok(open) = self.open().await {
            match open.store.append(&group.bodies).await {
                Ok(()) => return open.answer(group, busy),
                Err(error) => self.note(&error),
            }
            if let Some(open) = self.open.take() {
                open.store.close().await;
            }
        }
        Box::pin(self.spool_or_refuse(std::mem::take(group))).await;
    }

    async fn spool_or_refuse(&mut self, group: Group) {
        let reason = self.failure.as_ref().map(|(reason, _)| reason.clone()).unwrap_or_default();
        for (body, asker) in group.bodies.iter().zip(group.askers) {
            let answer = if asker.may_spool {
                let spooled = self.spool.add(body).await.map_err(|error| format!("{reason}, and {error}"));
                spooled.map(|()| Response::Appended(Recorded::Spooled { reason: reason.clone() }))
            } else {
                Err(reason.clone())
            };
            if let Some(reply) = asker.reply {
                let _ = reply.send(answer);
            }
        }
    }

    /// Whether the entry is known to be in the chain or the spool. In doubt it is better there twice than not at all.
    pub async fn has(&mut self, entry: &Entry) -> bool {
        // The spool first, since another instance may be chaining it in.
        if self.spool.has(&row::encode(entry)) {
            return true;
        }
        if let Some(open) = &mut self.open {
            return lookups::has(&mut open.store, entry).await.unwrap_or(false);
        }
        // A ledger that cannot be written may still be read.
        let Ok(mut store) = Store::read(&self.folder).await else { return false };
        let found = lookups::has(&mut store, entry).await.unwrap_or(false);
        store.close().await;
        found
    }

    /// Chains in what another instance had to spool while this one had no trouble.
    pub async fn adopt_spool(&mut self) {
        if let Some(open) = self.open.as_mut().filter(|_| !self.spool.is_empty())
            && let Err(error) = self.spool.drain(&mut open.store).await
        {
            tracing::warn!("the spool was not chained in: {error}");
        }
    }

    pub async fn status(&mut self) -> Status {
        let mut status = Status::default();
        if let Ok(Open { store, .. }) = self.open().await {
            status.size = store.read_head().await.map_or(store.head.seq, |head| head.seq);
            (status.hash, status.public_key) = (Some(store.identity.hash), Some(store.identity.public_key));
            match store.check_anchor().await.and_then(|saved| store.signing_key().map(|_| saved)) {
                Ok(saved) => status.checkpoint = saved,
                Err(error) => status.unsigned = Some(error.to_string()),
            }
        }
        Status { unavailable: self.failure.clone().map(|(reason, _)| reason), spooled: self.spool.rows(), ..status }
    }

    pub async fn close(mut self) {
        if self.is_failing() {
            let _ = self.open().await;
        }
        if let Some(presence) = self.presence.take() {
            presence.leave(&self.folder);
        }
        if let Some(Open { mut store, .. }) = self.open.take() {
            if let Err(error) = store.checkpoint().await {
                tracing::error!("{error}");
                let _ = store.sync();
            }
            store.close().await;
        }
    }
}

impl Open {
    fn answer(&mut self, group: &mut Group, mut busy: bool) {
        let first = self.store.head.seq - group.len() as i64 + 1;
        let mut unsynced = Waiters::new();
        group.bodies.clear();
        for (asker, seq) in group.askers.drain(..).zip(first..) {
            let Some(reply) = asker.reply else { continue };
            if asker.durability == Durability::Synced {
                unsynced.push((seq, reply));
            } else {
                busy |= asker.durability == Durability::Committed;
                let _ = reply.send(Ok(Response::Appended(Recorded::Chained { seq })));
            }
        }
        if !unsynced.is_empty() {
            self.syncer.sync(unsynced, busy);
        }
    }
}
