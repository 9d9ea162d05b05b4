//! The HTTP listener, and the certificates that we present or trust.

use std::net::TcpListener;
use std::path::{Path, PathBuf};

use anyhow::Context;
use jiff::Timestamp;
use sha2::{Digest, Sha256};
use x509_parser::pem::Pem;

use super::Check;
use crate::config::Settings;
use crate::config::upstream::credential_path;
use crate::control::Status;

const DAY: i64 = 24 * 3600;

struct Certificate {
    not_before: Timestamp,
    not_after: Timestamp,
    fingerprint: String,
}

/// `daemon` is the one that runs, if any.
pub fn check(settings: &Settings, daemon: Option<&Status>) -> Vec<Check> {
    let warning_days = settings.config.host.certificate_warning_days.try_into().unwrap_or(i64::MAX);
    let judge = |key: &str, certificate: &Certificate| validity(key, certificate, Timestamp::now(), warning_days);
    let mut checks = Vec::new();
    for (name, spec) in &settings.upstreams {
        // A bundle serves for as long as one of its roots does. One that cannot be read fails the upstream itself.
        let roots = spec.config.ca_file.iter().flat_map(|file| certificates_in(file).unwrap_or_default());
        let longest = roots.max_by_key(|root| root.not_after);
        checks.extend(longest.map(|root| judge(&format!("upstreams.{name}.ca_file"), &root)));
    }
    let Some(http) = &settings.config.http else { return checks };
    if !http.uses_tls() && !http.listen.ip().to_canonical().is_loopback() {
        let detail = format!("on {}, tokens and replies cross the network unencrypted", http.listen);
        checks.push(Check::warn("http.plain", detail, "remove `tls = false` under [http], or listen on 127.0.0.1"));
    }
    if let (None, Err(error)) = (daemon, TcpListener::bind(http.listen)) {
        let detail = format!("a daemon could not listen on {}: {error}", http.listen);
        checks.push(Check::fail("http.listen", detail, "choose another `listen` under [http]"));
    }
    // One that cannot be read keeps the http role from starting, which is reported with its reason.
    let chain = owners_files(settings).next().and_then(|file| certificates_in(&file).ok()).unwrap_or_default();
    if let Some(ours) = chain.first() {
        checks.push(judge("http.certificate", ours));
        if daemon.is_some_and(|daemon| !daemon.notes.iter().any(|note| note.contains(&ours.fingerprint))) {
            let fix = "`hearthgate reload`, also from the hook that renews it";
            checks.push(Check::warn("tls.stale", "the daemon does not present the certificate that is on disk", fix));
        }
    }
    checks
}

/// The owner's certificate, and then the key if it has a file of its own.
pub fn owners_files(settings: &Settings) -> impl Iterator<Item = PathBuf> {
    let base = settings.places.config_file.parent().unwrap_or(Path::new("/"));
    let named = settings.config.http.iter().flat_map(|http| http.certificate.iter().chain(&http.key));
    named.filter_map(move |path| credential_path(path, base).ok())
}

fn certificates_in(file: &Path) -> anyhow::Result<Vec<Certificate>> {
    anyhow::ensure!(file.is_file());
    let bytes = std::fs::read(file)?;
    let read = |start| {
        let pem = Pem::iter_from_buffer(&bytes[start..]).next().context("no certificate")??;
        let validity = pem.parse_x509()?.validity().clone();
        Ok(Certificate {
            not_before: Timestamp::from_second(validity.not_before.timestamp())?,
            not_after: Timestamp::from_second(validity.not_after.timestamp()).unwrap_or(Timestamp::MAX),
            fingerprint: hex::encode(Sha256::digest(&pem.contents)),
        })
    };
    memchr::memmem::find_iter(&bytes, "-----BEGIN CERTIFICATE-----").map(read).collect()
}

fn validity(key: &str, certificate: &Certificate, now: Timestamp, warning_days: i64) -> Check {
    let Certificate { not_before, not_after, .. } = certificate;
    let renew = "renew it, then `hearthgate reload`";
    if now < *not_before {
        Check::fail("tls.validity", format!("{key} is not valid before {not_before}"), "check this host's clock")
    } else if now > *not_after {
        Check::fail("tls.validity", format!("{key} expired at {not_after}"), renew)
    } else if (not_after.as_second() - now.as_second()) / DAY < warning_days {
        Check::warn("tls.validity", format!("{key} expires at {not_after}"), renew)
    } else {
        Check::ok("tls.validity", format!("{key} is valid until {not_after}"))
    }
}
