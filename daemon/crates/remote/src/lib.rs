//! The client side of HTTP: a bridge from newline-delimited MCP to a streamable-HTTP server, and a webhook.
//!
//! A [`Destination`] is a checked URL, an [`Endpoint`] adds the credential and the connections, and [`bridge`] carries
//! one client's messages over it. Messages pass as they were written. Every request gets an answer, and one that may
//! have run is never sent twice.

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
pub use http::{Access, Authorities, Endpoint, Fingerprint};
pub use token::Token;

/// In either direction, without the line's end.
pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// A small file that the owner saved, without its BOM.
fn read_text(file: impl std::io::Read) -> Result<String, String> {
    const LIMIT: u64 = 4 << 20;
    let text = std::io::read_to_string(file.take(LIMIT + 1)).map_err(|error| match error.kind() {
        std::io::ErrorKind::InvalidData => "it is not text in UTF-8; save it in that encoding".into(),
        _ => error.to_string(),
    })?;
    if text.len() as u64 > LIMIT {
        return Err(format!("it is larger than the limit of {} MiB", LIMIT >> 20));
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// A seed for each property test, so that a failure can be had again.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(8790);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
