//! Finding records. The indexes only suggest rows: what is shown, and whether it matches, comes from the body.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;

use crate::schema::{BLOCK_BITS, IS_DECISION, IS_OUTCOME, IS_RECORD, OUTCOME_CALL, TIME, TOPIC};
use crate::store::Store;
use crate::{Error, Record, Result, Verdict, row};

/// The most records fetched at once.
pub(crate) const PAGE_LIMIT: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub agent: Option<String>,
    /// A name, in which `*` stands for any text and `?` for one character.
    pub tool: Option<String>,
    pub verdict: Option<Verdict>,
    /// From this time on.
    pub since: Option<Timestamp>,
    /// Before this time.
    pub until: Option<Timestamp>,
    /// Events as well as calls. No event has an agent, a tool or a verdict.
    pub events: bool,
}

/// The last `limit` records that match, oldest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Query {
    pub filter: Filter,
    /// Only rows after this one: what is new since the last look.
    pub after: Option<i64>,
    /// Only rows before this one: the page before.
    pub before: Option<i64>,
    /// The service gives at most 1,000.
    pub limit: usize,
}

impl Filter {
    fn has_topic(&self) -> bool {
        self.agent.is_some() || self.tool.is_some() || self.verdict.is_some()
    }

    fn has_time(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|since| since <= time) && self.until.is_none_or(|until| time < until)
    }

    /// An SQL condition on a topic, with the parameters that [`Store::numbers`] binds.
    fn topic_condition(topic: &str) -> String {
        let json = format!("('{{' || {topic} || '}}')");
        format!(
            "iif(json_valid({json}), (?4 IS NULL OR {json} ->> 'agent' = ?4)
                 AND (?5 IS NULL OR {json} ->> 'tool' GLOB ?5) AND (?6 IS NULL OR {json} ->> 'verdict' = ?6), 1)"
        )
    }

    fn row_condition(&self) -> String {
        match (self.has_topic(), self.events) {
            (true, _) => format!("{IS_DECISION} AND {}", Self::topic_condition(TOPIC)),
            (false, true) => IS_RECORD.into(),
            (false, false) => format!("{IS_RECORD} AND substr(body, 47, 1) <> 'e'"),
        }
    }
}

impl Store {
    pub async fn page(&mut self, query: &Query) -> Result<Vec<Record>> {
        let filter = &query.filter;
        let first = query.after.unwrap_or(0).saturating_add(1);
        let last = self.read_head().await?.seq.min(query.before.unwrap_or(i64::MAX).saturating_sub(1));
        let mut rows = self.narrow(filter, first..=last).await?;
        let is_wide = rows.end().saturating_sub(*rows.start()) > 2 * PAGE_LIMIT as i64;
        let sql = if filter.has_topic() && is_wide { latest_by_topic() } else { in_order(filter, "DESC") };
        let mut found = Vec::new();
        let mut batch = query.limit.min(PAGE_LIMIT);
        while found.len() < query.limit && !rows.is_empty() {
            let numbers = self.numbers(&sql, filter, &rows, batch).await?;
            found.extend(self.records(filter, &numbers).await?.into_iter().rev());
            let Some(oldest) = numbers.last().filter(|_| numbers.len() == batch) else { break };
            rows = *rows.start()..=oldest - 1;
            batch = PAGE_LIMIT;
        }
        found.truncate(query.limit);
        found.reverse();
        Ok(found)
    }

    /// Hands over every record that matches among `rows`, oldest first, in constant memory.
    pub async fn scan(
        &mut self,
        filter: &Filter,
        rows: RangeInclusive<i64>,
        mut each: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let mut rows = self.narrow(filter, rows).await?;
        let sql = in_order(filter, "ASC");
        loop {
            let numbers = self.numbers(&sql, filter, &rows, PAGE_LIMIT).await?;
            self.records(filter, &numbers).await?.into_iter().try_for_each(&mut each)?;
            let Some(newest) = numbers.last().filter(|newest| *newest < rows.end()) else { return Ok(()) };
            rows = newest + 1..=*rows.end();
        }
    }

    /// Shrinks `rows` to the first and the last one within the filter's times, with one probe for each block.
    async fn narrow(&mut self, filter: &Filter, rows: RangeInclusive<i64>) -> Result<RangeInclusive<i64>> {
        if filter.since.is_none() && filter.until.is_none() {
            return Ok(rows);
        }
        let within = format!(
            "FROM chain INDEXED BY times WHERE {IS_RECORD} AND seq >> {BLOCK_BITS} = block AND {TIME} BETWEEN ?3 AND ?4"
        );
        let edge = |start: &str, pick: &str, beyond: &str| {
            format!(
                "(WITH RECURSIVE blocks (block) AS (
                      SELECT {start} >> {BLOCK_BITS} UNION ALL
                      SELECT (SELECT {pick}(seq) FROM chain WHERE seq {beyond}) >> {BLOCK_BITS} FROM blocks
                      WHERE block BETWEEN ?1 >> {BLOCK_BITS} AND ?2 >> {BLOCK_BITS} AND NOT EXISTS (SELECT 1 {within}))
                  SELECT (SELECT {pick}(+seq) {within}) FROM blocks WHERE EXISTS (SELECT 1 {within}))"
            )
        };
        let first = edge("?1", "min", &format!("> (block << {BLOCK_BITS}) + {}", (1 << BLOCK_BITS) - 1));
        let last = edge("?2", "max", &format!("< block << {BLOCK_BITS}"));
        let found: (Option<i64>, Option<i64>) = sqlx::query_as(AssertSqlSafe(format!("SELECT {first}, {last}")))
            .bind(rows.start())
            .bind(rows.end())
            .bind(row::time_text(filter.since.unwrap_or(Timestamp::MIN)))
            .bind(row::time_text(filter.until.map_or(Timestamp::MAX, just_before)))
            .fetch_one(&mut self.db)
            .await?;
        Ok(found.0.unwrap_or(i64::MAX).max(*rows.start())..=found.1.unwrap_or(0).min(*rows.end()))
    }

    async fn numbers(
        &mut self,
        sql: &str,
        filter: &Filter,
        rows: &RangeInclusive<i64>,
        limit: usize,
    ) -> Result<Vec<i64>> {
        let list: String = sqlx::query_scalar(AssertSqlSafe(format!("SELECT json_group_array(seq) FROM ({sql})")))
            .bind(rows.start())
            .bind(rows.end())
            .bind(limit as i64)
            .bind(&filter.agent)
            .bind(filter.tool.as_ref().map(|tool| tool.replace('[', "[[]")))
            .bind(filter.verdict.map(Verdict::as_str))
            .fetch_one(&mut self.db)
            .await?;
        let numbers: Vec<i64> = serde_json::from_str(&list)?;
        if numbers.iter().all(|number| rows.contains(number)) { Ok(numbers) } else { Err(Error::out_of_order()) }
    }

    /// The records at these rows that are within the filter's times, oldest first.
    pub async fn records(&mut self, filter: &Filter, numbers: &[i64]) -> Result<Vec<Record>> {
        let sql = format!(
            "SELECT seq, CAST(body AS BLOB),
                    (SELECT CAST(body AS BLOB) FROM chain INDEXED BY outcomes
                     WHERE {IS_OUTCOME} AND {OUTCOME_CALL} = substr(own.body, instr(own.body, ',\"call\":') + 9, 16)
                     ORDER BY seq DESC LIMIT 1)
             FROM chain AS own WHERE seq IN (SELECT value FROM json_each(?)) ORDER BY seq"
        );
        let query = sqlx::query_as(AssertSqlSafe(sql)).bind(serde_json::to_string(numbers)?);
        let rows: Vec<(i64, Vec<u8>, Option<Vec<u8>>)> = query.fetch_all(&mut self.db).await?;
        let records = rows.iter().map(|(seq, body, outcome)| Record::read(*seq, body, outcome.as_deref()));
        Ok(records.filter(|record| record.is_unreadable() || filter.has_time(record.time())).collect())
    }
}

fn just_before(time: Timestamp) -> Timestamp {
    time.checked_sub(SignedDuration::from_nanos(1)).unwrap_or(time)
}

fn in_order(filter: &Filter, direction: &str) -> String {
    let condition = filter.row_condition();
    format!(
        "SELECT seq FROM chain NOT INDEXED WHERE seq BETWEEN ?1 AND ?2 AND {condition} ORDER BY seq {direction} LIMIT ?3"
    )
}

/// A topic is one agent, tool and verdict. This hops from topic to topic in the index and takes the latest rows of
/// those that match, so one index serves every mix of filters, however rare the match.
fn latest_by_topic() -> String {
    let decisions = format!("FROM chain INDEXED BY decisions WHERE {IS_DECISION}");
    let matches = Filter::topic_condition("topic");
    format!(
        "WITH RECURSIVE topics (topic) AS (
             SELECT '' UNION ALL
             SELECT (SELECT {TOPIC} {decisions} AND {TOPIC} > topic ORDER BY 1 LIMIT 1) FROM topics WHERE topic NOTNULL)
         SELECT value AS seq
         FROM topics, json_each((SELECT json_group_array(seq) FROM (
             SELECT seq {decisions} AND {TOPIC} = topic AND seq BETWEEN ?1 AND ?2 ORDER BY seq DESC LIMIT ?3)))
         WHERE topic > '' AND {matches} ORDER BY value DESC LIMIT ?3"
    )
}
