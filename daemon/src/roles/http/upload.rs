//! Reading a request's body, within limits of size, time and memory.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout, timeout_at};

use super::refusal::Refusal;
use crate::mcp::MAX_MESSAGE_BYTES;
use crate::mcp::lines::Receipt;

const SMALL_BYTES: usize = 64 << 10;
/// Of one token: small bodies that core has yet to take, and the bytes of large ones from when they begin to arrive.
const MAX_SMALL_BODIES: usize = 512;
const MAX_LARGE_BYTES: usize = 64 << 20;
/// A body may pause for this long, and fall this far behind the slowest rate.
const PATIENCE: Duration = Duration::from_secs(15);
const SLOWEST_BYTES_PER_SECOND: f64 = 32_768.0;
const LINGER: Duration = Duration::from_secs(5);
const LINGER_BYTES: usize = 4 * MAX_MESSAGE_BYTES;

/// One token's room for bodies. Small ones never wait behind large ones.
pub struct Room {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

impl Default for Room {
    fn default() -> Self {
        Self { small: Arc::new(Semaphore::new(MAX_SMALL_BODIES)), large: Arc::new(Semaphore::new(MAX_LARGE_BYTES)) }
    }
}

pub struct Upload {
    declared: Option<usize>,
    /// `None` once it is read.
    chunks: Option<BodyDataStream>,
}

impl Upload {
    pub fn new(body: Body) -> Self {
        let declared = body.size_hint().exact().map(|size| size.try_into().unwrap_or(usize::MAX));
        Self { declared, chunks: Some(body.into_data_stream()) }
    }

    /// The body, and its share of `room`.
    pub async fn read(mut self, room: &Room) -> Result<(Vec<u8>, Receipt), Refusal> {
        let too_large = || {
            let problem = format!("the message is larger than the limit of {} MiB", MAX_MESSAGE_BYTES >> 20);
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, problem)
        };
        let most = self.declared.unwrap_or(MAX_MESSAGE_BYTES);
        if most > MAX_MESSAGE_BYTES {
            return Err(too_large());
        }
        let (mut bytes, mut share, mut started) = (Vec::new(), None, Instant::now());
        while let Some(chunks) = self.chunks.as_mut().filter(|_| Some(bytes.len()) != self.declared) {
            let due = started + Duration::from_secs_f64(bytes.len() as f64 / SLOWEST_BYTES_PER_SECOND);
            let chunk = match timeout_at(due.min(Instant::now()) + PATIENCE, chunks.next()).await {
                Ok(Some(Ok(chunk))) if bytes.len() + chunk.len() > most => return Err(too_large()),
                Ok(Some(Ok(chunk))) => chunk,
                Ok(None) => break,
                Ok(Some(Err(error))) => return Err(Refusal::new(StatusCode::BAD_REQUEST, error.to_string())),
                Err(_) => return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
            };
            if share.is_none() && bytes.len() + chunk.len() > SMALL_BYTES {
                // All at once: bodies that each held a part could wait for each other for ever.
                share = room.large.clone().acquire_many_owned(most as u32).await.ok();
                bytes.reserve_exact(self.declared.unwrap_or(0).saturating_sub(bytes.len()));
                started = Instant::now();
            }
            bytes.extend_from_slice(&chunk);
        }
        self.chunks = None;
        if share.is_none() {
            share = room.small.clone().acquire_owned().await.ok();
        }
        Ok((bytes, Box::new(share)))
    }
}

/// A client that is refused while it still sends would see its connection reset, and never the reason.
impl Drop for Upload {
    fn drop(&mut self) {
        let Some(mut chunks) = self.chunks.take() else { return };
        tokio::spawn(timeout(LINGER, async move {
            let mut discarded = 0;
            while discarded < LINGER_BYTES
                && let Some(Ok(chunk)) = chunks.next().await
            {
                discarded += chunk.len();
            }
        }));
    }
}
