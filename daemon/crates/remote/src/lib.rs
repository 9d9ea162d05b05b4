//! MCP as an HTTP client: a bridge from newline-delimited MCP to a streamable-HTTP server, and a webhook.
//!
//! A [`Destination`] is a checked URL, an [`Endpoint`] adds the credential and the connections, and [`bridge`] carries
//! one client's messages over it. Messages pass as they were written. Every request gets an answer, and one that may
//! have run is never sent twice.

#![forbid(unsafe_code)]

mod bridge;
mod destination;
mod fault;
mod headers;
mod http;
mod lines;
mod message;
mod token;

pub use bridge::{Options, Outage, bridge, refuse};
pub use destination::{BadSetting, Destination, Settings};
pub use fault::Fault;
pub use hearthgate_https::{Certificates, Fingerprint};
pub use http::{Access, Endpoint};
pub use lines::PIECE_BYTES;
pub use token::Token;

/// In either direction, without the line's end.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// A seed for each property test, so that a failure can be had again.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(8790);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
