//! State that lives in the chain as events, so that it cannot change without a row: tokens and pins.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::Store;
use crate::{Error, Result, row};

/// What the events of one name add up to.
pub(crate) trait State: Default {
    const EVENT: &str;
    type Change: Serialize + DeserializeOwned;

    fn apply(&mut self, change: Self::Change);

    /// Changes that say all of it again, for when the rows that first said it are pruned.
    fn restate(&self) -> Vec<Self::Change>;
}

#[derive(Default)]
pub(crate) struct Registry<S> {
    state: S,
    log: String,
    seen: i64,
}

impl<S: State> Registry<S> {
    /// The state as of the last look.
    pub fn known(&self) -> &S {
        &self.state
    }

    /// The state as of now, with whatever other processes have changed. One indexed query.
    pub async fn current(&mut self, store: &mut Store) -> Result<&S> {
        if self.log != store.identity.log {
            *self = Self { log: store.identity.log.clone(), ..Self::default() };
        }
        for (seq, body) in store.events(S::EVENT, self.seen, i64::MAX).await?.into_iter().rev() {
            let change = row::detail(&body, S::EVENT);
            self.state.apply(change.ok_or_else(|| Error::Corrupt(format!("row {seq} cannot be read")))?);
            self.seen = seq;
        }
        Ok(&self.state)
    }

    /// Records the changes that `decide` makes of the state, with no other writer in between.
    pub async fn change(&mut self, store: &mut Store, decide: impl Fn(&S) -> Result<Vec<S::Change>>) -> Result<&S> {
        if decide(self.current(store).await?)?.is_empty() {
            return Ok(&self.state);
        }
        let before = store.begin().await?;
        let work = async {
            let changes = decide(self.current(store).await?)?;
            store.insert(&rows::<S>(&changes)).await
        };
        let inserted = work.await;
        store.end(before, inserted).await?;
        self.current(store).await
    }
}

pub(crate) fn rows<S: State>(changes: &[S::Change]) -> Vec<String> {
    changes.iter().map(|change| row::event(S::EVENT, change)).collect()
}
