//! Whose certificate to trust.

use std::sync::Arc;

use rustls::CertificateError::{BadSignature, Other, UnknownIssuer};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme};

use crate::certificate::{Certificates, Fingerprint, Identity};

pub enum Trust {
    System,
    /// These CAs, in place of the system's. A server's own certificate among them counts as pinned.
    Authorities(Certificates),
    /// This certificate alone, whatever its names and dates.
    Pinned(Fingerprint),
    /// For plain HTTP, which need not read the system's CAs.
    Nobody,
    /// Only for fetching a CA that is then held to a fingerprint.
    Anyone,
}

/// A certificate that was not trusted.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{flaw}")]
pub struct Distrust {
    pub seen: Fingerprint,
    pub flaw: Flaw,
}

/// Its text goes on from "a certificate that".
#[derive(Clone, Debug, thiserror::Error)]
pub enum Flaw {
    #[error("is not the pinned one")]
    NotPinned,
    #[error("no trusted CA has signed")]
    Unknown,
    #[error("was refused ({0})")]
    Refused(String),
}

impl Distrust {
    pub(crate) fn within(error: &Error) -> Option<Self> {
        match error {
            Error::InvalidCertificate(Other(OtherError(inner))) => inner.downcast_ref().cloned(),
            _ => None,
        }
    }
}

pub fn config(trust: Trust, identity: Option<Identity>) -> Result<ClientConfig, String> {
    #[allow(deprecated, reason = "ring is deprecated only for lacking post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let mut verifier = Verifier { takes_any: false, pinned: Vec::new(), chains: None, algorithms };
    match trust {
        // A system that has no CAs trusts nobody, and the owner is then told the fingerprint.
        Trust::System => {
            verifier.chains =
                rustls_platform_verifier::Verifier::new(provider.clone()).ok().map(|it| Arc::new(it) as _);
        }
        Trust::Authorities(Certificates(authorities)) => {
            // A server's self-signed certificate often claims to be a CA, and could then not vouch for itself.
            verifier.pinned = authorities.iter().map(|der| Fingerprint::of(der)).collect();
            let mut roots = RootCertStore::empty();
            authorities.into_iter().try_for_each(|der| roots.add(der)).map_err(|_| "a CA's certificate is damaged")?;
            let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build();
            verifier.chains = Some(chains.map_err(|error| error.to_string())?);
        }
        Trust::Pinned(fingerprint) => verifier.pinned.push(fingerprint),
        Trust::Nobody => {}
        Trust::Anyone => verifier.takes_any = true,
    }
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| error.to_string())?.dangerous();
    let builder = builder.with_custom_certificate_verifier(Arc::new(verifier));
    match identity {
        Some(Identity { chain, key }) => builder.with_client_auth_cert(chain.0, key).map_err(|error| error.to_string()),
        None => Ok(builder.with_no_client_auth()),
    }
}

#[derive(Debug)]
struct Verifier {
    takes_any: bool,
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
        if self.takes_any || self.pinned.contains(&seen) {
            return Ok(ServerCertVerified::assertion());
        }
        let flaw =
            match self.chains.as_ref().map(|it| it.verify_server_cert(certificate, intermediates, name, ocsp, now)) {
                Some(Ok(verified)) => return Ok(verified),
                // A self-signed certificate that claims to be a CA is refused as `Other`.
                Some(Err(Error::InvalidCertificate(UnknownIssuer | BadSignature | Other(_)))) => Flaw::Unknown,
                Some(Err(error)) => Flaw::Refused(error.to_string()),
                None if self.pinned.is_empty() => Flaw::Unknown,
                None => Flaw::NotPinned,
            };
        Err(Other(OtherError(Arc::new(Distrust { seen, flaw }))).into())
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
