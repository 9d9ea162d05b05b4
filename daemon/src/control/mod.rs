//! The owner's way to a running instance: what can be asked on its control socket, and how commands find it.

pub mod pauses;
pub mod pins;

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use hearthgate_host::LedgerHealth;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::channel::{self, Nothing};
use crate::config::Mode;
use crate::config::places::Places;
use crate::ipc::supervision::RoleStatus;
use pauses::Pauses;

const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    Status,
    Holds,
    /// Answered by `Holds`, with the hold if this instance had it.
    Decide {
        id: String,
        approve: bool,
    },
    /// Of one agent, or of all.
    Pause(Option<String>),
    Resume(Option<String>),
    /// The owner changed these in the ledger.
    PinsChanged,
    TokensChanged,
    Reload,
    /// Answered by `Console`.
    ConsoleSignIn,
    ConsoleSignOut,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    Status(Box<Status>),
    Holds(Vec<Held>),
    /// `None` from an instance that serves no console.
    Console(Option<Invitation>),
}

impl channel::Request for Request {
    type Reply = Reply;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub pid: u32,
    pub version: String,
    pub mode: Mode,
    pub started: Timestamp,
    pub policy_hash: String,
    pub dry_run: bool,
    pub roles: Vec<RoleStatus>,
    pub upstreams: Vec<UpstreamStatus>,
    pub ledger: LedgerHealth,
    pub sessions: usize,
    pub waiting: usize,
    pub paused: Pauses,
    /// Agents whose breaker is open.
    pub tripped: Vec<String>,
    /// Where it listens, and with which certificate.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UpstreamStatus {
    pub name: String,
    /// `idle`, `starting`, `ready` or `down`.
    pub state: String,
    pub jailed: bool,
    pub protocol: Option<String>,
    pub tools: usize,
    /// Why it is down, and what of it is not offered.
    pub faults: Vec<String>,
}

/// What `hearthgate console` prints.
#[derive(Serialize, Deserialize)]
pub struct Invitation {
    pub url: String,
    pub code: String,
    pub fingerprint: Option<String>,
    pub seconds: u64,
}

/// A call that waits for the owner.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    pub id: String,
    pub agent: String,
    pub tool: String,
    /// Exactly what will run.
    pub args: Value,
    pub rule_id: Option<String>,
    pub reason: String,
    pub since: Timestamp,
    pub expires: Timestamp,
}

/// Puts `request` to every instance on this state folder. One that is frozen does not keep the others from hearing it.
pub async fn ask_all(places: &Places, request: &Request) -> Vec<anyhow::Result<Reply>> {
    let prefix = places.control_prefix();
    let entries = std::fs::read_dir(&places.runtime_dir).into_iter().flatten().flatten();
    let mut sockets: Vec<_> = entries.filter(|it| it.file_name().to_string_lossy().starts_with(&prefix)).collect();
    sockets.sort_by_key(|entry| entry.file_name());
    let ask = async |entry: std::fs::DirEntry| {
        let path = entry.path();
        let socket = match UnixStream::connect(&path) {
            // Left by an instance that was killed, or that has just ended.
            Err(error) if matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound) => {
                let _ = std::fs::remove_file(&path);
                return None;
            }
            socket => socket,
        };
        let asking = async {
            let (instance, _) = channel::open::<Request, Nothing>(socket?)?;
            anyhow::Ok(tokio::time::timeout(PATIENCE, instance.call(request)).await.context("no answer")??)
        };
        Some(asking.await.with_context(|| format!("the instance at {}", path.display())))
    };
    join_all(sockets.into_iter().map(ask)).await.into_iter().flatten().collect()
}
