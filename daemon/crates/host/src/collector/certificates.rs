//! X.509 certificates in the configured files and folders. Nothing but certificates is ever decoded.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use rustix::fs::{CWD, Mode, OFlags};
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate, X509Name};

use super::files::contents;
use super::{Collector, Opener, kernel};
use crate::facts::{Certificate, Certificates};

const LARGEST_FILE: u64 = 4 << 20;
const MOST_ENTRIES: usize = 5000;

impl<O: Opener> Collector<O> {
    pub(super) async fn certificates(&self) -> Certificates {
        let paths = &self.config.certificates;
        let read = |path: &PathBuf| {
            let path = path.clone();
            move |file: File| match file.metadata()?.is_dir() {
                true => Ok(in_folder(&path)),
                false => {
                    Ok(Certificates { certificates: parse(&path, &contents(&file, LARGEST_FILE)?)?, gaps: Vec::new() })
                }
            }
        };
        let mut report = Certificates::default();
        for (path, found) in paths.iter().zip(join_all(paths.iter().map(|path| self.with_file(path, read(path)))).await)
        {
            match found {
                Ok(found) if found == Certificates::default() => {
                    report.gaps.push(format!("{} holds no certificate", path.display()))
                }
                Ok(found) => {
                    report.certificates.extend(found.certificates);
                    report.gaps.extend(found.gaps);
                }
                Err(error) => report.gaps.push(format!("{}: {error}", path.display())),
            }
        }
        report.certificates.sort_by(|a, b| (a.not_after, &a.subject).cmp(&(b.not_after, &b.subject)));
        // cert.pem, chain.pem and fullchain.pem repeat each other.
        report
            .certificates
            .dedup_by(|a, b| (a.not_after, a.not_before, &a.subject) == (b.not_after, b.not_before, &b.subject));
        report
    }
}

/// The folders that the collector must be able to read for `folder`. Certbot's `live` links into its `archive`.
pub fn folders_for(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let live = folder.ancestors().find(|part| part.ends_with("live"));
    std::iter::once(folder.to_owned()).chain(live.map(|live| live.with_file_name("archive")))
}

fn in_folder(root: &Path) -> Certificates {
    let mut report = Certificates::default();
    let (mut pending, mut seen) = (vec![root.to_owned()], 0);
    while let Some(path) = pending.pop() {
        seen += usize::from(path != root);
        let found = if seen > MOST_ENTRIES {
            report.gaps.push(format!("{} has over {MOST_ENTRIES} entries; list its certificates", root.display()));
            break;
        } else if path == root || path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            // An archive holds the certificates that renewals replaced.
            let entries = std::fs::read_dir(&path).map(|entries| entries.flatten().map(|entry| entry.path()));
            entries.map(|entries| {
                pending.extend(entries.filter(|entry| !entry.ends_with("archive")).take(MOST_ENTRIES + 1))
            })
        } else if may_be_certificate(&kernel::file_name(&path).to_lowercase()) {
            read(&path).map(|certificates| report.certificates.extend(certificates))
        } else {
            continue;
        };
        if let Err(error) = found {
            let advice = if error.kind() == io::ErrorKind::PermissionDenied {
                "; list the file itself in host.certificates"
            } else {
                ""
            };
            report.gaps.push(format!("{}: {error}{advice}", path.display()));
        }
    }
    let all = report.certificates.clone();
    let now = jiff::Timestamp::now();
    report.certificates.retain(|old| {
        let replaces = |new: &Certificate| {
            (&new.subject, &new.names) == (&old.subject, &old.names)
                && new.not_after > old.not_after
                && new.not_before <= now
        };
        old.in_chain || !all.iter().any(replaces)
    });
    report.certificates.sort_by(|a, b| a.path.cmp(&b.path));
    report
}

/// `privkey.pem` and `server-key.pem` are never opened. `keycloak.pem` and `misskey.crt` are.
fn may_be_certificate(name: &str) -> bool {
    let (stem, extension) = name.rsplit_once('.').unwrap_or_default();
    let mut words = stem.split(|c: char| !c.is_ascii_alphabetic());
    let is_key = words.any(|word| word.ends_with("key") || matches!(word, "keys" | "keypair" | "priv" | "private"));
    matches!(extension, "crt" | "cer" | "cert") || (matches!(extension, "pem" | "der") && !is_key)
}

fn read(path: &Path) -> io::Result<Vec<Certificate>> {
    if !path.metadata()?.is_file() {
        return Ok(Vec::new());
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    parse(path, &contents(&rustix::fs::openat(CWD, path, flags, Mode::empty())?.into(), LARGEST_FILE)?)
}

/// The certificates in a PEM or DER file.
fn parse(path: &Path, bytes: &[u8]) -> io::Result<Vec<Certificate>> {
    let broken = || io::Error::other("holds a certificate that cannot be decoded");
    let mut encoded = Vec::new();
    for start in memchr::memmem::find_iter(bytes, "-----BEGIN CERTIFICATE-----") {
        encoded.push(x509_parser::pem::parse_x509_pem(&bytes[start..]).map_err(|_| broken())?.1.contents);
    }
    if encoded.is_empty() && bytes.starts_with(b"\x30\x82") {
        encoded.push(bytes.to_vec());
    }
    let describe = |(position, der): (usize, &Vec<u8>)| {
        let (_, certificate) = X509Certificate::from_der(der).map_err(|_| broken())?;
        let alternatives = certificate.subject_alternative_name().ok().flatten();
        let names =
            alternatives.iter().flat_map(|extension| &extension.value.general_names).filter_map(|name| match name {
                GeneralName::DNSName(name) => Some((*name).to_owned()),
                _ => None,
            });
        let names: Vec<String> = names.take(10).collect();
        let subject = Some(common_name(certificate.subject())).filter(|subject| !subject.is_empty());
        Ok(Certificate {
            path: path.display().to_string(),
            subject: subject.or_else(|| names.first().cloned()).unwrap_or_default(),
            names,
            issuer: common_name(certificate.issuer()),
            not_before: kernel::time(certificate.validity().not_before.timestamp()),
            not_after: kernel::time(certificate.validity().not_after.timestamp()),
            in_chain: position > 0,
        })
    };
    encoded.iter().enumerate().map(describe).collect()
}

fn common_name(name: &X509Name) -> String {
    name.iter_common_name().find_map(|name| name.as_str().ok()).map_or_else(|| name.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_says_key_is_passed_over() {
        for name in ["keycloak.pem", "privatebin.pem", "misskey.crt", "fullchain.pem"] {
            assert!(may_be_certificate(name), "{name}");
        }
        for name in ["privkey2.pem", "server-key.pem", "cakey.pem", "key.der", "private.pem", "web.key"] {
            assert!(!may_be_certificate(name), "{name}");
        }
    }
}
