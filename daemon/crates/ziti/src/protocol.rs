//! The messages between the core and an egress.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Not `Debug`: the arguments may hold a password.
#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    /// An operation by its name in the full toolset. The egress checks the arguments again.
    Call { agent: String, operation: String, args: Value, by_id: bool },
    /// The [`Spellings`] of that call, which is not made.
    LookUp { agent: String, operation: String, args: Value },
    /// How a network's sign-in stands, without asking its controller.
    Status { agent: String, network: String },
}

/// The arguments of a call that refer to resources: once with their ids, and once with their names.
#[derive(Serialize, Deserialize)]
pub(crate) struct Spellings {
    pub ids: Map<String, Value>,
    pub names: Map<String, Value>,
}

/// A JSON object fit for the model, or why there is none.
pub type Reply = Result<Value, Failure>;

#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    BadArguments,
    /// No such network, or its profile cannot be used.
    Profile,
    /// A secret was offered for a controller that the owner did not list.
    NotListed,
    Unreachable,
    WrongCa,
    /// Signed out, expired or rejected.
    SignIn,
    TotpRequired,
    /// The user has not yet approved a device sign-in.
    Pending,
    Permission,
    NotFound,
    Ambiguous,
    Busy,
    /// A change was sent and no clear answer came.
    OutcomeUnknown,
    /// The controller refused, or answered in a way that we cannot read.
    Controller,
}

impl Cause {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure { cause: self, message: message.into() }
    }
}
