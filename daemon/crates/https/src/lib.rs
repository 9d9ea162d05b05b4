//! The HTTP client that all of Hearthgate uses. It follows no redirect, sends nothing twice, and takes no proxy unasked.

#![forbid(unsafe_code)]

mod certificate;
mod client;
mod connector;
mod tls;

use std::io::{self, Read};

pub use certificate::{Certificates, Fingerprint, Identity, private_key};
pub use client::{Client, Error, Options, root_cause};
pub use tls::{Distrust, Flaw, Trust};
use url::{Host, Url};

/// A small file that the owner saved, such as a token or a CA, without its BOM.
pub fn read_text(file: impl Read) -> Result<String, String> {
    read_text_up_to(file, 4 << 20)
}

/// The same with another limit, in bytes.
pub fn read_text_up_to(file: impl Read, limit: usize) -> Result<String, String> {
    let mut bytes = Vec::new();
    file.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(|error: io::Error| error.to_string())?;
    if bytes.len() > limit {
        return Err(format!("it is larger than the limit of {} MiB", limit >> 20));
    }
    let text = str::from_utf8(&bytes).map_err(|_| "it is not text in UTF-8; save it in that encoding")?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// Whether the URL says that it stays on this machine. [`Options::loopback_only`] holds a name to that.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_up_to_its_limit() {
        assert_eq!(read_text(io::repeat(b'a').take(4 << 20)).unwrap().len(), 4 << 20);
        assert!(read_text(io::repeat(b'a')).unwrap_err().contains("limit of 4 MiB"));
    }
}
