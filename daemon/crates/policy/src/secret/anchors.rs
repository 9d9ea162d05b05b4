//! Finds the few places in a text where a secret may start.
//!
//! An automaton over some 200 literals waits for one table load per byte, and SIMD prefilters give up on so many short
//! ones. Hashing each three bytes has no such wait, so the processor overlaps the lookups.

use std::sync::LazyLock;

use super::vendors::{VENDORS, Vendor};

#[derive(Clone, Copy)]
pub(super) enum Anchor {
    Vendor(usize, &'static Vendor),
    /// A word that a secret's name may hold. The only kind that also matches in capitals.
    Name,
    /// A secret's name in another script.
    ForeignName,
    Url,
    /// `user:password@tcp(host)`, as Go's MySQL driver writes it.
    Dsn,
    Oracle,
    Jwt,
    PemBegin,
    PemEnd,
    /// Base64 that only a private key holds.
    KeyBody,
    EncodedPem,
    /// A program, with the short flag that takes its password.
    Program(&'static str),
}

const OTHERS: [(Anchor, &[&str]); 14] = [
    (
        Anchor::Name,
        &["pass", "pwd", "secret", "token", "key", "auth", "cred", "bearer", "cookie", "psk", "sig", "identified"],
    ),
    (Anchor::ForeignName, &["ароль", "окен", "密码", "密钥", "令牌", "パスワード"]),
    (Anchor::Url, &["://", ":\\/\\/"]),
    (Anchor::Dsn, &["@tcp(", "@unix("]),
    (Anchor::Oracle, &[":thin:"]),
    (Anchor::Jwt, &["eyJ"]),
    (Anchor::PemBegin, &["BEGIN "]),
    (Anchor::PemEnd, &["-END "]),
    (Anchor::KeyBody, &["b3BlbnNzaC1rZXktdjE", "IBAAKCAQEA", "IBAAKCAgEA", "IBADANBgkqhkiG9w0BAQEFAAS", "-Lines: "]),
    (Anchor::EncodedPem, &["LS0tLS1CRUdJTi"]),
    (Anchor::Program("-p"), &["mysql", "mariadb", "sshpass", "mongo", "docker login", "podman login"]),
    (Anchor::Program("-a"), &["redis-cli"]),
    (Anchor::Program("-u"), &["curl "]),
    (Anchor::Program("-P"), &["mosquitto_", "ipmitool", "sqlcmd"]),
];

const SLOTS: usize = 1 << 16;
const BLOCK: usize = 16;

struct Literal {
    bytes: &'static [u8],
    /// Where the three bytes that are looked for start.
    offset: usize,
    anchor: Anchor,
}

struct Table {
    /// For each hash, an index into `groups`; 0 is the empty group.
    slots: Box<[u8; SLOTS]>,
    groups: Vec<Vec<Literal>>,
}

/// Hashes the low three bytes.
fn slot(bytes: u32) -> usize {
    (bytes.wrapping_mul(0x9E37_7900) >> 16) as usize
}

/// Where a literal's three rarest bytes start, going by English and source code.
fn rarest(literal: &[u8]) -> usize {
    let common = b" etaoinsr_lcdhupm.fgbywv/k-:";
    let rarity = |byte: &u8| common.iter().position(|known| known == byte).unwrap_or(common.len());
    (0..literal.len() - 2).max_by_key(|&at| literal[at..at + 3].iter().map(rarity).sum::<usize>()).unwrap_or_default()
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table { slots: Box::new([0; SLOTS]), groups: vec![Vec::new()] };
    let vendors = VENDORS.iter().enumerate().flat_map(|(index, vendor)| {
        vendor.prefixes.split(' ').map(move |prefix| (prefix, Anchor::Vendor(index, vendor)))
    });
    let others = OTHERS.iter().flat_map(|(anchor, literals)| literals.iter().map(|literal| (*literal, *anchor)));
    for (literal, anchor) in others.chain(vendors) {
        let (bytes, offset) = (literal.as_bytes(), rarest(literal.as_bytes()));
        let gram = u32::from_le_bytes([bytes[offset], bytes[offset + 1], bytes[offset + 2], 0]);
        // Lower case, Capitalised and UPPER CASE.
        let cases: &[u32] = if matches!(anchor, Anchor::Name) { &[0, 0x20, 0x20_20_20] } else { &[0] };
        for case in cases {
            let group = &mut table.slots[slot(gram ^ case)];
            if *group == 0 {
                // Past 255 groups the last one is shared, which is slower and still right.
                *group = u8::try_from(table.groups.len()).unwrap_or(u8::MAX);
                table.groups.resize_with(usize::from(*group) + 1, Vec::new);
            }
            table.groups[usize::from(*group)].push(Literal { bytes, offset, anchor });
        }
    }
    table
});

impl Table {
    /// The group of each place in a block, a byte each.
    fn groups_in(&self, block: &[u8; BLOCK + 3]) -> u128 {
        let half = |from: usize| {
            let gram = |at: usize| u32::from_le_bytes([block[at], block[at + 1], block[at + 2], block[at + 3]]);
            (0..8).fold(0, |groups, at| groups | u64::from(self.slots[slot(gram(from + at))]) << (8 * at))
        };
        u128::from(half(0)) | u128::from(half(8)) << 64
    }
}

/// Calls `found` with each anchor's start and end. It answers with the place to go on from.
pub(super) fn each(text: &[u8], mut found: impl FnMut(Anchor, usize, usize) -> usize) {
    let table = &*TABLE;
    let (mut at, mut floor) = (0, 0);
    while at + 3 <= text.len() {
        let mut padded = [0; BLOCK + 3];
        let mut groups = table.groups_in(text[at..].first_chunk().unwrap_or_else(|| {
            padded[..text.len() - at].copy_from_slice(&text[at..]);
            &padded
        }));
        while groups != 0 {
            let place = groups.trailing_zeros() as usize / 8;
            for Literal { bytes, offset, anchor } in &table.groups[usize::from(groups.to_le_bytes()[place])] {
                let Some(start) = (at + place).checked_sub(*offset).filter(|start| *start >= floor) else { continue };
                let Some(here) = text.get(start..start + bytes.len()) else { continue };
                if here.iter().zip(*bytes).all(|(a, b)| a | 0x20 == b | 0x20)
                    && (matches!(anchor, Anchor::Name) || here == *bytes)
                {
                    floor = floor.max(found(*anchor, start, start + bytes.len()));
                }
            }
            groups &= !(0xff << (8 * place));
        }
        at = floor.max(at + BLOCK);
    }
}
