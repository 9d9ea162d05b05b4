//! The JSON body of a row. The order of its first keys is part of the format: the indexes depend on it.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{Args, Decision, Entry, Outcome};

/// Events that the ledger writes itself and reads back.
pub(crate) const CREATED: &str = "created";
pub(crate) const PRUNED: &str = "pruned";
pub(crate) const SPOOL: &str = "spool";

const NAME_LIMIT: usize = 256;
const TEXT_LIMIT: usize = 2048;

/// Always 27 characters, so that times compare as text.
pub(crate) fn time_text(time: Timestamp) -> String {
    format!("{:.6}", time.max(Timestamp::UNIX_EPOCH))
}

pub(crate) fn time_of(body: &[u8]) -> Option<&[u8]> {
    body.get(9..36)
}

fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit { text.into() } else { format!("{}…", &text[..text.floor_char_boundary(limit)]).into() }
}

struct Body(Vec<u8>);

impl Body {
    fn new(time: Timestamp, kind: &str) -> Self {
        let mut text = Vec::with_capacity(512);
        for part in ["{\"time\":\"", &time_text(time), "\",\"kind\":\"", kind, "\""] {
            text.extend_from_slice(part.as_bytes());
        }
        Self(text)
    }

    fn with(mut self, key: &str, value: impl Serialize) -> Self {
        for part in [",\"", key, "\":"] {
            self.0.extend_from_slice(part.as_bytes());
        }
        // Writing our own types to memory cannot fail.
        let _ = serde_json::to_writer(&mut self.0, &value);
        self
    }

    fn with_some(self, key: &str, value: Option<impl Serialize>) -> Self {
        match value {
            Some(value) => self.with(key, value),
            None => self,
        }
    }

    fn finish(mut self) -> String {
        // Raw JSON may break lines between its tokens, and a row must stay on one.
        if memchr::memchr3(b'\n', b'\r', b'\t', &self.0).is_some() {
            self.0.iter_mut().filter(|byte| byte.is_ascii_whitespace()).for_each(|byte| *byte = b' ');
        }
        self.0.push(b'}');
        String::from_utf8(self.0).unwrap_or_default()
    }
}

pub(crate) fn encode(entry: &Entry) -> String {
    match entry {
        Entry::Decision(entry) => decision(entry),
        Entry::Outcome(entry) => outcome(entry),
        Entry::Event(entry) => event_at(entry.time, entry.kind.as_str(), Args::of(&entry.detail).json),
    }
}

fn decision(entry: &Decision) -> String {
    Body::new(entry.time, "decision")
        .with("agent", clip(&entry.agent, NAME_LIMIT))
        .with("tool", clip(&entry.tool, NAME_LIMIT))
        .with("verdict", entry.verdict)
        .with("call", entry.call.to_string())
        .with("transport", clip(&entry.transport, NAME_LIMIT))
        .with_some("operation", entry.operation.as_deref().map(|text| clip(text, NAME_LIMIT)))
        .with("args", &entry.args.json)
        .with_some("args_cut", entry.args.cut.then_some(true))
        .with_some("args_redacted", entry.args_redacted.then_some(true))
        .with_some("rule_id", entry.rule_id.as_deref().map(|text| clip(text, NAME_LIMIT)))
        .with_some("reason", entry.reason.as_deref().map(|text| clip(text, TEXT_LIMIT)))
        .with("policy_hash", clip(&entry.policy_hash, NAME_LIMIT))
        .with_some("dry_run_verdict", entry.dry_run_verdict)
        .finish()
}

fn outcome(entry: &Outcome) -> String {
    Body::new(entry.time, "outcome")
        .with("call", entry.call.to_string())
        .with("outcome", entry.outcome)
        .with("duration_us", entry.duration_us)
        .with_some("detail", entry.detail.as_deref().map(|text| clip(text, TEXT_LIMIT)))
        .with_some("redactions", (entry.redactions > 0).then_some(entry.redactions))
        .finish()
}

pub(crate) fn event(name: &str, detail: impl Serialize) -> String {
    event_at(Timestamp::now(), name, detail)
}

fn event_at(time: Timestamp, name: &str, detail: impl Serialize) -> String {
    Body::new(time, "event").with("event", name).with("detail", detail).finish()
}

/// Marks a row that waited in the spool, outside the chain, before it was chained in.
pub(crate) fn spooled(body: &str) -> String {
    format!("{},\"spooled\":true}}", body.strip_suffix('}').unwrap_or(body))
}

/// The name of the event in a row, if it is one. It does not parse the row, as every row verified is asked.
pub(crate) fn event_name(body: &[u8]) -> Option<&[u8]> {
    let rest = body.get(37..)?.strip_prefix(b",\"kind\":\"event\",\"event\":\"")?;
    Some(&rest[..memchr::memchr(b'"', rest)?])
}

/// The detail of the event `name`, if that is what the row holds.
pub(crate) fn detail<T: DeserializeOwned>(body: &[u8], name: &str) -> Option<T> {
    #[derive(Deserialize)]
    struct Detail<'a> {
        #[serde(borrow)]
        detail: &'a RawValue,
    }
    if event_name(body)? != name.as_bytes() {
        return None;
    }
    serde_json::from_str(serde_json::from_slice::<Detail>(body).ok()?.detail.get()).ok()
}
