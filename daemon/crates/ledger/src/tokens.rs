//! Bearer tokens for HTTP. Only their hashes are kept.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::random;
use crate::registry::State;
use crate::{Error, HashAlgorithm, Result};

/// How long an instance goes by its last look at the tokens, which spares busy clients a query for each call.
/// Whoever changes a token waits this long before saying so, and by then every instance knows.
pub(crate) const LEASE: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    /// Names the token in lists and to `revoke`. It is no secret.
    pub id: String,
    pub agent: String,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
    pub revoked: Option<Timestamp>,
}

impl Token {
    pub fn is_valid(&self, now: Timestamp) -> bool {
        self.revoked.is_none() && self.expires.is_none_or(|expiry| now < expiry)
    }
}

/// What to look a presented token up by. A token has 256 random bits, so a plain hash is enough.
pub fn token_hash(secret: &str) -> String {
    HashAlgorithm::Sha256.hex(&[secret.as_bytes()])
}

/// The name that a token may carry.
pub fn agent_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    if name.is_empty() || name.len() > 64 || crate::printable(name) != name {
        return Err("an agent's name is 1 to 64 bytes of printable text".into());
    }
    Ok(name.into())
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TokenChange {
    change: String,
    pub token: Token,
    sha256: String,
}

impl TokenChange {
    /// A new token's secret, and the change that records it.
    pub fn create(agent: &str, expires: Option<Timestamp>) -> Result<(String, Self)> {
        let agent = agent_name(agent).map_err(Error::Refused)?;
        let secret = format!("hg_{}", hex::encode(random::<32>()?));
        let id = hex::encode(random::<6>()?);
        let token = Token { id, agent, created: Timestamp::now(), expires, revoked: None };
        let sha256 = token_hash(&secret);
        Ok((secret, Self { change: "created".into(), token, sha256 }))
    }
}

/// Every token ever made, by hash.
#[derive(Default)]
pub(crate) struct Tokens(HashMap<String, Token>);

impl Tokens {
    pub fn valid(&self, hash: &str) -> Option<Token> {
        self.0.get(hash).filter(|token| token.is_valid(Timestamp::now())).cloned()
    }

    pub fn list(&self) -> Vec<Token> {
        let mut tokens: Vec<_> = self.0.values().cloned().collect();
        tokens.sort_by_key(|token| token.created);
        tokens
    }

    /// Revokes the token with this id or secret, or all tokens of the agent with this name.
    pub fn revoke(&self, which: &str, now: Timestamp) -> Result<Vec<TokenChange>> {
        let as_secret = token_hash(which);
        let named = |hash: &str, token: &Token| token.id == which || token.agent == which || hash == as_secret;
        if !self.0.iter().any(|(hash, token)| named(hash, token)) {
            return Err(Error::Refused("no token has that id or agent; see `hearthgate token list`".into()));
        }
        let live = self.0.iter().filter(|(hash, token)| token.revoked.is_none() && named(hash, token));
        Ok(live.map(|(hash, token)| change("revoked", hash, Token { revoked: Some(now), ..token.clone() })).collect())
    }
}

fn change(change: &str, hash: &str, token: Token) -> TokenChange {
    TokenChange { change: change.into(), token, sha256: hash.into() }
}

impl State for Tokens {
    const EVENT: &str = "token";
    type Change = TokenChange;

    fn apply(&mut self, change: TokenChange) {
        self.0.insert(change.sha256, change.token);
    }

    /// Revoked tokens too: an instance that has not looked since may still hold them valid.
    fn restate(&self) -> Vec<TokenChange> {
        self.0.iter().map(|(hash, token)| change("restated", hash, token.clone())).collect()
    }
}
