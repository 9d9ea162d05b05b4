//! The first step of the one path: finding what a request would run.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use hearthgate_policy::Decision;
use serde_json::Value;

use super::catalog::Entry;
use super::identity::{Identity, Subject};
use super::refusal::{Rejection, refusal};
use super::{Gateway, host, ziti};
use crate::config::regime::Regime;
use crate::mcp::{self, ErrorCode, Object};
use crate::upstream::Listing;

/// How long a call waits for an upstream that may turn out to have its tool.
const START_PATIENCE: Duration = Duration::from_secs(50);

pub struct Call {
    pub method: String,
    /// As the client named it; for a resource or a prompt, the tool that rules know it by.
    pub tool: String,
    /// What is checked, recorded, shown to the owner and run.
    pub arguments: Object,
    pub target: Target,
}

pub enum Target {
    Host,
    Ziti(Box<ziti::Operation>),
    /// With the answers that the client gave before any question, for a modern upstream.
    Upstream(Arc<Entry>, Option<Value>),
}

impl Call {
    pub fn subject(&self) -> Subject<'_> {
        match &self.target {
            Target::Host => host::subject(&self.tool),
            Target::Ziti(operation) => operation.subject(),
            Target::Upstream(entry, _) => entry.subject(),
        }
    }

    /// The arguments, with any answers that the client sent unasked.
    pub fn for_record(&self) -> Cow<'_, Object> {
        let mut arguments = Cow::Borrowed(&self.arguments);
        if let Target::Upstream(_, Some(responses)) = &self.target {
            arguments.to_mut().insert("(inputResponses)".into(), responses.clone());
        }
        arguments
    }

    /// The same call to the upstream that now has its tool; `None` for a tool of our own, which stays what it is.
    pub async fn identify_again(
        &self,
        gateway: &'static Gateway,
        regime: &Regime,
        identity: &Identity,
    ) -> Result<Option<Self>, Box<Rejection>> {
        let Target::Upstream(_, responses) = &self.target else { return Ok(None) };
        let mut params = match self.method.as_str() {
            "tools/call" => mcp::object! {"name": self.tool, "arguments": self.arguments},
            _ => self.arguments.clone(),
        };
        params.extend(responses.clone().map(|responses| ("inputResponses".into(), responses)));
        identify(gateway, regime, identity, self.method.clone(), params).await.map(Some)
    }

    /// What the tool stands for, where its name does not say so.
    pub fn operation(&self) -> Option<&str> {
        match self.method.as_str() {
            "tools/call" => Some(self.subject().name).filter(|name| *name != self.tool),
            method => Some(method).filter(|method| !self.tool.ends_with(method)),
        }
    }

    /// What else would be run, which is neither shown nor recorded, and which an approval must still be bound to.
    pub fn withheld_arguments(&self) -> Option<&Value> {
        match &self.target {
            Target::Host => None,
            Target::Ziti(operation) => Some(&operation.as_sent),
            Target::Upstream(_, responses) => responses.as_ref(),
        }
    }
}

pub async fn identify(
    gateway: &'static Gateway,
    regime: &Regime,
    identity: &Identity,
    method: String,
    mut params: Object,
) -> Result<Call, Box<Rejection>> {
    let responses = params.shift_remove("inputResponses");
    if method == "tools/call" {
        return tool(gateway, regime, identity, method, params, responses).await;
    }
    let reference = params.get("ref").and_then(Value::as_object).unwrap_or(&params);
    let of_prompt = method == "prompts/get" || method == "completion/complete" && reference.contains_key("name");
    let key = if of_prompt { "name" } else { "uri" };
    let Some(name) =
        mcp::text(if method == "completion/complete" { reference } else { &params }, key).map(String::from)
    else {
        return Err(Rejection::malformed(&method, params, &format!("`{key}` must be a string")));
    };
    let (entry, what, code) = if of_prompt {
        let find = || gateway.catalog().named(Listing::Prompts, &name).cloned();
        (find_or_wait(gateway, Some(&name), find).await, "prompt", ErrorCode::INVALID_PARAMS)
    } else {
        let find = || gateway.catalog().resource(&name).cloned();
        (find_or_wait(gateway, None, find).await, "resource", ErrorCode::RESOURCE_NOT_FOUND)
    };
    let Some(entry) = entry else {
        let problem = format!("no upstream has the {what} {:?}", regime.for_record(&name));
        return Err(Rejection::invalid(&method, params, "call.unknown", code, problem));
    };
    let known: &[&str] = match method.as_str() {
        "prompts/get" => &["name", "arguments"],
        "completion/complete" => &["ref", "argument", "context"],
        _ => &["uri"],
    };
    params.retain(|key, _| known.contains(&key.as_str()));
    Ok(Call {
        tool: entry.subject().name.into(),
        method,
        arguments: params,
        target: Target::Upstream(entry, responses),
    })
}

async fn tool(
    gateway: &'static Gateway,
    regime: &Regime,
    identity: &Identity,
    method: String,
    mut params: Object,
    responses: Option<Value>,
) -> Result<Call, Box<Rejection>> {
    let Some(Value::String(tool)) = params.swap_remove("name") else {
        return Err(Rejection::malformed(&method, Object::new(), "`name` must be a string"));
    };
    let arguments = match params.swap_remove("arguments") {
        Some(Value::Object(arguments)) => arguments,
        None | Some(Value::Null) => Object::new(),
        Some(_) => return Err(Rejection::malformed(&tool, Object::new(), "`arguments` must be an object")),
    };
    if host::serves(regime, &tool) {
        return Ok(Call { method, tool, arguments, target: Target::Host });
    }
    if gateway.ziti.serves(&tool) {
        let operation = gateway.ziti.identify(&identity.agent(regime), tool, arguments)?;
        let (tool, arguments) = operation.as_recorded();
        return Ok(Call { method, tool, arguments, target: Target::Ziti(operation.into()) });
    }
    let find = || gateway.catalog().named(Listing::Tools, &tool).cloned();
    let Some(entry) = find_or_wait(gateway, Some(&tool), find).await else {
        return Err(unknown_tool(gateway, regime, identity, tool, arguments));
    };
    if let Some((first, second)) = twin_keys(&arguments, &entry) {
        let problem =
            format!("the arguments {first:?} and {second:?} differ only in case, and a server may read either");
        let decision = refusal("call.ambiguous", regime.for_record(&problem), "send one of them");
        return Err(Box::new(Rejection { tool, arguments, decision, answer: None }));
    }
    Ok(Call { method, tool, arguments, target: Target::Upstream(entry, responses) })
}

/// Before giving up, waits for those upstreams that have yet to start and whose prefix `name` has.
async fn find_or_wait<T>(gateway: &'static Gateway, name: Option<&str>, find: impl Fn() -> Option<T>) -> Option<T> {
    if let Some(found) = find() {
        return Some(found);
    }
    let mut upstreams = gateway.upstreams();
    upstreams.retain(|upstream| name.is_none_or(|name| name.starts_with(&upstream.spec.prefix)));
    let mut starting: Vec<_> =
        upstreams.iter().map(|upstream| Box::pin(upstream.first_attempt(START_PATIENCE))).collect();
    // A name is one upstream's, so the first that has it will do; a URI is judged against them all.
    while !starting.is_empty() && (name.is_none() || find().is_none()) {
        (_, _, starting) = select_all(starting).await;
    }
    find()
}

fn unknown_tool(
    gateway: &Gateway,
    regime: &Regime,
    identity: &Identity,
    tool: String,
    arguments: Object,
) -> Box<Rejection> {
    let catalog = gateway.catalog();
    let may_know = identity.refusal(regime, Subject::new(&tool, true)).is_none();
    if let Some((rule, reason)) = catalog.withheld.get(&tool).filter(|_| may_know) {
        let decision = Decision { fix: None, ..refusal(rule, reason.clone(), "") };
        return Box::new(Rejection { tool, arguments, decision, answer: None });
    }
    let upstreams = gateway.upstreams();
    let mut its = upstreams.iter().filter(|it| may_know && it.offer().is_none() && tool.starts_with(&it.spec.prefix));
    let listed = catalog.entries(Listing::Tools).iter().map(|entry| entry.subject());
    let visible = host::subjects(regime).chain(listed).filter(|subject| identity.sees(regime, *subject));
    let hint = (its.find_map(|upstream| upstream.fault()).map(|fault| format!("; {fault}"))).or_else(|| {
        crate::text::closest(&tool, visible.map(|it| it.name)).map(|name| format!("; did you mean `{name}`?"))
    });
    let problem =
        format!("unknown tool {:?}{}", crate::text::clip(&regime.for_record(&tool), 200), hint.unwrap_or_default());
    // A misspelt sign-in tool may carry a password under any name.
    let arguments = if tool.to_lowercase().contains("login") { Object::new() } else { arguments };
    Rejection::invalid(&tool, arguments, "call.unknown", ErrorCode::INVALID_PARAMS, problem)
}

/// Go's JSON reader, for one, matches keys in any case: a rule could check `path` while the server uses `Path`.
fn twin_keys<'a>(arguments: &'a Object, entry: &Entry) -> Option<(&'a str, &'a str)> {
    if arguments.len() < 2 {
        return None;
    }
    let declared =
        |key: &str| entry.definition.get("inputSchema").is_some_and(|schema| schema["properties"].get(key).is_some());
    let mut seen = HashMap::new();
    let mut twins = arguments
        .keys()
        .filter_map(|key| Some((seen.insert(key.to_uppercase().to_lowercase(), key.as_str())?, key.as_str())));
    twins.find(|(first, second)| !(declared(first) && declared(second)))
}
