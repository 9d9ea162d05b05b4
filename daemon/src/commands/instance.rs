//! `run`, `wrap`, `serve` and `reload`.

use std::io;
use std::path::PathBuf;

use anyhow::{anyhow, bail};
use hearthgate_policy::ToolSet;
use hearthgate_shim::{Narrowing, handover, split_globs};

use super::approvals::{ask_all, service_hint};
use super::{Common, Outcome, output};
use crate::config::{ConfigError, Mode, Sources, Wrap};
use crate::control::Request;
use crate::supervisor;

/// Who the one client of a private instance is, and what it gives up.
#[derive(Clone, Default, clap::Args)]
pub struct ClientArgs {
    /// The agent's name, for its allow list, rules and the ledger [default: your user name]
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Offer only these tools, such as 'memory,disk_*'
    #[arg(long, value_name = "GLOBS")]
    tools: Vec<String>,
    /// Offer only tools that change nothing
    #[arg(long)]
    read_only: bool,
}

impl ClientArgs {
    pub fn narrowing(&self) -> Result<Narrowing, ConfigError> {
        let tools = (!self.tools.is_empty()).then(|| split_globs(&self.tools.join(",")));
        ToolSet::new("--tools", tools.iter().flatten()).map_err(|error| ConfigError(error.to_string()))?;
        Ok(Narrowing { tools, read_only: self.read_only })
    }
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hearthgate run\n  hearthgate run --agent laptop --tools 'overview,disk_*' --read-only"
)]
pub struct RunArgs {
    #[command(flatten)]
    client: ClientArgs,
    /// The OpenZiti profile to start with
    #[arg(long, value_name = "ZITI")]
    profile: Option<String>,
    /// Record what rules and contracts would block, and block nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hearthgate wrap --write /srv/share -- npx -y @modelcontextprotocol/server-filesystem /srv/share
  hearthgate wrap --policy policy.json --ledger audit.jsonl --agent claude-code -- uvx mcp-server-git")]
pub struct WrapArgs {
    #[command(flatten)]
    client: ClientArgs,
    /// Record what rules and contracts would block, and block nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    wrap: Wrap,
}

#[derive(clap::Args)]
#[command(
    after_help = "SIGHUP reloads the config; a bad one leaves the old in force.\n\nExample:\n  hearthgate serve --config config.toml"
)]
pub struct ServeArgs {
    /// Listen here, in place of the config's `socket`
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Run as the system service: /etc/hearthgate, /var/lib/hearthgate, and a user for each role
    #[arg(long)]
    system: bool,
}

pub fn run(args: RunArgs, common: &Common) -> Outcome {
    let sources =
        Sources { mode: Mode::Run, ziti_profile: args.profile, dry_run: args.dry_run, ..Sources::only(&common.places) };
    serve_stdio(sources, args.client)
}

pub fn wrap(args: WrapArgs, common: &Common) -> Outcome {
    let mut folders =
        args.wrap.read.iter().map(|it| ("--read", it)).chain(args.wrap.write.iter().map(|it| ("--write", it)));
    if let Some((flag, folder, error)) = folders.find_map(|(flag, it)| Some((flag, it, it.metadata().err()?))) {
        return Err(ConfigError(format!("{flag} {}: {error}", folder.display())).into());
    }
    serve_stdio(
        Sources { mode: Mode::Wrap, wrap: args.wrap, dry_run: args.dry_run, ..Sources::only(&common.places) },
        args.client,
    )
}

pub fn serve(args: ServeArgs, common: &Common) -> Outcome {
    let mode = if args.system { Mode::Service } else { Mode::Serve };
    supervisor::run(Sources { mode, socket: args.socket, ..Sources::only(&common.places) }, async |_| {
        std::future::pending::<()>().await
    })?;
    Ok(true)
}

/// Unlike SIGHUP, this waits for the reload, and fails with a bad config.
pub async fn reload(common: &Common) -> Outcome {
    let (replies, all_answered) = ask_all(&common.places.resolve(false)?, &Request::Reload).await;
    if replies.is_empty() && all_answered {
        bail!("nothing runs on this state folder{}", service_hint());
    }
    if common.json {
        output::json(&serde_json::json!({"reloaded": replies.len()}))?;
    }
    Ok(all_answered)
}

/// A private instance is a daemon with a shim inside: core gets our stdio, and a restarted core gets it again.
fn serve_stdio(sources: Sources, client: ClientArgs) -> Outcome {
    let narrowing = client.narrowing()?;
    let served = supervisor::run(sources, async move |supervisor| {
        let first = supervisor.connect_client(client.agent.clone()).await.map_err(|reason| anyhow!(reason))?;
        let runtime = tokio::runtime::Handle::current();
        let reconnect = move || {
            let (supervisor, agent) = (supervisor.clone(), client.agent.clone());
            let connecting = runtime.spawn(async move { supervisor.connect_client(agent).await });
            runtime.block_on(connecting)?.map_err(io::Error::other)
        };
        anyhow::Ok(tokio::task::spawn_blocking(move || handover::serve_stdio(first, &narrowing, reconnect)).await??)
    })?;
    served.transpose()?;
    Ok(true)
}
