//! Rules, contracts and redaction, as pure functions.
//!
//! [`Policy::decide`] gives one [`Call`] one [`Decision`]. [`Redactor`] takes secrets out of replies and records.
//! Nothing here touches a file, a socket or a clock: symlinks are followed through the caller's [`Resolve`].

#![forbid(unsafe_code)]

mod call;
mod config;
mod engine;
mod firewall;
mod glob;
mod paths;
mod rules;
mod secret;

pub use call::{Call, Decision, Lexical, Origin, Resolve, Verdict};
pub use config::{
    ArgumentKind, ConfigError, Contract, Dialect, LiftConfig, Names, PolicyConfig, RuleConfig, ToolConfig,
};
pub use engine::Policy;
pub use firewall::FirewallPolicy;
pub use glob::ToolSet;
pub use secret::{Redactor, contains_marker};
