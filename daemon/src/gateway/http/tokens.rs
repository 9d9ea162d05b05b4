//! Sessions for bearer tokens, which last no longer than the token does.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use hearthgate_ledger::{Request, Response, Token, token_hash};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

use super::protocol::{Answer, HeaderParam};
use crate::channel::Responder;
use crate::gateway::Gateway;
use crate::gateway::identity::{Identity, Who};
use crate::upstream::Listing;

/// How often a token with open sessions is looked up, in case word of its revocation never reaches us.
const RECHECK: Duration = Duration::from_millis(500);

type Lapse = BoxFuture<'static, ()>;

/// One watch for each token that has sessions, by the token's id.
#[derive(Default)]
pub struct Watches {
    lapses: Mutex<HashMap<String, WeakShared<Lapse>>>,
    changes: watch::Sender<()>,
}

impl Watches {
    pub fn look_again(&self) {
        self.changes.send_replace(());
    }

    /// Ends once the token is revoked or has expired.
    fn lapse(&self, gateway: &'static Gateway, token: Token, secret: &str) -> Shared<Lapse> {
        let mut lapses = self.lapses.lock();
        if let Some(lapse) = lapses.get(&token.id).and_then(WeakShared::upgrade) {
            return lapse;
        }
        let (request, mut changes) = (Request::Token { hash: token_hash(secret) }, self.changes.subscribe());
        let watching = async move {
            // A ledger that does not answer ends no session; without it no call runs either.
            while !matches!(gateway.ledger.ask(&request).await, Ok(Response::Token(None))) {
                let left = token.expires.map(|expiry| Timestamp::now().duration_until(expiry).try_into());
                let Ok(left) = left.unwrap_or(Ok(RECHECK)) else { return };
                let _ = tokio::time::timeout(RECHECK.min(left), changes.changed()).await;
            }
        };
        let lapse = watching.boxed().shared();
        lapses.retain(|_, lapse| lapse.upgrade().is_some());
        lapses.extend(lapse.downgrade().map(|lapse| (token.id, lapse)));
        lapse
    }
}

/// The token, if it is valid now.
pub async fn look_up(gateway: &Gateway, secret: &str) -> Result<Option<Token>, String> {
    match gateway.ledger.ask(&Request::Token { hash: token_hash(secret) }).await? {
        Response::Token(token) => Ok(token),
        _ => Err("the ledger answered another question".into()),
    }
}

fn identity(token: &Token) -> Identity {
    Identity::new(Who::Token { agent: token.agent.clone(), id: token.id.clone() }, "http")
}

pub async fn admit(gateway: &Gateway, secret: &str) -> Result<Answer, String> {
    let Some(token) = look_up(gateway, secret).await? else { return Ok(Answer::Unknown) };
    let (identity, regime, catalog) = (identity(&token), gateway.regime(), gateway.catalog());
    let annotated = catalog.entries(Listing::Tools).iter().filter_map(|tool| {
        let params = header_params(tool.definition.get("inputSchema")?);
        (!params.is_empty() && identity.sees(&regime, tool.subject())).then(|| (tool.name.clone(), params))
    });
    Ok(Answer::Admitted(annotated.collect()))
}

/// The `x-mcp-header` annotations that can be reached through `properties` alone.
fn header_params(schema: &Value) -> Vec<HeaderParam> {
    let mut found = Vec::new();
    for (key, property) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        let own = property["x-mcp-header"].as_str().map(|it| HeaderParam { header: it.into(), path: Vec::new() });
        for mut param in own.into_iter().chain(header_params(property)) {
            param.path.insert(0, key.clone());
            found.push(param);
        }
    }
    found
}

pub async fn session(gateway: &'static Gateway, secret: &str, responder: Responder<Answer>) {
    let token = match look_up(gateway, secret).await {
        Ok(Some(token)) => token,
        other => return responder.reply(other.map(|_| Answer::Unknown)),
    };
    match room(gateway).and_then(|()| super::open_session(gateway, identity(&token))) {
        Ok((socket, serving)) => {
            responder.reply_with(Ok((Answer::Done, vec![socket])));
            tokio::select! {
                biased;
                () = gateway.front.tokens.lapse(gateway, token, secret) => {}
                _ = serving => {}
            }
        }
        Err(limit) => responder.reply(Ok(Answer::Full(limit))),
    }
}

/// HTTP clients often leave without ending their sessions, and must not lock local ones out.
fn room(gateway: &Gateway) -> Result<(), String> {
    let limit = gateway.regime().settings.config.limits.sessions;
    let taken = gateway.sessions.all().iter().filter(|session| session.identity.transport == "http").count();
    if taken < limit - limit / 4 {
        return Ok(());
    }
    Err(format!("HTTP clients have {taken} sessions, which is their share of `limits.sessions`"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn annotations_are_found_along_properties_only() {
        let schema = json!({"properties": {
            "a": {"properties": {"b": {"x-mcp-header": "B"}}},
            "list": {"items": {"x-mcp-header": "No"}},
            "odd": true,
        }});
        assert_eq!(header_params(&schema), [HeaderParam { header: "B".into(), path: vec!["a".into(), "b".into()] }]);
    }
}
