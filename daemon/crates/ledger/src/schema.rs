//! The database's layout, and making a new ledger.

use std::fs::{self, File};

use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor};

use crate::chain::{FORMAT, Head, Identity, NO_HASH};
use crate::checkpoint::Claim;
use crate::error::{At, random};
use crate::folder::{DATABASE, Folder, PATIENCE};
use crate::{Checkpoint, Error, HashAlgorithm, Result, row};

/// `PRAGMA user_version` counts how many of these a database has had.
const MIGRATIONS: &[&str] = &[include_str!("../../../../migrations/0001_chain.sql")];

/// The indexes' expressions. SQLite uses such an index only for a query that repeats them.
pub(crate) const IS_DECISION: &str = "substr(body, 47, 1) = 'd'";
pub(crate) const IS_OUTCOME: &str = "substr(body, 47, 1) = 'o'";
pub(crate) const IS_EVENT: &str = "substr(body, 47, 1) = 'e'";
pub(crate) const IS_RECORD: &str = "substr(body, 47, 1) <> 'o'";
pub(crate) const TOPIC: &str = "substr(body, 57, instr(body, ',\"call\":') - 57)";
pub(crate) const OUTCOME_CALL: &str = "substr(body, 64, 16)";
pub(crate) const EVENT_NAME: &str = "substr(body, 63, instr(body, '\",\"detail\":') - 63)";
pub(crate) const TIME: &str = "substr(body, 10, 27)";
pub(crate) const BLOCK_BITS: u32 = 14;

pub(crate) fn options() -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .busy_timeout(PATIENCE)
        .thread_name(|_| "sqlite".into())
        .pragma("temp_store", "MEMORY")
        .disable_statement_logging()
}

/// How many migrations the database has had. Fails unless it is a ledger that this release can read.
pub(crate) async fn version(db: &mut SqliteConnection) -> Result<usize> {
    let (version, has_chain): (i64, bool) = sqlx::query_as(
        "SELECT user_version, EXISTS (SELECT 1 FROM sqlite_schema WHERE name = 'chain') FROM pragma_user_version",
    )
    .fetch_one(db)
    .await?;
    match usize::try_from(version).ok().filter(|known| *known <= MIGRATIONS.len()) {
        None => Err(Error::TooNew(version)),
        Some(_) if !has_chain => Err(Error::Corrupt("it has no table named chain".into())),
        Some(version) => Ok(version),
    }
}

pub(crate) async fn migrate(db: &mut SqliteConnection, from: usize) -> Result<()> {
    for (done, migration) in MIGRATIONS.iter().enumerate().skip(from) {
        db.execute(AssertSqlSafe(format!("BEGIN IMMEDIATE; {migration} PRAGMA user_version = {}; COMMIT", done + 1)))
            .await?;
    }
    Ok(())
}

/// The first table, view, trigger or index that the migrations did not make as it stands.
pub(crate) async fn stranger(db: &mut SqliteConnection) -> Result<Option<String>> {
    const OBJECTS: &str =
        "SELECT name, replace(sql, char(13), '') FROM sqlite_schema WHERE name NOT GLOB 'sqlite_stat[14]'";
    let mut model = options().connect().await?;
    migrate(&mut model, 0).await?;
    let expected: Vec<(String, Option<String>)> = sqlx::query_as(OBJECTS).fetch_all(&mut model).await?;
    let found: Vec<(String, Option<String>)> = sqlx::query_as(OBJECTS).fetch_all(db).await?;
    let odd = found.iter().find(|object| !expected.contains(object));
    Ok(odd.or_else(|| expected.iter().find(|object| !found.contains(object))).map(|(name, _)| name.clone()))
}

/// The first index with more entries than it has rows. SQLite's own check finds a missing entry in a partial index, but
/// not an added one, which could show one call with another's outcome.
pub(crate) async fn padded_index(db: &mut SqliteConnection) -> Result<Option<&'static str>> {
    for (index, rows) in
        [("decisions", IS_DECISION), ("outcomes", IS_OUTCOME), ("events", IS_EVENT), ("times", IS_RECORD)]
    {
        let count = |way: &str| format!("(SELECT count(*) FROM chain {way} WHERE {rows})");
        let differ = format!("SELECT {} <> {}", count(&format!("INDEXED BY {index}")), count("NOT INDEXED"));
        if sqlx::query_scalar(AssertSqlSafe(differ)).fetch_one(&mut *db).await? {
            return Ok(Some(index));
        }
    }
    Ok(None)
}

/// Makes the key, the database with its first row, and a checkpoint over it, and returns that row.
/// The caller holds the folder's lock.
///
/// The database is built under another name, so `ledger.db` is never half made, even on a full disk.
pub(crate) async fn create(folder: &Folder, hash: HashAlgorithm) -> Result<(Head, String)> {
    const DRAFT: &str = "ledger.db.new";
    if fs::metadata(folder.file("ledger.db-wal")).is_ok_and(|log| log.len() > 0) {
        return Err(Error::Corrupt("it is gone, but ledger.db-wal still holds rows of it".into()));
    }
    let key = folder.signing_key_or_new()?;
    let identity = Identity { version: FORMAT, log: hex::encode(random::<16>()?), hash, public_key: (&key).into() };
    let body = row::event(row::CREATED, &identity);
    let head = Head { seq: 1, hash: hash.link(NO_HASH.as_bytes(), 1, body.as_bytes()) };

    let draft = folder.create(DRAFT)?;
    let built = async {
        let unsynced =
            options().filename(folder.file(DRAFT)).pragma("journal_mode", "OFF").pragma("synchronous", "OFF");
        let mut db = unsynced.pragma("page_size", "2048").connect().await?;
        migrate(&mut db, 0).await?;
        sqlx::query("INSERT INTO chain VALUES (1, ?, ?)").bind(&body).bind(&head.hash).execute(&mut db).await?;
        db.execute("PRAGMA journal_mode = WAL").await?;
        db.close().await?;
        draft.sync_data().and_then(|()| fs::rename(folder.file(DRAFT), folder.file(DATABASE))).at(folder.path())
    };
    built.await.inspect_err(|_| {
        let _ = folder.remove(DRAFT);
    })?;
    File::open(folder.path()).and_then(|folder| folder.sync_all()).at(folder.path())?;
    // A checkpoint already here speaks of a ledger that has gone, and stays as the evidence of that.
    if matches!(folder.checkpoint(), Ok(None)) {
        folder.save_checkpoint(&Checkpoint::sign(&identity, head.clone(), Claim::Head, &key))?;
    }
    Ok((head, body))
}
