//! Everything that the supervisor and a role may say to each other.

use std::fmt;
use std::sync::OnceLock;

use hearthgate_sandbox::privileges::Account;
use serde::{Deserialize, Serialize};

use crate::channel::{self, Caller, Request};
use crate::config::LogLevel;
use crate::drill::{Attempt, Drill};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RoleId {
    pub role: String,
    /// Empty for a role that has one.
    pub instance: String,
}

impl RoleId {
    pub fn new(role: &str, instance: &str) -> Self {
        Self { role: role.into(), instance: instance.into() }
    }
}

impl fmt::Display for RoleId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}{}", self.role, if self.instance.is_empty() { "" } else { ":" }, self.instance)
    }
}

/// The first message to a new process, with the brief's handouts.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub supervisor_pid: u32,
    pub account: Option<Account>,
    pub unconfined: bool,
    pub config: String,
    pub log_level: LogLevel,
    /// Try these forbidden acts in place of the role's work.
    pub drill: Option<Drill>,
}

/// From the supervisor.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Ping,
    Stop,
    /// With a channel from a peer.
    Link,
    /// To core, with a listener for MCP clients.
    Listen,
    /// To core, with the owner's listener.
    Control,
    /// To core, with the connection of a private instance's client.
    Client {
        agent: Option<String>,
    },
    /// To core, with the handouts: settings to go on with, in place of a restart that would end every session.
    Rebrief {
        config: String,
    },
    /// To core, for the ledger.
    Restarted {
        role: RoleId,
        reason: String,
    },
}

impl Request for Order {
    type Reply = ();
}

/// To the supervisor. No role can name a command, a path or a user.
#[derive(Serialize, Deserialize)]
pub enum Ask {
    /// The first message: the sandbox is closed, or why the role cannot start.
    Started(Result<Confinement, String>),
    Log(crate::logging::Line),
    /// A channel to a peer, which is started if need be.
    Connect(RoleId),
    /// This peer is slow to answer: restart it if it is frozen.
    Check(RoleId),
    /// The file at this index of the brief's `on_request`.
    Open(usize),
    /// From core.
    Roles,
    /// From core.
    Reload,
}

#[derive(Serialize, Deserialize)]
pub enum Granted {
    Done,
    Roles(Vec<RoleStatus>),
    /// The file could not be opened, with this errno.
    Errno(i32),
}

impl Request for Ask {
    type Reply = Granted;
}

/// What is in force in a role.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confinement {
    pub uid: u32,
    pub landlock_abi: Option<u8>,
    pub seccomp: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drill: Vec<Attempt>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RoleStatus {
    pub name: String,
    /// `None` while it is not running.
    pub pid: Option<u32>,
    pub sandbox: Confinement,
    pub restarts: u32,
    pub fault: Option<String>,
}

/// Set when a process becomes a role.
pub static SUPERVISOR: OnceLock<Caller<Ask>> = OnceLock::new();

/// A running role's channel to the supervisor.
pub fn supervisor() -> Result<&'static Caller<Ask>, channel::Error> {
    SUPERVISOR.get().ok_or(channel::Error::Closed)
}
