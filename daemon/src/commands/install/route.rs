//! How an entry reaches Hearthgate from this machine: by a private instance, a daemon's socket, or an address.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::Context;
use hearthgate_clients::{Client, Entry, TOKEN_VARIABLE, import, remote};
use hearthgate_policy::ToolSet;
use hearthgate_remote::Fingerprint;
use hearthgate_shim::split_globs;

use super::{Common, usage};
use crate::config::places::{self, Places};
use crate::config::{ConfigError, Sources};

const SHIM: &str = "hearthgate-shim";
const NO_SHIM: &str = "hearthgate-shim is neither beside hearthgate nor in PATH";
const OWN_CERTIFICATE: &str =
    "If the daemon made its own certificate, add --fingerprint; `hearthgate status` there shows it.";
const NO_REMOTE_NARROWING: &str = "with --url the token alone says what a client may do: in place of --tools and \
    --read-only, set `tools` or `read_only` under [agents.NAME] in the daemon's config";

#[derive(Default, clap::Args)]
pub struct RouteArgs {
    /// Offer only these tools, such as 'memory,disk_*'
    #[arg(long, value_name = "GLOBS")]
    pub tools: Vec<String>,
    /// Offer only tools that change nothing
    #[arg(long)]
    pub read_only: bool,
    /// Start a private instance, even if a daemon is running
    #[arg(long, conflicts_with_all = ["socket", "url"])]
    pub private: bool,
    /// Start a private instance with this OpenZiti profile
    #[arg(long, value_name = "ZITI", conflicts_with_all = ["socket", "url"])]
    pub profile: Option<String>,
    /// Use the daemon on this socket, even if it is not running now
    #[arg(long, value_name = "PATH", conflicts_with = "url")]
    pub socket: Option<PathBuf>,
    /// Use the daemon at this address, with the token in $HEARTHGATE_TOKEN
    #[arg(long, value_name = "URL")]
    pub url: Option<String>,
    /// Read the token from this file at each start
    #[arg(long, value_name = "FILE", requires = "url")]
    pub token_file: Option<PathBuf>,
    /// Trust only the certificate with this SHA-256
    #[arg(long, value_name = "SHA256", requires = "url", conflicts_with = "ca_file")]
    pub fingerprint: Option<String>,
    /// Trust the certificate authority in this file
    #[arg(long, value_name = "FILE", requires = "url")]
    pub ca_file: Option<PathBuf>,
    /// Let the token cross a network unencrypted, as inside a VPN
    #[arg(long, requires = "url", conflicts_with_all = ["fingerprint", "ca_file"])]
    pub plain_http: bool,
}

pub struct Route {
    pub entry: Entry,
    pub token_to_save: Option<(PathBuf, String)>,
    pub notes: Vec<String>,
}

impl Route {
    /// `may_hold_token` is about the client's file, and `None` for an entry that is only printed.
    pub fn choose(
        args: &RouteArgs,
        client: &Client,
        may_hold_token: Option<bool>,
        common: &Common,
    ) -> anyhow::Result<Self> {
        let globs = (!args.tools.is_empty()).then(|| split_globs(&args.tools.join(",")));
        ToolSet::new("--tools", globs.iter().flatten()).map_err(|error| ConfigError(error.to_string()))?;
        let mut narrowing = flag("--tools", globs.map(|globs| globs.join(",")));
        narrowing.extend(args.read_only.then(|| "--read-only".into()));
        match &args.url {
            Some(_) if !narrowing.is_empty() => Err(ConfigError(NO_REMOTE_NARROWING.into()).into()),
            Some(url) => {
                Self::over_http(&remote::address(url, args.plain_http).map_err(usage)?, args, client, may_hold_token)
            }
            None => Self::local(args, narrowing, common),
        }
    }

    fn local(args: &RouteArgs, narrowing: Vec<String>, common: &Common) -> anyhow::Result<Self> {
        let settings = Sources::only(&common.places).load()?;
        let mut notes = Vec::new();
        let socket = match &args.socket {
            Some(socket) => Some(places::absolute(socket)?),
            None if args.private || args.profile.is_some() => None,
            None => hearthgate_shim::places::connect(settings.config.socket.clone())
                .inspect_err(|problem| notes.extend(problem.contains("Permission denied").then(|| problem.clone())))
                .ok()
                .map(|(socket, _)| socket),
        };
        let words = match (socket, shim()?) {
            (Some(socket), Some(shim)) => vec![shim, "--socket".into(), text(&socket)?],
            (Some(_), None) if args.socket.is_some() => anyhow::bail!(NO_SHIM),
            (socket, _) => {
                notes.extend(socket.map(|_| format!("The running daemon is not used, since {NO_SHIM}.")));
                let places = place_flags(&settings.places, common, false)?;
                [vec![hearthgate()?, "run".into()], places, flag("--profile", args.profile.clone())].concat()
            }
        };
        Ok(Self { entry: Entry::Program([words, narrowing].concat()), token_to_save: None, notes })
    }

    fn over_http(url: &str, args: &RouteArgs, client: &Client, may_hold_token: Option<bool>) -> anyhow::Result<Self> {
        let fingerprint = args.fingerprint.as_deref().map(Fingerprint::from_str).transpose();
        let fingerprint = fingerprint.map_err(|problem| ConfigError(format!("--fingerprint: {problem}")))?;
        let trust =
            [flag("--fingerprint", fingerprint.map(String::from)), file_flag("--ca-file", &args.ca_file)?].concat();
        let mut notes = Vec::new();
        match (url.starts_with("https:"), trust.first()) {
            (true, None) => notes.push(OWN_CERTIFICATE.into()),
            (false, Some(name)) => return Err(ConfigError(format!("{name} goes with an https address")).into()),
            _ => {}
        }
        let takes_token = may_hold_token.is_some() && args.token_file.is_none();
        let pasted = std::env::var(TOKEN_VARIABLE).ok().filter(|_| takes_token);
        let token = remote::token(&pasted.unwrap_or_default()).map_err(usage)?;
        let name = format!("{}-{}", client.name, crate::text::short_hash(url.as_bytes()));
        let saved = places::home()?.join(".local/state/hearthgate-tokens").join(name);
        let was_saved = takes_token && token.is_none() && saved.exists();
        if token.is_none() && args.token_file.is_none() && !was_saved {
            let title = client.title;
            notes.push(format!(
                "The entry has no token: {title} must pass it in {TOKEN_VARIABLE}, or use --token-file."
            ));
        }
        // Only the shim pins a certificate or reads a token's file.
        let needs_shim = !trust.is_empty() || args.token_file.is_some() || was_saved;
        if !needs_shim && remote::is_native(client, token.is_some(), may_hold_token == Some(true)) {
            return Ok(Self { entry: Entry::Address { url: url.into(), token }, token_to_save: None, notes });
        }
        let mut words = vec![shim()?.context(NO_SHIM)?, "--url".into(), url.into()];
        words.extend(flag("--token-file", (token.is_some() || was_saved).then(|| text(&saved)).transpose()?));
        words.extend(file_flag("--token-file", &args.token_file)?.into_iter().chain(trust));
        words.extend(args.plain_http.then(|| "--plain-http".into()));
        Ok(Self { entry: Entry::Program(words), token_to_save: token.map(|token| (saved, token)), notes })
    }
}

/// The error leaves the path out, which may be the token itself by mistake.
fn file_flag(name: &str, file: &Option<PathBuf>) -> anyhow::Result<Vec<String>> {
    let Some(file) = file else { return Ok(Vec::new()) };
    file.metadata().map_err(|error| ConfigError(format!("{name}: cannot find that file: {error}")))?;
    Ok(vec![name.into(), text(&places::absolute(file)?)?])
}

pub fn import_setup(jail_unknown: bool, common: &Common) -> anyhow::Result<import::Setup> {
    // A config that does not load would stop every server that is moved.
    let places = Sources::only(&common.places).load()?.places;
    Ok(import::Setup {
        hearthgate: hearthgate()?,
        shim: shim()?,
        places: place_flags(&places, common, false)?,
        fixed_places: place_flags(&places, common, true)?,
        home: places::home()?,
        kernel_can_jail: hearthgate_sandbox::landlock::kernel_abi() > 0,
        jail_unknown,
    })
}

/// Clients strip XDG variables, so places that those moved are spelled out, like those that flags gave.
fn place_flags(places: &Places, common: &Common, always: bool) -> anyhow::Result<Vec<String>> {
    let home = places::home().unwrap_or_default();
    let moved = |variable: &str, usual: &str| {
        always
            || std::env::var_os(variable)
                .map(PathBuf::from)
                .is_some_and(|it| it.is_absolute() && it != home.join(usual))
    };
    let config = common.places.config.is_some() || moved("XDG_CONFIG_HOME", ".config") && places.config_file.exists();
    let state = common.places.state_dir.is_some() || moved("XDG_STATE_HOME", ".local/state");
    let config = flag("--config", config.then(|| text(&places.config_file)).transpose()?);
    Ok([config, flag("--state-dir", state.then(|| text(&places.state_dir)).transpose()?)].concat())
}

fn flag(name: &str, value: Option<String>) -> Vec<String> {
    value.map(|value| vec![name.into(), value]).unwrap_or_default()
}

fn text(path: &Path) -> anyhow::Result<String> {
    path.to_str().map(String::from).with_context(|| format!("a client's file cannot hold the path {path:?}"))
}

fn in_path(name: &str) -> Vec<PathBuf> {
    let folders = crate::jail::search_path();
    std::env::split_paths(&folders)
        .map(|folder| folder.join(name))
        .filter(|it| it.is_absolute() && it.is_file())
        .collect()
}

/// This program, by its name in PATH if it has one: a package manager's link outlives the version it points to.
fn own_path() -> anyhow::Result<PathBuf> {
    let real = std::env::current_exe().context("cannot find this program's own path")?;
    Ok(in_path("hearthgate").into_iter().find(|link| link.canonicalize().is_ok_and(|it| it == real)).unwrap_or(real))
}

fn hearthgate() -> anyhow::Result<String> {
    text(&own_path()?)
}

fn shim() -> anyhow::Result<Option<String>> {
    let beside = [own_path()?, std::env::current_exe()?].map(|program| program.with_file_name(SHIM));
    beside.into_iter().filter(|shim| shim.is_file()).chain(in_path(SHIM)).next().as_deref().map(text).transpose()
}
