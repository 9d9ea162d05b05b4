//! Whose certificate to trust: one that the system's CAs or the owner's vouch for, or exactly one.

use std::fmt;
use std::io::Read;
use std::str::FromStr;
use std::sync::Arc;

use rustls::CertificateError::{BadSignature, Other, UnknownIssuer};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme};
use sha2::{Digest, Sha256};

use crate::Destination;

/// The SHA-256 of a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(der: &[u8]) -> Self {
        Self(Sha256::digest(der).into())
    }
}

impl FromStr for Fingerprint {
    type Err = String;

    /// Takes hex with or without colons, `sha256:…`, and the line that `openssl x509 -fingerprint -sha256` prints.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut digits = text.rsplit('=').next().unwrap_or(text).to_ascii_lowercase();
        digits.retain(|c| c != ':' && !c.is_whitespace());
        let mut bytes = [0; 32];
        hex::decode_to_slice(digits.strip_prefix("sha256").unwrap_or(&digits), &mut bytes)
            .map_err(|_| "it must be a certificate's SHA-256: 64 hex digits, with or without colons")?;
        Ok(Self(bytes))
    }
}

/// As `hearthgate status` prints it, for comparing by eye.
impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

/// The owner's CAs, trusted in place of the system's.
pub struct Authorities {
    roots: RootCertStore,
    /// A server's self-signed certificate often claims to be a CA, and could then not vouch for itself.
    themselves: Vec<Fingerprint>,
}

impl Authorities {
    pub fn read(pem: impl Read) -> Result<Self, String> {
        let text = crate::read_text(pem)?;
        let tidy: Vec<_> = text.split(['\r', '\n']).map(str::trim).collect();
        let mut authorities = Self { roots: RootCertStore::empty(), themselves: Vec::new() };
        for certificate in CertificateDer::pem_slice_iter(tidy.join("\n").as_bytes()) {
            let certificate = certificate.map_err(|_| "its PEM is damaged")?;
            authorities.themselves.push(Fingerprint::of(&certificate));
            authorities.roots.add(certificate).map_err(|error| format!("it holds an {error}"))?;
        }
        if authorities.roots.is_empty() { Err("it holds no certificate in PEM".into()) } else { Ok(authorities) }
    }
}

/// A certificate that was not trusted.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct Distrust {
    seen: Fingerprint,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("is not the pinned one")]
    NotPinned,
    #[error("no trusted CA has signed")]
    Unknown,
    #[error("was refused ({0})")]
    Flawed(Error),
}

impl Distrust {
    pub fn within(error: &Error) -> Option<&Self> {
        match error {
            Error::InvalidCertificate(Other(OtherError(inner))) => inner.downcast_ref(),
            _ => None,
        }
    }

    pub fn explain(&self, destination: &Destination) -> String {
        let Self { seen, cause } = self;
        let advice = match cause {
            Cause::NotPinned => "Either it was replaced, or something intercepts the connection. ".into(),
            _ => format!("For a private CA, use {}. ", destination.name("ca_file")),
        };
        format!(
            "has a certificate that {cause}, so nothing was sent to {destination}. {advice}If the server's own machine \
             shows this SHA-256 fingerprint (`hearthgate status` prints it), pin it: {}",
            destination.assignment("fingerprint", seen)
        )
    }
}

pub fn config(destination: &Destination, authorities: Option<Authorities>) -> Result<ClientConfig, String> {
    #[allow(deprecated, reason = "ring is deprecated only for lacking post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut verifier =
        Verifier { pinned: Vec::new(), chains: None, algorithms: provider.signature_verification_algorithms };
    match (destination.fingerprint, authorities) {
        (Some(fingerprint), _) => verifier.pinned.push(fingerprint),
        (None, Some(Authorities { roots, themselves })) => {
            let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
            verifier.chains = Some(chains.map_err(|error| error.to_string())?);
            verifier.pinned = themselves;
        }
        (None, None) if destination.is_plain() => {}
        // A system that has no CAs trusts nobody, and the owner is then told the fingerprint.
        (None, None) => {
            verifier.chains =
                rustls_platform_verifier::Verifier::new(provider.clone()).ok().map(|it| Arc::new(it) as _);
        }
    }
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?.dangerous();
    Ok(builder.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
}

#[derive(Debug)]
struct Verifier {
    /// Trusted whatever their names and dates. The server must still prove that it has the key.
    pinned: Vec<Fingerprint>,
    chains: Option<Arc<dyn ServerCertVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let seen = Fingerprint::of(certificate);
        if self.pinned.contains(&seen) {
            return Ok(ServerCertVerified::assertion());
        }
        let cause =
            match self.chains.as_ref().map(|it| it.verify_server_cert(certificate, intermediates, name, ocsp, now)) {
                Some(Ok(verified)) => return Ok(verified),
                // A self-signed certificate that claims to be a CA is refused as `Other`.
                Some(Err(Error::InvalidCertificate(UnknownIssuer | BadSignature | Other(_)))) => Cause::Unknown,
                Some(Err(error)) => Cause::Flawed(error),
                None if self.pinned.is_empty() => Cause::Unknown,
                None => Cause::NotPinned,
            };
        Err(Other(OtherError(Arc::new(Distrust { seen, cause }))).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_is_read_as_tools_print_it() {
        let fingerprint = Fingerprint::of(b"certificate");
        let (colons, bare) = (fingerprint.0.map(|byte| format!("{byte:02X}")).join(":"), hex::encode(fingerprint.0));
        let spellings =
            [format!(" SHA256:{colons}\r\n"), format!("sha256 Fingerprint={colons}"), colons.replace(':', " ")];
        for text in spellings.iter().chain([&colons, &bare, &fingerprint.to_string()]) {
            assert_eq!(text.parse(), Ok(fingerprint), "{text}");
        }
        for text in ["", &bare[2..], &format!("{bare}00"), &bare.replace(&bare[..1], "g")] {
            assert!(text.parse::<Fingerprint>().is_err(), "{text}");
        }
    }
}
