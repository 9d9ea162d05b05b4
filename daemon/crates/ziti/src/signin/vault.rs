//! A profile's secrets, and the one file that holds them.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::files::{file_failure, read_versioned, write_versioned};
use crate::profile::Profile;
use crate::protocol::{Cause, Failure};

const LOCK_POLL: Duration = Duration::from_millis(20);
const LOCK_TRIES: u32 = 2000;

/// What proves who we are. None of these types is `Debug`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Credential {
    Password {
        username: String,
        password: String,
    },
    /// PEM.
    Certificate {
        cert: String,
        key: String,
    },
    ClientSecret(String),
    /// Nothing but what an identity provider gave us.
    ProviderTokens,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    /// Unix seconds, a little before the access token ends.
    pub renew_at: Option<i64>,
}

impl Tokens {
    pub fn is_due(&self) -> bool {
        self.renew_at.is_some_and(|at| at <= now())
    }
}

pub(crate) fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Session {
    Legacy(String),
    Oidc(Tokens),
}

/// A device sign-in that waits for the user.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct DeviceGrant {
    pub device_code: String,
    pub interval_seconds: u64,
    pub expires_at: i64,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Secrets {
    /// Where they may be sent. An egress that was started for another destination refuses them.
    destination: String,
    pub credential: Credential,
    pub provider: Option<Tokens>,
    pub device: Option<DeviceGrant>,
    pub session: Option<Session>,
    /// Set by the logout tool, cleared by a login tool.
    pub signed_out: bool,
}

impl Secrets {
    pub fn new(profile: &Profile, credential: Credential) -> Self {
        let destination = destination(profile);
        Self { destination, credential, provider: None, device: None, session: None, signed_out: false }
    }
}

fn destination(profile: &Profile) -> String {
    let provider = profile.idp.as_ref().map(|idp| format!(" by way of {}", idp.issuer)).unwrap_or_default();
    format!("{}{provider}", profile.controller)
}

/// Changes whenever the file is replaced.
pub(crate) type Stamp = (u64, i64, i64, u64);

pub(crate) struct Vault {
    folder: PathBuf,
    file: PathBuf,
}

impl Vault {
    pub fn in_folder(folder: &Path) -> Self {
        Self { folder: folder.into(), file: folder.join("secrets.json") }
    }

    /// `None`: there are no secrets.
    pub fn stamp(&self) -> Result<Option<Stamp>, Failure> {
        match fs::metadata(&self.file) {
            Ok(file) => Ok(Some((file.ino(), file.mtime(), file.mtime_nsec(), file.len()))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(file_failure(&self.file, error)),
        }
    }

    pub fn load(&self, profile: &Profile) -> Result<Secrets, Failure> {
        let secrets: Secrets = read_versioned(&self.file)?;
        if secrets.destination != destination(profile) {
            return Err(Cause::Profile.because(
                "the profile was set up for another controller since Hearthgate started; restart or reload Hearthgate",
            ));
        }
        Ok(secrets)
    }

    pub fn save(&self, secrets: &Secrets) -> Result<(), Failure> {
        write_versioned(&self.file, secrets)
    }

    pub fn remove(&self) -> Result<(), Failure> {
        match fs::remove_file(&self.file) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(file_failure(&self.file, error)),
            _ => Ok(()),
        }
    }

    /// Held while secrets change. Instances share a profile, and a refresh token works only once.
    pub async fn lock(&self) -> Result<File, Failure> {
        let folder = File::open(&self.folder).map_err(|error| file_failure(&self.folder, error))?;
        for _ in 0..LOCK_TRIES {
            match folder.try_lock() {
                Ok(()) => return Ok(folder),
                Err(fs::TryLockError::WouldBlock) => tokio::time::sleep(LOCK_POLL).await,
                Err(fs::TryLockError::Error(error)) => return Err(file_failure(&self.folder, error)),
            }
        }
        Err(Cause::Busy.because("another Hearthgate is signing in with this profile; try again"))
    }
}
