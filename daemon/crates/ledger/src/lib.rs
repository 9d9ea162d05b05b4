//! The tamper-evident record of every call: a hash chain of JSON rows in SQLite, held by signed checkpoints.
//!
//! The ledger role runs a [`Service`]. Commands open the state folder themselves, as a [`Ledger`].
//! Token hashes and tool pins are rows of the same chain. `docs/ledger.md` describes the format.

#![forbid(unsafe_code)]

mod anchor;
mod args;
mod chain;
mod checkpoint;
mod config;
mod entry;
mod error;
mod export;
mod folder;
mod key;
mod ledger;
mod pins;
mod prune;
mod query;
mod record;
mod registry;
mod row;
mod schema;
mod service;
mod store;
mod tokens;
mod verifier;
mod verify;

pub use args::Args;
pub use chain::HashAlgorithm;
pub use checkpoint::Checkpoint;
pub use config::{LedgerConfig, Period};
pub use entry::{CallId, CallIds, Decision, Entry, Event, EventKind, Outcome, OutcomeKind};
pub use error::{Error, Result};
pub use export::{Format, printable};
pub use hearthgate_policy::Verdict;
pub use key::PublicKey;
pub use ledger::Ledger;
pub use pins::{Definition, Pin, PinChoice, PinVersion, READ_ONLY_PIN};
pub use query::{Filter, Query};
pub use record::{CallRecord, EventRecord, Record};
pub use service::{Client, Durability, Recorded, Request, Response, Service, Status};
pub use tokens::{Token, agent_name, token_hash};
pub use verifier::{Anchor, Finding, Report, Trust};
pub use verify::{Depth, compare_mirror, verify_export, verify_folder};
