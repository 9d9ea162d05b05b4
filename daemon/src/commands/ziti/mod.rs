//! `ziti`: the owner's side of OpenZiti profiles.

mod init;

use std::path::PathBuf;

use anyhow::Context;
use clap::Subcommand;
use hearthgate_ziti::Profiles;
use serde_json::{Value, json};

use super::output::{self, DOUBTFUL, GOOD, PLAIN};
use super::{Common, Outcome, approvals, block_on, call, install};
use crate::config::{ConfigError, Sources, places};
use crate::control::Request;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hearthgate ziti init
  hearthgate ziti init --profile prod --identity-file admin.json
  hearthgate ziti jwt laptop > laptop.jwt")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// The profile [default: the one that agents start with; for init, "default"]
    #[arg(long, global = true, value_name = "NAME")]
    profile: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Sign in to a controller, and save that as a profile
    Init {
        #[command(flatten)]
        init: Box<init::Setup>,
        #[command(flatten)]
        flags: ClientFlags,
    },
    /// Ask the controller who is signed in
    Session {
        /// Sign in anew, with this TOTP code
        #[arg(long, value_name = "CODE")]
        totp_code: Option<String>,
    },
    /// End the session and remove the credential
    Logout,
    /// Print the enrollment JWT of an identity or a router
    Jwt {
        /// Its id or name
        name: String,
        /// It is a router
        #[arg(long)]
        router: bool,
    },
    /// Print a read-only tool's reply with its secrets
    Reveal {
        /// Such as getMfaStatus, getCaJwt or listNetworkJwts
        tool: String,
        #[arg(value_name = "JSON", default_value = "{}")]
        arguments: String,
    },
    /// Import the profiles of ziti-mcp-server
    Import {
        /// [default: ~/.config/ziti-mcp-server/config.json]
        file: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = "Also install")]
struct ClientFlags {
    /// Add Hearthgate to this MCP client's config
    #[arg(long, value_name = "NAME")]
    client: Option<String>,
    /// Give that client only these tools
    #[arg(long, value_name = "GLOBS", value_delimiter = ',')]
    tools: Vec<String>,
    /// Give that client only read-only tools
    #[arg(long)]
    read_only: bool,
}

impl ClientFlags {
    /// The client to install into, if any of these flags was given.
    fn client(&self) -> Option<&str> {
        self.client.as_deref().or((!self.tools.is_empty() || self.read_only).then_some("claude"))
    }
}

fn usage(problem: impl ToString) -> anyhow::Error {
    ConfigError(problem.to_string()).into()
}

pub fn run(Args { command, profile }: Args, common: &Common) -> Outcome {
    let settings = Sources::only(&common.places).load()?;
    crate::logging::start(crate::supervisor::log_level(&settings), false);
    let profiles = Profiles::in_state_dir(&settings.places.state_dir);
    let chosen = || {
        let wanted = profile.as_ref().or(settings.config.ziti.as_ref().and_then(|ziti| ziti.profile.as_ref()));
        let chosen = profiles.choose(wanted.map(String::as_str), &profiles.names()?)?;
        chosen.context("no OpenZiti profile is chosen; give --profile, or run `hearthgate ziti init`")
    };
    let reload = async || drop(approvals::ask_all(&settings.places, &Request::Reload).await);
    let mut to_install = None;
    let outcome = block_on(async {
        match command {
            Command::Init { init, flags } => {
                flags.client().map(hearthgate_clients::Client::named).transpose().map_err(usage)?;
                show(&init.run(&profiles, profile.as_deref().unwrap_or("default")).await?, common)?;
                reload().await;
                to_install = Some(flags);
            }
            Command::Session { totp_code } => {
                let saved = profiles.open(&chosen()?)?;
                if let Some(code) = totp_code {
                    saved.sign_in(&code).await?;
                }
                show(&saved.session().await?, common)?;
            }
            Command::Logout => show(&profiles.log_out(&chosen()?).await?, common)?,
            Command::Jwt { name, router } => {
                let jwt = profiles.open(&chosen()?)?.enrollment_jwt(&name, router).await?;
                if common.json { output::json(&json!({"jwt": jwt})) } else { output::print(PLAIN, &jwt) }?;
            }
            Command::Reveal { tool, arguments } => {
                let arguments = call::parse_arguments(&arguments)?.into();
                output::json(&profiles.open(&chosen()?)?.reveal(&tool, &arguments).await?)?;
            }
            Command::Import { file } => {
                let file = file.map_or_else(|| places::home().map(|home| home.join(PREDECESSORS_CONFIG)), Ok)?;
                let rows = profiles.import(&file).await?;
                reload().await;
                return show_imported(&rows, common);
            }
        }
        Ok(true)
    });
    crate::logging::flush();
    match to_install.as_ref().and_then(|flags| Some((flags.client()?, flags))) {
        Some((client, flags)) => install::register(client, &flags.tools, flags.read_only, profile.as_deref(), common),
        None => outcome,
    }
}

const PREDECESSORS_CONFIG: &str = ".config/ziti-mcp-server/config.json";

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.into(),
        other => other.as_str().map_or_else(|| other.to_string(), Into::into),
    }
}

fn show(reply: &Value, common: &Common) -> std::io::Result<()> {
    if common.json {
        return output::json(reply);
    }
    let mut fields = reply.as_object().into_iter().flatten();
    fields.try_for_each(|(name, value)| output::print(PLAIN, &format!("{name:<11} {}", cell(value))))
}

/// Succeeds if anything was imported.
fn show_imported(rows: &[Value], common: &Common) -> Outcome {
    let line = |row: &Value| {
        let result =
            row["reason"].as_str().map_or((GOOD, "imported".into()), |why| (DOUBTFUL, format!("skipped: {why}")));
        [(PLAIN, cell(&row["network"])), (PLAIN, cell(&row["controller"])), (PLAIN, cell(&row["mode"])), result]
    };
    if common.json {
        output::json(&json!({"profiles": rows}))?;
    } else {
        output::table(["PROFILE", "CONTROLLER", "MODE", "RESULT"], rows.iter().map(line))?;
    }
    Ok(rows.iter().any(|row| row["imported"] == true))
}
