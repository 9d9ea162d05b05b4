//! What core may ask of a warden.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with the program's stdin, stdout and stderr.
    Start,
    /// Answered when the program has ended.
    Wait,
    Resolve(Vec<PathBuf>),
    /// What grant the program most likely lacked, going by its last words.
    Advise {
        stderr: String,
    },
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Started { jailed: bool },
    Text(String),
    Resolved(Vec<Result<PathBuf, String>>),
}
