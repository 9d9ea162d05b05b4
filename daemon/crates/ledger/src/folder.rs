//! The state folder: its files, who owns them, and the lock that instances share.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ed25519_dalek::SigningKey;
use nix::fcntl::OFlag;

use crate::error::{At, random};
use crate::{Checkpoint, Error, Result};

pub(crate) const DATABASE: &str = "ledger.db";
pub(crate) const CHECKPOINT: &str = "ledger.checkpoint";
const KEY: &str = "ledger.key";
const KEY_PREFIX: &str = "hearthgate-signing-key-1:";

/// How long to wait for another process that holds the folder or the database.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub(crate) struct Folder(PathBuf);

impl Folder {
    pub fn new(path: &Path) -> Self {
        // SQLite would read a relative path that starts with "file:" as a URI.
        Self(std::path::absolute(path).unwrap_or_else(|_| path.into()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Makes the folder, or closes an empty one to other users. One that holds other things keeps its mode.
    pub fn make(&self) -> Result<()> {
        const STICKY: u32 = 0o1000;
        if !self.0.is_dir() {
            return DirBuilder::new().recursive(true).mode(0o700).create(&self.0).at(&self.0);
        }
        let mode = fs::metadata(&self.0).at(&self.0)?.mode();
        if mode & 0o077 != 0 && mode & STICKY == 0 && fs::read_dir(&self.0).at(&self.0)?.next().is_none() {
            // Its files are private in any case, and the folder may be somebody else's.
            let _ = File::open(&self.0).and_then(|folder| folder.set_permissions(Permissions::from_mode(mode & 0o700)));
        }
        Ok(())
    }

    /// Keeps other instances from making files here until the result is dropped.
    pub async fn lock(&self) -> Result<File> {
        let folder = File::open(&self.0).at(&self.0)?;
        let started = Instant::now();
        loop {
            match folder.try_lock() {
                Ok(()) => return Ok(folder),
                Err(TryLockError::WouldBlock) if started.elapsed() < PATIENCE => {
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                Err(error) => return Err(io::Error::from(error)).at(&self.0),
            }
        }
    }

    /// Root may run a command here, and must not follow a link that the folder's owner planted.
    pub fn open(&self, name: &str, options: &mut OpenOptions) -> Result<File> {
        let path = self.file(name);
        options.mode(0o600).custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits()).open(&path).at(&path)
    }

    /// An empty private file, which belongs to the folder's owner even when root makes it.
    pub fn create(&self, name: &str) -> Result<File> {
        self.remove(name)?;
        let file = self.open(name, File::options().write(true).create_new(true))?;
        let folder = fs::metadata(&self.0).at(&self.0)?;
        if folder.uid() != 0 && file.metadata().at(&self.0)?.uid() == 0 {
            std::os::unix::fs::fchown(&file, Some(folder.uid()), Some(folder.gid())).at(&self.file(name))?;
        }
        Ok(file)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        match fs::remove_file(self.file(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.at(&self.file(name)),
        }
    }

    pub fn read(&self, name: &str) -> Result<Option<String>> {
        match self.open(name, File::options().read(true)) {
            Ok(file) => io::read_to_string(file).at(&self.file(name)).map(Some),
            Err(Error::File { cause, .. }) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Replaces a file whole or not at all. The caller holds the lock.
    fn replace(&self, name: &str, text: &str) -> Result<()> {
        let (draft, path) = (format!("{name}.new"), self.file(name));
        let mut file = self.create(&draft)?;
        let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_data());
        written.and_then(|()| fs::rename(self.file(&draft), &path)).at(&path).inspect_err(|_| {
            let _ = self.remove(&draft);
        })
    }

    pub fn signing_key(&self) -> Result<Option<SigningKey>> {
        let Some(text) = self.read(KEY)? else { return Ok(None) };
        let seed = text.trim().strip_prefix(KEY_PREFIX).and_then(|digits| hex::FromHex::from_hex(digits).ok());
        let seed = seed.ok_or_else(|| Error::Refused(format!("{} is not a signing key", self.file(KEY).display())))?;
        Ok(Some(SigningKey::from_bytes(&seed)))
    }

    pub fn signing_key_or_new(&self) -> Result<SigningKey> {
        if let Some(key) = self.signing_key()? {
            return Ok(key);
        }
        let seed = random()?;
        self.replace(KEY, &format!("{KEY_PREFIX}{}\n", hex::encode(seed)))?;
        Ok(SigningKey::from_bytes(&seed))
    }

    pub fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        let damaged = |error| Error::Refused(format!("{} is damaged: {error}", self.file(CHECKPOINT).display()));
        self.read(CHECKPOINT)?.map(|text| serde_json::from_str(&text).map_err(damaged)).transpose()
    }

    pub fn save_checkpoint(&self, checkpoint: &Checkpoint) -> Result<()> {
        self.replace(CHECKPOINT, &format!("{checkpoint}\n"))
    }
}

/// Runs file work that may wait for the disk away from the thread that answers calls.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Refused(error.to_string()))?
}
