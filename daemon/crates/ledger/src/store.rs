//! One connection to `ledger.db`: opening it, appending to the chain, and reading rows back as stored.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::sqlite::SqliteConnection;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor};

use crate::chain::{Head, Identity, Link};
use crate::error::At;
use crate::folder::{DATABASE, Folder};
use crate::schema::{self, EVENT_NAME, IS_EVENT};
use crate::{Error, HashAlgorithm, Result, row};

const WAL: &str = "ledger.db-wal";
/// The most rows in one `INSERT`.
pub(crate) const GROUP: usize = 64;

pub(crate) struct Store {
    pub db: SqliteConnection,
    pub folder: Folder,
    pub identity: Identity,
    /// The head as this connection last saw it.
    pub head: Head,
    /// Where this connection's rows are copied once they are committed.
    pub mirror: Option<Arc<File>>,
    unmirrored: Vec<u8>,
    path: PathBuf,
    inode: (u64, u64),
}

/// Opens the database without asking what is in row 1, which is for a verifier to find out.
pub(crate) async fn connect_to_read(folder: &Folder) -> Result<SqliteConnection> {
    let path = folder.file(DATABASE);
    inode(&path)?;
    let options = schema::options().filename(&path).pragma("query_only", "ON");
    // On a full or read-only disk SQLite cannot make the files that readers and writers share. Nobody writes then.
    let alone = if fs::metadata(folder.file(WAL)).is_ok_and(|log| log.len() > 0) {
        options.clone().read_only(true).vfs("unix-none").pragma("locking_mode", "EXCLUSIVE")
    } else {
        options.clone().read_only(true).immutable(true)
    };
    let connect = async |options: sqlx::sqlite::SqliteConnectOptions| {
        let mut db = options.connect().await?;
        schema::version(&mut db).await?;
        Ok(db)
    };
    match connect(options).await {
        Err(Error::Database(_)) => connect(alone).await,
        connected => connected,
    }
}

fn inode(path: &Path) -> Result<(u64, u64)> {
    match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::Missing(path.with_file_name(""))),
        Err(error) => Err(error).at(path),
        Ok(file) if !file.is_file() => Err(Error::Corrupt("it is not a regular file".into())),
        // SQLite would take this for a new database and write to it.
        Ok(file) if file.len() < 512 => Err(Error::Corrupt(format!("it is only {} bytes long", file.len()))),
        Ok(file) => Ok((file.dev(), file.ino())),
    }
}

impl Store {
    pub async fn read(folder: &Folder) -> Result<Self> {
        Self::load(connect_to_read(folder).await?, folder).await
    }

    /// Opens an existing ledger to append to it.
    pub async fn write(folder: &Folder) -> Result<Self> {
        let path = folder.file(DATABASE);
        inode(&path)?;
        // Commits are not synced: `wal` is, when a row asks for it. The service folds the log into the database in
        // the background, long before SQLite would do so during a commit.
        let options = schema::options()
            .filename(path)
            .pragma("synchronous", "NORMAL")
            .pragma("wal_autocheckpoint", "32000")
            .pragma("journal_size_limit", "33554432");
        let mut db = options.connect().await?;
        let version = schema::version(&mut db).await?;
        let mut store = Self::load(db, folder).await?;
        // A database restored from a dump or a `VACUUM INTO` is not in WAL mode.
        store.db.execute("PRAGMA journal_mode = WAL").await?;
        schema::migrate(&mut store.db, version).await?;
        Ok(store)
    }

    /// Opens the ledger to append to it, making it first if there is none.
    pub async fn write_or_create(folder: &Folder, hash: HashAlgorithm, mirror: Option<Arc<File>>) -> Result<Self> {
        let mut unmirrored = Vec::new();
        let missing = || matches!(inode(&folder.file(DATABASE)), Err(Error::Missing(_)));
        if missing() {
            folder.make()?;
            let _lock = folder.lock().await?;
            if missing() {
                let (head, body) = schema::create(folder, hash).await?;
                Link { seq: head.seq, hash: head.hash.as_bytes(), body: body.as_bytes() }.write_line(&mut unmirrored);
            }
        }
        let mut store = Self { mirror, unmirrored, ..Self::write(folder).await? };
        store.flush_mirror();
        Ok(store)
    }

    async fn load(mut db: SqliteConnection, folder: &Folder) -> Result<Self> {
        let first: Option<Vec<u8>> =
            sqlx::query_scalar("SELECT CAST(body AS BLOB) FROM chain WHERE seq = 1").fetch_optional(&mut db).await?;
        let identity = first.and_then(|body| row::detail(&body, row::CREATED));
        let identity = identity.ok_or_else(|| Error::Corrupt("row 1 does not say which ledger this is".into()))?;
        let (folder, path) = (folder.clone(), folder.file(DATABASE));
        let inode = inode(&path)?;
        let mut store =
            Self { db, folder, identity, head: Head::empty(), mirror: None, unmirrored: vec![], path, inode };
        store.read_head().await?;
        Ok(store)
    }

    /// False once the file was deleted or swapped, when rows written here would be lost.
    pub fn is_in_place(&self) -> bool {
        inode(&self.path).is_ok_and(|now| now == self.inode)
    }

    pub async fn read_head(&mut self) -> Result<Head> {
        let last = sqlx::query_as("SELECT seq, CAST(hash AS BLOB) FROM chain ORDER BY seq DESC LIMIT 1");
        let (seq, hash): (i64, Vec<u8>) = last.fetch_one(&mut self.db).await?;
        // Rows cut off behind a running writer leave a gap that shows, rather than being written over.
        if seq >= self.head.seq {
            self.head = Head { seq, hash: String::from_utf8_lossy(&hash).into() };
        }
        Ok(self.head.clone())
    }

    /// Appends and commits, without a sync. Unless another process has written, that is one statement.
    pub async fn append(&mut self, bodies: &[String]) -> Result<()> {
        if bodies.len() <= GROUP {
            match self.insert(bodies).await {
                Err(Error::Overtaken) => {}
                inserted => return inserted.map(|()| self.flush_mirror()),
            }
        }
        let before = self.begin().await?;
        let inserted = self.insert(bodies).await;
        self.end(before, inserted).await
    }

    /// Takes the write lock and returns the head, to be handed to [`Self::end`].
    pub async fn begin(&mut self) -> Result<Head> {
        self.db.execute("BEGIN IMMEDIATE").await?;
        let head = self.read_head().await;
        if head.is_err() {
            let _ = self.db.execute("ROLLBACK").await;
        }
        head
    }

    /// Commits if the work since [`Self::begin`] went well, and rolls it back if not.
    pub async fn end<T>(&mut self, before: Head, work: Result<T>) -> Result<T> {
        let committed = match work {
            Ok(value) => self.db.execute("COMMIT").await.map(|_| value).map_err(Error::from),
            failed => failed,
        };
        if committed.is_err() {
            // After some errors SQLite has rolled back already.
            let _ = self.db.execute("ROLLBACK").await;
            self.head = before;
            self.unmirrored.clear();
        }
        self.flush_mirror();
        committed
    }

    /// Chains rows to the head last seen. Fails with [`Error::Overtaken`] if that is no longer the head.
    pub async fn insert(&mut self, bodies: &[String]) -> Result<()> {
        for group in bodies.chunks(GROUP) {
            let mut head = self.head.clone();
            let mut lines = Vec::new();
            let mut query = sqlx::query(insert_statement(group.len()));
            for body in group {
                head.seq =
                    head.seq.checked_add(1).ok_or_else(|| Error::Corrupt("it has no row numbers left".into()))?;
                head.hash = self.identity.hash.link(head.hash.as_bytes(), head.seq, body.as_bytes());
                query = query.bind(head.seq).bind(body);
                if head.seq - 1 == self.head.seq {
                    query = query.bind(head.seq);
                }
                query = query.bind(&head.hash);
                if self.mirror.is_some() {
                    Link { seq: head.seq, hash: head.hash.as_bytes(), body: body.as_bytes() }.write_line(&mut lines);
                }
            }
            // The first result comes after the commit. Waiting for the stream's end would cost another wake-up.
            let done = self.db.execute_many(query).try_next().await?;
            if done.is_none_or(|done| done.rows_affected() != group.len() as u64) {
                return Err(Error::Corrupt("it did not take the rows given to it".into()));
            }
            self.head = head;
            self.unmirrored.append(&mut lines);
        }
        Ok(())
    }

    fn flush_mirror(&mut self) {
        if let Some(mirror) = self.mirror.as_deref().filter(|_| !self.unmirrored.is_empty())
            && let Err(error) = { mirror }.write_all(&self.unmirrored)
        {
            tracing::error!("rows up to {} are in the ledger, but not in the --ledger file: {error}", self.head.seq);
        }
        self.unmirrored.clear();
    }

    /// The write-ahead log. Syncing it makes every commit so far durable, whichever process made it: rows leave the
    /// log only through a sync of the database. SQLite holds no lock on this file that closing it could drop.
    pub fn wal(&self) -> Result<File> {
        self.folder.open(WAL, File::options().read(true))
    }

    pub fn sync(&self) -> Result<()> {
        self.wal()?.sync_data().at(&self.path)
    }

    /// Sets how long to wait for another process's write lock.
    pub async fn set_patience(&mut self, patience: Duration) -> Result<()> {
        self.db.execute(AssertSqlSafe(format!("PRAGMA busy_timeout = {}", patience.as_millis()))).await?;
        Ok(())
    }

    /// Copies the log into the database, as far as readers allow, without making writers wait.
    pub async fn fold_wal(&mut self) -> Result<()> {
        self.db.execute("PRAGMA wal_checkpoint(PASSIVE)").await?;
        Ok(())
    }

    pub async fn hash_at(&mut self, seq: i64) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar("SELECT CAST(hash AS BLOB) FROM chain WHERE seq = ?").bind(seq);
        Ok(query.fetch_optional(&mut self.db).await?)
    }

    /// The rows of the event `name` after row `after`, newest first.
    pub async fn events(&mut self, name: &str, after: i64, limit: i64) -> Result<Vec<(i64, Vec<u8>)>> {
        let sql = format!(
            "SELECT seq, CAST(body AS BLOB) FROM chain INDEXED BY events
             WHERE {IS_EVENT} AND {EVENT_NAME} = ? AND seq > ? ORDER BY seq DESC LIMIT ?"
        );
        Ok(sqlx::query_as(AssertSqlSafe(sql)).bind(name).bind(after).bind(limit).fetch_all(&mut self.db).await?)
    }

    pub async fn last_event<T: serde::de::DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        Ok(self.events(name, 0, 1).await?.first().and_then(|(_, body)| row::detail(body, name)))
    }

    pub async fn close(self) {
        // The rows are in the log in any case, and the next connection finds them there.
        let _ = self.db.close().await;
    }
}

/// The first hash turns NULL, which the table refuses, if the chain has grown. A clash of row numbers would not be
/// enough: the rows that another process added may have been pruned since.
fn insert_statement(rows: usize) -> &'static str {
    static STATEMENTS: [OnceLock<String>; GROUP] = [const { OnceLock::new() }; GROUP];
    STATEMENTS[rows - 1].get_or_init(|| {
        let rest = ", (?, ?, ?)".repeat(rows - 1);
        format!("INSERT INTO chain VALUES (?, ?, iif((SELECT max(seq) FROM chain) < ?, ?, NULL)){rest}")
    })
}

/// Consecutive rows, fetched as one value: handing them over one by one would cost more than hashing them.
#[derive(Default)]
pub(crate) struct Chunk {
    packed: Vec<u8>,
    /// Where the next chunk starts, unless this is the last.
    pub next: Option<i64>,
}

impl Chunk {
    pub async fn read(db: &mut SqliteConnection, from: i64) -> Result<Self> {
        // A value that is not text would escape the filters, so such a row comes back without its hash.
        let query = sqlx::query_as(
            "SELECT max(seq), CAST(group_concat(iif(typeof(hash) = 'text' AND typeof(body) = 'text',
                        concat(seq, ' ', octet_length(hash), ' ', octet_length(body), ' ', hash, body),
                        concat(seq, ' 0 0 ')), '') AS BLOB)
             FROM (SELECT seq, hash, body FROM chain WHERE seq >= ? ORDER BY seq LIMIT 1024)",
        );
        let (last, packed): (Option<i64>, Option<Vec<u8>>) = query.bind(from).fetch_one(db).await?;
        if last.is_some_and(|last| last < from) {
            return Err(Error::out_of_order());
        }
        Ok(Self { packed: packed.unwrap_or_default(), next: last.and_then(|last| last.checked_add(1)) })
    }

    pub fn links(&self) -> impl Iterator<Item = Link<'_>> {
        fn number<T: std::str::FromStr>(rest: &mut &[u8]) -> Option<T> {
            let digits = rest.split_off(..=rest.iter().position(|byte| *byte == b' ')?)?;
            str::from_utf8(digits.trim_ascii_end()).ok()?.parse().ok()
        }
        let mut rest = self.packed.as_slice();
        std::iter::from_fn(move || {
            let (seq, hash, body): (i64, usize, usize) = (number(&mut rest)?, number(&mut rest)?, number(&mut rest)?);
            Some(Link { seq, hash: rest.split_off(..hash)?, body: rest.split_off(..body)? })
        })
    }
}
