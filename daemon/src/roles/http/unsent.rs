//! Counting the bytes that wait for one token's clients to read them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Bytes;

/// What a queued message costs beside its text.
const OVERHEAD_BYTES: usize = 256;

#[derive(Clone, Default)]
pub struct Unsent(Arc<AtomicUsize>);

struct Counted(Vec<u8>, Unsent);

impl Unsent {
    pub fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Counted until the last copy is dropped.
    pub fn count(&self, json: Vec<u8>) -> Bytes {
        self.0.fetch_add(json.len() + OVERHEAD_BYTES, Ordering::Relaxed);
        Bytes::from_owner(Counted(json, self.clone()))
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.1.0.fetch_sub(self.0.len() + OVERHEAD_BYTES, Ordering::Relaxed);
    }
}
