//! Reading and writing files that may hold secrets.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::protocol::{Cause, Failure};

const FORMAT_VERSION: u32 = 1;

pub(crate) fn file_failure(path: &Path, error: impl std::fmt::Display) -> Failure {
    Cause::Profile.because(format!("{}: {error}", path.display()))
}

pub(crate) fn read_text(path: &Path) -> Result<String, Failure> {
    let file = File::open(path).map_err(|error| file_failure(path, error))?;
    hearthgate_https::read_text(file).map_err(|problem| file_failure(path, problem))
}

/// Parses JSON that may hold secrets: serde's own messages quote values, so the error gives only the place.
pub(crate) fn parse_quietly<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| match error.to_string() {
        message if !error.is_data() || message.starts_with("missing field") => message,
        _ => format!("a value of the wrong form at line {} column {}", error.line(), error.column()),
    })
}

pub(crate) fn read_versioned<T: DeserializeOwned>(path: &Path) -> Result<T, Failure> {
    #[derive(Deserialize)]
    struct Header {
        version: u32,
    }
    let text = read_text(path)?;
    let damaged = |error| file_failure(path, format!("{error}; run `hearthgate ziti init` again"));
    if parse_quietly::<Header>(&text).map_err(damaged)?.version > FORMAT_VERSION {
        return Err(file_failure(path, "written by a newer Hearthgate"));
    }
    parse_quietly(&text).map_err(damaged)
}

pub(crate) fn write_versioned(path: &Path, content: &impl Serialize) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        version: u32,
        #[serde(flatten)]
        content: &'a T,
    }
    let text = serde_json::to_string_pretty(&Versioned { version: FORMAT_VERSION, content });
    write_private(path, &text.map_err(|error| file_failure(path, error))?)
}

/// Replaces a file in one step, with mode 0600 and its folder's owner, who under the service is not root.
pub(crate) fn write_private(path: &Path, text: &str) -> Result<(), Failure> {
    let write = || {
        let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o600)).tempfile_in(folder)?;
        let owner = fs::metadata(folder)?;
        if draft.as_file().metadata()?.uid() != owner.uid() {
            fchown(draft.as_file(), Some(owner.uid()), Some(owner.gid()))?;
        }
        writeln!(draft, "{text}")?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error: io::Error| file_failure(path, error))
}
