//! Finds the few places in a text where a secret may start.
//!
//! An automaton over some 200 literals waits for one table load per byte, and SIMD prefilters give up on so many short
//! ones. Hashing each three bytes has no such wait, so the processor overlaps the lookups.

use std::sync::LazyLock;

use super::marker;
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
    /// An earlier redaction, whose words are no secret's name.
    Marker,
}

const OTHERS: [(Anchor, &[&str]); 15] = [
    (
        Anchor::Name,
        &["pass", "pwd", "secret", "token", "key", "auth", "cred", "bearer", "cookie", "psk", "sig=", "identified"],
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
    (Anchor::Marker, &[marker::START]),
];

const SLOTS: usize = 1 << 16;
const BLOCK: usize = 16;

struct Literal {
    bytes: &'static [u8],
    /// Where the three bytes that are looked for start.
    offset: usize,
    /// Its first eight bytes, folded, and a mask for as many as it has. One comparison turns most look-alikes away.
    head: (u64, u64),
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

/// Up to eight bytes, with the bit set that tells a small letter from a capital.
fn folded(bytes: &[u8]) -> u64 {
    let short = || bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
    bytes.first_chunk().map_or_else(short, |eight| u64::from_le_bytes(*eight)) | 0x2020_2020_2020_2020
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
        let mask = u64::MAX >> (8 * 8_usize.saturating_sub(bytes.len()));
        let head = (folded(bytes) & mask, mask);
        // Lower case, Capitalised and UPPER CASE.
        let upper = u32::from_le_bytes(gram.to_le_bytes().map(|byte| byte.to_ascii_uppercase()));
        let cases = [gram, gram & !0xff | upper & 0xff, upper];
        for &gram in &cases[..if matches!(anchor, Anchor::Name) { 3 } else { 1 }] {
            let group = &mut table.slots[slot(gram)];
            if *group == 0 {
                // Past 255 groups the last one is shared, which is slower and still right.
                *group = u8::try_from(table.groups.len()).unwrap_or(u8::MAX);
                table.groups.resize_with(usize::from(*group) + 1, Vec::new);
            }
            table.groups[usize::from(*group)].push(Literal { bytes, offset, head, anchor });
        }
    }
    table
});

impl Table {
    /// The first place from `at` whose three bytes are in the table, and their group.
    #[inline(always)]
    fn next(&self, text: &[u8], mut at: usize) -> Option<(usize, u8)> {
        // A block of fixed length is unrolled, and read with no bounds checks.
        while let Some(block) = text.get(at..)?.first_chunk::<{ BLOCK + 3 }>() {
            for place in 0..BLOCK {
                let group = self.slots[slot(u32::from_le_bytes(*block[place..].first_chunk()?))];
                if group != 0 {
                    return Some((at + place, group));
                }
            }
            at += BLOCK;
        }
        let groups = text[at..].array_windows().map(|&[a, b, c]| self.slots[slot(u32::from_le_bytes([a, b, c, 0]))]);
        (at..).zip(groups).find(|(_, group)| *group != 0)
    }
}

/// Where [`each`] may start, unless the text has no anchor.
#[inline]
pub(super) fn first(text: &[u8]) -> Option<usize> {
    TABLE.next(text, 0).map(|(at, _)| at)
}

/// Calls `found` with each anchor's start and end. It answers with the place to go on from.
pub(super) fn each(text: &[u8], mut from: usize, mut found: impl FnMut(Anchor, usize, usize) -> usize) {
    let table = &*TABLE;
    let mut floor = 0;
    while let Some((at, group)) = table.next(text, from) {
        for Literal { bytes, offset, head: (head, mask), anchor } in &table.groups[usize::from(group)] {
            let Some(start) = at.checked_sub(*offset).filter(|start| *start >= floor) else { continue };
            if folded(&text[start..]) & mask != *head {
                continue;
            }
            let Some(here) = text.get(start..start + bytes.len()) else { continue };
            if matches!(anchor, Anchor::Name) && here.eq_ignore_ascii_case(bytes) || here == *bytes {
                floor = floor.max(found(*anchor, start, start + bytes.len()));
            }
        }
        from = floor.max(at + 1);
    }
}
