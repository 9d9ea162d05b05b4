//! The hash chain, and the line that carries one of its rows in a file.

use std::io::Write;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use streebog::Streebog256;

use crate::PublicKey;

/// The version of the rows.
pub(crate) const FORMAT: u32 = 1;
/// What row 1 is chained to.
pub(crate) const NO_HASH: &str = "0000000000000000000000000000000000000000000000000000000000000000";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum HashAlgorithm {
    #[default]
    Sha256,
    /// GOST R 34.11-2012.
    Streebog256,
}

impl TryFrom<String> for HashAlgorithm {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.to_lowercase().replace(['-', '_', ' '], "").as_str() {
            "sha256" => Ok(Self::Sha256),
            "streebog256" | "streebog" => Ok(Self::Streebog256),
            _ => Err(format!("unknown hash {name:?}; write \"sha256\" or \"streebog256\"")),
        }
    }
}

impl HashAlgorithm {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Sha256 => "sha256",
            Self::Streebog256 => "streebog256",
        }
    }

    fn digest(self, parts: &[&[u8]]) -> [u8; 32] {
        fn with<D: Digest>(parts: &[&[u8]]) -> sha2::digest::Output<D> {
            parts.iter().fold(D::new(), |hasher, part| hasher.chain_update(part)).finalize()
        }
        match self {
            Self::Sha256 => with::<Sha256>(parts).into(),
            Self::Streebog256 => with::<Streebog256>(parts).into(),
        }
    }

    /// The hash of the parts joined together, in lower-case hex.
    pub fn hex(self, parts: &[&[u8]]) -> String {
        let mut text = [0; 64];
        let _ = hex::encode_to_slice(self.digest(parts), &mut text);
        str::from_utf8(&text).unwrap_or_default().to_owned()
    }

    /// A row's hash. It covers the stored bytes, never a re-serialisation of them.
    pub(crate) fn link(self, previous: &[u8], seq: i64, body: &[u8]) -> String {
        self.hex(&[previous, b"\n", itoa::Buffer::new().format(seq).as_bytes(), b"\n", body])
    }
}

/// What row 1 says of the ledger. That row is never pruned.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub version: u32,
    pub log: String,
    pub hash: HashAlgorithm,
    pub public_key: PublicKey,
}

/// The last row of a chain.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Head {
    pub seq: i64,
    pub hash: String,
}

impl Head {
    pub fn empty() -> Self {
        Self { seq: 0, hash: NO_HASH.into() }
    }
}

/// One stored row, as bytes, because an edited one need not be text.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Link<'a> {
    pub seq: i64,
    pub hash: &'a [u8],
    pub body: &'a [u8],
}

impl<'a> Link<'a> {
    /// Writes the body with `seq` and `hash` put in front of its first key.
    pub fn write_line(&self, out: &mut Vec<u8>) {
        let _ = write!(out, "{{\"seq\":{},\"hash\":\"", self.seq);
        out.extend_from_slice(self.hash);
        // An edited body that lost its brace must not get it back on the way out.
        out.extend_from_slice(if self.body.starts_with(b"{") { b"\"," } else { b"\"!" });
        out.extend_from_slice(self.body.get(1..).unwrap_or_default());
        out.push(b'\n');
    }

    /// Reads such a line, turning the comma after the hash back into the body's opening brace.
    pub fn from_line(line: &'a mut [u8]) -> Option<Self> {
        let rest = line.strip_prefix(b"{\"seq\":")?;
        let (digits, rest) = rest.split_at(memchr::memchr(b',', rest)?);
        let seq = str::from_utf8(digits).ok().filter(|digits| !digits.starts_with(['0', '+']))?.parse().ok()?;
        let hash_at = line.len() - rest.strip_prefix(b",\"hash\":\"")?.len();
        let body_at = hash_at + NO_HASH.len() + 1;
        if line.get(body_at - 1..=body_at)? != b"\"," {
            return None;
        }
        line[body_at] = b'{';
        Some(Self { seq, hash: &line[hash_at..body_at - 1], body: &line[body_at..] })
    }
}
