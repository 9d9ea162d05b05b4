//! Read-only host facts and the diagnoses drawn from them.
//!
//! [`Collector`], [`Probe`] and [`Containers`] each run in a sandboxed process and answer a fixed set of questions
//! with typed facts. [`call`] runs where no I/O is possible: it asks them through [`Sources`], and hands the facts to
//! the diagnoses, which are pure functions.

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
