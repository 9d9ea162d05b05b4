//! A signed statement of how long a ledger was, and what its last hash was.

use std::fmt;
use std::str::FromStr;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::HashAlgorithm;
use crate::chain::{FORMAT, Head, Identity};

/// An Ed25519 public key, written as 64 hex digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct PublicKey([u8; 32]);

impl From<&SigningKey> for PublicKey {
    fn from(key: &SigningKey) -> Self {
        Self(key.verifying_key().to_bytes())
    }
}

impl FromStr for PublicKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        hex::FromHex::from_hex(text.trim_start_matches('\u{feff}').trim())
            .map(Self)
            .map_err(|_| "a public key is 64 hex digits, as `hearthgate ledger key` prints it".into())
    }
}

impl TryFrom<String> for PublicKey {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl From<PublicKey> for String {
    fn from(key: PublicKey) -> Self {
        key.to_string()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub version: u32,
    pub log: String,
    pub hash: HashAlgorithm,
    /// The number of the last row covered.
    pub size: i64,
    pub head: String,
    /// Kept as the text that was signed.
    pub time: String,
    pub public_key: PublicKey,
    pub signature: String,
}

impl Checkpoint {
    pub(crate) fn sign(identity: &Identity, head: Head, key: &SigningKey) -> Self {
        let mut checkpoint = Self {
            version: FORMAT,
            log: identity.log.clone(),
            hash: identity.hash,
            size: head.seq,
            head: head.hash,
            time: format!("{:.0}", Timestamp::now()),
            public_key: key.into(),
            signature: String::new(),
        };
        checkpoint.signature = hex::encode(key.sign(checkpoint.message().as_bytes()).to_bytes());
        checkpoint
    }

    fn message(&self) -> String {
        let Self { version, log, hash, size, head, time, .. } = self;
        format!("hearthgate checkpoint {version}\n{log}\n{}\n{size}\n{head}\n{time}\n", hash.as_str())
    }

    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        let (Ok(verifier), Ok(signature)) = (VerifyingKey::from_bytes(&key.0), hex::FromHex::from_hex(&self.signature))
        else {
            return false;
        };
        self.public_key == *key
            && verifier.verify_strict(self.message().as_bytes(), &Signature::from_bytes(&signature)).is_ok()
    }

    /// Every checkpoint in a text: one as printed, one reformatted, or many among lines of the journal.
    pub fn find_all(text: &str) -> Result<Vec<Self>, String> {
        let mut found = Vec::new();
        for (at, _) in text.match_indices('{') {
            let object = text[at + 1..].find(['{', '}']).map_or(&text[at..], |end| &text[at..=at + 1 + end]);
            match serde_json::from_str(object) {
                Ok(checkpoint) => found.push(checkpoint),
                Err(error) if object.contains("\"head\"") => return Err(format!("a checkpoint is damaged: {error}")),
                Err(_) => {}
            }
        }
        if found.is_empty() {
            return Err("it holds no checkpoint; `hearthgate ledger checkpoint` prints one".into());
        }
        Ok(found)
    }
}

/// One line of JSON.
impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
