//! Hearthgate: a privilege-separated gateway between AI agents and a home server.
//!
//! One binary is the commands, the [supervisor] and every [role](roles). `docs/architecture.md` has the map.

mod backoff;
mod channel;
mod commands;
mod config;
mod control;
mod drill;
mod files;
mod gateway;
mod ipc;
mod jail;
mod logging;
mod mcp;
mod orphans;
mod resolve;
mod roles;
mod supervisor;
mod text;
mod upstream;

use std::process::ExitCode;

fn main() -> ExitCode {
    std::panic::set_hook(Box::new(logging::report_and_abort));
    let mut words = std::env::args_os().skip(1);
    if words.next().is_some_and(|word| word == roles::launch::ARGUMENT) {
        roles::launch::main(&words.next().unwrap_or_default().to_string_lossy());
    }
    commands::main()
}

/// Property tests that run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
