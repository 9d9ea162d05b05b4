//! Addresses and fingerprints, as people write them.

use std::fmt;
use std::str::FromStr;

use reqwest::Url;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// An HTTPS host and port.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Address {
    host: String,
    port: u16,
}

impl Address {
    pub fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn of(url: &Url) -> Option<Self> {
        let plain = url.scheme() == "https" && url.username().is_empty() && url.password().is_none();
        plain.then_some(Self { host: url.host_str()?.to_owned(), port: url.port_or_known_default()? })
    }
}

/// Reads `host`, `host:port` or an `https://` URL.
pub(crate) fn https_url(text: &str) -> Result<(Url, Address), String> {
    let text = text.trim();
    let url = if text.contains("://") { text.parse() } else { format!("https://{text}").parse::<Url>() };
    url.ok()
        .and_then(|url| Address::of(&url).map(|address| (url, address)))
        .ok_or_else(|| "an address must be HOST, HOST:PORT or an https:// URL, with no user name".to_owned())
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        https_url(text).map(|(_, address)| address)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// The SHA-256 of a certificate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(der: &[u8]) -> Self {
        Self(Sha256::digest(der).into())
    }
}

impl FromStr for Fingerprint {
    type Err = String;

    /// Takes bare hex, `sha256:…` and the line that `openssl x509 -fingerprint -sha256` prints.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.rsplit('=').next().unwrap_or(text).trim().to_lowercase();
        let digits = text.trim_start_matches("sha256").replace([':', ' '], "");
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits, &mut bytes).map_err(|_| "a fingerprint must be a SHA-256: 64 hex digits")?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02X}")).join(":"))
    }
}

macro_rules! stored_as_text {
    ($($name:ident),*) => {$(
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl From<$name> for String {
            fn from(value: $name) -> Self {
                value.to_string()
            }
        }
    )*};
}
stored_as_text!(Address, Fingerprint);
