//! What a scan looks for, and what it finds.

use std::ops::Range;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Only what is a secret beyond doubt: a false alarm blocks a call or spoils a file.
    Certain,
    /// Also any value under a secret's name.
    Strict,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    PrivateKey,
    Jwt,
    Vendor(&'static str),
    Connection,
    Named,
    Known,
}

#[derive(Debug)]
pub(super) struct Hit {
    pub range: Range<usize>,
    pub kind: Kind,
}
