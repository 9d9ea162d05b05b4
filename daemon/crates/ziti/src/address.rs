//! Addresses, as people write them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use url::Url;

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

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}
