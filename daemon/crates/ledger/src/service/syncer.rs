//! Answers appends once their rows are on the disk, with one sync for all that wait.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::{Recorded, Reply, Response};

/// A disk that takes longer than this to sync is not waited for on the writer's thread.
const QUICK: Duration = Duration::from_millis(1);

/// Committed rows, and who waits for each.
pub(super) type Waiters = Vec<(i64, Reply)>;

pub(super) struct Syncer {
    disk: Arc<Disk>,
    thread: Option<mpsc::Sender<Waiters>>,
}

struct Disk {
    wal: File,
    is_slow: AtomicBool,
    has_failed: AtomicBool,
}

impl Disk {
    fn sync(&self, waiters: Waiters) {
        let started = Instant::now();
        let synced = self.wal.sync_data();
        self.is_slow.store(started.elapsed() > QUICK, Ordering::Relaxed);
        // The kernel reports a lost write once, so no later sync of this file can be believed.
        let failed = self.has_failed.fetch_or(synced.is_err(), Ordering::Relaxed);
        for (seq, reply) in waiters {
            let _ = reply.send(match &synced {
                Err(error) => Err(format!("the ledger cannot be synced: {error}")),
                Ok(()) if failed => Err("the ledger cannot be synced: the disk lost an earlier write".into()),
                Ok(()) => Ok(Response::Appended(Recorded::Chained { seq })),
            });
        }
    }
}

impl Syncer {
    pub fn new(wal: File) -> Self {
        Self { disk: Arc::new(Disk { wal, is_slow: false.into(), has_failed: false.into() }), thread: None }
    }

    pub fn has_failed(&self) -> bool {
        self.disk.has_failed.load(Ordering::Relaxed)
    }

    /// Syncs here and now if that is quick and holds nobody up, which saves two hops between threads.
    pub fn sync(&mut self, waiters: Waiters, others_wait: bool) {
        if !others_wait && !self.disk.is_slow.load(Ordering::Relaxed) {
            return self.disk.sync(waiters);
        }
        let thread = self.thread.get_or_insert_with(|| {
            let (sender, queue) = mpsc::channel::<Waiters>();
            let disk = Arc::clone(&self.disk);
            // Without a thread the queue is dropped, and the send below fails.
            let _ = std::thread::Builder::new().name("sync".into()).spawn(move || {
                while let Ok(mut waiters) = queue.recv() {
                    waiters.extend(queue.try_iter().flatten());
                    disk.sync(waiters);
                }
            });
            sender
        });
        if let Err(mpsc::SendError(waiters)) = thread.send(waiters) {
            self.disk.sync(waiters);
        }
    }
}
