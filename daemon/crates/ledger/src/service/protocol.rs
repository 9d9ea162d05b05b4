//! What core and the ledger role say to each other.

use serde::{Deserialize, Serialize};

use crate::{
    Checkpoint, Definition, Entry, Event, HashAlgorithm, Pin, PinChoice, PublicKey, Query, Record, Report, Token,
};

/// When an append is answered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Durability {
    /// Once the row is on the disk: for a call that may change something.
    Synced,
    /// Once the row is committed, and would outlive any process: for a read-only call.
    Committed,
    /// With the next group, or after a short while: for rows that nobody waits for. These may always be spooled.
    Lazy,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Request {
    /// Answered by `Appended`. `may_spool` is for host tools, which go on working when the disk does not.
    Append { entry: Entry, durability: Durability, may_spool: bool },
    /// An entry that was sent to a ledger role that then died. It is appended, lazily, unless it got into the chain.
    Restore(Entry),
    /// What to record should this [`Client`](super::Client) go away, in place of its last will. It gets no answer.
    Will(Vec<Event>),
    /// Answered by `Records`.
    Query(Query),
    /// Answered by `Verified`, against the state folder's checkpoint.
    Verify,
    /// Answered by `Checkpoint`.
    Checkpoint,
    /// Answered by `Status`.
    Status,
    /// Answered by `Token`, which is `None` unless the token is valid now. See [`token_hash`](crate::token_hash).
    Token { hash: String },
    /// For the role around the service: answered by `Touched` once a process has closed a file that it wrote in the
    /// state folder, as `token revoke` does.
    AwaitTouch,
    /// Answered by `Pins`: those of one upstream, or of all.
    Pins { upstream: Option<String> },
    /// Says what an upstream offers now. On first sight all of it is pinned; later, what differs becomes pending.
    /// Answered by `Pins`, with the upstream's: offer a definition only if its pin [allows](Pin::allows) it.
    ObservePins { upstream: String, offered: Vec<Definition> },
    /// Answered by `Pins`, with those of all upstreams.
    AcceptPins { choices: Vec<PinChoice>, by: String },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Response {
    Appended(Recorded),
    Records(Vec<Record>),
    Verified(Report),
    Checkpoint(Checkpoint),
    Status(Status),
    Token(Option<Token>),
    Touched,
    Pins(Vec<Pin>),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recorded {
    Chained {
        seq: i64,
    },
    /// The ledger cannot be written, for this reason. The row is in the spool and the log.
    Spooled {
        reason: String,
    },
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Status {
    /// Why the ledger cannot be written, if it cannot. Only host tools work then.
    pub unavailable: Option<String>,
    /// Why no checkpoint can be signed, if none can.
    pub unsigned: Option<String>,
    /// Rows that wait in the spool.
    pub spooled: usize,
    /// The number of the last row.
    pub size: i64,
    pub hash: Option<HashAlgorithm>,
    pub public_key: Option<PublicKey>,
    pub checkpoint: Option<Checkpoint>,
}
