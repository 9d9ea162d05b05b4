//! Queueing lines for a peer that may be slow to read them.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hearthgate_sandbox::fds;
use tokio::sync::{mpsc, watch};

use crate::sink::write_when_ready;

/// With this much unwritten, the peer counts as not reading: optional messages are dropped.
const CONGESTED_BYTES: usize = 4 << 20;
/// With this much unwritten, the stream is closed.
const MAX_QUEUED_BYTES: usize = 128 << 20;
/// With this much unwritten in the whole process, a congested stream that is given more is closed.
const MAX_QUEUED_IN_ALL: usize = 256 << 20;
static QUEUED_IN_ALL: AtomicUsize = AtomicUsize::new(0);

/// Dropped once its line is written, or can no longer be.
pub type Receipt = Box<dyn Send>;

/// Queues lines for a task that writes them in order. The stream closes when the last clone is dropped.
#[derive(Clone)]
pub struct LineWriter {
    queue: mpsc::UnboundedSender<(Queued, Option<Receipt>)>,
    state: Arc<watch::Sender<WriterState>>,
}

/// A line that counts towards [`QUEUED_IN_ALL`] until it is written or dropped.
struct Queued(Vec<u8>);

impl Drop for Queued {
    fn drop(&mut self) {
        QUEUED_IN_ALL.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

#[derive(Default)]
struct WriterState {
    queued_bytes: usize,
    closed: bool,
}

impl LineWriter {
    pub fn new(sink: OwnedFd) -> Self {
        Self::watched(sink, |_| ())
    }

    /// `mid_line` is told when a line is left partly written, and when it is whole again.
    pub fn watched(sink: OwnedFd, mid_line: impl Fn(bool) + Send + Sync + 'static) -> Self {
        let (queue, mut queued) = mpsc::unbounded_channel::<(Queued, Option<Receipt>)>();
        let writer = Self { queue, state: Arc::default() };
        let state = writer.state.clone();
        tokio::spawn(async move {
            let writing = async {
                while let Some((Queued(ref line), receipt)) = queued.recv().await {
                    write_all(&sink, line, &mid_line).await?;
                    drop(receipt);
                    state.send_if_modified(|state| {
                        state.queued_bytes -= line.len();
                        // Only those who wait for room need waking.
                        state.queued_bytes + line.len() > CONGESTED_BYTES
                    });
                }
                io::Result::Ok(())
            };
            let mut changes = state.subscribe();
            tokio::select! {
                _ = writing => {}
                _ = async { changes.wait_for(|state| state.closed).await.is_ok() } => {}
            }
            state.send_modify(|state| state.closed = true);
        });
        writer
    }

    pub fn send(&self, json: Vec<u8>) {
        self.send_then(json, None);
    }

    pub fn send_then(&self, mut json: Vec<u8>, receipt: Option<Receipt>) {
        json.push(b'\n');
        let in_all = QUEUED_IN_ALL.fetch_add(json.len(), Ordering::Relaxed);
        self.state.send_if_modified(|state| {
            state.closed |= state.queued_bytes > CONGESTED_BYTES && in_all > MAX_QUEUED_IN_ALL;
            state.queued_bytes += json.len();
            state.closed |= state.queued_bytes > MAX_QUEUED_BYTES;
            state.closed
        });
        let _ = self.queue.send((Queued(json), receipt));
    }

    pub fn is_congested(&self) -> bool {
        self.state.borrow().queued_bytes > CONGESTED_BYTES
    }

    /// Waits until the peer has caught up, or is gone.
    pub async fn room(&self) {
        if self.is_congested() {
            let _ =
                self.state.subscribe().wait_for(|state| state.closed || state.queued_bytes <= CONGESTED_BYTES).await;
        }
    }

    /// Waits until all that is queued now is written, or cannot be.
    pub async fn flush(&self) {
        let (receipt, written) = tokio::sync::oneshot::channel::<()>();
        let _ = self.queue.send((Queued(Vec::new()), Some(Box::new(receipt))));
        let _ = written.await;
    }

    /// Closes the stream now, dropping what is unwritten.
    pub fn close(&self) {
        self.state.send_modify(|state| state.closed = true);
    }

    pub async fn closed(&self) {
        let _ = self.state.subscribe().wait_for(|state| state.closed).await;
    }
}

async fn write_all(sink: &OwnedFd, line: &[u8], mid_line: &impl Fn(bool)) -> io::Result<()> {
    let (mut rest, mut torn) = (line, false);
    while !rest.is_empty() {
        rest = &rest[write_when_ready(sink, || fds::write_now(sink.as_fd(), rest)).await?..];
        if torn == rest.is_empty() {
            torn = !torn;
            mid_line(torn);
        }
    }
    Ok(())
}
