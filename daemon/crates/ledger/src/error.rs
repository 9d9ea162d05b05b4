//! What can go wrong, worded for the owner.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no ledger in {}: nothing has been recorded there (check --state-dir)", .0.display())]
    Missing(PathBuf),
    #[error(
        "ledger.db is corrupt ({0}) and was left as it is; restore it from a backup, \
         or move ledger.* out of the state folder to start a new ledger"
    )]
    Corrupt(String),
    #[error("ledger.db has format {0}, which is newer than this Hearthgate knows; upgrade Hearthgate")]
    TooNew(i64),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("ledger.db: {0}")]
    Database(String),
    /// Another process appended after this one last saw the head.
    #[error("ledger.db: another process appended first")]
    Overtaken,
    #[error("cannot write the output")]
    Output(#[source] io::Error),
    /// The request cannot be met, and the text says why.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    /// SQLite trusts the order of a page's rows. A reader that goes on from the last would come back to the same ones.
    pub(crate) fn out_of_order() -> Self {
        Self::Corrupt("its rows are out of order".into())
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        const CORRUPT: i32 = 11;
        const CONSTRAINT: i32 = 19;
        const NOT_A_DATABASE: i32 = 26;
        let Some(database) = error.as_database_error() else { return Self::Database(error.to_string()) };
        match database.code().and_then(|code| code.parse::<i32>().ok()).map(|extended| extended & 0xff) {
            Some(CORRUPT | NOT_A_DATABASE) => Self::Corrupt(database.message().into()),
            Some(CONSTRAINT) => Self::Overtaken,
            _ => Self::Database(database.message().into()),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        if error.is_io() { Self::Output(error.into()) } else { Self::Refused(error.to_string()) }
    }
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::File { path: path.into(), cause })
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Error::Refused(format!("no random numbers: {error}")))?;
    Ok(bytes)
}
