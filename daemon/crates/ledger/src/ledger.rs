//! The ledger as a command uses it: opened directly, beside any instances that are running.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use crate::folder::Folder;
use crate::pins::Pins;
use crate::query::PAGE_LIMIT;
use crate::registry::{Registry, State};
use crate::store::{Chunk, Store};
use crate::tokens::{LEASE, TokenChange, Tokens};
use crate::{
    CallRecord, Checkpoint, Error, Filter, Format, LedgerConfig, Pin, PinChoice, PublicKey, Query, Record, Result,
    Token,
};

pub struct Ledger(Store);

impl Ledger {
    /// Opens the ledger to read it. This works on a full or read-only disk, and never makes one.
    pub async fn open(state_dir: &Path) -> Result<Self> {
        Store::read(&Folder::new(state_dir)).await.map(Self)
    }

    /// Opens the ledger to change tokens or pins, making it first if there is none.
    pub async fn open_to_write(state_dir: &Path, config: &LedgerConfig) -> Result<Self> {
        Store::write_or_create(&Folder::new(state_dir), config.hash, None).await.map(Self)
    }

    /// Lets SQLite tidy up its files, which dropping the ledger does not wait for.
    pub async fn close(self) {
        self.0.close().await;
    }

    pub fn public_key(&self) -> PublicKey {
        self.0.identity.public_key
    }

    pub async fn checkpoint(&mut self) -> Result<Checkpoint> {
        self.0.checkpoint().await
    }

    pub async fn list(&mut self, query: &Query) -> Result<Vec<Record>> {
        self.0.page(query).await
    }

    /// Hands over every record that matches, oldest first, in constant memory.
    /// If some rows cannot be read, it fails after handing over the rest.
    pub async fn scan(&mut self, filter: &Filter, mut each: impl FnMut(Record) -> Result<()>) -> Result<()> {
        let (last, mut unreadable) = (self.0.read_head().await?.seq, None);
        let readable = |record: Record| {
            if record.is_unreadable() {
                unreadable.get_or_insert(record.seq());
                return Ok(());
            }
            each(record)
        };
        self.0.scan(filter, 1..=last, readable).await?;
        let left_out = |seq| format!("row {seq} cannot be read and was left out; run `hearthgate ledger verify`");
        unreadable.map_or(Ok(()), |seq| Err(Error::Refused(left_out(seq))))
    }

    /// Hands over the query's page and then each batch of new records, until `each` fails.
    /// A call first shown as unfinished comes again once it has an outcome.
    pub async fn follow(&mut self, query: &Query, mut each: impl FnMut(&[Record]) -> Result<()>) -> Result<()> {
        let is_unfinished =
            |record: &Record| matches!(record, Record::Call(call) if call.outcome == CallRecord::UNFINISHED);
        let mut seen = self.0.read_head().await?.seq;
        let mut batch = self.list(&Query { before: Some(seen.saturating_add(1)), ..query.clone() }).await?;
        let mut unfinished = Vec::new();
        loop {
            each(&batch)?;
            unfinished.extend(batch.drain(..).filter(is_unfinished).map(|record| record.seq()));
            unfinished.drain(..unfinished.len().saturating_sub(PAGE_LIMIT));
            while self.0.head.seq == seen {
                tokio::time::sleep(Duration::from_millis(200)).await;
                self.0.read_head().await?;
            }
            batch = self.0.records(&query.filter, &unfinished).await?;
            batch.retain(|record| !is_unfinished(record));
            unfinished.retain(|seq| batch.iter().all(|record| record.seq() != *seq));
            let last = self.0.head.seq.min(seen.saturating_add(PAGE_LIMIT as i64));
            let collect = |record| {
                batch.push(record);
                Ok(())
            };
            self.0.scan(&query.filter, seen + 1..=last, collect).await?;
            seen = last;
        }
    }

    pub async fn export(&mut self, filter: &Filter, format: Format, out: &mut impl Write) -> Result<()> {
        out.write_all(format.header().as_bytes()).map_err(Error::Output)?;
        self.scan(filter, |record| format.write(&record, out).map_err(Error::Output)).await
    }

    /// Writes every row as stored, with its hash: the export that [`verify_export`](crate::verify_export) reads.
    pub async fn export_chain(&mut self, out: &mut impl Write) -> Result<()> {
        let mut snapshot = sqlx::Connection::begin(&mut self.0.db).await?;
        let (mut next, mut lines) = (Some(i64::MIN), Vec::new());
        while let Some(from) = next {
            let chunk = Chunk::read(&mut snapshot, from).await?;
            lines.clear();
            chunk.links().for_each(|link| link.write_line(&mut lines));
            out.write_all(&lines).map_err(Error::Output)?;
            next = chunk.next;
        }
        Ok(snapshot.rollback().await?)
    }

    pub async fn tokens(&mut self) -> Result<Vec<Token>> {
        Ok(Registry::<Tokens>::default().current(&mut self.0).await?.list())
    }

    /// Returns the secret, which is kept nowhere, and its record.
    pub async fn create_token(&mut self, agent: &str, expires: Option<Timestamp>) -> Result<(String, Token)> {
        let (secret, change) = TokenChange::create(agent, expires)?;
        self.change::<Tokens>(|_| Ok(vec![change.clone()])).await?;
        tokio::time::sleep(LEASE).await;
        Ok((secret, change.token))
    }

    /// Revokes a token by its id or its secret, or all of an agent's. Returns those that were not revoked before.
    pub async fn revoke_tokens(&mut self, which: &str) -> Result<Vec<Token>> {
        let now = Timestamp::now();
        self.change::<Tokens>(|tokens| tokens.revoke(which.trim(), now)).await?;
        tokio::time::sleep(LEASE).await;
        Ok(self.tokens().await?.into_iter().filter(|token| token.revoked == Some(now)).collect())
    }

    pub async fn pins(&mut self) -> Result<Vec<Pin>> {
        Ok(Registry::<Pins>::default().current(&mut self.0).await?.list(None))
    }

    pub async fn accept_pins(&mut self, choices: &[PinChoice], by: &str) -> Result<()> {
        self.change::<Pins>(|pins| pins.accept(choices, by)).await
    }

    /// Deletes the rows older than `cutoff`, as the service does when a retention is set.
    pub async fn prune(&mut self, cutoff: Timestamp) -> Result<()> {
        while self.0.prune_step(cutoff).await? {}
        self.checkpoint().await.map(drop)
    }

    async fn change<S: State>(&mut self, decide: impl Fn(&S) -> Result<Vec<S::Change>>) -> Result<()> {
        Registry::default().change(&mut self.0, decide).await?;
        self.0.sync()?;
        // A ledger that cannot be signed must not keep the owner from revoking a token.
        if let Err(error) = self.checkpoint().await {
            tracing::warn!("{error}");
        }
        Ok(())
    }
}
