//! What the service needs to know of the chain after a fault.

use jiff::{SignedDuration, Timestamp};
use sqlx::AssertSqlSafe;

use crate::schema::{BLOCK_BITS, IS_OUTCOME, IS_RECORD, OUTCOME_CALL, TIME};
use crate::store::Store;
use crate::{Entry, Result, row};

/// How long the clock must have been seen to run before retention goes by it.
const PROBATION: SignedDuration = SignedDuration::from_hours(24);

/// Whether `entry` is in the chain, be it by way of the spool.
pub(super) async fn has(store: &mut Store, entry: &Entry) -> Result<bool> {
    let body = row::encode(entry);
    let (key, candidates) = match entry {
        Entry::Outcome(outcome) => (outcome.call.to_string(), format!("{IS_OUTCOME} AND {OUTCOME_CALL} = ?1")),
        Entry::Decision(crate::Decision { time, .. }) | Entry::Event(crate::Event { time, .. }) => {
            let blocks = format!(
                "WITH RECURSIVE blocks (block) AS (
                     SELECT max(seq) >> {BLOCK_BITS} FROM chain UNION ALL SELECT block - 1 FROM blocks WHERE block > 0)
                 SELECT block FROM blocks"
            );
            (row::time_text(*time), format!("{IS_RECORD} AND seq >> {BLOCK_BITS} IN ({blocks}) AND {TIME} = ?1"))
        }
    };
    let sql = format!("SELECT EXISTS (SELECT 1 FROM chain WHERE {candidates} AND body IN (?2, ?3))");
    let query = sqlx::query_scalar(AssertSqlSafe(sql)).bind(key).bind(&body).bind(row::spooled(&body));
    Ok(query.fetch_one(&mut store.db).await?)
}

/// The time as far as the rows bear it out. A clock that was set years ahead makes every row look old, so the time
/// counts as no later than a day after the newest row that is a day old.
pub(super) async fn proven_now(store: &mut Store) -> Result<Timestamp> {
    let now = Timestamp::now();
    let sql = format!("SELECT max({TIME}) FROM chain INDEXED BY times WHERE {IS_RECORD} AND {TIME} <= ?");
    let query = sqlx::query_scalar(AssertSqlSafe(sql)).bind(row::time_text(now.checked_sub(PROBATION).unwrap_or(now)));
    let newest: Option<String> = query.fetch_one(&mut store.db).await?;
    Ok(newest.and_then(|time| time.parse::<Timestamp>().ok()?.checked_add(PROBATION).ok()).unwrap_or(now))
}
