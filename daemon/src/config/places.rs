//! Where an instance keeps its config, its state and its sockets.

use std::path::{Path, PathBuf};

use nix::unistd::{Uid, User};
use serde::{Deserialize, Serialize};

use super::ConfigError;

/// Where this user exists, the service is installed.
pub const CORE_USER: &str = "hearthgate-core";
const SYSTEM_CONFIG: &str = "/etc/hearthgate/config.toml";
const SYSTEM_STATE: &str = "/var/lib/hearthgate";
const SYSTEM_HOMES: &str = "/var/cache/hearthgate";
/// Where root finds the service's credentials from outside it: as the unit got them, or where `LoadCredential=` looks.
const SYSTEM_CREDENTIALS: [&str; 2] = ["/run/credentials/hearthgate.service", "/etc/credstore"];

/// The flags that every command takes.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct PlaceFlags {
    /// The config file [default: ~/.config/hearthgate/config.toml, or the service's for root]
    #[arg(long, global = true, value_name = "FILE", env = "HEARTHGATE_CONFIG", help_heading = "Places")]
    pub config: Option<PathBuf>,
    /// The folder of the ledger [default: ~/.local/state/hearthgate, or the service's for root]
    #[arg(long, global = true, value_name = "DIR", env = "HEARTHGATE_STATE_DIR", help_heading = "Places")]
    pub state_dir: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Places {
    pub config_file: PathBuf,
    /// The file was named, so it must exist.
    pub config_required: bool,
    pub state_dir: PathBuf,
    /// In memory, and shared by all this user's instances: their control sockets and the spool.
    pub runtime_dir: PathBuf,
    /// Holds a private home for each jailed upstream.
    pub homes_dir: PathBuf,
    /// This is the service's state, so each role runs as its own user.
    pub system: bool,
}

impl PlaceFlags {
    /// Root gets the service's places once the service is installed, unless XDG variables say otherwise.
    pub fn resolve(&self, service: bool) -> Result<Places, ConfigError> {
        let choose = |named: &Option<PathBuf>, system: &str, variable: &str, fallback: &str, name: &str| {
            let installed =
                || Uid::effective().is_root() && [SYSTEM_CONFIG, SYSTEM_STATE].iter().any(|it| Path::new(it).exists());
            match (named, std::env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute())) {
                (Some(path), _) => absolute(path),
                (None, xdg) if service || xdg.is_none() && installed() => Ok(system.into()),
                (None, Some(xdg)) => Ok(xdg.join(name)),
                (None, None) => Ok(home()?.join(fallback).join(name)),
            }
        };
        let state_dir = choose(&self.state_dir, SYSTEM_STATE, "XDG_STATE_HOME", ".local/state", "hearthgate")?;
        let state_dir = crate::resolve::real_path(&state_dir).unwrap_or(state_dir);
        let system =
            service || Uid::effective().is_root() && state_dir == Path::new(SYSTEM_STATE) && has_service_users();
        Ok(Places {
            config_file: choose(&self.config, SYSTEM_CONFIG, "XDG_CONFIG_HOME", ".config", "hearthgate/config.toml")?,
            config_required: self.config.is_some(),
            runtime_dir: hearthgate_shim::places::runtime_dir(),
            homes_dir: if system { SYSTEM_HOMES.into() } else { state_dir.join("homes") },
            state_dir,
            system,
        })
    }
}

impl Places {
    /// What the control sockets of all instances on this state folder are called, before their pid.
    pub fn control_prefix(&self) -> String {
        format!("control-{}-", crate::text::short_hash(self.state_dir.as_os_str().as_encoded_bytes()))
    }
}

fn has_service_users() -> bool {
    matches!(User::from_name(CORE_USER), Ok(Some(_)))
}

/// The file of the systemd credential with this name, if there is one.
pub fn credential(name: &Path) -> Option<PathBuf> {
    let own = std::env::var_os("CREDENTIALS_DIRECTORY").map(PathBuf::from);
    let of_service = SYSTEM_CREDENTIALS.iter().filter(|_| Uid::effective().is_root()).map(PathBuf::from);
    own.into_iter().chain(of_service).map(|folder| folder.join(name)).find(|file| file.exists())
}

pub fn home() -> Result<PathBuf, ConfigError> {
    std::env::home_dir()
        .filter(|home| home.is_absolute())
        .ok_or_else(|| ConfigError("this user has no home folder; set HOME, or pass --config and --state-dir".into()))
}

pub fn absolute(path: &Path) -> Result<PathBuf, ConfigError> {
    std::path::absolute(path).map_err(|error| ConfigError(format!("cannot use the path {path:?}: {error}")))
}

/// A path from the config: `~` is the caller's home, and a relative one starts at `base`.
pub fn anchored(path: &Path, base: &Path) -> Result<PathBuf, ConfigError> {
    match path.strip_prefix("~") {
        Ok(rest) => Ok(home()?.join(rest)),
        Err(_) => absolute(&base.join(path)),
    }
}
