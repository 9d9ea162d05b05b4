//! Feeds the verifier from a state folder or from an export, in constant memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use sqlx::sqlite::SqliteConnection;
use sqlx::{Connection, Executor};

use crate::chain::Link;
use crate::error::At;
use crate::folder::Folder;
use crate::store::{Chunk, Store, connect_to_read};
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
    let mut report = verifier.finish();
    report.indexes_unchecked = depth == Depth::Usual && report.rows > SMALL;
    if report.is_intact() && !report.indexes_unchecked {
        let answer: String = sqlx::query_scalar("PRAGMA integrity_check(1)").fetch_one(&mut *db).await?;
        if answer != "ok" {
            return Err(Error::Corrupt(answer));
        }
        if let Some(index) = schema::padded_index(db).await? {
            return Err(Error::Corrupt(format!("the index {index} has an entry that belongs to no row")));
        }
    }
    Ok(report)
}

/// Verifies an export of the chain, with nothing but `trust` to go by. `progress` gets the bytes done.
pub fn verify_export(input: impl BufRead, trust: Trust, mut progress: impl FnMut(u64)) -> io::Result<Report> {
    let (mut verifier, mut lines) = (Verifier::new(trust, None), Lines::new(input));
    while verifier.wants_more()
        && let Some(line) = lines.next()?
    {
        match line {
            Ok(link) => verifier.feed(link),
            Err(fault) => verifier.unreadable(fault),
        }
        if lines.number % 1024 == 0 {
            progress(lines.bytes);
        }
    }
    Ok(verifier.finish())
}

/// Compares a `wrap --ledger` file with the ledger, and reports the first row on which they differ.
///
/// That file lacks the rows of other instances, so it is not a whole chain and cannot be verified alone.
pub async fn compare_mirror(state_dir: &Path, mirror: &Path) -> Result<Option<Report>> {
    let mut lines = Lines::new(BufReader::new(File::open(mirror).at(mirror)?));
    let mut store = Store::read(&Folder::new(state_dir)).await?;
    let pruned = store.pruned().await?.map_or(1, |pruned| pruned.size);
    let (mut chunk, mut rows) = (Chunk::default(), HashMap::new());
    let difference = loop {
        let link = match lines.next().at(mirror)? {
            Some(Ok(link)) if (2..=pruned).contains(&link.seq) => continue,
            Some(Ok(link)) => link,
            Some(Err(fault)) => break Some(Report::of(Finding::Altered, None, fault)),
            None => break None,
        };
        if !rows.contains_key(&link.seq) {
            chunk = Chunk::read(&mut store.db, link.seq).await?;
            rows = chunk.links().map(|row| (row.seq, [row.hash, row.body].concat())).collect();
        }
        let (status, detail) = match rows.get(&link.seq) {
            Some(row) if *row == [link.hash, link.body].concat() => continue,
            None if chunk.next.is_none() => (Finding::Truncated, "the ledger ends before a row that the mirror has"),
            _ => (Finding::Altered, "the mirror and the ledger differ there"),
        };
        break Some(Report::of(status, Some(link.seq), detail.into()));
    };
    store.close().await;
    Ok(difference)
}

/// The rows in a file, which may have gained a byte order mark, CRLF or blank lines on its way.
struct Lines<R> {
    input: R,
    line: Vec<u8>,
    number: u64,
    bytes: u64,
}

impl<R: BufRead> Lines<R> {
    fn new(input: R) -> Self {
        Self { input, line: Vec::new(), number: 0, bytes: 0 }
    }

    fn next(&mut self) -> io::Result<Option<Result<Link<'_>, String>>> {
        const MARK: &[u8] = "\u{feff}".as_bytes();
        loop {
            self.line.clear();
            if self.input.by_ref().take(LINE_LIMIT).read_until(b'\n', &mut self.line)? == 0 {
                return Ok(None);
            }
            (self.number, self.bytes) = (self.number + 1, self.bytes + self.line.len() as u64);
            let start = if self.number == 1 && self.line.starts_with(MARK) { MARK.len() } else { 0 };
            let end = self.line.trim_ascii_end().len();
            if start < end {
                let fault = || format!("line {} is not a row as `ledger export --format chain` writes it", self.number);
                return Ok(Some(Link::from_line(&mut self.line[start..end]).ok_or_else(fault)));
            }
        }
    }
}
