//! Reading a client's file, and replacing it so that a crash, a second writer or a full disk loses nothing.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown, lchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use xattr::FileExt;

use crate::Error;

/// Claude Code keeps its history in the same file, which can reach tens of megabytes.
const MAX_BYTES: u64 = 128 << 20;
/// The kernel's own limit.
const MAX_LINKS: usize = 40;

pub struct ConfigFile {
    pub path: PathBuf,
    /// Empty if there is no file yet.
    pub text: String,
    /// Where symlinks lead.
    real: PathBuf,
    found: Option<Metadata>,
}

impl ConfigFile {
    /// `path` is absolute.
    pub fn read(path: PathBuf) -> Result<Self, Error> {
        let found = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            other => Some(other?),
        };
        let bytes = match &found {
            None => Vec::new(),
            Some(file) if !file.is_file() => return Err(Error::Refused("it is not a file".into())),
            Some(file) if file.len() > MAX_BYTES => {
                return Err(Error::Refused(format!("it is larger than the limit of {} MiB", MAX_BYTES >> 20)));
            }
            Some(_) => fs::read(&path)?,
        };
        let text = String::from_utf8(bytes).map_err(|error| {
            Error::at(error.as_bytes(), error.utf8_error().valid_up_to(), "this is not UTF-8; save the file as UTF-8")
        })?;
        let target = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
        let real = std::iter::successors(Some(path.clone()), target).take(MAX_LINKS).last().unwrap_or_default();
        Ok(Self { path, text, real, found })
    }

    /// Whether a token may go in. A symlinked file may not have one, since it is usually kept in a repository.
    pub fn is_private(&self) -> bool {
        self.real == self.path && self.found.as_ref().is_none_or(|file| file.mode() & 0o077 == 0)
    }

    /// Returns the backup, if there was a file to back up.
    pub fn replace(&self, text: &str) -> Result<Option<PathBuf>, Error> {
        if self.found.as_ref().is_some_and(|file| file.mode() & 0o200 == 0) {
            return Err(Error::Refused("it is read-only; make it writable, or make the change by hand".into()));
        }
        let folder = make_folder_for(&self.real)?;
        let owner = self.found.clone().map_or_else(|| folder.metadata(), Ok)?;
        let new = staged(&self.real, text)?;
        match &self.found {
            Some(old) => self.copy_access(old, new.as_file())?,
            None => hand_over(new.path(), &owner),
        }
        // The lock keeps out another Hearthgate. A client takes no lock, so its write is looked for as late as can be.
        let _ = folder.lock();
        let backup = self.found.as_ref().map(|_| self.back_up(&owner)).transpose()?;
        let replaced = match fs::read(&self.real) {
            Ok(now) if now != self.text.as_bytes() => {
                Err(Error::Refused("another program changed it meanwhile; run the command again".into()))
            }
            Err(error) if self.found.is_some() => Err(error.into()),
            _ => new.persist(&self.real).map_err(|failure| failure.error.into()),
        };
        if let (Err(_), Some(backup)) = (&replaced, &backup) {
            let _ = fs::remove_file(backup);
        }
        replaced?;
        let _ = folder.sync_all();
        Ok(backup)
    }

    /// Owner, mode, and extended attributes, which hold access lists and security labels.
    fn copy_access(&self, old: &Metadata, new: &File) -> io::Result<()> {
        fchown(new, Some(old.uid()), Some(old.gid()))?;
        // One that the folder handed down would open the file to more people.
        let _ = new.remove_xattr("system.posix_acl_access");
        for name in xattr::list(&self.real).into_iter().flatten() {
            let copied = xattr::get(&self.real, &name)?.map_or(Ok(()), |value| new.set_xattr(&name, &value));
            if name == "system.posix_acl_access" {
                copied?;
            }
        }
        new.set_permissions(Permissions::from_mode(old.mode() & 0o7777))
    }

    /// Beside the name that the client uses, for the owner alone, under the first number that is free.
    fn back_up(&self, owner: &Metadata) -> io::Result<PathBuf> {
        let mut copy = staged(&self.path, &self.text)?;
        hand_over(copy.path(), owner);
        let mut number = 0_u64;
        loop {
            number += 1;
            let backup = self.path.with_added_extension(format!("hearthgate-{number}.bak"));
            match copy.persist_noclobber(&backup) {
                Ok(_) => return Ok(backup),
                Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => copy = failure.file,
                Err(failure) => return Err(failure.error),
            }
        }
    }
}

/// Stores `secret` for the folder's owner alone.
pub fn write_secret(path: &Path, secret: &str) -> io::Result<()> {
    let folder = make_folder_for(path)?;
    let new = staged(path, &format!("{secret}\n"))?;
    hand_over(new.path(), &folder.metadata()?);
    new.persist(path)?;
    Ok(())
}

/// A file beside `path` with mode 0600 and `text` on the disk, which vanishes unless it is given a name.
fn staged(path: &Path, text: &str) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix(".hearthgate-").tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn make_folder_for(file: &Path) -> io::Result<File> {
    let folder = file.parent().unwrap_or(file);
    if !folder.is_dir() {
        let outer = make_folder_for(folder)?;
        fs::DirBuilder::new().mode(0o700).recursive(true).create(folder)?;
        hand_over(folder, &outer.metadata()?);
    }
    File::open(folder)
}

/// What root makes in a user's home, under `sudo`, must be that user's. Nobody else can give a file away.
fn hand_over(path: &Path, like: &Metadata) {
    let _ = lchown(path, Some(like.uid()), Some(like.gid()));
}
