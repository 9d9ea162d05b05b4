//! The ledger as the ledger role runs it: one writer that commits in groups, with slow work kept out of its way.

mod chores;
mod lookups;
mod presence;
mod protocol;
mod recorder;
mod spool;
mod syncer;
mod writer;

use std::fs::File;
use std::path::Path;

use tokio::sync::{mpsc, oneshot};

pub use protocol::{Durability, Recorded, Request, Response, Status};

use crate::{Entry, Event, LedgerConfig};

type Reply = oneshot::Sender<Result<Response, String>>;

#[expect(clippy::large_enum_variant, reason = "the large variant is the common one")]
enum Job {
    Request(Request, Reply),
    Close(oneshot::Sender<()>),
}

/// A handle to the writer. The service records its own start and stop, and any earlier instance's unclean stop.
#[derive(Clone)]
pub struct Service {
    jobs: mpsc::UnboundedSender<Job>,
}

impl Service {
    /// Starts the writer on the current tokio runtime, which needs its timer, and returns at once.
    ///
    /// This cannot fail. While the state folder cannot be written, entries that may go to the spool in `runtime_dir`
    /// do, and others are refused with the cause. Instances that share a state folder should share `runtime_dir`, so
    /// that a later one finds what an earlier one spooled. `mirror` must be open for appending.
    pub fn start(state_dir: &Path, runtime_dir: &Path, config: LedgerConfig, mirror: Option<File>) -> Self {
        let (jobs, queue) = mpsc::unbounded_channel();
        let recorder = recorder::Recorder::new(state_dir, runtime_dir, config.hash, mirror);
        tokio::spawn(writer::Writer::new(recorder, config).run(queue));
        Self { jobs }
    }

    /// Queues a request. Its place in the chain is fixed by this call, whether or not the future is polled.
    pub fn submit(&self, request: Request) -> impl Future<Output = Result<Response, String>> + Send + 'static + use<> {
        let (reply, answer) = oneshot::channel();
        let _ = self.jobs.send(Job::Request(request, reply));
        async move { answer.await.unwrap_or_else(|_| Err("the ledger has stopped".into())) }
    }

    pub fn client(&self) -> Client {
        Client { service: self.clone(), will: Vec::new() }
    }

    /// Writes what was submitted, records the stop, syncs and signs a checkpoint.
    pub async fn close(&self) {
        let (done, closed) = oneshot::channel();
        let _ = self.jobs.send(Job::Close(done));
        let _ = closed.await;
    }
}

/// The service for one connection. Dropping it carries out its [will](Request::Will).
pub struct Client {
    service: Service,
    will: Vec<Event>,
}

impl Client {
    pub fn submit(&mut self, mut request: Request) -> impl Future<Output = Result<Response, String>> + Send + use<> {
        if let Request::Will(events) = &mut request {
            self.will = std::mem::take(events);
        }
        self.service.submit(request)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        for Event { kind, detail, .. } in self.will.drain(..) {
            let entry = Entry::Event(Event::now(kind, detail));
            drop(self.service.submit(Request::Append { entry, durability: Durability::Lazy, may_spool: true }));
        }
    }
}
