//! Retention: deleting the oldest rows, and leaving a signed record of where they ended.

use jiff::Timestamp;

use crate::chain::Head;
use crate::checkpoint::Claim;
use crate::pins::Pins;
use crate::registry::{self, Registry, State};
use crate::store::{Chunk, Store};
use crate::tokens::Tokens;
use crate::{Checkpoint, Error, Result, row};

/// The most rows deleted in one transaction, which other writers have to wait for.
const STEP: usize = 8192;

/// The oldest rows, found sound and old enough.
struct Prefix {
    start: i64,
    end: Head,
    has_tokens: bool,
    has_pins: bool,
    /// More rows may be due.
    is_full: bool,
}

impl Store {
    /// Prunes some of the rows older than `cutoff`, and says whether more may be left. Row 1 always stays.
    pub async fn prune_step(&mut self, cutoff: Timestamp) -> Result<bool> {
        let Some(prefix) = self.old_prefix(cutoff).await? else { return Ok(false) };
        self.check_anchor().await?;
        let claim = Claim::Pruned { first_hash: &self.first_hash().await? };
        let record = Checkpoint::sign(&self.identity, prefix.end.clone(), claim, &self.signing_key()?);
        let before = self.begin().await?;
        let work = async {
            // Another instance may have pruned since the prefix was read.
            if self.pruned_head().await?.seq != prefix.start {
                return Ok(());
            }
            let mut rows = vec![row::event(row::PRUNED, &record)];
            if prefix.has_tokens {
                rows.extend(self.restated::<Tokens>().await?);
            }
            if prefix.has_pins {
                rows.extend(self.restated::<Pins>().await?);
            }
            self.insert(&rows).await?;
            sqlx::query("PRAGMA secure_delete = ON; DELETE FROM chain WHERE seq BETWEEN 2 AND ?")
                .bind(record.size)
                .execute(&mut self.db)
                .await?;
            Ok(())
        };
        let done = work.await;
        self.end(before, done).await?;
        self.sync()?;
        Ok(prefix.is_full)
    }

    async fn restated<S: State>(&mut self) -> Result<Vec<String>> {
        Ok(registry::rows::<S>(&Registry::<S>::default().current(self).await?.restate()))
    }

    /// The row that the oldest prunable row is chained to.
    async fn pruned_head(&mut self) -> Result<Head> {
        Ok(match self.pruned().await? {
            Some(pruned) => Head { seq: pruned.size, hash: pruned.head },
            None => Head { seq: 1, hash: String::from_utf8_lossy(&self.first_hash().await?).into() },
        })
    }

    /// Checks the chain on the way, or pruning would wipe out the evidence of an edit.
    async fn old_prefix(&mut self, cutoff: Timestamp) -> Result<Option<Prefix>> {
        let cutoff = row::time_text(cutoff);
        let end = self.pruned_head().await?;
        let mut prefix = Prefix { start: end.seq, end, has_tokens: false, has_pins: false, is_full: false };
        let (mut next, mut count) = (Some(2), 0);
        'rows: while let Some(from) = next {
            let chunk = Chunk::read(&mut self.db, from).await?;
            for link in chunk.links() {
                let hash = self.identity.hash.link(prefix.end.hash.as_bytes(), prefix.end.seq + 1, link.body);
                if hash.as_bytes() != link.hash {
                    if self.pruned_head().await?.seq != prefix.start {
                        return Ok(None);
                    }
                    return Err(Error::Refused(format!(
                        "row {} was altered, so nothing is pruned",
                        prefix.end.seq + 1
                    )));
                }
                prefix.is_full = count == STEP;
                if prefix.is_full || row::time_of(link.body).is_none_or(|time| time >= cutoff.as_bytes()) {
                    break 'rows;
                }
                prefix.end = Head { seq: link.seq, hash };
                prefix.has_tokens |= row::event_name(link.body) == Some(Tokens::EVENT.as_bytes());
                prefix.has_pins |= row::event_name(link.body) == Some(Pins::EVENT.as_bytes());
                count += 1;
            }
            next = chunk.next;
        }
        Ok((count > 0).then_some(prefix))
    }
}
