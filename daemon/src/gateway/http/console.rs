//! The console's credentials, and what one entitles to.
//!
//! Only the owner's control socket hands out a sign-in code. Codes and credentials live in this process alone, as
//! hashes, so no agent's token is one and none is a token.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hearthgate_ledger::{Query, Record, Request, Response, token_hash};
use hearthgate_shim::Narrowing;
use serde_json::{Value, json};

use super::Front;
use super::protocol::{Activity, Answer, ConsoleAsk};
use crate::control::{self, Held, Invitation, Reply};
use crate::gateway::identity::{Identity, Who};
use crate::gateway::{Gateway, owner};
use crate::mcp::message::{self, Message};
use crate::mcp::{Object, era, lines, object};
use crate::text::random_hex;

pub const SIGNED_IN_FOR: Duration = Duration::from_secs(14 * 24 * 3600);
const CODE_LASTS: Duration = Duration::from_secs(600);
/// Past this many codes, or credentials, the oldest ends.
const MAX_KEPT: usize = 64;
/// Who acts, in the ledger.
const BY: &str = "console";
const PAGE_CALLS: usize = 50;
const CHART_CALLS: usize = 500;
/// Of one held call's arguments, and of those of all together.
const MAX_SHOWN_BYTES: usize = 256 << 10;
const MAX_ALL_SHOWN_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Credentials {
    codes: Secrets,
    signed_in: Secrets,
}

/// Hashes, and when each expires.
#[derive(Default)]
struct Secrets(HashMap<String, Instant>);

impl Secrets {
    fn issue(&mut self, bytes: usize, expires: Instant) -> Result<String, String> {
        let secret = random_hex(bytes).map_err(|error| error.to_string())?;
        if let Some(oldest) = self.0.values().min().copied().filter(|_| self.0.len() >= MAX_KEPT) {
            self.0.retain(|_, expires| *expires > oldest);
        }
        self.0.insert(token_hash(&secret), expires);
        Ok(secret)
    }

    fn holds(&self, secret: &str, now: Instant) -> bool {
        self.0.get(&token_hash(secret)).is_some_and(|expires| now < *expires)
    }

    fn end(&mut self, secret: &str) {
        self.0.remove(&token_hash(secret));
    }
}

impl Credentials {
    /// A code works once, however it is grouped and in either case.
    fn redeem(&mut self, typed: &str, now: Instant) -> Result<Option<String>, String> {
        let code = typed.replace(|c: char| c == '-' || c.is_whitespace(), "").to_lowercase();
        if !self.codes.holds(&code, now) {
            return Ok(None);
        }
        self.codes.end(&code);
        self.signed_in.issue(32, now + SIGNED_IN_FOR).map(Some)
    }
}

impl Front {
    /// `None` unless this instance serves a console.
    pub fn invite(&self, gateway: &Gateway) -> Result<Option<Invitation>, String> {
        let is_on = gateway.regime().settings.config.http.as_ref().is_some_and(|http| http.console);
        let Some(listening) = self.listening.lock().upgrade().filter(|_| is_on) else { return Ok(None) };
        let code = self.console.lock().codes.issue(8, Instant::now() + CODE_LASTS)?;
        Ok(Some(Invitation {
            url: format!("{}/console", listening.origin),
            code: [&code[..4], &code[4..8], &code[8..12], &code[12..]].join("-"),
            fingerprint: listening.fingerprint.clone(),
            seconds: CODE_LASTS.as_secs(),
        }))
    }

    pub fn sign_everybody_out(&self) {
        *self.console.lock() = Credentials::default();
    }
}

pub fn sign_in(gateway: &Gateway, code: &str) -> Result<Answer, String> {
    let credential = gateway.front.console.lock().redeem(code, Instant::now())?;
    Ok(credential.map_or(Answer::Unknown, |credential| {
        tracing::info!("a browser signed in to the console");
        Answer::SignedIn { credential }
    }))
}

pub async fn answer(gateway: &'static Gateway, credential: &str, ask: ConsoleAsk) -> Result<Answer, String> {
    if !gateway.front.console.lock().signed_in.holds(credential, Instant::now()) {
        return Ok(Answer::Unknown);
    }
    let as_owner = async |request| match owner::answer(gateway, request, BY.into()).await? {
        Reply::Holds(decided) if decided.is_empty() => Ok(Answer::Gone),
        _ => Ok(Answer::Done),
    };
    let of_ledger = async |request| match gateway.ledger.ask(&request).await? {
        Response::Verified(report) => Ok(Answer::Verified(report)),
        Response::Pins(mut pins) => {
            pins.retain(|pin| pin.pending.is_some());
            Ok(Answer::Pins(pins))
        }
        Response::Records(records) => Ok(Answer::Activity(activity(records))),
        _ => Err("the ledger answered another question".to_owned()),
    };
    match ask {
        ConsoleAsk::Glance => {
            let mut glance = super::glance(gateway).await;
            glance.holds = showable(gateway.holds.waiting());
            Ok(Answer::Glance(glance))
        }
        ConsoleAsk::Decide { id, approve } => as_owner(control::Request::Decide { id, approve }).await,
        ConsoleAsk::Activity { filter, before } => {
            of_ledger(Request::Query(Query { filter, before, after: None, limit: CHART_CALLS })).await
        }
        ConsoleAsk::Verify => of_ledger(Request::Verify).await,
        ConsoleAsk::Pins => of_ledger(Request::Pins { upstream: None }).await,
        ConsoleAsk::AcceptPin(choice) => {
            of_ledger(Request::AcceptPins { choices: vec![choice], by: BY.into() }).await?;
            as_owner(control::Request::PinsChanged).await
        }
        ConsoleAsk::Overview => overview(gateway).await.map(Answer::Overview),
        ConsoleAsk::SignOut => {
            gateway.front.console.lock().signed_in.end(credential);
            Ok(Answer::Done)
        }
    }
}

/// One huge call must not keep the owner from seeing the others.
fn showable(mut holds: Vec<Held>) -> Vec<Held> {
    let (mut scratch, mut left) = (vec![0; MAX_SHOWN_BYTES], MAX_ALL_SHOWN_BYTES);
    for hold in &mut holds {
        let mut room = std::io::Cursor::new(&mut scratch[..MAX_SHOWN_BYTES.min(left)]);
        match serde_json::to_writer(&mut room, &hold.args) {
            Ok(()) => left -= room.position() as usize,
            Err(_) => hold.args = Value::Null,
        }
    }
    holds
}

fn activity(records: Vec<Record>) -> Activity {
    let calls: Vec<_> =
        records.into_iter().filter_map(|it| if let Record::Call(call) = it { Some(call) } else { None }).collect();
    let verdicts = calls.iter().map(|call| (call.time, call.verdict)).collect();
    Activity { calls: calls.into_iter().rev().take(PAGE_CALLS).collect(), verdicts }
}

/// Calls `overview` as any client would, so that it is decided, filtered and recorded.
async fn overview(gateway: &'static Gateway) -> Result<Object, String> {
    let narrowing = Narrowing { tools: Some(vec!["overview".into()]), read_only: true };
    let identity = Identity::new(Who::Owner(BY.into()), "http").narrowed(&narrowing).map_err(|it| it.to_string())?;
    let (socket, serving) = super::open_session(gateway, identity).map_err(|full| full.limit)?;
    let (mut reader, writer) = lines::split(socket).map_err(|error| error.to_string())?;
    let params = object! {"name": "overview", "_meta": era::modern_meta(&Object::new())};
    writer.send(message::request(Some(&json!(1)), "tools/call", &params));
    let reply = tokio::select! {
        reply = reader.next_json() => reply,
        _ = serving => None,
    };
    match reply.and_then(|(json, _)| json.and_then(Message::try_from).ok()) {
        Some(Message::Response { answer, .. }) => answer.map_err(|error| error.message.into()),
        _ => Err("the call got no answer".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_works_once_and_both_it_and_the_credential_expire() {
        let (mut kept, now) = (Credentials::default(), Instant::now());
        let [code, late] = [(); 2].map(|()| kept.codes.issue(8, now + CODE_LASTS).unwrap());
        assert!(!kept.signed_in.holds(&code, now));
        let credential = kept.redeem(&format!(" {}-{}\n", code[..4].to_uppercase(), &code[4..]), now).unwrap().unwrap();
        assert_eq!(kept.redeem(&code, now), Ok(None));
        assert_eq!(kept.redeem(&credential, now), Ok(None));
        assert_eq!(kept.redeem(&late, now + CODE_LASTS), Ok(None));
        assert!(kept.signed_in.holds(&credential, now));
        assert!(!kept.signed_in.holds(&credential, now + SIGNED_IN_FOR));
    }
}
