//! The messages in a reply's body, be it JSON or server-sent events.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use hearthgate_https::root_cause;
use http_body_util::BodyExt;
use hyper::Response;
use hyper::body::{Body, Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use sse_core::{SseDecoder, SseEvent};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::fault::{Fault, Kind};
use crate::headers::SESSION;
use crate::{MAX_MESSAGE_BYTES, Token};

/// Past this, a message waits for its turn among the large ones.
const LARGE_BYTES: usize = 1 << 20;
/// For the end of a body whose last message has come. Only a body that is read to its end frees its connection.
const END_PATIENCE: Duration = Duration::from_millis(200);

pub struct Stream<'a> {
    token: Option<&'a Token>,
    large_replies: &'a Semaphore,
    body: Incoming,
    /// `None` for a body that is one message.
    events: Option<Box<SseDecoder>>,
    chunk: Bytes,
    /// Of the message that is being read.
    size: usize,
    /// Kept until the message has been passed on.
    turn: Option<SemaphorePermit<'a>>,
    pub session: Option<HeaderValue>,
    /// How long the server wants us to wait before we resume.
    pub retry: Option<Duration>,
}

impl<'a> Stream<'a> {
    pub fn new(response: Response<Incoming>, token: Option<&'a Token>, large_replies: &'a Semaphore) -> Self {
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
        let has_events = kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("text/event-stream"));
        let events =
            NonZeroUsize::new(MAX_MESSAGE_BYTES).filter(|_| has_events).map(|it| SseDecoder::with_limit(it).into());
        let (session, body) = (response.headers().get(SESSION).cloned(), response.into_body());
        Self { token, large_replies, body, events, chunk: Bytes::new(), size: 0, turn: None, session, retry: None }
    }

    pub fn has_events(&self) -> bool {
        self.events.is_some()
    }

    pub fn last_event_id(&self) -> Option<Arc<str>> {
        self.events.as_ref()?.last_event_id().cloned()
    }

    /// The next message, without the token. It may not be JSON.
    pub async fn next(&mut self) -> Result<Option<String>, Fault> {
        (self.size, self.turn) = (0, None);
        let Some(mut text) = (if self.has_events() { self.next_event().await? } else { self.whole().await? }) else {
            return Ok(None);
        };
        text.truncate(text.trim_end().len());
        text.drain(..text.len() - text.trim_start_matches('\u{feff}').trim_start().len());
        Ok(Some(match self.token {
            Some(token) => token.scrub_json(text),
            None => text,
        }))
    }

    pub async fn finish(mut self) {
        self.turn = None;
        let _ = tokio::time::timeout(END_PATIENCE, async { while let Some(Ok(_)) = self.body.frame().await {} }).await;
    }

    async fn whole(&mut self) -> Result<Option<String>, Fault> {
        // With room for the line's end, so that it is copied only this once.
        let mut bytes = Vec::with_capacity(self.body.size_hint().lower().min(MAX_MESSAGE_BYTES as u64) as usize + 1);
        while let Some(chunk) = self.read().await? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_MESSAGE_BYTES + "\r\n".len() {
                return Err(Fault::too_large());
            }
        }
        if bytes.trim_ascii_end().len() > MAX_MESSAGE_BYTES {
            return Err(Fault::too_large());
        }
        let text = String::from_utf8(bytes).map_err(|_| Kind::Lost.because("sent a reply that is not UTF-8"))?;
        Ok(Some(text).filter(|text| !text.is_empty()))
    }

    async fn next_event(&mut self) -> Result<Option<String>, Fault> {
        let mut is_between_events = false;
        loop {
            match self.events.as_mut().and_then(|events| events.next(&mut self.chunk)) {
                Some(Ok(SseEvent::Message(event))) if event.event == "message" && !event.data.is_empty() => {
                    return Ok(Some(event.data));
                }
                Some(Ok(SseEvent::Message(_))) => {}
                Some(Ok(SseEvent::Retry(millis))) => self.retry = Some(Duration::from_millis(millis.into())),
                Some(Err(_)) => return Err(Fault::too_large()),
                None => {
                    // Weeks of whatever keeps a stream alive must not add up to a large message, and keep its turn.
                    if is_between_events {
                        (self.size, self.turn) = (0, None);
                    }
                    let Some(chunk) = self.read().await? else { return Ok(None) };
                    is_between_events = chunk.ends_with(b"\n\n") || chunk.ends_with(b"\n\r\n");
                    self.chunk = chunk;
                }
            }
        }
    }

    async fn read(&mut self) -> Result<Option<Bytes>, Fault> {
        if self.size > LARGE_BYTES && self.turn.is_none() {
            self.turn = self.large_replies.acquire().await.ok();
        }
        let broken = |error| Kind::Lost.because(format_args!("broke off its reply ({})", root_cause(&error)));
        let frame = self.body.frame().await.transpose().map_err(broken)?;
        let chunk = frame.map(|frame| frame.into_data().unwrap_or_default());
        self.size += chunk.as_ref().map_or(0, Bytes::len);
        Ok(chunk)
    }
}
