//! Everything that the http role may ask of core. All but the first two need a credential, which core checks.

use std::collections::HashMap;

use hearthgate_ledger::{CallRecord, Filter, Pin, PinChoice, Report, Verdict};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::control::{Held, Status};
use crate::gateway::seats::Full;
use crate::mcp::Object;

#[derive(Serialize, Deserialize)]
pub enum Ask {
    /// Never answered: it holds for as long as the channel does.
    Announce(Listening),
    Health,
    Admit {
        token: String,
    },
    /// Answered by `Done`, with a socket that speaks MCP as the token's agent.
    Session {
        token: String,
    },
    Metrics {
        token: String,
    },
    SignIn {
        code: String,
    },
    Console {
        credential: String,
        ask: ConsoleAsk,
    },
}

#[derive(Serialize, Deserialize)]
pub enum ConsoleAsk {
    Glance,
    Decide { id: String, approve: bool },
    Activity { filter: Filter, before: Option<i64> },
    Verify,
    Pins,
    AcceptPin(PinChoice),
    Overview,
    SignOut,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// The token, code or credential is not valid now.
    Unknown,
    /// A limit on sessions is reached.
    Full(Full),
    /// What was to be decided waits no longer.
    Gone,
    Admitted(HeaderParams),
    SignedIn {
        credential: String,
    },
    Glance(Box<Glance>),
    Activity(Activity),
    Verified(Report),
    Pins(Vec<Pin>),
    Overview(Object),
}

crate::ipc::peers! {
    "core": Ask => Answer,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Listening {
    /// Scheme, host and port.
    pub origin: String,
    /// SHA-256 of the certificate, in hex.
    pub fingerprint: Option<String>,
    pub warning: Option<String>,
}

/// By tool, the arguments that a modern client must repeat in headers.
pub type HeaderParams = HashMap<String, Vec<HeaderParam>>;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct HeaderParam {
    /// What follows `Mcp-Param-`.
    pub header: String,
    /// The keys that lead to the argument.
    pub path: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Glance {
    pub status: Status,
    /// `None` while the ledger does not answer.
    pub ledger: Option<hearthgate_ledger::Status>,
    /// Calls since core started: allowed, held and blocked.
    pub verdicts: [u64; 3],
    /// Empty for anybody but the owner. Arguments that are too large to show are null.
    pub holds: Vec<Held>,
}

#[derive(Serialize, Deserialize)]
pub struct Activity {
    /// One page, newest first.
    pub calls: Vec<CallRecord>,
    /// These and the calls before them, for the chart, oldest first.
    pub verdicts: Vec<(Timestamp, Verdict)>,
}
