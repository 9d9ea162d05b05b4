//! One message a line, on a pipe or a socket, with bounded memory both ways.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hearthgate_sandbox::fds;
use serde_json::Value;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::{mpsc, watch};

use super::MAX_MESSAGE_BYTES;
use super::json::Outline;
use super::message::{self, Unreadable};

const READ_BYTES: usize = 16 << 10;
/// A buffer that one large message grew past this is given back.
const KEPT_BUFFER_BYTES: usize = 2 << 20;
/// With this much unwritten, the peer counts as not reading: optional messages are dropped.
const CONGESTED_BYTES: usize = 4 << 20;
/// With this much unwritten, the stream is closed.
const MAX_QUEUED_BYTES: usize = 128 << 20;
/// With this much unwritten in the whole process, a congested stream that is given more is closed.
const MAX_QUEUED_IN_ALL: usize = 256 << 20;
static QUEUED_IN_ALL: AtomicUsize = AtomicUsize::new(0);
const BOM: &[u8] = b"\xef\xbb\xbf";

pub struct LineReader {
    source: AsyncFd<OwnedFd>,
    buffer: Vec<u8>,
    /// `buffer[..start]` is taken, and `buffer[start..searched]` holds no newline.
    start: usize,
    searched: usize,
    /// Set while the rest of an oversized line is being skipped.
    oversized: Option<Outline>,
}

pub enum Line<'a> {
    Whole(&'a [u8]),
    TooLong(Outline),
}

impl LineReader {
    /// `already_read` is what was taken from `source` before it came here.
    pub fn new(source: OwnedFd, already_read: Vec<u8>) -> io::Result<Self> {
        let source = fds::watch(source, Interest::READABLE)?;
        Ok(Self { source, buffer: already_read, start: 0, searched: 0, oversized: None })
    }

    /// The next line's JSON and its size, or `None` at the end of the stream. Cancelling this loses nothing.
    pub async fn next_json(&mut self) -> Option<(Result<Value, Unreadable>, usize)> {
        loop {
            match self.next_line().await? {
                Line::Whole([]) => {}
                Line::Whole(line) => return Some((message::parse(line), line.len())),
                Line::TooLong(outline) => return Some((Err(Unreadable::too_large(&outline)), 0)),
            }
        }
    }

    /// The next line, without the space around it.
    pub async fn next_line(&mut self) -> Option<Line<'_>> {
        // A peer that never pauses must not keep the others waiting.
        tokio::task::coop::consume_budget().await;
        let end = loop {
            if let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.searched..]) {
                break self.searched + offset;
            }
            self.make_room();
            if self.fill().await.unwrap_or(0) == 0 {
                if self.buffer.is_empty() && self.oversized.is_none() {
                    return None;
                }
                self.buffer.push(b'\n');
            }
        };
        let line = &self.buffer[self.start..end];
        (self.start, self.searched) = (end + 1, end + 1);
        let line_end = usize::from(line.ends_with(b"\r"));
        if self.oversized.is_none() && line.len() - line_end <= MAX_MESSAGE_BYTES {
            return Some(Line::Whole(line.strip_prefix(BOM).unwrap_or(line).trim_ascii()));
        }
        let mut outline = self.oversized.take().unwrap_or_default();
        outline.feed(line);
        Some(Line::TooLong(outline))
    }

    fn make_room(&mut self) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        if self.oversized.is_some() || self.buffer.len() > MAX_MESSAGE_BYTES + 1 {
            self.oversized.get_or_insert_default().feed(&self.buffer);
            self.buffer.clear();
        }
        if self.buffer.is_empty() {
            self.buffer.shrink_to(KEPT_BUFFER_BYTES);
        }
        self.searched = self.buffer.len();
        self.buffer.reserve(READ_BYTES);
    }

    async fn fill(&mut self) -> io::Result<usize> {
        loop {
            let mut ready = self.source.readable().await?;
            if let Ok(count) = ready.try_io(|source| fds::read_now(source.as_fd(), &mut self.buffer)) {
                // A short read emptied the stream: spare the system call that would only say so.
                if self.buffer.len() < self.buffer.capacity() && count.as_ref().is_ok_and(|&count| count > 0) {
                    ready.clear_ready();
                }
                return count;
            }
        }
    }
}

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

/// Watches for room only while there is none: a socket that is always watched wakes us each time its peer reads.
pub async fn write_when_ready(sink: &OwnedFd, mut write: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    match write() {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            fds::watch(sink.try_clone()?, Interest::WRITABLE)?.async_io(Interest::WRITABLE, |_| write()).await
        }
        written => written,
    }
}

/// Both directions of one socket.
pub fn split(socket: OwnedFd) -> io::Result<(LineReader, LineWriter)> {
    Ok((LineReader::new(socket.try_clone()?, Vec::new())?, LineWriter::new(socket)))
}
