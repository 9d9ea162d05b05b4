//! Judges a stream of rows against checkpoints. No I/O: the database and an export are fed through the same code.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::chain::{Identity, Link, NO_HASH};
use crate::{Checkpoint, PublicKey, row};

/// What the owner brings to a verification.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Trust {
    /// Checkpoints that were kept elsewhere.
    pub checkpoints: Vec<Checkpoint>,
    /// Without it: the state folder's key, or failing that the one that signed the checkpoints.
    pub public_key: Option<PublicKey>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Finding {
    Intact,
    /// A row was edited, removed, added or moved.
    Altered,
    /// The chain ends before a checkpoint does.
    Truncated,
    /// The chain is sound in itself, but is not the one that was signed.
    Rewritten,
    /// The chain is sound in itself, and no checkpoint vouches for it.
    Unanchored,
    /// The database cannot be read, or was changed in something other than its rows.
    Corrupt,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Anchor {
    /// It came from the state folder, so whoever can read the signing key there could have made it.
    pub local: bool,
    pub checkpoint: Checkpoint,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub status: Finding,
    /// The first row at fault.
    pub row: Option<i64>,
    pub detail: String,
    /// How many rows were found sound.
    pub rows: u64,
    /// Rows 2 to this one were pruned, by a signed record.
    pub pruned_to: Option<i64>,
    /// The latest checkpoint of the owner's that holds, and the state folder's.
    pub anchors: Vec<Anchor>,
    /// Rows newer than every checkpoint. Cutting these off would not show.
    pub unanchored_rows: i64,
    /// The ledger is too large for its indexes to be checked unasked. Lists go by them.
    pub indexes_unchecked: bool,
}

impl Report {
    pub fn is_intact(&self) -> bool {
        self.status == Finding::Intact
    }

    pub(crate) fn of(status: Finding, row: Option<i64>, detail: String) -> Self {
        Self {
            status,
            row,
            detail,
            rows: 0,
            pruned_to: None,
            anchors: vec![],
            unanchored_rows: 0,
            indexes_unchecked: false,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.row.filter(|_| self.status == Finding::Altered) {
            Some(row) => write!(f, "altered at row {row}: {}", self.detail),
            None => write!(f, "{}: {}", self.status, self.detail),
        }
    }
}

/// The first row after a gap behind row 1. Only a record of pruning, further on, can say what it is chained to.
struct Gap {
    first_hash: Vec<u8>,
    last_missing: i64,
    next_body: Vec<u8>,
    next_hash: Vec<u8>,
    explained: bool,
}

pub(crate) struct Verifier {
    key: Option<PublicKey>,
    /// By size, each with the hash that the chain has at that row once it is known.
    anchors: Vec<(Anchor, Option<Vec<u8>>)>,
    anchors_passed: usize,
    identity: Option<Identity>,
    seq: i64,
    hash: Vec<u8>,
    rows: u64,
    gap: Option<Gap>,
    fault: Option<Report>,
}

impl Verifier {
    pub fn new(trust: Trust, local: Option<Checkpoint>) -> Self {
        let given = trust.checkpoints.into_iter().map(|checkpoint| Anchor { local: false, checkpoint });
        let local = local.map(|checkpoint| Anchor { local: true, checkpoint });
        let mut anchors: Vec<_> = given.chain(local).map(|anchor| (anchor, None)).collect();
        anchors.sort_by_key(|(anchor, _)| anchor.checkpoint.size);
        let (key, hash) = (trust.public_key, NO_HASH.into());
        Self { key, anchors, anchors_passed: 0, identity: None, seq: 0, hash, rows: 0, gap: None, fault: None }
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn has_failed(&self) -> bool {
        self.fault.is_some()
    }

    /// The next row is not even shaped like one.
    pub fn unreadable(&mut self, detail: String) {
        self.altered(self.seq.saturating_add(1), detail);
    }

    fn altered(&mut self, row: i64, detail: impl Into<String>) {
        self.fault.get_or_insert(Report::of(Finding::Altered, Some(row), detail.into()));
    }

    pub fn feed(&mut self, link: Link<'_>) {
        const MISMATCH: &str = "its hash does not match its content and the row before it";
        if self.has_failed() {
            // Whether an earlier gap is the first fault depends on the records of pruning still to come.
            return self.note_pruning(link.body);
        }
        if self.seq == 0 && link.seq == 1 {
            self.identity = row::detail(link.body, row::CREATED);
        }
        let expected = self.seq.saturating_add(1);
        let after_gap = self.seq == 1 && link.seq > expected;
        if link.seq != expected && !after_gap {
            return self.altered(expected, format!("row {} stands in its place", link.seq));
        }
        let Some(identity) = &self.identity else { return self.altered(1, "it does not say which ledger this is") };
        if after_gap {
            let (first_hash, next_body, next_hash) = (self.hash.clone(), link.body.into(), link.hash.into());
            self.gap = Some(Gap { first_hash, last_missing: link.seq - 1, next_body, next_hash, explained: false });
        } else if identity.hash.link(&self.hash, link.seq, link.body).as_bytes() != link.hash {
            self.altered(link.seq, MISMATCH);
            return self.note_pruning(link.body);
        }
        self.seq = link.seq;
        link.hash.clone_into(&mut self.hash);
        self.rows += 1;
        while let Some((anchor, found)) = self.anchors.get_mut(self.anchors_passed)
            && anchor.checkpoint.size <= link.seq
        {
            *found = (anchor.checkpoint.size == link.seq).then(|| link.hash.into());
            self.anchors_passed += 1;
        }
        self.note_pruning(link.body);
    }

    /// Whether more rows can change the report.
    pub fn wants_more(&self) -> bool {
        !self.has_failed() || self.gap.as_ref().is_some_and(|gap| !gap.explained)
    }

    fn note_pruning(&mut self, body: &[u8]) {
        let (Some(gap), Some(identity)) = (&mut self.gap, &self.identity) else { return };
        let Some(pruned) = row::detail::<Checkpoint>(body, row::PRUNED) else { return };
        if pruned.size != gap.last_missing || !pruned.records_pruning(identity, &gap.first_hash) {
            return;
        }
        gap.explained = true;
        for (_, found) in self.anchors.iter_mut().filter(|(anchor, _)| anchor.checkpoint.size == pruned.size) {
            *found = Some(pruned.head.clone().into());
        }
        let next = pruned.size + 1;
        if identity.hash.link(pruned.head.as_bytes(), next, &gap.next_body).as_bytes() != gap.next_hash {
            self.fault = None;
            self.altered(next, "its hash does not match its content and the pruned row before it");
        }
    }

    pub fn finish(mut self) -> Report {
        if let Some(gap) = self.gap.as_ref().filter(|gap| !gap.explained) {
            let detail = format!("row {} stands in its place, with no signed record of pruning", gap.last_missing + 1);
            self.fault = Some(Report::of(Finding::Altered, Some(2), detail));
        }
        let report = self.fault.take().unwrap_or_else(|| self.judge());
        Report {
            rows: self.rows,
            pruned_to: self.gap.filter(|gap| gap.explained).map(|gap| gap.last_missing),
            ..report
        }
    }

    /// Holds a chain that is sound in itself to the checkpoints.
    fn judge(&self) -> Report {
        let fail = |status, detail| Report::of(status, None, detail);
        let Some(identity) = &self.identity else {
            return Report::of(Finding::Truncated, Some(1), "not one row is left".into());
        };
        let (mut given, mut local) = (None, None);
        for (anchor, found) in &self.anchors {
            let Checkpoint { size, time, log, .. } = &anchor.checkpoint;
            let place = if anchor.local { " in the state folder" } else { "" };
            let name = format!("the checkpoint of {}{place}", crate::printable(time));
            if !anchor.checkpoint.is_signed_by(&self.key.unwrap_or(anchor.checkpoint.public_key)) {
                return if anchor.checkpoint.is_signed_by(&anchor.checkpoint.public_key) && *log != identity.log {
                    fail(Finding::Rewritten, format!("{name} is of another ledger, with another key"))
                } else {
                    fail(Finding::Unanchored, format!("{name} does not carry a valid signature by the public key"))
                };
            }
            if *log != identity.log || anchor.checkpoint.public_key != identity.public_key {
                return fail(Finding::Rewritten, format!("{name} is of another ledger than this one"));
            }
            if *size > self.seq {
                let detail = format!("the ledger ends at row {}, and {name} covers {size} rows", self.seq);
                return Report::of(Finding::Truncated, Some(self.seq + 1), detail);
            }
            match found {
                Some(hash) if hash != anchor.checkpoint.head.as_bytes() => {
                    return fail(Finding::Rewritten, format!("rows 1 to {size} are not the ones that {name} signed"));
                }
                Some(_) if anchor.local => local = Some(anchor),
                // Row 1 outlives pruning, but then says nothing of the rows that are left.
                Some(_) if *size > 1 || self.gap.is_none() => given = Some(anchor),
                _ => {}
            }
        }
        if given.is_none() && self.anchors.iter().any(|(anchor, _)| !anchor.local) {
            return fail(
                Finding::Unanchored,
                "the rows that the checkpoint signed were pruned; use a later one".into(),
            );
        }
        let anchors: Vec<Anchor> = given.into_iter().chain(local).cloned().collect();
        let Some(covered) = anchors.iter().map(|anchor| anchor.checkpoint.size).max() else {
            let detail = "the rows agree with each other, but without a checkpoint a cut or a rewrite would not show";
            return fail(Finding::Unanchored, detail.into());
        };
        let detail = format!("{} rows, hashed with {}", self.rows, identity.hash.as_str());
        Report { anchors, unanchored_rows: self.seq - covered, ..Report::of(Finding::Intact, None, detail) }
    }
}
