//! `install`, `uninstall` and `import`.

mod route;

use std::path::PathBuf;

use hearthgate_clients::{Client, ConfigFile, DEFAULT_NAME, Document, Error, Plan, Verdict, import, install};
use serde_json::json;

use super::output::{self, BAD, BOLD, DOUBTFUL, FAINT, GOOD, PLAIN};
use super::{Common, Outcome};
use crate::config::{ConfigError, places};
use route::{Route, RouteArgs};

/// Which file is edited.
#[derive(Default, clap::Args)]
struct Target {
    /// claude (Desktop), claude-code, cursor, windsurf, vscode, warp, codex, gemini, zed or opencode
    #[arg(long, value_name = "NAME", default_value = "claude")]
    client: String,
    /// Edit this file, such as a project's, in place of the user-level one
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Show the change, and write nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hearthgate install --client claude-code
  hearthgate install --client cursor --tools 'overview,disk_*' --read-only
  hearthgate install --client vscode --url https://nas.lan:8790/mcp --print")]
pub struct InstallArgs {
    #[command(flatten)]
    target: Target,
    /// The entry's name, to tell several hosts apart
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAME)]
    name: String,
    /// Print the entry in the client's format, and touch no file
    #[arg(long, conflicts_with_all = ["file", "dry_run"])]
    print: bool,
    #[command(flatten)]
    route: RouteArgs,
}

#[derive(clap::Args)]
#[command(after_help = "Servers that `import` moved get their own commands back.

Example:
  hearthgate uninstall --client cursor")]
pub struct UninstallArgs {
    #[command(flatten)]
    target: Target,
    /// Remove only the entry of this name
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    #[arg(long, hide = true)]
    print: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  hearthgate import --client cursor --dry-run
  hearthgate import --client claude-code --jail notes
  hearthgate import --client cursor --undo")]
pub struct ImportArgs {
    #[command(flatten)]
    target: Target,
    /// Only these servers [default: all]
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
    /// Also jail servers whose needs are not known, to the paths that their entries name
    #[arg(long)]
    jail: bool,
    /// Give the servers their own commands back
    #[arg(long, conflicts_with = "jail")]
    undo: bool,
    #[arg(long, hide = true)]
    print: bool,
}

pub fn install(args: InstallArgs, common: &Common) -> Outcome {
    let client = args.target.client()?;
    if args.print {
        let route = Route::choose(&args.route, client, None, common)?;
        let empty = Document::parse(client, "")?;
        let text = empty.apply(&install::add(&empty, &args.name, &route.entry).map_err(usage)?.changes)?;
        output::print(PLAIN, &text)?;
        route.notes.iter().for_each(|note| output::note(note));
        return Ok(true);
    }
    let file = args.target.read(client)?;
    // A project's file gets committed, whatever its mode.
    let may_hold_token = file.is_private() && args.target.file.is_none();
    let route = Route::choose(&args.route, client, Some(may_hold_token), common)?;
    args.target.edit(client, &file, &route.notes, common, |document| {
        let plan = install::add(document, &args.name, &route.entry)?;
        if let Some((path, token)) = route.token_to_save.as_ref().filter(|_| !args.target.dry_run) {
            let unsaved = |error| Error::Refused(format!("cannot save the token in {}: {error}", path.display()));
            hearthgate_clients::write_secret(path, token).map_err(unsaved)?;
        }
        Ok(plan)
    })
}

/// Installs an entry that sees the caller's own state folder, where OpenZiti profiles are.
pub fn register(client: &str, tools: &[String], read_only: bool, profile: Option<&str>, common: &Common) -> Outcome {
    let private = !common.places.resolve(false)?.system;
    let profile = profile.filter(|_| private).map(String::from);
    let route = RouteArgs { tools: tools.into(), read_only, private, profile, ..RouteArgs::default() };
    let target = Target { client: client.into(), ..Target::default() };
    install(InstallArgs { target, name: DEFAULT_NAME.into(), print: false, route }, common)
}

pub fn uninstall(UninstallArgs { mut target, name, print }: UninstallArgs, common: &Common) -> Outcome {
    target.dry_run |= print;
    let client = target.client()?;
    target.edit(client, &target.read(client)?, &[], common, |document| install::remove(document, name.as_deref()))
}

pub fn import(ImportArgs { mut target, servers, jail, undo, print }: ImportArgs, common: &Common) -> Outcome {
    target.dry_run |= print;
    let client = target.client()?;
    let file = target.read(client)?;
    if undo {
        return target.edit(client, &file, &[], common, |document| import::undo(document, &servers));
    }
    let setup = route::import_setup(jail, common)?;
    target.edit(client, &file, &[], common, |document| import::plan(document, &servers, &setup))
}

fn usage(error: Error) -> ConfigError {
    ConfigError(error.to_string())
}

fn left_alone(path: &std::path::Path, error: Error) -> anyhow::Error {
    let path = path.display();
    match error {
        Error::Syntax { .. } => ConfigError(format!("{path}, {error}. The file is left as it is")).into(),
        Error::Usage(_) => ConfigError(format!("{path}: {error}")).into(),
        _ => anyhow::anyhow!("{path} is left as it is: {error}"),
    }
}

impl Target {
    fn client(&self) -> Result<&'static Client, ConfigError> {
        Client::named(&self.client).map_err(usage)
    }

    fn read(&self, client: &Client) -> anyhow::Result<ConfigFile> {
        let path = match &self.file {
            Some(file) => places::absolute(file)?,
            None => client.file(&places::home()?, |name| std::env::var_os(name).map(PathBuf::from)),
        };
        ConfigFile::read(path.clone()).map_err(|error| left_alone(&path, error))
    }

    fn edit(
        &self,
        client: &'static Client,
        file: &ConfigFile,
        notes: &[String],
        common: &Common,
        decide: impl FnOnce(&Document) -> Result<Plan, Error>,
    ) -> Outcome {
        let failed = |error| left_alone(&file.path, error);
        let document = Document::parse(client, &file.text).map_err(failed)?;
        let plan = decide(&document).map_err(failed)?;
        let text = (!plan.changes.is_empty()).then(|| document.apply(&plan.changes)).transpose().map_err(failed)?;
        let written = text.filter(|_| !self.dry_run).map(|text| file.replace(&text)).transpose().map_err(failed)?;

        let (path, title) = (file.path.display().to_string(), client.title);
        let comment =
            document.unreadable_comment.map(|line| format!("{title} cannot read the comment on line {line}."));
        let notes: Vec<_> = notes.iter().filter(|_| !plan.changes.is_empty()).cloned().chain(comment).collect();
        let diff = plan.diff(&path, client.syntax);
        if common.json {
            let backup = written.iter().flatten().next().map(|backup| backup.display().to_string());
            output::json(&json!({
                "client": client.name, "file": path, "changed": written.is_some(), "backup": backup,
                "servers": plan.outcomes, "diff": diff, "notes": notes,
            }))?;
            return Ok(true);
        }
        show(&diff, &plan)?;
        let ending = match written {
            Some(Some(backup)) => format!("The old file is {}. Restart {title} to use the new one.", backup.display()),
            Some(None) => format!("Made {path}. Restart {title} to use it."),
            None if !plan.changes.is_empty() => "Nothing was written.".into(),
            None if plan.outcomes.is_empty() => {
                format!("Nothing to change: no such server under `{}` in {path}.", client.key)
            }
            None => format!("Nothing to change in {path}."),
        };
        output::print(PLAIN, &ending)?;
        notes.iter().for_each(|note| output::note(note));
        Ok(true)
    }
}

fn show(diff: &[String], plan: &Plan) -> std::io::Result<()> {
    for line in diff {
        let styles = [("---", BOLD), ("+++", BOLD), ("-", BAD), ("+", GOOD)];
        let style = styles.iter().find(|(start, _)| line.starts_with(start)).map_or(FAINT, |(_, style)| *style);
        output::print(style, &hearthgate_ledger::printable(line))?;
    }
    if !diff.is_empty() {
        output::print(PLAIN, "")?;
    }
    let rows = plan.outcomes.iter().map(|it| {
        let style = if it.outcome == Verdict::Stays { DOUBTFUL } else { GOOD };
        [(BOLD, it.server.clone()), (style, format!("{:?}", it.outcome).to_lowercase()), (PLAIN, it.detail.clone())]
    });
    if plan.outcomes.is_empty() { Ok(()) } else { output::table(["SERVER", "OUTCOME", "DETAIL"], rows) }
}
