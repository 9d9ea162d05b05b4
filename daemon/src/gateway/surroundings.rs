//! The gateway as its upstreams reach it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use hearthgate_ledger::{EventKind, Request, Response};
use serde_json::Value;

use super::exchange::{Exchange, Front};
use super::{Gateway, notices};
use crate::config::regime::Regime;
use crate::mcp::Object;
use crate::upstream::{self, Lists, Requester, Tell, Upstream};

impl upstream::Gateway for Gateway {
    fn regime(&self) -> Arc<Regime> {
        self.regime()
    }

    fn note(&self, kind: EventKind, detail: Value) {
        self.ledger.note(kind, detail);
    }

    fn ask_ledger(&self, request: Request) -> BoxFuture<'_, Result<Response, String>> {
        Box::pin(async move { self.ledger.ask(&request).await })
    }

    fn offer_changed(&self) {
        self.rebuild_catalog();
    }

    fn lists_changed(&self, lists: Lists, tell: Tell) {
        notices::lists_changed(self, lists, tell);
    }

    fn became_ready(&self) {
        notices::follow_subscriptions(self);
    }

    fn resource_updated(&self, from: &Arc<Upstream>, params: Object) {
        notices::resource_updated(self, from, params);
    }

    fn logged(&self, from: &Arc<Upstream>, params: Object) {
        notices::logged(self, from, params);
    }

    fn sole_client(&self) -> Option<Arc<dyn Requester>> {
        let session = self.sessions.all().pop().filter(|_| !self.regime().settings.mode.is_daemon())?;
        let client = session.legacy_client()?;
        Some(Exchange::new(Front::new(session, client, Object::new())))
    }
}
