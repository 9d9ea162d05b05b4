//! The part of a profile that holds no secret, and the egresses that follow from it.
//!
//! `ziti/NAME.json` says where a network is. `ziti/NAME/` holds its secrets and is all that its egress may write, so
//! an egress cannot widen its own reach.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::address::Address;
use crate::config::{ModelLogin, ZitiConfig};
use crate::files::{file_failure, read_text, read_versioned};
use crate::protocol::{Cause, Failure};

const DEFAULT_MARKER: &str = ".default";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Updb,
    Identity,
    ClientCredentials,
    DeviceAuth,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::Updb, Self::Identity, Self::ClientCredentials, Self::DeviceAuth];

    pub fn name(self) -> &'static str {
        match self {
            Self::Updb => "updb",
            Self::Identity => "identity",
            Self::ClientCredentials => "client-credentials",
            Self::DeviceAuth => "device-auth",
        }
    }

    pub(crate) fn login_tool(self) -> &'static str {
        match self {
            Self::Updb => "loginUpdb",
            Self::Identity => "loginIdentity",
            Self::ClientCredentials => "loginClientCredentials",
            Self::DeviceAuth => "loginDeviceAuth",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub controller: Address,
    pub mode: Mode,
    /// The pinned CA, in PEM. `None`: the system's roots.
    pub ca: Option<String>,
    pub idp: Option<Idp>,
}

/// An identity provider.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Idp {
    /// The URL under which its discovery document lies.
    pub issuer: String,
    pub client_id: String,
    pub audience: Option<String>,
    /// PEM. `None`: the system's roots.
    pub ca: Option<String>,
    /// All that may be contacted: the issuer, and the endpoints that it named when the owner set it up.
    pub addresses: Vec<Address>,
}

/// One egress process: what the supervisor grants it, and all that it needs to start. It holds no secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EgressSpec {
    /// The profile's name, or `@HOST:PORT` for an entry of `model_logins`.
    pub name: String,
    pub purpose: Purpose,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Saved {
        profile: Profile,
        folder: PathBuf,
    },
    /// Holds, in memory alone, the logins that agents make with secrets of their own.
    ModelLogins(ModelLogin),
}

impl EgressSpec {
    pub fn controller(&self) -> &Address {
        match &self.purpose {
            Purpose::Saved { profile, .. } => &profile.controller,
            Purpose::ModelLogins(login) => &login.controller,
        }
    }

    /// The TCP ports that it connects to.
    pub fn ports(&self) -> Vec<u16> {
        let idp = match &self.purpose {
            Purpose::Saved { profile, .. } => profile.idp.as_ref().map_or(&[][..], |idp| &idp.addresses),
            Purpose::ModelLogins(login) => login.idp.as_slice(),
        };
        idp.iter().chain([self.controller()]).map(Address::port).collect()
    }

    /// The one folder in which it reads, creates, renames, syncs and locks files.
    pub fn folder(&self) -> Option<&Path> {
        match &self.purpose {
            Purpose::Saved { folder, .. } => Some(folder),
            Purpose::ModelLogins(_) => None,
        }
    }
}

/// What the supervisor learns at start and reload, and hands to the core.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub egresses: Vec<EgressSpec>,
    /// The network that agents start with.
    pub default: Option<String>,
    /// Profiles that cannot be used, each with the reason. One bad file stops no other network.
    pub unusable: Vec<(String, String)>,
}

impl Inventory {
    /// Reads no secret. `config.profile` is where `--profile` goes; it is an error if it names no profile.
    pub fn load(state_dir: &Path, config: &ZitiConfig) -> Result<Self, Failure> {
        let profiles = Profiles::in_state_dir(state_dir);
        let names = profiles.names()?;
        let mut inventory = Self { default: profiles.choose(config.profile.as_deref(), &names)?, ..Self::default() };
        for name in names {
            match profiles.read(&name) {
                Ok(profile) => {
                    let purpose = Purpose::Saved { profile, folder: profiles.folder(&name) };
                    inventory.egresses.push(EgressSpec { name, purpose });
                }
                Err(failure) => inventory.unusable.push((name, failure.message)),
            }
        }
        inventory.egresses.extend(config.model_logins.iter().map(|login| EgressSpec {
            name: format!("@{}", login.controller),
            purpose: Purpose::ModelLogins(login.clone()),
        }));
        Ok(inventory)
    }

    /// A saved profile turns the tools on, even without a `[ziti]` table.
    pub fn is_empty(&self) -> bool {
        self.egresses.is_empty() && self.unusable.is_empty()
    }
}

/// The `ziti` folder in the state folder.
pub struct Profiles {
    pub(crate) root: PathBuf,
}

impl Profiles {
    pub fn in_state_dir(state_dir: &Path) -> Self {
        Self { root: state_dir.join("ziti") }
    }

    pub(crate) fn folder(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.root.join(format!("{name}.json"))
    }

    pub(crate) fn default_marker(&self) -> PathBuf {
        self.root.join(DEFAULT_MARKER)
    }

    pub fn names(&self) -> Result<Vec<String>, Failure> {
        let entries = match fs::read_dir(&self.root) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(vec![]),
            entries => entries.map_err(|error| file_failure(&self.root, error))?,
        };
        let stem = |entry: fs::DirEntry| Some(entry.file_name().to_str()?.strip_suffix(".json")?.to_owned());
        let mut names: Vec<_> = entries.flatten().filter_map(stem).filter(|name| check_name(name).is_ok()).collect();
        names.sort();
        Ok(names)
    }

    pub fn read(&self, name: &str) -> Result<Profile, Failure> {
        check_name(name)?;
        read_versioned(&self.file(name))
    }

    /// The profile that was asked for, else the one set up last, else the only one.
    pub fn choose(&self, wanted: Option<&str>, names: &[String]) -> Result<Option<String>, Failure> {
        let saved = |name: &str| names.iter().find(|saved| *saved == name).cloned();
        if let Some(wanted) = wanted {
            return saved(wanted).map(Some).ok_or_else(|| no_such_network(wanted, names));
        }
        let marked = read_text(&self.default_marker()).ok().and_then(|name| saved(name.trim()));
        Ok(marked.or_else(|| names.first().filter(|_| names.len() == 1).cloned()))
    }
}

pub(crate) fn no_such_network(wanted: &str, known: &[String]) -> Failure {
    let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
    Cause::Profile.because(format!(
        "no OpenZiti network is called {wanted:.64?} (known: {known}). The owner adds one with `hearthgate ziti init`"
    ))
}

pub fn check_name(name: &str) -> Result<(), Failure> {
    let fits = (1..=64).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
    let rule = "a network's name is 1 to 64 letters, digits, `_` and `-`";
    if fits { Ok(()) } else { Err(Cause::BadArguments.because(rule)) }
}
