//! Signing checkpoints, and keeping the latest beside the database.

use ed25519_dalek::SigningKey;

use crate::checkpoint::Claim;
use crate::error::At;
use crate::folder::{CHECKPOINT, off_thread};
use crate::store::Store;
use crate::{Checkpoint, Error, PublicKey, Result, row};

impl Store {
    pub fn signing_key(&self) -> Result<SigningKey> {
        self.folder.signing_key()?.filter(|key| PublicKey::from(key) == self.identity.public_key).ok_or_else(|| {
            Error::Refused("ledger.key is missing or belongs to another ledger, so nothing can be signed".into())
        })
    }

    pub async fn first_hash(&mut self) -> Result<Vec<u8>> {
        Ok(self.hash_at(1).await?.unwrap_or_default())
    }

    /// The latest record of pruning, if it is truly ours.
    pub async fn pruned(&mut self) -> Result<Option<Checkpoint>> {
        let (record, first_hash) = (self.last_event::<Checkpoint>(row::PRUNED).await?, self.first_hash().await?);
        Ok(record.filter(|record| record.records_pruning(&self.identity, &first_hash)))
    }

    /// Fails if the chain lost what the saved checkpoint covers. Signing then would wipe out the evidence.
    pub async fn check_anchor(&mut self) -> Result<Option<Checkpoint>> {
        let Some(saved) = self.folder.checkpoint()? else { return Ok(None) };
        let holds = match self.hash_at(saved.size).await? {
            Some(hash) => hash == saved.head.as_bytes(),
            None => self.pruned().await?.is_some_and(|pruned| pruned.size >= saved.size),
        };
        if holds && saved.log == self.identity.log {
            return Ok(Some(saved));
        }
        Err(Error::Refused(format!(
            "the ledger no longer matches its last checkpoint, so no new one is signed; run `hearthgate ledger verify`, \
             and move {} away to accept the ledger as it is",
            self.folder.file(CHECKPOINT).display()
        )))
    }

    /// Syncs, signs the head, and writes the checkpoint to the log and the state folder.
    pub async fn checkpoint(&mut self) -> Result<Checkpoint> {
        let _lock = self.folder.lock().await?;
        self.check_anchor().await?;
        let checkpoint =
            Checkpoint::sign(&self.identity.clone(), self.read_head().await?, Claim::Head, &self.signing_key()?);
        let (wal, folder) = (self.wal(), self.folder.clone());
        off_thread(move || {
            // A checkpoint over rows that a power cut can still take would look like tampering afterwards.
            match wal {
                Err(Error::File { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound => {}
                wal => wal?.sync_data().at(folder.path())?,
            }
            tracing::info!(target: "hearthgate::checkpoint", "ledger checkpoint {checkpoint}");
            if let Err(error) = folder.save_checkpoint(&checkpoint) {
                tracing::warn!("the checkpoint was signed, but not saved: {error}");
            }
            Ok(checkpoint)
        })
        .await
    }
}
