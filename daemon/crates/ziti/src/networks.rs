//! The core's side: which network each agent has selected, and which egress answers a call. No I/O of its own.

use std::collections::{BTreeMap, HashMap};

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::address::Address;
use crate::catalog::{Operation, describe};
use crate::identity_file::IdentityFile;
use crate::profile::{EgressSpec, Inventory, Mode, check_name, no_such_network};
use crate::protocol::{Cause, Failure, Reply, Request, Spellings};

/// Carries a request to an egress, starting it if need be.
pub trait Link {
    /// `egress` indexes [`Inventory::egresses`]. A request that may have arrived must not be sent again.
    fn send(&self, egress: usize, request: Request) -> impl Future<Output = Reply> + Send;
}

#[derive(Default, Clone)]
struct AgentState {
    selected: Option<String>,
    /// Networks that it signed in to with secrets of its own, and their egresses' names.
    own: BTreeMap<String, String>,
}

pub struct Networks<L> {
    inventory: Inventory,
    link: L,
    agents: Mutex<HashMap<String, AgentState>>,
}

impl<L: Link> Networks<L> {
    pub fn new(inventory: Inventory, link: L) -> Self {
        Self { inventory, link, agents: Mutex::default() }
    }

    /// Keeps agents' selections across a reload. One that no longer exists is an error, never another network.
    pub fn inherit<Old>(&self, old: &Networks<Old>) {
        let agents = old.agents.lock().clone();
        *self.agents.lock() = agents;
    }

    /// Fills in the agent's selected network. Call it before policy, so that rules and the ledger see the network
    /// that the call will reach, and a later `selectNetwork` cannot turn a held call elsewhere.
    pub fn bind(&self, agent: &str, operation: &mut Operation) {
        operation.default_to(self.selected(agent).as_deref());
    }

    /// Asks the controller what a bound operation refers to. Gives the operation by those resources' ids, which is the
    /// one to run, and by their names.
    pub async fn look_up(&self, agent: &str, operation: &Operation) -> Result<[Operation; 2], Failure> {
        let egress = self.egress(agent, operation.network().ok_or_else(|| self.none_selected(agent))?)?;
        let args = Value::Object(operation.args.clone());
        let request = Request::LookUp { agent: agent.into(), operation: operation.name().into(), args };
        let Spellings { mut ids, mut names } = serde_json::from_value(self.link.send(egress, request).await?)
            .map_err(|_| Cause::Controller.because("the egress gave no ids and names"))?;
        let [mut by_id, mut by_name] = [Operation { by_id: true, ..operation.clone() }, operation.clone()];
        for name in operation.references().keys() {
            by_id.args.extend(ids.swap_remove_entry(name));
            by_name.args.extend(names.swap_remove_entry(name));
        }
        Ok([by_id, by_name])
    }

    /// Runs an operation that was bound and allowed.
    pub async fn call(&self, agent: &str, operation: &Operation) -> Reply {
        match operation.name() {
            "ziti_describe" => return describe::describe(&operation.args).map_err(|e| Cause::BadArguments.because(e)),
            "listNetworks" => return Ok(self.list(agent).await),
            _ => {}
        }
        let network = operation.network().ok_or_else(|| self.none_selected(agent))?;
        let is_login = Mode::ALL.iter().any(|mode| mode.login_tool() == operation.name());
        let egress = if is_login { self.login_egress(agent, network, operation) } else { self.egress(agent, network) }?;
        let spec = &self.inventory.egresses[egress];
        let reply = if operation.name() == "selectNetwork" {
            Ok(json!({ "selected": network, "controller": spec.controller() }))
        } else {
            let (args, by_id) = (Value::Object(operation.args.clone()), operation.by_id);
            self.link
                .send(egress, Request::Call { agent: agent.into(), operation: operation.name().into(), args, by_id })
                .await
        };
        if operation.info.meta && reply.as_ref().err().is_none_or(|failure| failure.cause == Cause::TotpRequired) {
            let mut agents = self.agents.lock();
            let state = agents.entry(agent.into()).or_default();
            if operation.name() == "logout" {
                state.own.remove(network);
            } else {
                state.selected = Some(network.into());
                state.own.extend(spec.folder().is_none().then(|| (network.into(), spec.name.clone())));
            }
        }
        reply
    }

    /// The default becomes the agent's own at its first call, so a new profile cannot turn it elsewhere mid-task.
    fn selected(&self, agent: &str) -> Option<String> {
        let mut agents = self.agents.lock();
        let selected = &mut agents.entry(agent.into()).or_default().selected;
        *selected = selected.take().or_else(|| self.inventory.default.clone());
        selected.clone()
    }

    /// The networks that this agent can name, with their egresses.
    fn visible(&self, agent: &str) -> Vec<(String, usize)> {
        let agents = self.agents.lock();
        let own = agents.get(agent).into_iter().flat_map(|state| &state.own);
        let specs = || self.inventory.egresses.iter().enumerate();
        let saved = specs().filter(|(_, spec)| spec.folder().is_some()).map(|(index, spec)| (spec.name.clone(), index));
        let own =
            own.filter_map(|(name, egress)| Some((name.clone(), specs().find(|(_, spec)| spec.name == *egress)?.0)));
        own.chain(saved).collect()
    }

    fn names(&self, agent: &str) -> Vec<String> {
        self.visible(agent).into_iter().map(|(name, _)| name).collect()
    }

    fn egress(&self, agent: &str, network: &str) -> Result<usize, Failure> {
        if let Some((_, reason)) = self.inventory.unusable.iter().find(|(name, _)| name == network) {
            return Err(Cause::Profile.because(reason));
        }
        let found = self.visible(agent).into_iter().find(|(name, _)| name == network);
        found.map(|(_, egress)| egress).ok_or_else(|| no_such_network(network, &self.names(agent)))
    }

    fn none_selected(&self, agent: &str) -> Failure {
        Cause::Profile.because(match &self.names(agent)[..] {
            [] => "no OpenZiti network is set up. The owner adds one with `hearthgate ziti init`".into(),
            names => format!("no network is selected: give `network`, one of {}", names.join(", ")),
        })
    }

    /// A known network's own egress, or else the one for the listed controller that the call names.
    fn login_egress(&self, agent: &str, network: &str, login: &Operation) -> Result<usize, Failure> {
        let specs = &self.inventory.egresses;
        let has_secret = ["password", "identityJson", "idpClientSecret"].iter().any(|name| login.text(name).is_some());
        let known = self.egress(agent, network);
        let is_saved = known.as_ref().is_ok_and(|egress| specs[*egress].folder().is_some())
            || self.inventory.unusable.iter().any(|(name, _)| name == network);
        let controller = match named_controller(login)? {
            Some(controller) if has_secret || !is_saved => controller,
            None if has_secret => specs[known?].controller().clone(),
            _ => return known,
        };
        let listed = |spec: &EgressSpec| spec.folder().is_none() && *spec.controller() == controller;
        let egress = specs.iter().position(listed).ok_or_else(|| not_listed(&controller))?;
        // Rules name networks, so a saved one's name never stands for anything else.
        if is_saved {
            return Err(Cause::BadArguments.because(format!(
                "{network} is a saved profile: give only `network` to use it, or another name to sign in with these details"
            )));
        }
        check_name(network).map(|()| egress)
    }

    async fn list(&self, agent: &str) -> Value {
        let describe = |(name, egress): (String, usize)| async move {
            let request = Request::Status { agent: agent.into(), network: name.clone() };
            let mut row = json!({ "network": name, "controller": self.inventory.egresses[egress].controller() });
            match self.link.send(egress, request).await {
                Ok(Value::Object(status)) => status.into_iter().for_each(|(key, value)| row[key] = value),
                Ok(_) => {}
                Err(failure) => row["error"] = failure.message.into(),
            }
            row
        };
        let mut networks = join_all(self.visible(agent).into_iter().map(describe)).await;
        networks
            .extend(self.inventory.unusable.iter().map(|(name, reason)| json!({ "network": name, "error": reason })));
        let mut reply = json!({ "selected": self.selected(agent), "networks": networks });
        if self.inventory.is_empty() {
            reply["note"] = self.none_selected(agent).message.into();
        }
        reply
    }
}

/// The controller that a login call names, by itself or inside an identity.
pub(crate) fn named_controller(login: &Operation) -> Result<Option<Address>, Failure> {
    let named = match login.text("identityJson") {
        Some(identity) => Some(IdentityFile::parse(identity).map(|identity| identity.controller)),
        None => login.text("controller").map(str::parse),
    };
    named.transpose().map_err(|error| Cause::BadArguments.because(error))
}

fn not_listed(controller: &Address) -> Failure {
    Cause::NotListed.because(format!(
        "nothing was sent: sign-in details may not pass through the model to {controller}. The owner can save a profile \
         with `hearthgate ziti init`, after which a login needs only `network`, or list the controller under \
         [[ziti.model_logins]]"
    ))
}
