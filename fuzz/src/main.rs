//! Every fuzz target in one binary; `FUZZ_TARGET` picks one. A target reports a fault by panicking.
//!
//! Commands and queries here are strings to classify. Nothing runs them.

#![cfg_attr(feature = "engine", no_main)]
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod contracts;
mod database;
mod growth;
mod ledger;
mod paths;
mod rules;
mod secrets;
mod support;
mod wire;

use std::sync::LazyLock;

type Target = fn(&[u8]);

static TARGET: LazyLock<Target> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").unwrap_or_default().as_str() {
    "shell" => contracts::shell,
    "sql" => contracts::sql,
    "arguments" => contracts::arguments,
    "secrets" => secrets::text,
    "replies" => secrets::json,
    "paths" => paths::jail,
    "globs" => paths::globs,
    "rules" => rules::config,
    "firewall" => rules::firewall,
    "growth" => growth::run,
    "chain" => ledger::chain,
    "export" => ledger::export,
    "checkpoints" => ledger::checkpoints,
    "database" => database::run,
    "frames" => wire::frames,
    "lines" => wire::lines,
    "messages" => wire::messages,
    other => panic!("FUZZ_TARGET={other:?} names no target"),
});

#[cfg(feature = "engine")]
libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET(data));

#[cfg(not(feature = "engine"))]
fn main() {
    std::env::args().skip(1).for_each(|file| TARGET(&std::fs::read(file).unwrap()));
}
