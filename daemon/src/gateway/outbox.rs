//! Core's line to the ledger role. Rows are kept until they are known to have arrived, and a ledger role that died is
//! followed by one that gets them again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hearthgate_ledger::{Durability, Entry, Event, Request, Response};
use parking_lot::Mutex;

use crate::channel::Caller;
use crate::ipc::Link;

/// Past this many unconfirmed rows, the oldest is no longer kept.
const MAX_KEPT: usize = 4096;
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Outbox {
    link: Link<Request>,
    sent: Mutex<Sent>,
}

/// A row that is not known to be in the ledger.
pub struct Unconfirmed {
    pub reason: String,
    /// The ledger role died, so the next gets the row. Otherwise it was refused, and will never be there.
    pub is_kept: bool,
}

#[derive(Default)]
struct Sent {
    /// The channel that has had all of `rows` and `will`.
    channel: Option<Caller<Request>>,
    /// Numbered in the order of sending, which is that of the chain: the answer to one confirms all before it.
    rows: VecDeque<(u64, Request)>,
    count: u64,
    will: Vec<Event>,
}

impl Sent {
    fn open(&self) -> Option<&Caller<Request>> {
        self.channel.as_ref().filter(|channel| !channel.is_closed())
    }

    fn keep(&mut self, row: Request) -> u64 {
        if self.rows.len() == MAX_KEPT {
            self.rows.pop_front();
        }
        self.count += 1;
        self.rows.push_back((self.count, row));
        self.count
    }
}

impl Outbox {
    pub async fn connect(&self) -> Result<Caller<Request>, String> {
        let channel = self.link.connect().await?;
        let mut sent = self.sent.lock();
        if sent.open().is_none() {
            for (_, row) in &sent.rows {
                if let Request::Append { entry, .. } = row {
                    let _ = channel.tell(&Request::Restore(entry.clone()));
                }
            }
            let _ = channel.tell(&Request::Will(sent.will.clone()));
            sent.channel = Some(channel.clone());
        }
        Ok(channel)
    }

    /// For what is not to be sent again.
    pub async fn ask(&self, request: &Request) -> Result<Response, String> {
        self.link.watch(self.connect().await?.call(request)).await
    }

    /// Sends an `Append` now, on the channel that [`Self::connect`] has just given.
    pub fn append<'a>(
        &'a self,
        channel: &Caller<Request>,
        row: Request,
    ) -> impl Future<Output = Result<Response, Unconfirmed>> + use<'a> {
        let (reply, channel) = (channel.call(&row), channel.clone());
        let number = self.sent.lock().keep(row);
        async move {
            let response = self.link.watch(reply).await;
            let mut sent = self.sent.lock();
            let response = response.map_err(|reason| {
                let is_kept = channel.is_closed();
                sent.rows.retain(|(other, _)| is_kept || *other != number);
                Unconfirmed { reason, is_kept }
            })?;
            while sent.rows.pop_front_if(|(earlier, _)| *earlier <= number).is_some() {}
            Ok(response)
        }
    }

    /// For a row that nobody waits for.
    pub fn append_lazily(self: &Arc<Self>, entry: Entry) {
        let row = Request::Append { entry, durability: Durability::Lazy, may_spool: true };
        let mut sent = self.sent.lock();
        if sent.open().is_none_or(|channel| channel.tell(&row).is_err()) {
            let outbox = self.clone();
            tokio::spawn(async move { outbox.connect().await });
        }
        sent.keep(row);
    }

    /// Sets what is recorded if this core ends, however it does.
    pub fn bequeath(&self, will: Vec<Event>) {
        let mut sent = self.sent.lock();
        let _ = sent.open().map(|channel| channel.tell(&Request::Will(will.clone())));
        sent.will = will;
    }

    /// Carries out the will, and waits until the ledger role has taken every row.
    pub async fn flush(self: &Arc<Self>) {
        let will = std::mem::take(&mut self.sent.lock().will);
        self.bequeath(Vec::new());
        will.into_iter().for_each(|event| self.append_lazily(Entry::Event(Event::now(event.kind, event.detail))));
        if self.sent.lock().count > 0 {
            let _ = tokio::time::timeout(FLUSH_PATIENCE, self.ask(&Request::Status)).await;
        }
    }
}
