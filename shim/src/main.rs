//! `hearthgate-shim`: stdio to a Hearthgate daemon.

mod local;

use std::path::PathBuf;
use std::process::ExitCode;

use hearthgate_shim::{Narrowing, split_globs};

const USAGE: &str = "\
Connects a stdio MCP client to a running Hearthgate daemon.

Usage: hearthgate-shim [--socket PATH] [--tools GLOBS] [--read-only]

  --socket PATH   The daemon's socket. Default: your own daemon's, then the service's
  --tools GLOBS   Offer only these tools, such as 'memory,disk_*'
  --read-only     Offer only tools that change nothing
";

#[derive(Default)]
struct Options {
    socket: Option<PathBuf>,
    narrowing: Narrowing,
}

enum Request {
    Serve(Options),
    Print(String),
}

fn main() -> ExitCode {
    let (outcome, failure) = match parse(std::env::args_os().skip(1).map(|arg| arg.to_string_lossy().into_owned())) {
        Ok(Request::Print(text)) => (std::io::Write::write_all(&mut std::io::stdout(), text.as_bytes()).or(Ok(())), 1),
        Ok(Request::Serve(options)) => (local::serve(options.socket, &options.narrowing), 1),
        Err(problem) => (Err(format!("{problem}\n\n{USAGE}")), 2),
    };
    outcome.map_or_else(
        |problem| {
            eprintln!("hearthgate-shim: {problem}");
            ExitCode::from(failure)
        },
        |()| ExitCode::SUCCESS,
    )
}

fn parse(mut args: impl Iterator<Item = String>) -> Result<Request, String> {
    let mut options = Options::default();
    while let Some(arg) = args.next() {
        let (flag, attached) = arg.split_once('=').map_or((arg.as_str(), None), |(flag, value)| (flag, Some(value)));
        let mut value = || attached.map(String::from).or_else(|| args.next()).ok_or(format!("{flag} needs a value"));
        match flag {
            "--socket" => options.socket = Some(value()?.into()),
            "--tools" => options.narrowing.tools = Some(split_globs(&value()?)),
            "--read-only" => options.narrowing.read_only = true,
            "-h" | "--help" => return Ok(Request::Print(USAGE.into())),
            "-V" | "--version" => {
                return Ok(Request::Print(format!("hearthgate-shim {}\n", env!("CARGO_PKG_VERSION"))));
            }
            _ => return Err(format!("unknown argument {flag:?}")),
        }
    }
    Ok(Request::Serve(options))
}
