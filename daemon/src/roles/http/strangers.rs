//! A connection is a stranger until it shows a credential. When there are too many the oldest makes way, so no flood
//! of them keeps a client with a token out.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;

use super::refusal::Refusal;

const MAX_STRANGERS: usize = 512;

/// By the order of their arrival.
#[derive(Default)]
pub struct Strangers(Mutex<BTreeMap<u64, (IpAddr, AbortHandle)>>);

/// Every request carries its connection.
pub struct Connection {
    number: u64,
    pub peer: IpAddr,
    strangers: &'static Strangers,
    share: OnceLock<OwnedSemaphorePermit>,
    _place: OwnedSemaphorePermit,
}

impl Connection {
    pub fn is_stranger(&self) -> bool {
        self.share.get().is_none()
    }

    /// Counts the connection among those of the credential that it has shown, if that has room.
    pub fn known_by(&self, share: &Arc<Semaphore>) -> Result<(), Refusal> {
        if self.is_stranger() {
            let permit = share.clone().try_acquire_owned();
            let _ = self.share.set(permit.map_err(|_| Refusal::busy("this credential has too many connections"))?);
            self.strangers.0.lock().remove(&self.number);
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.strangers.0.lock().remove(&self.number);
    }
}

impl Strangers {
    /// `attend` starts the task that serves the connection. `number` grows with each.
    pub fn admit(
        &'static self,
        number: u64,
        peer: IpAddr,
        place: OwnedSemaphorePermit,
        attend: impl FnOnce(Arc<Connection>) -> AbortHandle,
    ) {
        self.make_way();
        let task =
            attend(Arc::new(Connection { number, peer, strangers: self, share: OnceLock::new(), _place: place }));
        self.0.lock().insert(number, (peer, task));
    }

    /// Ends the oldest stranger from the address that has the most.
    fn make_way(&self) {
        let mut strangers = self.0.lock();
        if strangers.len() < MAX_STRANGERS {
            return;
        }
        let mut by_address = HashMap::new();
        for (number, (address, _)) in strangers.iter() {
            by_address.entry(*address).or_insert((0, std::cmp::Reverse(*number))).0 += 1;
        }
        let evicted = by_address.into_values().max().and_then(|(_, oldest)| strangers.remove(&oldest.0));
        drop(strangers);
        evicted.iter().for_each(|(_, task)| task.abort());
    }
}
