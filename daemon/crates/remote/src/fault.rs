//! Why a request got no answer from the server.

use std::fmt;

/// Its text goes on from the server's name: "is unreachable at …". It never holds the token, or the URL's path.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Fault {
    pub(crate) kind: Kind,
    text: String,
    /// Of the JSON-RPC error that the server gave, if it gave one. A client tells the server's era by them.
    pub(crate) code: Option<i64>,
    pub(crate) data: Option<Box<serde_json::value::RawValue>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Nothing was sent.
    Unreachable,
    /// Nothing ran, and no other request would do better: a certificate, a token, a redirect.
    Barred,
    /// It may have run.
    Lost,
    /// It has run, and its reply is past the limit.
    Oversize,
    /// It concerns this request alone.
    Failed,
}

impl Kind {
    pub fn because(self, text: impl fmt::Display) -> Fault {
        Fault { kind: self, text: text.to_string(), code: None, data: None }
    }
}

impl Fault {
    pub(crate) fn concerns_all(&self) -> bool {
        matches!(self.kind, Kind::Unreachable | Kind::Barred)
    }

    pub(crate) fn too_large() -> Self {
        let limit = crate::MAX_MESSAGE_BYTES >> 20;
        Kind::Oversize.because(format_args!("sent a message larger than the limit of {limit} MiB"))
    }
}
