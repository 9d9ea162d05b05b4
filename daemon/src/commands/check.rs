//! `check`: the verdict on a call, without running anything.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use hearthgate_policy::{Decision, Lexical, Origin, Resolve, Verdict};
use serde_json::{Value, json};

use super::output::{self, BAD, DOUBTFUL, GOOD, PLAIN};
use super::{Common, Outcome};
use crate::config::regime::Regime;
use crate::config::upstream::{UpstreamConfig, UpstreamSpec};
use crate::config::{ConfigError, Sources, Wrap, places};
use crate::gateway::identity::{Identity, Subject, Who};
use crate::gateway::{decide_with, refusal, ziti_subject};
use crate::mcp::{self, MAX_MESSAGE_BYTES, Object};

#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  hearthgate check --tool sql_query --args '{"query": "DROP TABLE users;"}'
  hearthgate check --policy policy.json --jsonl < calls.jsonl"#)]
pub struct Args {
    /// The tool's name, as a client would call it
    #[arg(long, required_unless_present = "jsonl")]
    tool: Option<String>,
    /// Its arguments, as a JSON object
    #[arg(long, value_name = "JSON", default_value = "{}")]
    args: String,
    /// Read {"tool", "args"} lines from stdin, and print one verdict a line
    #[arg(long, conflicts_with_all = ["tool", "args"])]
    jsonl: bool,
    /// Judge as for this agent [default: your user name]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    #[command(flatten)]
    scope: Scope,
}

/// The flags of `wrap` that bear on a verdict.
#[derive(Default, clap::Args)]
pub struct Scope {
    /// Agentic Firewall's policy.json
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// A folder that the server may read
    #[arg(long, value_name = "DIR")]
    read: Vec<PathBuf>,
    /// A folder that the server may read and write
    #[arg(long, value_name = "DIR")]
    write: Vec<PathBuf>,
}

/// Decides as an instance would, knowing no upstream's schemas and following links as the caller.
pub struct Judge {
    regime: Regime,
    /// Stands for the upstream of a tool that has no configured one's prefix.
    other: UpstreamSpec,
}

struct Local;

impl Resolve for Local {
    fn resolve(&self, path: &Path) -> Result<PathBuf, String> {
        // The server may run as a user who can see more than the caller, who then learns what the path alone says.
        let unseen = |error: io::Error| {
            if error.kind() == io::ErrorKind::PermissionDenied { Ok(path.into()) } else { Err(error) }
        };
        crate::resolve::real_path(path).or_else(unseen).map_err(|error| error.to_string())
    }
}

impl Judge {
    pub fn new(common: &Common, scope: Scope) -> Result<Self, ConfigError> {
        let wrap = Wrap { policy: scope.policy, ..Wrap::default() };
        let settings = Sources { wrap, ..Sources::only(&common.places) }.load()?;
        let absolute =
            |paths: Vec<PathBuf>| paths.iter().map(|path| places::absolute(path)).collect::<Result<Vec<_>, _>>();
        // With no folder declared, a verdict does not depend on where the caller happens to stand.
        let is_jailed = !(scope.read.is_empty() && scope.write.is_empty() && settings.firewall.is_none());
        let config = UpstreamConfig {
            read: absolute(scope.read)?,
            write: [absolute(scope.write)?, settings.firewall.iter().flat_map(|it| it.roots()).collect()].concat(),
            cwd: std::env::current_dir().ok().filter(|_| is_jailed),
            env: places::home().into_iter().map(|home| ("HOME".into(), home.display().to_string())).collect(),
            ..UpstreamConfig::default()
        };
        let regime = Regime::new(settings).map_err(|error| ConfigError(error.to_string()))?;
        Ok(Self { regime, other: UpstreamSpec { prefix: String::new(), jail_home: None, config, fault: None } })
    }

    /// `None` is the caller's own agent.
    pub fn decide(&self, agent: Option<&str>, tool: &str, arguments: &Object) -> Decision {
        let who = agent.map_or(Who::User(self.regime.settings.owner), |agent| Who::Owner(agent.into()));
        self.decide_as(who, tool, arguments, (false, None))
    }

    /// The same for any caller, and an upstream's tool of which it is known whether it is read-only, and its schema.
    pub fn decide_as(
        &self,
        who: Who,
        tool: &str,
        arguments: &Object,
        (read_only, schema): (bool, Option<&Object>),
    ) -> Decision {
        let (regime, settings) = (&self.regime, &self.regime.settings);
        let identity = Identity::new(who, "check");
        let judge = |subject: Subject, origin, upstream: Option<&UpstreamSpec>, arguments: &Object| {
            let resolver: &dyn Resolve = if upstream.is_some_and(|spec| !spec.is_remote()) { &Local } else { &Lexical };
            let by_policy = || {
                decide_with(regime, &identity.agent(regime), (subject, origin, upstream), (arguments, schema), resolver)
            };
            identity.refusal(regime, subject).unwrap_or_else(by_policy)
        };
        if settings.firewall.is_none() && hearthgate_host::tools().iter().any(|spec| spec.name == tool) {
            return judge(Subject { is_host_tool: true, ..Subject::new(tool, true) }, Origin::Host, None, arguments);
        }
        if settings.ziti.is_some() && hearthgate_ziti::is_tool(tool) {
            return match hearthgate_ziti::resolve(tool, &arguments.clone().into()) {
                Ok(mut it) => {
                    it.default_to(settings.ziti.as_ref().and_then(|ziti| ziti.default.as_deref()));
                    judge(ziti_subject(&it.info), Origin::Ziti, None, &mcp::into_object(it.recorded_args()))
                }
                Err(bad) => malformed(bad.message),
            };
        }
        let configured = settings.upstreams.values().filter(|spec| tool.starts_with(&spec.prefix));
        let upstream = configured.max_by_key(|spec| spec.prefix.len()).unwrap_or(&self.other);
        let own_name = &tool[upstream.prefix.len()..];
        let read_only = read_only || matches!(own_name, "resources/read" | "prompts/get");
        judge(Subject { own_name, ..Subject::new(tool, read_only) }, Origin::Upstream, Some(upstream), arguments)
    }

    fn decide_line(&self, agent: Option<&str>, line: &[u8]) -> Decision {
        let mut call = match mcp::json::parse(line) {
            Ok(call) => mcp::into_object(call),
            Err(error) => return malformed(format!("cannot read the JSON: {error}")),
        };
        let arguments = match call.swap_remove("args") {
            Some(Value::Object(arguments)) => arguments,
            None | Some(Value::Null) => Object::new(),
            Some(_) => return malformed("`args` must be an object".into()),
        };
        mcp::text(&call, "tool")
            .map_or_else(|| malformed("`tool` must be a string".into()), |tool| self.decide(agent, tool, &arguments))
    }
}

fn malformed(reason: String) -> Decision {
    Decision { fix: None, ..refusal("call.malformed", reason, "") }
}

pub fn run(args: Args, common: &Common) -> Outcome {
    let judge = Judge::new(common, args.scope)?;
    let Some(tool) = args.tool else { return each_line(&judge, args.agent.as_deref()).map(|()| true) };
    let decision = judge.decide(args.agent.as_deref(), &tool, &super::call::parse_arguments(&args.args)?);
    if common.json {
        output::json(&decision)?;
    } else {
        describe(&decision)?;
    }
    Ok(decision.verdict == Verdict::Allow)
}

fn describe(decision: &Decision) -> io::Result<()> {
    let style = match decision.verdict {
        Verdict::Allow => GOOD,
        Verdict::Ask => DOUBTFUL,
        Verdict::Block => BAD,
    };
    let would = decision.would.map(|would| format!(" (a dry run: it would {would})")).unwrap_or_default();
    output::print(style, &format!("{}{would}", decision.verdict))?;
    let reason = Some(decision.reason.clone()).filter(|reason| !reason.is_empty());
    for (label, text) in
        [("rule", &decision.rule_id), ("argument", &decision.argument), ("reason", &reason), ("fix", &decision.fix)]
    {
        text.iter().try_for_each(|text| {
            output::print(PLAIN, &format!("  {label:<9} {}", text.replace('\n', "\n            ")))
        })?;
    }
    Ok(())
}

/// Answers every line that is not blank, one that cannot be read with a block.
fn each_line(judge: &Judge, agent: Option<&str>) -> anyhow::Result<()> {
    let (mut input, mut out) = (BufReader::with_capacity(1 << 16, io::stdin()), BufWriter::new(io::stdout().lock()));
    let mut line = Vec::new();
    while input.by_ref().take(MAX_MESSAGE_BYTES as u64 + 2).read_until(b'\n', &mut line)? > 0 {
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        let decision = if line.len() > MAX_MESSAGE_BYTES + 1 && !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
            Some(malformed(format!("the line is larger than the limit of {} MiB", MAX_MESSAGE_BYTES >> 20)))
        } else {
            (!text.is_empty()).then(|| judge.decide_line(agent, text))
        };
        if let Some(Decision { verdict, rule_id, reason, would, .. }) = decision {
            let mut answer = mcp::into_object(json!({"verdict": verdict, "rule_id": rule_id, "reason": reason}));
            answer.extend(would.map(|would| ("would".into(), json!(would))));
            writeln!(out, "{}", Value::from(answer))?;
        }
        // A caller may wait for this answer before it sends the next line.
        if !input.buffer().contains(&b'\n') {
            out.flush()?;
        }
        line.clear();
    }
    Ok(out.flush()?)
}
