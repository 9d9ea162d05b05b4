//! Answering the owner, on the control socket or in the console.

use std::time::{Duration, Instant};

use hearthgate_host::LedgerHealth;
use hearthgate_ledger::{EventKind, Response};
use serde_json::json;

use super::Gateway;
use crate::control::{Reply, Request, Status};
use crate::ipc::supervision::supervisor;
use crate::ipc::supervision::{Ask, Granted};
use crate::upstream::Listing;

/// A supervisor that is stopped must not hang `status` and the host tools.
const SUPERVISOR_PATIENCE: Duration = Duration::from_secs(3);

/// `by` names the owner in the ledger. The caller has made sure that it is them.
pub async fn answer(gateway: &'static Gateway, request: Request, by: String) -> Result<Reply, String> {
    match request {
        Request::Status => return Ok(Reply::Status(Box::new(status(gateway).await))),
        Request::Holds => return Ok(Reply::Holds(gateway.holds.waiting())),
        Request::Decide { id, approve } => {
            return Ok(Reply::Holds(gateway.holds.decide(gateway, &id, approve, &by).await?.into_iter().collect()));
        }
        Request::Pause(agent) => {
            gateway.brakes.lock().pauses.pause(agent.as_deref());
            gateway.ledger.note(EventKind::Pause, json!({"agent": agent.as_deref().unwrap_or("*"), "by": by}));
        }
        Request::Resume(agent) => {
            gateway.brakes.lock().resume(agent.as_deref());
            gateway.ledger.note(EventKind::Resume, json!({"agent": agent.as_deref().unwrap_or("*"), "by": by}));
        }
        Request::PinsChanged => {
            futures_util::future::join_all(gateway.upstreams().iter().map(|upstream| upstream.refresh_pins())).await;
        }
        Request::TokensChanged => gateway.front.tokens_changed(),
        Request::ConsoleSignIn => return gateway.front.invite(gateway).map(Reply::Console),
        Request::ConsoleSignOut => gateway.front.sign_everybody_out(),
        Request::Reload => drop(ask_supervisor(Ask::Reload).await?),
    }
    Ok(Reply::Done)
}

async fn ask_supervisor(ask: Ask) -> Result<Granted, String> {
    let asking = async { supervisor()?.call(&ask).await };
    asking.await.map_err(|error| error.to_string())
}

pub async fn status(gateway: &'static Gateway) -> Status {
    let ledger = match gateway.ledger.ask(&hearthgate_ledger::Request::Status).await {
        Ok(Response::Status(ledger)) if ledger.unavailable.is_none() => ("recording", ledger.unsigned),
        Ok(Response::Status(ledger)) => ("spooling", ledger.unavailable),
        other => ("down", other.err()),
    };
    let roles = match tokio::time::timeout(SUPERVISOR_PATIENCE, ask_supervisor(Ask::Roles)).await {
        Ok(Ok(Granted::Roles(roles))) => roles,
        _ => Vec::new(),
    };
    let (regime, catalog) = (gateway.regime(), gateway.catalog());
    let upstreams = gateway.upstreams().into_iter().map(|upstream| {
        let mut status = upstream.status();
        status.tools =
            catalog.entries(Listing::Tools).iter().filter(|tool| tool.upstream.name == upstream.name).count();
        status
            .faults
            .extend(catalog.clashes.iter().filter(|(name, _)| *name == upstream.name).map(|clash| clash.1.clone()));
        status
    });
    let brakes = gateway.brakes.lock();
    Status {
        pid: regime.settings.pid,
        version: env!("CARGO_PKG_VERSION").into(),
        mode: regime.settings.mode,
        started: gateway.started,
        policy_hash: regime.hash.clone(),
        dry_run: regime.settings.config.policy.dry_run,
        roles,
        upstreams: upstreams.collect(),
        ledger: LedgerHealth { state: ledger.0.into(), fault: ledger.1 },
        sessions: gateway.sessions.all().len(),
        waiting: gateway.holds.waiting().len(),
        paused: brakes.pauses.clone(),
        tripped: brakes.tripped(Instant::now()),
        notes: gateway.front.notes(),
    }
}
