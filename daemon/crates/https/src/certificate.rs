//! Certificates, keys and fingerprints, as people save and type them.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// The SHA-256 of a certificate. It is shown as `hearthgate status` prints it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(der: &[u8]) -> Self {
        Self(Sha256::digest(der).into())
    }

    /// As `openssl x509 -fingerprint` prints it, for comparing by eye.
    pub fn with_colons(&self) -> String {
        self.0.map(|byte| format!("{byte:02X}")).join(":")
    }
}

impl FromStr for Fingerprint {
    type Err = &'static str;

    /// Takes hex with or without colons, `sha256:…`, and the line that `openssl x509 -fingerprint -sha256` prints.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut digits = text.rsplit('=').next().unwrap_or(text).to_ascii_lowercase();
        digits.retain(|c| c != ':' && !c.is_whitespace());
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits.strip_prefix("sha256").unwrap_or(&digits), &mut bytes)
            .map_err(|_| "it must be a certificate's SHA-256: 64 hex digits, with or without colons")?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

/// One or more certificates. They are shown as PEM, without the key or whatever else stood beside them.
pub struct Certificates(pub(crate) Vec<CertificateDer<'static>>);

impl Certificates {
    pub fn from_der(der: Vec<u8>) -> Self {
        Self(vec![der.into()])
    }

    pub fn from_pem(pem: &str) -> Result<Self, &'static str> {
        let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(tidy(pem).as_bytes()).collect();
        let all = all.map_err(|_| "its PEM is damaged")?;
        if all.is_empty() { Err("it holds no certificate in PEM") } else { Ok(Self(all)) }
    }

    pub fn into_der(self) -> Vec<CertificateDer<'static>> {
        self.0
    }

    pub fn read(file: impl std::io::Read) -> Result<Self, String> {
        Ok(Self::from_pem(&crate::read_text(file)?)?)
    }
}

impl fmt::Display for Certificates {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|der| {
            let lines: Vec<_> = der.chunks(48).map(|chunk| BASE64_STANDARD.encode(chunk)).collect();
            writeln!(f, "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----", lines.join("\n"))
        })
    }
}

/// A client's certificate, with its chain and its key.
pub struct Identity {
    pub(crate) chain: Certificates,
    pub(crate) key: PrivateKeyDer<'static>,
}

impl Identity {
    pub fn from_pem(chain: &str, key: &str) -> Result<Self, &'static str> {
        let chain = Certificates::from_pem(chain)?;
        Ok(Self { chain, key: private_key(key).ok_or("it holds no unencrypted key in PEM")? })
    }
}

pub fn private_key(pem: &str) -> Option<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(tidy(pem).as_bytes()).ok()
}

/// PEM that was pasted may be indented, or have spaces at its lines' ends.
fn tidy(pem: &str) -> String {
    pem.split(['\r', '\n']).map(|line| line.trim_start_matches('\u{feff}').trim()).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_is_read_as_tools_print_it() {
        let fingerprint = Fingerprint::of(b"certificate");
        let (colons, bare) = (fingerprint.with_colons(), hex::encode(fingerprint.0));
        let spellings =
            [format!(" SHA256:{colons}\r\n"), format!("sha256 Fingerprint={colons}"), colons.replace(':', " ")];
        for text in spellings.iter().chain([&colons, &bare, &fingerprint.to_string()]) {
            assert_eq!(text.parse(), Ok(fingerprint), "{text}");
        }
        for text in ["", &bare[2..], &format!("{bare}00"), &bare.replace(&bare[..1], "g")] {
            assert!(text.parse::<Fingerprint>().is_err(), "{text}");
        }
    }

    #[test]
    fn certificates_come_out_of_any_pem_alone() {
        let pem = Certificates::from_der(vec![7; 100]).to_string();
        let key = pem.replace("CERTIFICATE", "PRIVATE KEY");
        let saved = format!("a note\n{key}\u{feff}{}{pem}", pem.replace('\n', " \r\n  "));
        assert_eq!(Certificates::from_pem(&saved).unwrap().to_string(), pem.repeat(2));
        assert!(Certificates::from_pem(&key).is_err());
    }
}
