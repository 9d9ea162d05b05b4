//! Everything that an instance runs on: the config, checked, with its flags and what the machine says.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hearthgate_policy::{FirewallPolicy, Policy};
use hearthgate_ziti::Inventory;
use nix::unistd::{Uid, User};
use serde::{Deserialize, Serialize};

use super::places::{self, PlaceFlags, Places};
use super::upstream::{UpstreamSpec, credential_path};
use super::{Config, ConfigError, Seconds, file};

/// What `wrap` guards, and how.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Wrap {
    /// Agentic Firewall's policy.json
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Jail the server, and let it read this folder
    #[arg(long, value_name = "DIR")]
    pub read: Vec<PathBuf>,
    /// Jail the server, and let it read and write this folder
    #[arg(long, value_name = "DIR")]
    pub write: Vec<PathBuf>,
    /// Let the jailed server connect to this Unix socket
    #[arg(long, value_name = "PATH")]
    pub socket: Vec<PathBuf>,
    /// Jail the server, even though it is given no folder
    #[arg(long)]
    pub jail: bool,
    /// Jail the server, with no network
    #[arg(long)]
    pub no_network: bool,
    /// On a kernel without Landlock, go on with argument checks alone
    #[arg(long)]
    pub without_landlock: bool,
    /// Let the server ask the client's model for completions
    #[arg(long)]
    pub sampling: bool,
    /// How long a call may go without a reply or a progress report [default: 120s]
    #[arg(long, value_name = "SPAN", value_parser = |text: &str| Seconds::try_from(serde_json::Value::from(text)))]
    pub timeout: Option<Seconds>,
    /// Also append the ledger's rows to this JSON Lines file
    #[arg(long, value_name = "FILE")]
    pub ledger: Option<PathBuf>,
    /// The server's command line
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    pub command: Vec<String>,
}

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
            check_only_root_writes(&places.config_file).map_err(|problem| in_file(&problem))?;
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
            users: users(&config, self.mode).map_err(|problem| in_file(&problem))?,
            places: places.clone(),
            config,
            upstreams,
            firewall,
            mirror,
            warnings,
        };
        settings.policy().map_err(|error| in_file(&error))?;
        crate::gateway::check_settings(&settings).map_err(|error| in_file(&error))?;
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
    let mut all: Vec<_> = written.flat_map(|path| [crate::jail::resolve(&path).ok(), Some(path)]).flatten().collect();
    all.dedup();
    all
}

/// The service runs what its config says, as root's stand-in: whoever can change the config is root.
fn check_only_root_writes(config: &Path) -> Result<(), String> {
    const OTHERS_WRITE: u32 = 0o022;
    const STICKY: u32 = 0o1000;
    let real = config.canonicalize().map_err(|error| error.to_string())?;
    for path in real.ancestors().chain(config.ancestors()) {
        let file = path.metadata().map_err(|error| error.to_string())?;
        if file.uid() != 0 || file.mode() & OTHERS_WRITE != 0 && !(file.is_dir() && file.mode() & STICKY != 0) {
            let path = path.display();
            return Err(format!("others than root can write to {path}; run `chown root {path} && chmod go-w {path}`"));
        }
    }
    Ok(())
}

/// Login names, and over them the agents that claim a user. Core can look nothing up for itself.
fn users(config: &Config, mode: Mode) -> Result<BTreeMap<u32, String>, String> {
    let passwd =
        if mode.is_daemon() { std::fs::read_to_string("/etc/passwd").unwrap_or_default() } else { String::new() };
    let entry = |line: &str| {
        let mut fields = line.split(':');
        let name = fields.next()?.to_owned();
        Some((fields.nth(1)?.parse().ok()?, name))
    };
    let owner = User::from_uid(Uid::effective()).ok().flatten().map(|user| (user.uid.as_raw(), user.name));
    let mut logins: BTreeMap<u32, String> = passwd.lines().filter_map(entry).chain(owner).collect();
    // An entry that names its users is not for another user who happens to have its name.
    logins.retain(|_, name| config.agents.get(name).is_none_or(|agent| agent.user.is_none()));
    let mut claimed = BTreeMap::new();
    for (name, agent) in &config.agents {
        for user in agent.user.iter().flat_map(|users| &users.0) {
            let uid = user.parse().ok().or_else(|| Some(User::from_name(user.trim()).ok()??.uid.as_raw()));
            let uid = uid.ok_or_else(|| format!("agents.{name}.user: this machine has no user {user:?}"))?;
            if let Some(other) = claimed.insert(uid, name.clone()).filter(|other| other != name) {
                return Err(format!("agents.{name}.user: {user:?} is already agents.{other}; a user is one agent"));
            }
        }
    }
    logins.extend(claimed);
    Ok(logins)
}
