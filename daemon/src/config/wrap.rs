//! The flags of `wrap`, which stand in for an `[upstreams]` table.

use std::path::PathBuf;

use super::Seconds;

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
