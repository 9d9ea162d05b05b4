//! Feeds the verifier from a state folder or from an export, in constant memory.

use std::io::{BufRead, Read};
use std::path::Path;

use sqlx::sqlite::SqliteConnection;
use sqlx::{Connection, Executor};

use crate::chain::Link;
use crate::folder::Folder;
use crate::store::{Chunk, connect_to_read};
use crate::verifier::Verifier;
use crate::{Error, Finding, PublicKey, Report, Result, Trust, schema};

/// Up to this many rows, SQLite's own check of pages and indexes is quick enough to run unasked.
const SMALL: u64 = 100_000;
/// Above the largest row, which is an upstream's pins.
const LINE_LIMIT: u64 = 64 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Depth {
    /// The rows and the schema, and the indexes of a small ledger.
    #[default]
    Usual,
    /// The indexes too, whatever the size.
    Deep,
}

/// Verifies the ledger in a state folder. `progress` gets the rows done and the rows in all.
pub async fn verify_folder(
    state_dir: &Path,
    mut trust: Trust,
    depth: Depth,
    progress: impl FnMut(u64, u64),
) -> Result<Report> {
    let folder = Folder::new(state_dir);
    // Read before the rows are: a checkpoint signed meanwhile would be ahead of them.
    let local = match folder.checkpoint() {
        Err(Error::Refused(damage)) if trust.checkpoints.is_empty() => {
            return Ok(Report::of(Finding::Unanchored, None, damage));
        }
        Err(Error::Refused(_)) => None,
        local => local?,
    };
    if trust.public_key.is_none() {
        // The owner's own copy of a checkpoint says more than a key that lies beside the database.
        trust.public_key = match trust.checkpoints.first() {
            Some(checkpoint) => Some(checkpoint.public_key),
            None => folder.signing_key()?.as_ref().map(PublicKey::from),
        };
    }
    let expected = local.is_some() || !trust.checkpoints.is_empty();
    let checked = async {
        let mut db = connect_to_read(&folder).await?;
        let report = check(&mut db, Verifier::new(trust, local), depth, progress).await;
        db.close().await?;
        report
    };
    match checked.await {
        Err(Error::Corrupt(detail)) => Ok(Report::of(Finding::Corrupt, None, format!("ledger.db: {detail}"))),
        Err(Error::Missing(_)) if expected => Ok(Report::of(Finding::Truncated, Some(1), "ledger.db is gone".into())),
        report => report,
    }
}

async fn check(
    db: &mut SqliteConnection,
    mut verifier: Verifier,
    depth: Depth,
    mut progress: impl FnMut(u64, u64),
) -> Result<Report> {
    // One snapshot, whatever is appended or pruned meanwhile.
    db.execute("BEGIN").await?;
    if let Some(name) = schema::stranger(db).await? {
        return Err(Error::Corrupt(format!("{name:?} in its schema was added, changed or dropped")));
    }
    let total = "SELECT (SELECT max(seq) FROM chain) - (SELECT min(seq) FROM chain WHERE seq > 1) + 2";
    let total: Option<i64> = sqlx::query_scalar(total).fetch_one(&mut *db).await.unwrap_or_default();
    let mut chunk = Chunk::read(db, i64::MIN).await?;
    while verifier.wants_more() {
        // SQLite's thread fetches the next chunk while this one hashes.
        let fetch = async {
            Ok::<_, Error>(if let Some(from) = chunk.next { Some(Chunk::read(db, from).await?) } else { None })
        };
        let (next, ()) = tokio::join!(biased; fetch, async { chunk.links().for_each(|link| verifier.feed(link)) });
        progress(verifier.rows(), total.unwrap_or(1).unsigned_abs());
        let Some(next) = next? else { break };
        chunk = next;
    }
    let report = verifier.finish();
    if report.is_intact() && (depth == Depth::Deep || report.rows <= SMALL) {
        let answer: String = sqlx::query_scalar("PRAGMA integrity_check(1)").fetch_one(db).await?;
        if answer != "ok" {
            return Err(Error::Corrupt(answer));
        }
    }
    Ok(report)
}

/// Verifies an export of the chain, with nothing but `trust` to go by. `progress` gets the bytes done.
pub fn verify_export(mut input: impl BufRead, trust: Trust, mut progress: impl FnMut(u64)) -> std::io::Result<Report> {
    let mut verifier = Verifier::new(trust, None);
    let (mut line, mut bytes) = (Vec::new(), 0);
    for number in 1u64.. {
        line.clear();
        let read = input.by_ref().take(LINE_LIMIT).read_until(b'\n', &mut line)?;
        if read == 0 || !verifier.wants_more() {
            break;
        }
        bytes += read as u64;
        let start = if number == 1 && line.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        let end = line.trim_ascii_end().len();
        if start < end {
            match Link::from_line(&mut line[start..end]) {
                Some(link) => verifier.feed(link),
                None => verifier.unreadable(format!("line {number} is not a row of `ledger export --format chain`")),
            }
        }
        if number % 1024 == 0 {
            progress(bytes);
        }
    }
    Ok(verifier.finish())
}
