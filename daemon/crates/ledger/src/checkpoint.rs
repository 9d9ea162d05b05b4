//! A signed statement of how long a ledger was, and what its last hash was.

use std::fmt;

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::chain::{Head, Identity};
use crate::{HashAlgorithm, PublicKey};

const VERSION: u32 = 1;

/// What a signature says of the row that it names.
#[derive(Clone, Copy)]
pub(crate) enum Claim<'a> {
    /// The chain passed through it.
    Head,
    /// Rows 2 to this one were pruned. That cuts row 1 off from the chain, so its hash is signed too.
    Pruned { first_hash: &'a [u8] },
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
    pub(crate) fn sign(identity: &Identity, head: Head, claim: Claim<'_>, key: &SigningKey) -> Self {
        let mut checkpoint = Self {
            version: VERSION,
            log: identity.log.clone(),
            hash: identity.hash,
            size: head.seq,
            head: head.hash,
            time: format!("{:.0}", Timestamp::now()),
            public_key: key.into(),
            signature: String::new(),
        };
        checkpoint.signature = hex::encode(key.sign(checkpoint.message(claim).as_bytes()).to_bytes());
        checkpoint
    }

    fn message(&self, claim: Claim<'_>) -> String {
        let Self { version, log, hash, size, head, time, .. } = self;
        let fields = format!("{version}\n{log}\n{}\n{size}\n{head}\n{time}\n", hash.as_str());
        match claim {
            Claim::Pruned { first_hash } => {
                format!("hearthgate pruned {fields}{}\n", String::from_utf8_lossy(first_hash))
            }
            Claim::Head => format!("hearthgate checkpoint {fields}"),
        }
    }

    pub(crate) fn is_signed_by(&self, key: &PublicKey) -> bool {
        self.proves(Claim::Head, key)
    }

    /// Whether this is the ledger's own record of pruning.
    pub(crate) fn records_pruning(&self, identity: &Identity, first_hash: &[u8]) -> bool {
        self.log == identity.log && self.proves(Claim::Pruned { first_hash }, &identity.public_key)
    }

    fn proves(&self, claim: Claim<'_>, key: &PublicKey) -> bool {
        let (Ok(verifier), Ok(signature)) = (VerifyingKey::from_bytes(&key.0), hex::FromHex::from_hex(&self.signature))
        else {
            return false;
        };
        self.public_key == *key
            && verifier.verify_strict(self.message(claim).as_bytes(), &Signature::from_bytes(&signature)).is_ok()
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
