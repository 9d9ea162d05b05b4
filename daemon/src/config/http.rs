//! Settings for HTTP, in both directions.

use std::net::SocketAddr;
use std::path::PathBuf;

use rustls::pki_types::ServerName;
use serde::{Deserialize, Deserializer, Serialize};

/// The `[http]` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpConfig {
    #[serde(deserialize_with = "address")]
    pub listen: SocketAddr,
    /// Absent: on, except on loopback without a certificate.
    pub tls: Option<bool>,
    /// The owner's chain and its key, in PEM: files, or the names of systemd credentials.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    /// Further names under which clients reach us, such as a reverse proxy's.
    #[serde(default)]
    pub names: Vec<HostName>,
    #[serde(default = "on")]
    pub console: bool,
}

impl HttpConfig {
    pub fn uses_tls(&self) -> bool {
        self.tls.unwrap_or(self.certificate.is_some() || !self.listen.ip().to_canonical().is_loopback())
    }
}

fn on() -> bool {
    true
}

fn address<'de, D: Deserializer<'de>>(source: D) -> Result<SocketAddr, D::Error> {
    let text = super::file::as_text::<D::Error>(Deserialize::deserialize(source)?)?;
    text.trim().to_lowercase().replace("localhost:", "127.0.0.1:").parse().map_err(|_| {
        serde::de::Error::custom(format!(
            "{text:?} is no IP address with a port; write \"127.0.0.1:8790\", or \"0.0.0.0:8790\" for the LAN"
        ))
    })
}

/// A DNS name or an IP address, in lower case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct HostName(pub String);

impl TryFrom<String> for HostName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let name = text.trim().trim_end_matches('.').trim_matches(['[', ']']).to_lowercase();
        match ServerName::try_from(name.as_str()) {
            Ok(_) => Ok(Self(name)),
            Err(_) => Err(format!("{text:?} is no host name; write it without scheme, port or `*`, as \"nas.lan\"")),
        }
    }
}

/// `approvals.webhook`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WebhookConfig(pub String);
