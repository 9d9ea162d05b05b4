//! Fetching a controller's CA by EST. The fetch is unverified, so only a certificate whose fingerprint the owner
//! confirmed is ever trusted, never the rest of the bundle that came with it.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use hearthgate_https::{Certificates, Fingerprint, Trust};
use hyper::Method;
use yasna::{ASN1Result, BERReader, Tag};

use crate::address::Address;
use crate::files::{file_failure, read_text};
use crate::protocol::{Cause, Failure};
use crate::transport::{CONTROLLER, Request, Transport, trust};

const MAX_CERTIFICATES: usize = 64;

#[derive(Debug, Clone)]
pub struct OfferedCa {
    pub fingerprint: Fingerprint,
    pub pem: String,
    is_root: bool,
}

/// The CA that vouches for the controller, for the owner to confirm. A root is preferred, since it changes least.
pub async fn propose_ca(controller: &Address) -> Result<OfferedCa, Failure> {
    let mut offered = fetch(controller).await?;
    offered.sort_by_key(|ca| !ca.is_root);
    let mut refusal = Cause::WrongCa.because("the controller offers no CA");
    for ca in offered {
        match get_bundle(controller, trust(Some(&ca.pem))?).await {
            Ok(_) => return Ok(ca),
            Err(failure) => refusal = failure,
        }
    }
    Err(refusal.cause.because(format!(
        "none of the CAs that {controller} offers vouches for it; give its CA with --ca FILE, or --ca system for a \
         public one ({refusal})"
    )))
}

/// The offered CA with this fingerprint, in PEM.
pub async fn confirmed_ca(controller: &Address, fingerprint: Fingerprint) -> Result<String, Failure> {
    let found = fetch(controller).await?.into_iter().find(|ca| ca.fingerprint == fingerprint);
    found.map(|ca| ca.pem).ok_or_else(|| {
        let fingerprint = fingerprint.with_colons();
        Cause::WrongCa.because(format!(
            "{controller} offers no CA with the fingerprint {fingerprint}, so nothing was sent. Either the fingerprint is \
             wrong, or something intercepts the connection"
        ))
    })
}

async fn fetch(controller: &Address) -> Result<Vec<OfferedCa>, Failure> {
    parse_bundle(&get_bundle(controller, Trust::Anyone).await?)
}

async fn get_bundle(controller: &Address, trust: Trust) -> Result<Vec<u8>, Failure> {
    let transport = Transport::new(CONTROLLER, vec![controller.clone()], trust, None)?;
    let request = Request::new(Method::GET, format!("https://{controller}/.well-known/est/cacerts"));
    Ok(transport.send_patiently(request).await?.body)
}

/// Reads base64 of a certificates-only PKCS#7.
pub(crate) fn parse_bundle(body: &[u8]) -> Result<Vec<OfferedCa>, Failure> {
    let packed: Vec<u8> = body.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let certificates = BASE64_STANDARD.decode(packed).ok().and_then(|der| yasna::parse_ber(&der, read_pkcs7).ok());
    let unreadable = || Cause::Controller.because("the answer is no CA bundle; is this an OpenZiti controller's port?");
    let offer = |der: Vec<u8>| {
        let (fingerprint, is_root) = (Fingerprint::of(&der), is_root(&der));
        OfferedCa { fingerprint, is_root, pem: Certificates::from_der(der).to_string() }
    };
    let certificates = certificates.filter(|all| all.len() <= MAX_CERTIFICATES).ok_or_else(unreadable)?;
    Ok(certificates.into_iter().map(offer).collect())
}

/// The encodings of a sequence's members.
fn members(reader: BERReader) -> ASN1Result<Vec<Vec<u8>>> {
    reader.collect_sequence_of(|member| member.read_der())
}

fn read_pkcs7(reader: BERReader) -> ASN1Result<Vec<Vec<u8>>> {
    let signed_data = reader.read_sequence(|content| {
        content.next().read_oid()?;
        content.next().read_tagged(Tag::context(0), members)
    })?;
    // After the version, the digests and the content.
    let certificates = signed_data.get(3).map_or(&[][..], Vec::as_slice);
    yasna::parse_ber(certificates, |reader| reader.read_tagged_implicit(Tag::context(0), members))
}

fn is_root(der: &[u8]) -> bool {
    let first = yasna::parse_ber(der, members).ok().and_then(|parts| parts.into_iter().next()).unwrap_or_default();
    matches!(&yasna::parse_ber(&first, members).unwrap_or_default()[..], [_, _, _, issuer, _, subject, ..] if issuer == subject)
}

/// The certificates in the owner's file, in PEM, and nothing else: a CA's file may hold its key too.
pub fn read_ca(file: &Path) -> Result<String, Failure> {
    Ok(Certificates::from_pem(&read_text(file)?).map_err(|problem| file_failure(file, problem))?.to_string())
}
