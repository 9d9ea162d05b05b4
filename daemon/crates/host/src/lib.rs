//! Read-only host facts and the diagnoses drawn from them.
//!
//! [`Collector`], [`Probe`] and [`Containers`] each run in a sandboxed process and answer a fixed set of questions
//! with typed facts. [`call`] runs where no I/O is possible: it asks them through [`Sources`], and hands the facts to
//! the diagnoses, which are pure functions.
//!
//! To add a check, follow its data. Each of the two lists makes the compiler ask for the `match` arms that go with it.
//!
//! 1. Facts: a record in `facts/`, and a line in `questions!` (`sources.rs`), answered by a module of `collector/`.
//!    A path outside /proc and /sys goes in `READABLE` there, or the sandbox refuses it.
//! 2. Diagnosis: a line in `kinds!` (`facts/evidence.rs`), gathered in `gather/mod.rs` and judged by a function in
//!    `diagnose/`. `overview`, `incident_report`, `evidence_snapshot` and `propose_remediation` then cover it.
//! 3. A tool of its own, if it needs one: an entry in `tools/specs.rs` and an arm in [`call`].

#![forbid(unsafe_code)]

#[macro_use]
pub mod facts;
#[macro_use]
mod sources;

mod advisories;
mod allow;
mod clues;
mod collector;
mod config;
mod containers;
mod diagnose;
mod gather;
mod homelab;
mod lanes;
mod page;
mod probe;
#[cfg(test)]
mod properties;
mod scrub;
mod text;
mod tools;

pub use collector::{Collector, Opener};
pub use config::{ConfigError, HostConfig};
pub use containers::Containers;
pub use homelab::audit_line;
pub use probe::Probe;
pub use sources::{
    CollectorFacts, CollectorQuery, ContainersFacts, ContainersQuery, GatewayHealth, LedgerHealth, Needs, ProbeFacts,
    ProbeQuery, RoleHealth, Sources, UpstreamHealth,
};
pub use tools::{BadArguments, Refusal, Reply, ToolSpec, call, tools};
