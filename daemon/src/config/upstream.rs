//! An `[upstreams.NAME]` table, and the checked form in which roles get it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hearthgate_remote::{BadSetting, Destination};
use serde::{Deserialize, Deserializer, Serialize};

use super::file::{as_text, read_text};
use super::places::{self, Places};
use super::wrap::Wrap;
use super::{ConfigError, Seconds};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UpstreamConfig {
    pub prefix: Option<String>,
    /// How long a call may go without a reply or a progress report.
    pub timeout: Seconds,
    /// It may ask the client's model for completions.
    pub sampling: bool,

    pub command: Vec<String>,
    pub cwd: Option<PathBuf>,
    #[serde(deserialize_with = "variables")]
    pub env: BTreeMap<String, String>,
    /// Variables whose values are in these files, or in the systemd credentials of these names.
    pub env_files: BTreeMap<String, PathBuf>,
    pub user: Option<String>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub sockets: Vec<PathBuf>,
    pub network: bool,
    /// It may make symlinks and run programs in its `write` folders.
    pub symlinks: bool,
    /// On a kernel without Landlock, start it with argument checks alone.
    pub without_landlock: bool,

    pub url: Option<String>,
    /// A file, or the name of a systemd credential, with the bearer token.
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// SHA-256 of the server's certificate.
    pub fingerprint: Option<String>,
    /// The token may cross a network unencrypted.
    pub plain_http: bool,
}

impl Default for UpstreamConfig {
    fn default() -> Self {
        Self {
            prefix: None,
            timeout: Seconds::of(120),
            sampling: false,
            command: Vec::new(),
            cwd: None,
            env: BTreeMap::new(),
            env_files: BTreeMap::new(),
            user: None,
            read: Vec::new(),
            write: Vec::new(),
            sockets: Vec::new(),
            network: true,
            symlinks: false,
            without_landlock: false,
            url: None,
            token_file: None,
            ca_file: None,
            fingerprint: None,
            plain_http: false,
        }
    }
}

impl UpstreamConfig {
    /// Checks the `url` of an upstream that has one, with the settings that go with it.
    pub fn destination(&self) -> Result<Destination, BadSetting> {
        Destination::new(hearthgate_remote::Settings {
            url: self.url.as_deref().unwrap_or_default(),
            fingerprint: self.fingerprint.as_deref(),
            has_token: self.token_file.is_some(),
            has_ca: self.ca_file.is_some(),
            plain_http: self.plain_http,
            by_flags: false,
        })
    }
}

fn variables<'de, D: Deserializer<'de>>(source: D) -> Result<BTreeMap<String, String>, D::Error> {
    let values = BTreeMap::<String, serde_json::Value>::deserialize(source)?;
    values.into_iter().map(|(name, value)| Ok((name, as_text(value)?))).collect()
}

/// An upstream whose settings are checked, with every path absolute and `env_files` read into `env`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpstreamSpec {
    pub prefix: String,
    /// Its private home, if it is jailed.
    pub jail_home: Option<PathBuf>,
    pub config: UpstreamConfig,
    /// Why it cannot start.
    pub fault: Option<String>,
}

impl UpstreamSpec {
    /// Errors start with the key at fault.
    pub fn from_config(name: &str, config: &UpstreamConfig, places: &Places) -> Result<Self, String> {
        let at = |key: &str, problem: &dyn std::fmt::Display| format!("upstreams.{name}{key}: {problem}");
        if name.is_empty() || name.len() > 32 || !name.chars().all(is_name_char) {
            return Err(at("", &"a name is 1 to 32 letters, digits, _ or -"));
        }
        let prefix = config.prefix.clone().unwrap_or_else(|| format!("{name}_"));
        if prefix.len() > 40 || !prefix.chars().all(is_name_char) {
            return Err(at(".prefix", &"a prefix is at most 40 letters, digits, _ or -"));
        }
        check_kind(config).map_err(|(key, problem)| at(key, &problem))?;
        if config.url.is_some() {
            config.destination().map_err(|bad| format!("upstreams.{name}.{bad}"))?;
        }

        let mut config = config.clone();
        let base = places.config_file.parent().unwrap_or(Path::new("/"));
        let paths = [&mut config.read, &mut config.write, &mut config.sockets].into_iter().flatten();
        for path in paths.chain(&mut config.cwd).chain(&mut config.ca_file) {
            *path = places::anchored(path, base).map_err(|error| at("", &error))?;
        }
        for path in config.env_files.values_mut().chain(&mut config.token_file) {
            *path = credential_path(path, base).map_err(|error| at("", &error))?;
        }
        if let Some(program) = config.command.first_mut().filter(|program| program.contains('/')) {
            let base = config.cwd.as_deref().unwrap_or(base);
            *program =
                places::anchored(Path::new(program), base).map_err(|error| at("", &error))?.display().to_string();
        }
        // A home for each user, since one could not use the caches that another left.
        let home = config.user.as_ref().map_or(name.into(), |user| format!("{name}@{}", user.replace('/', "_")));
        let jail_home = config.url.is_none().then(|| places.homes_dir.join(home));
        Ok(Self { prefix, jail_home, config, fault: None })
    }

    /// Only an instance needs the values, so commands such as `check` work for those who cannot read them.
    pub fn read_env_files(&mut self) -> Result<(), ConfigError> {
        for (variable, path) in &self.config.env_files {
            self.config.env.insert(variable.clone(), read_text(path)?.trim().to_owned());
        }
        Ok(())
    }

    /// The one upstream of `wrap`. Its name stands for its command line, so that each keeps its own pins and home.
    pub fn from_wrap(wrap: &Wrap, sandbox_roots: Vec<PathBuf>, places: &Places) -> Result<(String, Self), ConfigError> {
        let absolute =
            |paths: &[PathBuf]| paths.iter().map(|path| places::absolute(path)).collect::<Result<Vec<_>, _>>();
        let cwd = places::absolute(Path::new("."))?;
        let config = UpstreamConfig {
            command: wrap.command.clone(),
            env: std::env::vars_os()
                .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
                .collect(),
            read: absolute(&wrap.read)?,
            write: [absolute(&wrap.write)?, sandbox_roots].concat(),
            sockets: absolute(&wrap.socket)?,
            network: !wrap.no_network,
            sampling: wrap.sampling,
            without_landlock: wrap.without_landlock,
            timeout: wrap.timeout.unwrap_or(UpstreamConfig::default().timeout),
            cwd: Some(cwd.clone()),
            ..UpstreamConfig::default()
        };
        let spelled_out = |word: &String| Some(cwd.join(word)).filter(|path| path.is_file()).unwrap_or(word.into());
        let identity = format!("{:?}", wrap.command.iter().map(spelled_out).collect::<Vec<_>>());
        let program = wrap.command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
        let program: String = program.chars().filter(|&c| is_name_char(c)).take(20).collect();
        let name = format!("{program}-{}", &crate::text::short_hash(identity.as_bytes())[..8]);
        let jailed = wrap.jail || !(config.read.is_empty() && config.write.is_empty() && config.network);
        let jail_home = jailed.then(|| places.homes_dir.join(&name));
        Ok((name, Self { prefix: String::new(), jail_home, config, fault: None }))
    }

    pub fn is_remote(&self) -> bool {
        self.config.url.is_some()
    }

    /// Where relative paths in arguments start: servers with folders of their own read them from there.
    pub fn base_folder(&self) -> Option<&Path> {
        let mut roots = self.config.write.iter().chain(&self.config.read);
        let inside = self.config.cwd.as_ref().filter(|cwd| roots.clone().any(|root| cwd.starts_with(root)));
        inside.or(roots.next()).or(self.config.cwd.as_ref()).or(self.jail_home.as_ref()).map(PathBuf::as_path)
    }
}

/// A bare name is a systemd credential where the unit has one of that name; anything else is a file.
pub fn credential_path(path: &Path, base: &Path) -> Result<PathBuf, ConfigError> {
    places::credential(path).map_or_else(|| places::anchored(path, base), Ok)
}

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn check_kind(config: &UpstreamConfig) -> Result<(), (&'static str, &'static str)> {
    let local = [
        (".command", !config.command.is_empty()),
        (".cwd", config.cwd.is_some()),
        (".env", !config.env.is_empty() || !config.env_files.is_empty()),
        (".user", config.user.is_some()),
        (".read", !config.read.is_empty()),
        (".write", !config.write.is_empty()),
        (".sockets", !config.sockets.is_empty()),
        (".network", !config.network),
    ];
    let remote = [
        (".token_file", config.token_file.is_some()),
        (".ca_file", config.ca_file.is_some()),
        (".fingerprint", config.fingerprint.is_some()),
        (".plain_http", config.plain_http),
    ];
    let (misplaced, problem) = match config.url {
        Some(_) => (&local[..], "this is for a program that Hearthgate starts, and does not go with `url`"),
        None if config.command.is_empty() => return Err(("", "give it a `command` to start, or a `url`")),
        None => (&remote[..], "this goes with `url`, not with `command`"),
    };
    misplaced.iter().find(|(_, set)| *set).map_or(Ok(()), |(key, _)| Err((key, problem)))
}
