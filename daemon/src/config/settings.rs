//! Everything that an instance runs on: the config, checked, with its flags and what the machine says.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hearthgate_policy::{FirewallPolicy, Policy};
use hearthgate_ziti::Inventory;
use nix::unistd::Uid;
use serde::{Deserialize, Serialize};

use super::globs::Globs;
use super::places::{self, PlaceFlags, Places};
use super::upstream::{UpstreamSpec, credential_path};
use super::wrap::Wrap;
use super::{Config, ConfigError, file, users};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// No instance: a command that only reads the settings.
    #[default]
    Command,
    /// `serve --system`, under the systemd unit.
    Service,
    Serve,
    Run,
    Call,
    Wrap,
}

impl Mode {
    pub fn is_daemon(self) -> bool {
        matches!(self, Self::Service | Self::Serve)
    }
}

/// What settings are loaded from, at the start and at each reload.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub mode: Mode,
    pub places: PlaceFlags,
    pub socket: Option<PathBuf>,
    pub ziti_profile: Option<String>,
    pub dry_run: bool,
    pub wrap: Wrap,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub mode: Mode,
    pub places: Places,
    /// Without its upstreams, which are in `upstreams`.
    pub config: Config,
    pub upstreams: BTreeMap<String, UpstreamSpec>,
    pub firewall: Option<FirewallPolicy>,
    /// Our own files, which no tool may touch.
    pub protected: Vec<PathBuf>,
    /// `None` while the Ziti tools are off.
    pub ziti: Option<Inventory>,
    pub mirror: Option<PathBuf>,
    pub owner: u32,
    /// The supervisor's.
    pub pid: u32,
    /// The agent that each known local user is.
    pub users: BTreeMap<u32, String>,
    /// Things that were ignored, to be logged.
    pub warnings: Vec<String>,
}

impl Sources {
    /// For a command that starts no instance.
    pub fn only(places: &PlaceFlags) -> Self {
        Self { places: places.clone(), ..Self::default() }
    }

    pub fn load(&self) -> Result<Settings, ConfigError> {
        let places = self.places.resolve(self.mode == Mode::Service)?;
        let present = places.config_required || places.config_file.symlink_metadata().is_ok();
        let in_file =
            |problem: &dyn std::fmt::Display| ConfigError(format!("{}: {problem}", places.config_file.display()));
        if present && places.system {
            file::check_only_root_writes(&places.config_file).map_err(|problem| in_file(&problem))?;
        }
        let mut config = file::read(present.then_some(&places.config_file))?;
        config.policy.dry_run |= self.dry_run;
        let base = places.config_file.parent().unwrap_or(Path::new("/"));
        config.socket = match &self.socket {
            Some(socket) => Some(places::absolute(socket)?),
            None => config.socket.map(|socket| places::anchored(&socket, base)).transpose()?,
        };
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let warnings = config.host.apply_homelab_env(variables, &std::env::current_dir().unwrap_or("/".into()));
        config.host.validate().map_err(|error| in_file(&error))?;
        if let Some(webhook) = &config.approvals.webhook {
            hearthgate_remote::Destination::webhook(&webhook.0)
                .map_err(|problem| in_file(&format_args!("approvals.webhook: {problem}")))?;
        }

        let firewall = self.wrap.policy.as_deref().map(read_firewall).transpose()?;
        let mut upstreams = BTreeMap::new();
        for (name, upstream) in std::mem::take(&mut config.upstreams) {
            let spec = UpstreamSpec::from_config(&name, &upstream, &places).map_err(|problem| in_file(&problem))?;
            upstreams.insert(name, spec);
        }
        if self.mode == Mode::Wrap {
            let roots = firewall.as_ref().map(FirewallPolicy::roots).unwrap_or_default();
            upstreams = [UpstreamSpec::from_wrap(&self.wrap, roots, &places)?].into();
        }
        for spec in upstreams.values_mut().filter(|_| self.mode != Mode::Command) {
            match spec.read_env_files() {
                // One upstream's missing credential must not cost a client the other tools.
                Err(error) if !self.mode.is_daemon() => spec.fault = Some(error.to_string()),
                read => read?,
            }
        }
        let mirror = self.wrap.ledger.as_deref().map(places::absolute).transpose()?;
        let tls_key = config.http.as_ref().and_then(|http| credential_path(http.key.as_ref()?, base).ok());
        let own_files =
            [Some(places.state_dir.with_added_extension("tls")), tls_key, self.wrap.policy.clone(), mirror.clone()];
        let own_places = [&places.config_file, &places.state_dir, &places.runtime_dir];
        let credentials = upstreams.values().flat_map(|it| it.config.env_files.values().chain(&it.config.token_file));
        let settings = Settings {
            mode: self.mode,
            protected: spellings(own_places.into_iter().chain(own_files.iter().flatten()).chain(credentials)),
            ziti: self.ziti(&config, &places)?,
            owner: Uid::effective().as_raw(),
            pid: std::process::id(),
            users: users::agents(&config, self.mode.is_daemon()).map_err(|problem| in_file(&problem))?,
            places: places.clone(),
            config,
            upstreams,
            firewall,
            mirror,
            warnings,
        };
        settings.policy().map_err(|error| in_file(&error))?;
        Globs::new(&settings.config).map_err(|error| in_file(&error))?;
        Ok(settings)
    }

    fn ziti(&self, config: &Config, places: &Places) -> Result<Option<Inventory>, ConfigError> {
        let mut ziti = config.ziti.clone().unwrap_or_default();
        ziti.profile = self.ziti_profile.clone().or(ziti.profile);
        let asked_for = config.ziti.is_some() || ziti.profile.is_some();
        match Inventory::load(&places.state_dir, &ziti) {
            _ if self.mode == Mode::Wrap => Ok(None),
            Ok(inventory) => Ok(Some(inventory).filter(|inventory| asked_for || !inventory.is_empty())),
            Err(failure) if asked_for && self.mode != Mode::Command => Err(ConfigError(failure.to_string())),
            // A state folder that cannot be read is the ledger's to report, and must not stop the host tools.
            Err(_) => Ok(None),
        }
    }
}

impl Settings {
    pub fn policy(&self) -> Result<Policy, hearthgate_policy::ConfigError> {
        Policy::new(&self.config.rules, &self.config.policy, self.firewall.as_ref(), self.protected.clone())
    }

    /// The agent that a local user is.
    pub fn agent_of(&self, uid: u32) -> std::borrow::Cow<'_, str> {
        self.users.get(&uid).map_or_else(|| format!("uid-{uid}").into(), Into::into)
    }
}

fn read_firewall(path: &Path) -> Result<FirewallPolicy, ConfigError> {
    FirewallPolicy::parse(&file::read_text(path)?).map_err(|error| ConfigError(format!("{}: {error}", path.display())))
}

/// Each path as it was written and as it really is.
fn spellings<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
    let written = paths.filter_map(|path| places::absolute(path).ok());
    let mut all: Vec<_> =
        written.flat_map(|path| [crate::resolve::real_path(&path).ok(), Some(path)]).flatten().collect();
    all.dedup();
    all
}
