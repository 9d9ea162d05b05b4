//! What holds without a controller. The system tests cover the wire.

#![cfg(test)]

mod catalog;
mod networks;
mod profiles;

fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
