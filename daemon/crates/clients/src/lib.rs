//! Edits MCP clients' config files, keeping what their owners wrote.
//!
//! A [`Client`] says where its file is and how it spells an entry. [`install`] and [`import`] turn the file's
//! [`Document`] into a [`Plan`], the document applies the plan to its text, and [`ConfigFile`] stores that.

#![forbid(unsafe_code)]

mod diff;
mod document;
mod entry;
mod file;
pub mod import;
pub mod install;
mod plan;
pub mod remote;
mod table;

pub use document::{Change, Document};
pub use entry::Entry;
pub use file::{ConfigFile, write_secret};
pub use plan::{Outcome, Plan, Verdict};
pub use table::{CLIENTS, Client, Syntax};

/// The name of Hearthgate's entry, unless the owner picks another.
pub const DEFAULT_NAME: &str = "hearthgate";
/// Where the shim looks for a token, and what native entries refer to.
pub const TOKEN_VARIABLE: &str = "HEARTHGATE_TOKEN";

/// No message quotes the file's text, which may hold secrets.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("line {line}: {problem}")]
    Syntax { line: usize, problem: String },
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    fn at(text: &[u8], offset: usize, problem: impl ToString) -> Self {
        let line = 1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count();
        Self::Syntax { line, problem: problem.to_string() }
    }
}
