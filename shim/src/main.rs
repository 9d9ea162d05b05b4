//! `hearthgate-shim`: stdio to a Hearthgate daemon.

mod local;
#[cfg(feature = "url")]
mod remote;

use std::path::PathBuf;
use std::process::ExitCode;

use hearthgate_shim::{Narrowing, split_globs};

const USAGE: &str = "\
Connects a stdio MCP client to a running Hearthgate daemon.

Usage: hearthgate-shim [--socket PATH] [--tools GLOBS] [--read-only]
       hearthgate-shim --url URL [--token-file FILE] [--fingerprint SHA256 | --ca-file FILE]

On this machine:
  --socket PATH         The daemon's socket. Default: your own daemon's, then the service's
  --tools GLOBS         Offer only these tools, such as 'memory,disk_*'
  --read-only           Offer only tools that change nothing

On another machine:
  --url URL             Such as https://nas.lan:8790/mcp
  --token-file FILE     The token from `hearthgate token create`. Default: $HEARTHGATE_TOKEN
  --fingerprint SHA256  Trust only this certificate, as `hearthgate status` prints it there
  --ca-file FILE        Trust these CAs, in PEM, in place of the system's
  --plain-http          Let the token cross a network unencrypted, as inside a VPN
  --use-proxy           Follow $HTTPS_PROXY and $NO_PROXY
";
const NO_TOKEN_FLAG: &str =
    "other users could read a token on the command line; use --token-file FILE or $HEARTHGATE_TOKEN";
const NO_REMOTE_NARROWING: &str = "--tools and --read-only do not go with --url, since the token alone says what a \
    client may do. Set `tools = [...]` or `read_only = true` under [agents.NAME] in the daemon's config, and use a \
    token from `hearthgate token create NAME`";

#[derive(Default)]
struct Options {
    socket: Option<PathBuf>,
    narrowing: Narrowing,
    url: Option<String>,
    remote: RemoteOptions,
}

#[derive(Default, PartialEq)]
struct RemoteOptions {
    token_file: Option<PathBuf>,
    fingerprint: Option<String>,
    ca_file: Option<PathBuf>,
    plain_http: bool,
    use_proxy: bool,
}

enum Request {
    Serve(Options),
    Print(String),
}

enum Failure {
    Usage(String),
    Daemon(String),
}

fn main() -> ExitCode {
    let (problem, code) = match run() {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Daemon(problem)) => (problem, 1),
        Err(Failure::Usage(problem)) => (problem, 2),
    };
    eprintln!("hearthgate-shim: {problem}");
    ExitCode::from(code)
}

fn run() -> Result<(), Failure> {
    let args = std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned());
    match parse(args).map_err(|problem| Failure::Usage(format!("{problem}\n\n{USAGE}")))? {
        Request::Print(text) => std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes()).or(Ok(())),
        #[cfg(feature = "url")]
        Request::Serve(Options { url: Some(url), remote, .. }) => remote::serve(&url, &remote),
        #[cfg(not(feature = "url"))]
        Request::Serve(Options { url: Some(_), .. }) => {
            Err(Failure::Usage("this shim was built without its `url` feature, which --url needs".into()))
        }
        Request::Serve(options) => local::serve(options.socket, &options.narrowing).map_err(Failure::Daemon),
    }
}

fn parse(mut args: impl Iterator<Item = String>) -> Result<Request, String> {
    let mut options = Options::default();
    while let Some(arg) = args.next() {
        let (flag, attached) = arg.split_once('=').map_or((arg.as_str(), None), |(flag, value)| (flag, Some(value)));
        let mut value = || attached.map(String::from).or_else(|| args.next()).ok_or(format!("{flag} needs a value"));
        let switch = || attached.map_or(Ok(true), |_| Err(format!("{flag} takes no value")));
        match flag {
            "--socket" => options.socket = Some(value()?.into()),
            "--tools" => options.narrowing.tools = Some(split_globs(&value()?)),
            "--read-only" => options.narrowing.read_only = switch()?,
            "--url" => options.url = Some(value()?),
            "--token-file" => options.remote.token_file = Some(value()?.into()),
            "--fingerprint" => options.remote.fingerprint = Some(value()?),
            "--ca-file" => options.remote.ca_file = Some(value()?.into()),
            "--plain-http" => options.remote.plain_http = switch()?,
            "--use-proxy" => options.remote.use_proxy = switch()?,
            "--token" => return Err(NO_TOKEN_FLAG.into()),
            "-h" | "--help" => return Ok(Request::Print(USAGE.into())),
            "-V" | "--version" => {
                return Ok(Request::Print(format!("hearthgate-shim {}\n", env!("CARGO_PKG_VERSION"))));
            }
            _ if flag.starts_with('-') => return Err(format!("unknown argument {flag:?}")),
            // Not quoted, since it may be a token.
            _ => return Err("an argument has no flag before it".into()),
        }
    }
    match options.url {
        Some(_) if options.socket.is_some() => Err("give either --socket or --url, not both".into()),
        Some(_) if options.narrowing != Narrowing::default() => Err(NO_REMOTE_NARROWING.into()),
        None if options.remote != RemoteOptions::default() => Err("the flags for another machine need --url".into()),
        _ => Ok(Request::Serve(options)),
    }
}
