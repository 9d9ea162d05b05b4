//! Sessions for bearer tokens, which last no longer than the token does.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use hearthgate_ledger::{Request, Response, Token, token_hash};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::header_params::header_params;
use super::protocol::Answer;
use crate::channel::Responder;
use crate::gateway::Gateway;
use crate::gateway::identity::{Identity, Who};
use crate::upstream::Listing;

/// The least time between two looks at a token that the state folder's changes cause.
const RECHECK: Duration = Duration::from_millis(400);
/// For a token that expires, in case the clock is stepped.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

type Lapse = BoxFuture<'static, ()>;

/// One watch for each token that has sessions, by the token's hash.
#[derive(Default)]
pub struct Watches {
    lapses: Mutex<HashMap<String, WeakShared<Lapse>>>,
    changes: watch::Sender<()>,
    follows_ledger: OnceLock<()>,
}

impl Watches {
    pub fn look_again(&self) {
        self.changes.send_replace(());
    }

    /// Ends once the token is revoked or has expired.
    fn lapse(&'static self, gateway: &'static Gateway, token: Token, secret: &str) -> Shared<Lapse> {
        let (hash, mut lapses) = (token_hash(secret), self.lapses.lock());
        if let Some(lapse) = lapses.get(&hash).and_then(WeakShared::upgrade) {
            return lapse;
        }
        self.follows_ledger.get_or_init(|| drop(tokio::spawn(self.follow_ledger(gateway))));
        let (request, mut changes) = (Request::Token { hash: hash.clone() }, self.changes.subscribe());
        let watching = async move {
            loop {
                let wait = match gateway.ledger.ask(&request).await {
                    Ok(Response::Token(None)) => break,
                    // A ledger that does not answer ends no session; without it no call runs either.
                    Err(_) => RECHECK,
                    Ok(_) => Duration::MAX,
                };
                let left = token.expires.map(|expiry| Timestamp::now().duration_until(expiry).try_into());
                let Ok(left) = left.transpose() else { break };
                let wait = left.map_or(wait, |left| wait.min(left).min(LONGEST_WAIT));
                let _ = tokio::time::timeout(wait, changes.changed()).await;
            }
            gateway.parked.cancel(|who| *who == identity(&token).who);
        };
        let lapse = watching.boxed().shared();
        lapses.retain(|_, lapse| lapse.upgrade().is_some());
        lapses.extend(lapse.downgrade().map(|lapse| (hash, lapse)));
        lapse
    }

    /// In case word of a revocation never reaches us. Where the ledger role cannot watch its folder, this polls.
    async fn follow_ledger(&self, gateway: &Gateway) {
        loop {
            if let Ok(ledger) = gateway.ledger.connect().await {
                // Now that the ledger role watches, for what happened before.
                self.look_again();
                while ledger.call(&Request::AwaitTouch).await.is_ok() {
                    self.look_again();
                    tokio::time::sleep(RECHECK).await;
                }
            }
            tokio::time::sleep(RECHECK).await;
        }
    }
}

/// The token, if it is valid now.
pub async fn look_up(gateway: &Gateway, secret: &str) -> Result<Option<Token>, String> {
    let (hash, watches) = (token_hash(secret), &gateway.front.tokens);
    match gateway.ledger.ask(&Request::Token { hash: hash.clone() }).await? {
        Response::Token(None) if watches.lapses.lock().contains_key(&hash) => {
            watches.look_again();
            Ok(None)
        }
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

pub async fn session(gateway: &'static Gateway, secret: &str, responder: Responder<Answer>) {
    let token = match look_up(gateway, secret).await {
        Ok(Some(token)) => token,
        other => return responder.reply(other.map(|_| Answer::Unknown)),
    };
    match super::open_session(gateway, identity(&token)) {
        Ok((socket, serving)) => {
            responder.reply_with(Ok((Answer::Done, vec![socket])));
            tokio::select! {
                biased;
                () = gateway.front.tokens.lapse(gateway, token, secret) => {}
                _ = serving => {}
            }
        }
        Err(full) => responder.reply(Ok(Answer::Full(full))),
    }
}
