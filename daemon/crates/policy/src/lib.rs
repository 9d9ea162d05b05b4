//! Rules, contracts and redaction, as pure functions.
//!
//! [`Policy::decide`] gives one [`Call`] one [`Decision`]. [`Redactor`] takes secrets out of replies and records.
//! Nothing here touches a file, a socket or a clock: symlinks are followed through the caller's [`Resolve`].
//!
//! `engine` puts a call to the owner's `rules`, and then `arguments` hands each argument to the contract that reads it:
//! `shell`, `sql`, `fs` or `secret`. `catalog` lists the contracts, and says how to add one.

#![forbid(unsafe_code)]

mod arguments;
mod call;
mod catalog;
mod config;
mod engine;
mod escapes;
mod firewall;
mod fs;
mod glob;
mod guard;
mod paths;
mod protected;
mod rules;
mod secret;
mod shell;
mod sql;
mod unseen;
mod words;

pub use call::{Call, Decision, Lexical, Origin, Resolve, Verdict};
pub use catalog::{CONTRACT_RULES, Contract, ContractRule, is_circumstantial};
pub use config::{ArgumentKind, ConfigError, Dialect, LiftConfig, Names, PolicyConfig, RuleConfig, ToolConfig};
pub use engine::Policy;
pub use firewall::FirewallPolicy;
pub use glob::ToolSet;
pub use secret::{Redactor, contains_marker, credentials_in, is_secret_name};
pub use unseen::is_unprintable;
