//! The certificate: the owner's, or one that is made on the first start and kept.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use hearthgate_https::{Certificates, private_key};
use nix::unistd::{AccessFlags, access};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio_rustls::TlsAcceptor;

use super::Names;
use crate::config::http::HttpConfig;
use crate::config::places::Places;
use crate::config::upstream::credential_path;
use crate::roles::Handout;

const OWN_FILES: [&str; 2] = ["certificate.pem", "key.pem"];
const MAX_PEM_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub enum Source {
    /// With the certificate's fingerprint, so that a reload restarts the role after a renewal.
    Owners {
        files: [PathBuf; 2],
        fingerprint: String,
    },
    SelfMade {
        folder: PathBuf,
        writable: bool,
    },
}

pub struct Tls {
    pub acceptor: TlsAcceptor,
    pub certificate: CertificateDer<'static>,
}

impl Source {
    /// Runs in the supervisor, where a certificate that cannot be used leaves the old config in force.
    pub fn choose(config: &HttpConfig, places: &Places) -> anyhow::Result<Option<Self>> {
        let Some(certificate) = &config.certificate else {
            ensure!(config.key.is_none(), "http.key: it needs `certificate` beside it");
            return Ok(config.uses_tls().then(|| {
                let folder = own_folder(places);
                let is_read_only =
                    |name| access(&folder.join(name), AccessFlags::W_OK) == Err(nix::errno::Errno::EROFS);
                Self::SelfMade { writable: !OWN_FILES.into_iter().all(is_read_only), folder }
            }));
        };
        ensure!(config.uses_tls(), "http.certificate: it does not go with `tls = false`");
        let base = places.config_file.parent().unwrap_or(Path::new("/"));
        let files =
            [credential_path(certificate, base)?, credential_path(config.key.as_ref().unwrap_or(certificate), base)?];
        let read = |key: &str, path: &Path| {
            let opened =
                || if path.metadata()?.is_file() { read_pem(&File::open(path)?) } else { bail!("it is no file") };
            opened().with_context(|| format!("http.{key}: cannot read {}", path.display()))
        };
        let tls = Tls::new(&read("certificate", &files[0])?, &read("key", &files[1])?)
            .with_context(|| format!("http.certificate: cannot use {}", files[0].display()))?;
        Ok(Some(Self::Owners { files, fingerprint: tls.fingerprint() }))
    }

    pub fn own_folder(&self) -> Option<PathBuf> {
        if let Self::SelfMade { folder, .. } = self { Some(folder.clone()) } else { None }
    }

    /// Certificate and key to write, if they are ours to make, and then to read.
    pub fn handouts(&self) -> Vec<Handout> {
        let (files, writable) = match self {
            Self::Owners { files, .. } => (files.clone(), false),
            Self::SelfMade { folder, writable } => (OWN_FILES.map(|name| folder.join(name)), *writable),
        };
        let to_write = files.clone().map(Handout::Append).into_iter().filter(|_| writable);
        to_write.chain(files.map(Handout::Read)).collect()
    }

    /// Runs in the role before its sandbox closes, on the handouts, and closes them.
    pub fn open(&self, handouts: Vec<File>, names: &Names) -> anyhow::Result<Tls> {
        let [to_write @ .., certificate, key] = &handouts[..] else { bail!("the certificate is missing") };
        let opened = || {
            if let ([new_certificate, new_key], 0) = (to_write, certificate.metadata()?.len()) {
                make(new_certificate, new_key, names)?;
            }
            Tls::new(&read_pem(certificate)?, &read_pem(key)?)
        };
        opened().with_context(|| match self.own_folder() {
            Some(folder) => format!("cannot use the certificate in {}; remove it for a new one", folder.display()),
            None => "cannot use http.certificate".into(),
        })
    }

    /// A certificate is never replaced unasked, since clients have pinned it.
    pub fn shortcoming(&self, names: &Names) -> Option<String> {
        let (folder, name) = (self.own_folder()?, names.uncertified()?);
        let folder = folder.display();
        Some(format!("The certificate does not name {name}. For a new one, remove {folder} and restart"))
    }
}

/// The ledger role may read all of the state folder that its user can. Under the service that leaves out a folder of
/// the http role's. Started by hand, the roles share one user, so the key goes beside the state folder where it can.
fn own_folder(places: &Places) -> PathBuf {
    let (inside, beside) = (places.state_dir.join("tls"), places.state_dir.with_added_extension("tls"));
    let device = |path: &Path| path.metadata().map(|folder| folder.dev()).ok();
    let has_room = |parent: &Path| {
        // A state folder that is a volume of its own is all that outlives a container.
        let is_volume = device(&places.state_dir).is_some_and(|own| Some(own) != device(parent));
        !is_volume && (!parent.exists() || access(parent, AccessFlags::W_OK).is_ok())
    };
    let fits_beside = !places.system && places.state_dir.parent().is_some_and(has_room);
    if !inside.exists() && (fits_beside || !places.system && beside.exists()) { beside } else { inside }
}

/// The certificate is written last: while its file is empty, the next start begins again.
fn make(certificate_file: &File, key_file: &File, names: &Names) -> anyhow::Result<()> {
    let key = KeyPair::generate()?;
    let mut params = CertificateParams::new(names.to_certify())?;
    params.distinguished_name.push(DnType::CommonName, format!("Hearthgate {}", crate::text::random_hex(4)?));
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let certificate = params.self_signed(&key)?;
    for (mut file, pem) in [(key_file, key.serialize_pem()), (certificate_file, certificate.pem())] {
        file.set_len(0)?;
        file.write_all(pem.as_bytes()).and_then(|()| file.sync_all()).inspect_err(|_| drop(file.set_len(0)))?;
    }
    Ok(())
}

fn read_pem(file: &File) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_PEM_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Tls {
    fn new(chain: &str, key: &str) -> anyhow::Result<Self> {
        let chain = Certificates::from_pem(chain).map_err(anyhow::Error::msg)?.into_der();
        let certificate = chain.first().context("it holds no certificate in PEM")?.clone();
        let key =
            private_key(key).context("no private key was found; `key` must name one in PEM, without a passphrase")?;
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with nothing installed")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .context("the key must be that of the file's first certificate")?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        Ok(Self { acceptor: Arc::new(config).into(), certificate })
    }

    pub fn fingerprint(&self) -> String {
        hex::encode(Sha256::digest(&self.certificate))
    }

    /// The certificate alone: the owner's file may hold the key as well.
    pub fn pem(&self) -> String {
        Certificates::from_der(self.certificate.to_vec()).to_string()
    }
}
