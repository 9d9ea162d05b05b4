//! All that an upstream can reach: the gateway that keeps it, and the client behind a call.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use hearthgate_ledger::{EventKind, Request, Response};
use serde_json::Value;

use super::Upstream;
use super::lists::{Lists, Tell};
use crate::config::regime::Regime;
use crate::mcp::era::Client;
use crate::mcp::{Answer, Object};

pub trait Gateway: Sync {
    fn regime(&self) -> Arc<Regime>;
    fn note(&self, kind: EventKind, detail: Value);
    fn ask_ledger(&self, request: Request) -> BoxFuture<'_, Result<Response, String>>;
    /// An upstream's offer has been replaced.
    fn offer_changed(&self);
    fn lists_changed(&self, lists: Lists, tell: Tell);
    /// An upstream has started, and knows of no subscription yet.
    fn became_ready(&self);
    fn resource_updated(&self, from: &Arc<Upstream>, params: Object);
    /// A log message that belongs to no call.
    fn logged(&self, from: &Arc<Upstream>, params: Object);
    /// The one client of a private instance, once it has shaken hands.
    fn sole_client(&self) -> Option<Arc<dyn Requester>>;
}

pub trait Requester: Send + Sync {
    fn origin(&self) -> Origin;
    fn progress(&self, params: Object);
    fn log(&self, params: &Object);
    /// Puts `requests`, each a `{method, params}` under a key, to the client, and gives its responses by the same keys.
    fn ask(&self, requests: Object) -> BoxFuture<'_, Answer>;
}

/// The request that a call is being answered under.
pub struct Origin {
    pub session: u64,
    pub client: Arc<Client>,
    pub wants_progress: bool,
    /// The keys of `_meta` that are not the protocol's own.
    pub meta: Object,
}
