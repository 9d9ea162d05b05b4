//! Cutting a stream into lines, and skipping those that are too long.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use hearthgate_sandbox::fds;
use serde_json::Value;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::message::{self, Unreadable};
use crate::{MAX_MESSAGE_BYTES, Outline};

const READ_BYTES: usize = 16 << 10;
/// A buffer that one large message grew past this is given back.
const KEPT_BUFFER_BYTES: usize = 2 << 20;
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
        self.next_parsed(message::parse).await
    }

    /// The same, with another of [`message`]'s parsers.
    pub async fn next_parsed(
        &mut self,
        parse: impl FnOnce(&[u8]) -> Result<Value, Unreadable>,
    ) -> Option<(Result<Value, Unreadable>, usize)> {
        loop {
            match self.next_line().await? {
                Line::Whole([]) => {}
                Line::Whole(line) => return Some((parse(line), line.len())),
                Line::TooLong(outline) => return Some((Err(Unreadable::too_large(outline)), 0)),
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
