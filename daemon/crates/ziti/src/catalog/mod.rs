//! The tools, and which operation a call means. No I/O.

pub(crate) mod args;
mod compact;
pub(crate) mod describe;
pub(crate) mod filter;
pub(crate) mod table;

use serde_json::{Map, Value};

use self::compact::Verb;
use self::table::{Api, Op, TABLE, Type};
use crate::config::Toolset;
use crate::secrets;

/// A tool as `tools/list` shows it.
#[derive(Debug, Clone)]
pub struct ToolSpec {
    pub name: &'static str,
    pub description: String,
    /// Always a JSON object.
    pub input_schema: Value,
    pub read_only: bool,
    pub destructive: bool,
    /// The operations that it reaches: list it only if the agent may call one of them.
    pub operations: Vec<OperationInfo>,
}

/// What the gateway needs to know of an operation before any call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OperationInfo {
    pub name: &'static str,
    pub read_only: bool,
    pub destructive: bool,
    /// Passes `--tools` and `--read-only`, though not an agent's allow list.
    pub meta: bool,
}

impl OperationInfo {
    fn of(op: &Op) -> Self {
        Self { name: op.name, read_only: op.read_only, destructive: op.destructive, meta: op.kind.api == Api::Meta }
    }

    /// Whether it changes the network, and so is `ask` until a rule allows it. Meta tools do not.
    pub fn changes_network(&self) -> bool {
        !self.read_only && !self.meta
    }
}

/// A call as policy, the ledger and the egress see it, whichever tool carried it.
#[derive(Clone)]
pub struct Operation {
    pub info: OperationInfo,
    pub(crate) op: &'static Op,
    pub(crate) args: Map<String, Value>,
    /// Its references were looked up for the rules. They are ids, and none may now be taken for a name.
    pub(crate) by_id: bool,
}

impl Operation {
    /// Its name in the full toolset.
    pub fn name(&self) -> &'static str {
        self.info.name
    }

    /// The network that the call names, or that [`crate::Networks::bind`] gave it.
    pub fn network(&self) -> Option<&str> {
        self.text("network")
    }

    /// Gives it this network, unless it names one or needs none.
    pub fn default_to(&mut self, network: Option<&str>) {
        if let Some(network) = network.filter(|_| self.op.arg("network").is_some()) {
            self.args.entry("network").or_insert(network.into());
        }
    }

    /// The arguments for policy, approvals and the ledger: no password, key or code. Lists are JSON lists.
    pub fn recorded_args(&self) -> Value {
        let mut args = self.args.clone();
        for (name, value) in &mut args {
            if self.op.arg(name).is_some_and(|arg| arg.ty == Type::Secret) {
                *value = secrets::WITHHELD.into();
            }
        }
        let mut args = Value::Object(args);
        secrets::withhold(&mut args);
        args
    }

    /// The arguments in which a name works as well as an id.
    pub fn references(&self) -> Map<String, Value> {
        let refers = |(name, _): &(&String, &Value)| match self.reference_type(name) {
            Some(Type::Id(kind) | Type::Ids(kind) | Type::Roles(kind)) => TABLE.kind(kind).is_some_and(|it| it.named),
            other => other == Some(Type::Bindings),
        };
        self.args.iter().filter(refers).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// An argument's type, which for a revocation's `id` depends on what is revoked.
    pub(crate) fn reference_type(&self, name: &str) -> Option<Type> {
        let revokes_identity = self.name() == "createRevocation" && self.text("type") == Some("IDENTITY");
        if revokes_identity && name == "id" { Some(Type::Id("identities")) } else { Some(self.op.arg(name)?.ty) }
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.args.get(name)?.as_str()
    }

    pub(crate) fn count(&self, name: &str) -> Option<usize> {
        self.args.get(name)?.as_u64()?.try_into().ok()
    }
}

impl std::fmt::Debug for Operation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.name(), self.recorded_args())
    }
}

/// A call that names no operation, or whose arguments do not fit it.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct BadArguments {
    pub message: String,
    /// For the ledger. Any value of a malformed call may be a misplaced secret, so few are kept.
    pub recorded_args: Value,
}

/// Every operation: the names that rules, allow lists and `--tools` match.
pub fn operations() -> impl Iterator<Item = OperationInfo> {
    TABLE.ops.iter().map(OperationInfo::of)
}

/// Whether [`resolve`] knows this tool. The tools of both sets can be called, whichever set is listed.
pub fn is_tool(name: &str) -> bool {
    TABLE.op(name).is_some() || Verb::ALL.iter().any(|verb| verb.tool() == name)
}

pub fn tools(toolset: Toolset) -> Vec<ToolSpec> {
    let single = |op: &'static Op| spec(op.name, describe::description(op), describe::schema(op), [op].into_iter());
    match toolset {
        Toolset::Full => TABLE.ops.iter().filter(|op| op.name != "ziti_describe").map(single).collect(),
        Toolset::Compact => {
            let verbs =
                Verb::ALL.iter().map(|verb| spec(verb.tool(), verb.description().into(), verb.schema(), verb.ops()));
            verbs.chain(TABLE.ops.iter().filter(|op| Verb::of(op).is_none()).map(single)).collect()
        }
    }
}

fn spec(
    name: &'static str,
    description: String,
    input_schema: Value,
    ops: impl Iterator<Item = &'static Op>,
) -> ToolSpec {
    let operations: Vec<_> = ops.map(OperationInfo::of).collect();
    ToolSpec {
        name,
        description,
        input_schema,
        read_only: operations.iter().all(|op| op.read_only),
        destructive: operations.iter().any(|op| op.destructive),
        operations,
    }
}

/// The operation that a call of `tool` means. `args` is an object, or null for none.
pub fn resolve(tool: &str, args: &Value) -> Result<Operation, BadArguments> {
    let none = Map::new();
    let resolved = match args {
        Value::Object(given) => resolve_object(tool, given),
        Value::Null => resolve_object(tool, &none),
        _ => Err("the arguments must be an object".into()),
    };
    resolved.map_err(|message| BadArguments { message, recorded_args: outline(args.as_object().unwrap_or(&none)) })
}

fn resolve_object(tool: &str, given: &Map<String, Value>) -> Result<Operation, String> {
    let (op, args) = match (TABLE.op(tool), Verb::ALL.iter().find(|verb| verb.tool() == tool)) {
        (Some(op), _) => (op, args::check(op, given)?),
        (None, Some(verb)) => {
            let (op, given) = verb.unfold(given)?;
            (op, args::check(op, &given)?)
        }
        (None, None) => return Err(format!("no OpenZiti tool is called {tool:.60?}")),
    };
    Ok(Operation { info: OperationInfo::of(op), op, args, by_id: false })
}

fn outline(given: &Map<String, Value>) -> Value {
    let keep = |(name, value): (&String, &Value)| {
        let harmless = matches!(name.as_str(), "kind" | "part" | "operation" | "id" | "name" | "network");
        (name.clone(), if harmless && value.is_string() { value.clone() } else { secrets::WITHHELD.into() })
    };
    Value::Object(given.iter().map(keep).collect())
}
