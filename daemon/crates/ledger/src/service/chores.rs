//! Slow work. Each piece opens a connection of its own, so that appends do not queue behind it.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;

use super::{Response, lookups};
use crate::folder::Folder;
use crate::query::PAGE_LIMIT;
use crate::store::Store;
use crate::{Depth, Period, Query, Result, Trust, verify_folder};

pub(super) async fn query(folder: Folder, query: Query) -> Result<Response> {
    let mut store = Store::read(&folder).await?;
    let page = store.page(&Query { limit: query.limit.min(PAGE_LIMIT), ..query }).await;
    store.close().await;
    page.map(Response::Records)
}

pub(super) async fn verify(folder: Folder) -> Result<Response> {
    // On a thread of its own, as hashing would hold up the writer's.
    let runtime = tokio::runtime::Handle::current();
    let work = move || runtime.block_on(verify_folder(folder.path(), Trust::default(), Depth::Usual, |_, _| {}));
    crate::folder::off_thread(work).await.map(Response::Verified)
}

pub(super) async fn checkpoint(folder: Folder) -> Result<Response> {
    let mut store = Store::read(&folder).await?;
    let checkpoint = store.checkpoint().await;
    store.close().await;
    checkpoint.map(Response::Checkpoint)
}

pub(super) async fn fold_wal(folder: Folder) -> Result<()> {
    let mut store = Store::write(&folder).await?;
    let folded = store.fold_wal().await;
    store.close().await;
    folded
}

/// Takes one step at least, and no more once the service is `closing`.
pub(super) async fn prune(
    folder: Folder,
    retention: Period,
    mirror: Option<Arc<File>>,
    closing: Arc<AtomicBool>,
) -> Result<()> {
    let mut store = Store::write(&folder).await?;
    store.mirror = mirror;
    let before = store.head.seq;
    let work = async {
        let cutoff = lookups::proven_now(&mut store).await?.checked_sub(retention.0).unwrap_or(Timestamp::MIN);
        while store.prune_step(cutoff).await? && !closing.load(Ordering::Relaxed) {
            store.fold_wal().await?;
            // Leaves the write lock free for long enough that waiting writers get it.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        // The saved checkpoint may have covered only rows that are now gone.
        if store.head.seq != before {
            store.checkpoint().await?;
        }
        Ok(())
    };
    let pruned = work.await;
    store.close().await;
    pruned
}
