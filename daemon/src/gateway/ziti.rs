//! The OpenZiti tools, as the gateway offers them. Allow lists, rules and the ledger see the operation behind a tool.

use std::sync::Arc;

use hearthgate_policy::{Decision, Lexical, Origin, Verdict};
use hearthgate_ziti::{Cause, Networks, OperationInfo, Reply, Request};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::identity::{Identity, Subject};
use super::ran::Ran;
use super::refusal::{Rejection, refusal};
use crate::config::Settings;
use crate::config::regime::Regime;
use crate::ipc::Link;
use crate::mcp::{self, Object};

#[derive(Default)]
pub struct ZitiTools(Mutex<Option<Arc<Networks<Egresses>>>>);

pub struct Operation {
    resolved: hearthgate_ziti::Operation,
    /// What the rules judged, where they needed its ids and names. It is run in place of `resolved`.
    by_id: Mutex<Option<hearthgate_ziti::Operation>>,
    /// The arguments with their secrets, which only an approval's fingerprint may see.
    pub as_sent: Value,
}

impl Operation {
    /// Its name and its arguments, without their secrets.
    pub fn as_recorded(&self) -> (String, Object) {
        (self.resolved.name().into(), mcp::into_object(self.resolved.recorded_args()))
    }

    pub fn subject(&self) -> Subject<'static> {
        subject(&self.resolved.info)
    }
}

pub fn subject(info: &OperationInfo) -> Subject<'static> {
    let default = if info.changes_network() { Verdict::Ask } else { Verdict::Allow };
    Subject { always_offered: info.meta, default, ..Subject::new(info.name, info.read_only) }
}

struct Egresses(Vec<Link<Request>>);

impl hearthgate_ziti::Link for Egresses {
    async fn send(&self, egress: usize, request: Request) -> Reply {
        let link = self.0.get(egress).ok_or_else(|| Cause::Profile.because("there is no such network"))?;
        link.connect().await.map_err(|reason| Cause::Unreachable.because(reason))?;
        let unknown =
            |reason| format!("{reason}. If this call was a change, it may have been made: read before you try again");
        link.call(&request).await.map_err(|reason| Cause::OutcomeUnknown.because(unknown(reason)))?
    }
}

impl ZitiTools {
    pub fn configure(&self, settings: &Settings) {
        let mut networks = self.0.lock();
        *networks = settings.ziti.clone().map(|inventory| {
            let links = inventory.egresses.iter().map(|egress| Link::to(&egress.name)).collect();
            let new = Networks::new(inventory, Egresses(links));
            networks.iter().for_each(|old| new.inherit(old));
            Arc::new(new)
        });
    }

    pub fn serves(&self, name: &str) -> bool {
        self.0.lock().is_some() && hearthgate_ziti::is_tool(name)
    }

    pub fn definitions(&self, regime: &Regime, identity: &Identity) -> Vec<Value> {
        if self.0.lock().is_none() {
            return Vec::new();
        }
        let toolset = regime.settings.config.ziti.as_ref().map(|ziti| ziti.toolset).unwrap_or_default();
        let usable =
            |spec: &hearthgate_ziti::ToolSpec| spec.operations.iter().any(|it| identity.sees(regime, subject(it)));
        let define = |spec: hearthgate_ziti::ToolSpec| {
            let annotations = json!({"readOnlyHint": spec.read_only, "destructiveHint": spec.destructive});
            json!({"name": spec.name, "description": spec.description, "inputSchema": spec.input_schema, "annotations": annotations})
        };
        hearthgate_ziti::tools(toolset).into_iter().filter(usable).map(define).collect()
    }

    pub fn identify(&self, agent: &str, tool: String, arguments: Object) -> Result<Operation, Box<Rejection>> {
        let as_sent = Value::from(arguments);
        match hearthgate_ziti::resolve(&tool, &as_sent) {
            Ok(mut resolved) => {
                self.0.lock().iter().for_each(|networks| networks.bind(agent, &mut resolved));
                Ok(Operation { resolved, by_id: Mutex::default(), as_sent })
            }
            Err(bad) => Err(Box::new(Rejection {
                answer: Some(Ok(mcp::tool_error(&bad.message))),
                decision: Decision { fix: None, ..refusal("call.malformed", bad.message, "") },
                arguments: mcp::into_object(bad.recorded_args),
                tool,
            })),
        }
    }

    /// A rule may know a resource by its id or by its name, whichever the call gave. So where a rule tests such an
    /// argument, the controller is asked for both.
    pub async fn decide(&self, regime: &Regime, agent: &str, operation: &Operation, arguments: &Object) -> Decision {
        let Subject { name, read_only, default, .. } = operation.subject();
        let call = hearthgate_policy::Call::new(agent, name, arguments);
        let call = hearthgate_policy::Call { read_only, default, origin: Origin::Ziti, ..call };
        let references = hearthgate_policy::Call { arguments: &operation.resolved.references(), ..call };
        let networks = self.0.lock().clone().filter(|_| regime.policy.has_rule_on_arguments(&references));
        let Some(networks) = networks else { return regime.policy.decide(&call, &Lexical) };
        match networks.look_up(agent, &operation.resolved).await {
            Ok([by_id, by_name]) => {
                let spellings = &[&by_id, &by_name].map(|it| mcp::into_object(it.recorded_args()));
                *operation.by_id.lock() = Some(by_id);
                regime.policy.decide(&hearthgate_policy::Call { spellings, ..call }, &Lexical)
            }
            Err(failure) => match regime.policy.decide(&call, &Lexical) {
                as_typed if as_typed.verdict == Verdict::Block => as_typed,
                _ => {
                    let problem = regime.for_record(&failure.message);
                    let reason = format!("the rules need the id and the name of what this call refers to: {problem}");
                    Decision { fix: None, ..refusal("call.unresolved", reason, "") }
                }
            },
        }
    }

    pub async fn run(&self, regime: &Regime, agent: &str, operation: &Operation) -> Ran {
        let Some(networks) = self.0.lock().clone() else {
            return Ran::new(Ok(mcp::tool_error("the OpenZiti tools were turned off")), 0);
        };
        let by_id = operation.by_id.lock().take();
        match networks.call(agent, by_id.as_ref().unwrap_or(&operation.resolved)).await {
            Ok(mut reply) => {
                let redactions = regime.redactor.json(&mut reply);
                let mut result = mcp::object! {"content": [{"type": "text", "text": reply.to_string()}]};
                result.insert("structuredContent".into(), reply);
                Ran::new(Ok(result), redactions)
            }
            Err(failure) => Ran::new(Ok(mcp::tool_error(regime.redactor.text(&failure.message))), 0),
        }
    }
}
