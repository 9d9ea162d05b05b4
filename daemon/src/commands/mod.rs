//! The command line. Exit 0 is success, 1 a refusal or a failed check, 2 bad usage or a bad config.

mod approvals;
mod call;
pub mod check;
mod console;
mod doctor;
mod init;
mod install;
mod instance;
mod ledger;
mod manual;
pub mod output;
mod pins;
mod status;
mod token;
mod ziti;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::ConfigError;
use crate::config::places::PlaceFlags;

const EXAMPLES: &str = "\
Examples:
  hearthgate call overview                     What is wrong with this host?
  hearthgate install --client claude-code      Let a client use the host tools
  hearthgate wrap --write ~/notes -- npx -y @modelcontextprotocol/server-filesystem ~/notes
  hearthgate ledger list --verdict block       What was refused, and why?";

/// A gateway between AI agents and a home server: diagnostics, policy, a jail and a ledger
#[derive(Parser)]
#[command(name = "hearthgate", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

/// What every command takes.
#[derive(Clone, clap::Args)]
pub struct Common {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub places: PlaceFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Make one MCP call and print its result
    Call(call::Args),
    /// Speak MCP on stdio, with no daemon
    Run(instance::RunArgs),
    /// Guard one MCP server, keeping its tool names
    Wrap(instance::WrapArgs),
    /// Run the daemon
    Serve(instance::ServeArgs),
    /// Give the verdict on a call, without running anything
    Check(check::Args),
    /// Read, export and verify the record of calls
    Ledger(ledger::Args),
    /// List the calls that wait for approval
    Approvals,
    /// Let a held call run, once
    Approve(approvals::HoldArgs),
    /// Refuse a held call
    Deny(approvals::HoldArgs),
    /// Stop one agent's calls, or everybody's
    Pause(approvals::AgentArgs),
    /// End a pause, and close an open breaker
    Resume(approvals::AgentArgs),
    /// Make the running instances read the config again
    Reload,
    /// Review and accept changed tool definitions
    Pins(pins::Args),
    /// Print a link that signs a browser in to the console
    Console(console::Args),
    /// Manage credentials for HTTP
    Token(token::Args),
    /// Add Hearthgate to an MCP client's config
    Install(install::InstallArgs),
    /// Remove Hearthgate from an MCP client's config
    Uninstall(install::UninstallArgs),
    /// Move a client's existing servers behind Hearthgate
    Import(install::ImportArgs),
    /// Manage OpenZiti profiles
    Ziti(ziti::Args),
    /// Show what runs, and the sandbox in force
    Status,
    /// Find what is misconfigured, and say how to fix it
    Doctor,
    /// Propose a config from what this host runs
    Init(init::Args),
    /// Write man pages and shell completions
    #[command(hide = true)]
    Manual(manual::Args),
}

/// Whether the command succeeded, where it ran to its end.
pub type Outcome = anyhow::Result<bool>;

pub fn main() -> ExitCode {
    let Cli { command, common } = Cli::parse();
    let common = &common;
    let outcome = match command {
        Command::Call(args) => call::run(args, common),
        Command::Run(args) => instance::run(args, common),
        Command::Wrap(args) => instance::wrap(args, common),
        Command::Serve(args) => instance::serve(args, common),
        Command::Check(args) => check::run(args, common),
        Command::Ledger(args) => ledger::run(args, common),
        Command::Approvals => block_on(approvals::list(common)),
        Command::Approve(args) => block_on(approvals::decide(args, true, common)),
        Command::Deny(args) => block_on(approvals::decide(args, false, common)),
        Command::Pause(args) => block_on(approvals::pause(args, true, common)),
        Command::Resume(args) => block_on(approvals::pause(args, false, common)),
        Command::Reload => block_on(instance::reload(common)),
        Command::Pins(args) => block_on(pins::run(args, common)),
        Command::Console(args) => block_on(console::run(args, common)),
        Command::Token(args) => token::run(args, common),
        Command::Install(args) => install::install(args, common),
        Command::Uninstall(args) => install::uninstall(args, common),
        Command::Import(args) => install::import(args, common),
        Command::Ziti(args) => ziti::run(args, common),
        Command::Status => block_on(status::run(common)),
        Command::Doctor => doctor::run(common),
        Command::Init(args) => init::run(args, common),
        Command::Manual(args) => manual::run(args, common),
    };
    match outcome {
        Ok(succeeded) => u8::from(!succeeded).into(),
        // The reader of our output has seen enough.
        Err(error) if output::is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(&format!("hearthgate: {error:#}"));
            if error.is::<ConfigError>() { 2 } else { 1 }.into()
        }
    }
}

pub fn block_on(work: impl Future<Output = Outcome>) -> Outcome {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// `None` if `look` takes over two seconds, as on a dead mount. Its thread then ends with the program.
fn unless_hung<T: Send + 'static>(look: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (done, answer) = std::sync::mpsc::channel();
    std::thread::spawn(move || drop(done.send(look())));
    answer.recv_timeout(std::time::Duration::from_secs(2)).ok()
}
