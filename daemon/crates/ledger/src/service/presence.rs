//! A locked file for each running instance. One that nobody holds is what an unclean stop leaves behind.

use std::fs::{self, File};

use serde_json::json;

use crate::error::At;
use crate::store::Store;
use crate::{Result, row};

const PREFIX: &str = "ledger.running.";

pub(super) struct Presence {
    name: String,
    lock: File,
}

impl Presence {
    /// Marks this instance as running, and records the unclean stop of each that no longer is.
    pub async fn enter(store: &mut Store, instance: &str) -> Result<Self> {
        let folder = store.folder.clone();
        // Held so that no other instance finds the file before it is locked, or reports the same stop.
        let _lock = folder.lock().await?;
        for entry in fs::read_dir(folder.path()).at(folder.path())? {
            let name = entry.at(folder.path())?.file_name().to_string_lossy().into_owned();
            let Some(other) = name.strip_prefix(PREFIX) else { continue };
            // An instance that stops cleanly removes its file before it lets go of it.
            let is_stale = |file: File| file.try_lock().is_ok() && folder.file(&name).exists();
            if folder.open(&name, File::options().read(true)).is_ok_and(is_stale) {
                if other != instance {
                    store.append(&[row::event("unclean_stop", json!({ "instance": other }))]).await?;
                }
                folder.remove(&name)?;
            }
        }
        let name = format!("{PREFIX}{instance}");
        let lock = folder.create(&name)?;
        lock.lock().at(folder.path())?;
        Ok(Self { name, lock })
    }

    pub fn leave(self, folder: &crate::folder::Folder) {
        // On a read-only disk the file stays, and the next start reports a stop that was not recorded.
        let _ = folder.remove(&self.name);
        drop(self.lock);
    }
}
