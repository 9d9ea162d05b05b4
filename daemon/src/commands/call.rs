//! `call`: one MCP call, printed for a person.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use clap::builder::styling::Style;
use hearthgate_shim::Narrowing;
use hearthgate_shim::handover::HELLO;
use serde_json::{Value, json};

use super::instance::ClientArgs;
use super::output::{self, PLAIN};
use super::{Common, Outcome, block_on};
use crate::config::{ConfigError, Mode, Sources};
use crate::gateway::REFUSAL_KEY;
use crate::mcp::message::{self, Message};
use crate::mcp::{self, Answer, Object, era, lines, object};
use crate::supervisor;

#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  hearthgate call overview
  hearthgate call service_status '{"service": "nginx"}'
  hearthgate call memory --json --socket /run/hearthgate/mcp.sock"#)]
pub struct Args {
    /// The tool's name. Without one, the tools are listed
    tool: Option<String>,
    /// Its arguments, as a JSON object, or - to read them from stdin
    #[arg(value_name = "JSON", default_value = "{}")]
    arguments: String,
    /// Ask the daemon on this socket, in place of a private instance
    #[arg(long, value_name = "PATH", conflicts_with_all = ["agent", "profile"])]
    socket: Option<PathBuf>,
    #[command(flatten)]
    client: ClientArgs,
    /// The OpenZiti profile to use
    #[arg(long, value_name = "ZITI")]
    profile: Option<String>,
}

/// Arguments as the owner types them.
pub fn parse_arguments(typed: &str) -> Result<Object, ConfigError> {
    let text = if typed == "-" { read_stdin()? } else { typed.into() };
    match mcp::json::parse(text.trim_start_matches('\u{feff}').as_bytes()) {
        Ok(Value::Object(arguments)) => Ok(arguments),
        Ok(_) => Err(ConfigError(r#"the arguments must be a JSON object, such as '{"path": "/"}'"#.into())),
        Err(error) => {
            Err(ConfigError(format!(r#"the arguments are not JSON ({error}); write them as '{{"path": "/"}}'"#)))
        }
    }
}

fn read_stdin() -> Result<String, ConfigError> {
    hearthgate_https::read_text_up_to(io::stdin(), mcp::MAX_MESSAGE_BYTES)
        .map_err(|problem| ConfigError(format!("cannot read the arguments from stdin: {problem}")))
}

pub fn run(args: Args, common: &Common) -> Outcome {
    let (method, params) = match &args.tool {
        Some(tool) => ("tools/call", object! {"name": tool, "arguments": parse_arguments(&args.arguments)?}),
        None => ("tools/list", Object::new()),
    };
    let narrowing = args.client.narrowing()?;
    let ask_and_print = async |socket| print(request(socket, &narrowing, method, params).await?, common.json);
    if args.socket.is_some() {
        return block_on(ask_and_print(
            hearthgate_shim::places::connect(args.socket).map_err(|problem| anyhow!(problem))?.1,
        ));
    }
    let sources = Sources { mode: Mode::Call, ziti_profile: args.profile, ..Sources::only(&common.places) };
    let called = supervisor::run(sources, async |supervisor| {
        ask_and_print(supervisor.connect_client(args.client.agent).await.map_err(|reason| anyhow!(reason))?).await
    })?;
    called.unwrap_or(Ok(false))
}

/// One modern request on a connection of its own.
pub async fn request(
    socket: UnixStream,
    narrowing: &Narrowing,
    method: &str,
    mut params: Object,
) -> anyhow::Result<Answer> {
    let (mut reader, writer) = lines::split(socket.into())?;
    params.insert("_meta".into(), era::modern_meta(&Object::new()).into());
    writer.send(message::request(None, HELLO, &mcp::into_object(json!(narrowing))));
    writer.send(message::request(Some(&json!(1)), method, &params));
    loop {
        let (json, _) = reader.next_json().await.context("Hearthgate stopped before it answered")?;
        if let Ok(Message::Response { answer, .. }) = json.and_then(Message::try_from) {
            return Ok(answer);
        }
    }
}

fn print(answer: Answer, json: bool) -> Outcome {
    let mut result = match answer {
        Ok(result) => result,
        Err(error) if json => object! {"isError": true, "structuredContent": {"ok": false, "error": error.message}},
        Err(error) => bail!("{}", error.message),
    };
    if let Some(Value::Array(tools)) = result.get("tools") {
        let text = |tool: &Value, key: &str| tool[key].as_str().unwrap_or_default().to_owned();
        let summary =
            |tool: &Value| text(tool, "description").split_inclusive(". ").next().unwrap_or_default().trim().to_owned();
        let rows = tools.iter().map(|tool| [(output::BOLD, text(tool, "name")), (PLAIN, summary(tool))]);
        if json { output::json(tools) } else { output::table(["TOOL", "DOES"], rows) }?;
        return Ok(true);
    }
    let succeeded = result.get("isError").is_none_or(|flag| flag != true);
    let blocks = result.get("content").and_then(Value::as_array).into_iter().flatten();
    let text = blocks.map(describe).collect::<Vec<_>>().join("\n");
    let refusal = result.get("_meta").and_then(|meta| meta[REFUSAL_KEY].as_object()).cloned();
    match (json, result.shift_remove("structuredContent")) {
        (true, Some(structured)) => output::json(&structured)?,
        (true, None) if succeeded => output::json(&json!({"content": result.get("content")}))?,
        (true, None) => output::json(
            &object! {"ok": false, "error": text}.into_iter().chain(refusal.into_iter().flatten()).collect::<Object>(),
        )?,
        // A text that is only the structured result again reads better spread over lines.
        (false, Some(structured))
            if text.is_empty() || mcp::json::parse(text.as_bytes()).is_ok_and(|same| same == structured) =>
        {
            output::print(PLAIN, &format!("{structured:#}"))?
        }
        (false, _) => text.lines().try_for_each(|line| output::print(style_of(line), line))?,
    }
    Ok(succeeded)
}

/// By the words with which the host tools and refusals begin a line.
fn style_of(line: &str) -> Style {
    match line.split([' ', ':']).next() {
        Some("CRITICAL" | "Blocked" | "refused") => output::BAD,
        Some("WARNING" | "Could" | "Waiting") => output::DOUBTFUL,
        _ => PLAIN,
    }
}

fn describe(block: &Value) -> String {
    let text = block["text"].as_str().or(block["resource"]["text"].as_str());
    text.map(String::from).unwrap_or_else(|| {
        let what = [&block["uri"], &block["resource"]["uri"], &block["mimeType"]].into_iter().find_map(Value::as_str);
        format!("[{} {}]", block["type"].as_str().unwrap_or("content"), what.unwrap_or_default())
    })
}
