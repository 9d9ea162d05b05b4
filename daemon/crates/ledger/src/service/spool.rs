//! Where rows wait while the ledger cannot be written: a file in the runtime folder, or failing that, memory.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::At;
use crate::folder::Folder;
use crate::pins::Pins;
use crate::registry::State;
use crate::store::Store;
use crate::tokens::Tokens;
use crate::{Error, HashAlgorithm, Result, row};

/// The runtime folder is memory too. This is room for about 30,000 calls.
const LIMIT: usize = 16 << 20;

/// The event that comes before spooled rows. It lets a second attempt, after a crash, skip what the first chained in.
#[derive(Serialize, Deserialize)]
struct Drained {
    rows: usize,
    bytes: usize,
    sha256: String,
}

pub(super) struct Spool {
    folder: Folder,
    name: String,
    /// Lines that the runtime folder had no room for either.
    held: String,
}

impl Spool {
    pub fn new(runtime_dir: &Path, state: &Folder) -> Self {
        // One runtime folder may serve several state folders.
        let path = state.path().components().collect::<std::path::PathBuf>();
        let tag = HashAlgorithm::Sha256.hex(&[path.as_os_str().as_bytes()]);
        Self { folder: Folder::new(runtime_dir), name: format!("spool-1-{}.jsonl", &tag[..16]), held: String::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && !self.folder.file(&self.name).exists()
    }

    pub fn rows(&self) -> usize {
        self.folder.read(&self.name).ok().flatten().unwrap_or_default().lines().count() + self.held.lines().count()
    }

    /// Whether this row waits in the file, where an earlier ledger role may have put it.
    pub fn has(&self, body: &str) -> bool {
        let mut lines = Vec::new();
        let _ = self.folder.open(&self.name, File::options().read(true)).map(|mut file| file.read_to_end(&mut lines));
        String::from_utf8_lossy(&lines).contains(&row::spooled(body))
    }

    pub async fn add(&mut self, body: &str) -> Result<()> {
        let line = format!("{}\n", row::spooled(body));
        if !self.held.is_empty() || self.write(&line).await.is_err() {
            if self.held.len() + line.len() > LIMIT {
                return Err(Error::Refused("the spool is full too".into()));
            }
            self.held.push_str(&line);
        }
        tracing::warn!(target: "hearthgate::spool", "spooled ledger row {}", crate::printable(body));
        Ok(())
    }

    async fn write(&self, line: &str) -> Result<()> {
        self.folder.make()?;
        let _lock = self.folder.lock().await?;
        let path = self.folder.file(&self.name);
        let mut file = self.folder.open(&self.name, File::options().read(true).append(true).create(true))?;
        let length = file.metadata().at(&path)?.len();
        if length > LIMIT as u64 {
            return Err(Error::Refused("the spool is full".into()));
        }
        // A write that ran out of room left half a line, which must not swallow this one.
        let mut last = [b'\n'];
        if length > 0 {
            file.read_exact_at(&mut last, length - 1).at(&path)?;
        }
        let separator = if last == [b'\n'] { "" } else { "\n" };
        file.write_all(format!("{separator}{line}").as_bytes()).at(&path)
    }

    /// Chains in what waits, this instance's and any other's, and empties the spool once that is synced.
    pub async fn drain(&mut self, store: &mut Store) -> Result<()> {
        let path = self.folder.file(&self.name);
        if path.exists() {
            let _lock = self.folder.lock().await?;
            if path.exists() {
                let mut lines = Vec::new();
                self.folder.open(&self.name, File::options().read(true))?.read_to_end(&mut lines).at(&path)?;
                chain_in(store, &lines).await?;
                self.folder.remove(&self.name)?;
            }
        }
        if !self.held.is_empty() {
            chain_in(store, self.held.as_bytes()).await?;
            self.held = String::new();
        }
        Ok(())
    }
}

async fn chain_in(store: &mut Store, lines: &[u8]) -> Result<()> {
    let sha256 = |bytes| HashAlgorithm::Sha256.hex(&[bytes]);
    let earlier = store.last_event::<Drained>(row::SPOOL).await?;
    let done =
        earlier.filter(|earlier| lines.get(..earlier.bytes).is_some_and(|start| sha256(start) == earlier.sha256));
    let fresh = String::from_utf8_lossy(&lines[done.map_or(0, |done| done.bytes)..]);
    let is_whole = |line: &&str| line.ends_with('}') && serde_json::from_str::<serde::de::IgnoredAny>(line).is_ok();
    // The runtime folder is not trusted with tokens or pins. The ledger never spools these.
    let reserved = [row::CREATED, row::PRUNED, row::SPOOL, Tokens::EVENT, Pins::EVENT].map(str::as_bytes);
    let is_plain = |line: &&str| row::event_name(line.as_bytes()).is_none_or(|name| !reserved.contains(&name));
    let mut rows: Vec<String> = fresh.lines().filter(is_whole).filter(is_plain).map(Into::into).collect();
    if !rows.is_empty() {
        rows.insert(0, row::event(row::SPOOL, Drained { rows: rows.len(), bytes: lines.len(), sha256: sha256(lines) }));
        store.append(&rows).await?;
    }
    store.sync()
}
