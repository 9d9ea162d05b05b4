//! Finds the few places in a text where a secret may start.
//!
//! An automaton over some 200 literals waits for one table load per byte, and SIMD prefilters give up on so many short
//! ones. Hashing each three bytes has no such wait, so the processor overlaps the lookups.

use std::sync::LazyLock;

use super::vendors::{VENDORS, Vendor};

#[derive(Clone, Copy)]
pub(super) enum Anchor {
    Vendor(usize, &'static Vendor),
    /// A word that a secret's name may hold. The only kind that matches in any letter case.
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
];

const SLOTS: usize = 1 << 15;

struct Table {
    /// For each hash, an index into `groups`; 0 is the empty group.
    slots: Box<[u8; SLOTS]>,
    groups: Vec<Vec<(&'static str, Anchor)>>,
}

/// Hashes the low three bytes, ignoring letter case.
fn slot(bytes: u32) -> usize {
    ((bytes | 0x20_20_20).wrapping_mul(0x9E37_7900) >> 17) as usize
}

fn slot_at(text: &[u8]) -> Option<usize> {
    text.first_chunk().map(|&[a, b, c]| slot(u32::from_le_bytes([a, b, c, 0])))
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table { slots: Box::new([0; SLOTS]), groups: vec![Vec::new()] };
    let vendors = VENDORS.iter().enumerate().flat_map(|(index, vendor)| {
        vendor.prefixes.split(' ').map(move |prefix| (prefix, Anchor::Vendor(index, vendor)))
    });
    let others = OTHERS.iter().flat_map(|(anchor, literals)| literals.iter().map(|literal| (*literal, *anchor)));
    for (literal, anchor) in vendors.chain(others) {
        let Some(slot) = slot_at(literal.as_bytes()) else { continue };
        if table.slots[slot] == 0 {
            // Past 255 groups the last one is shared, which is slower and still right.
            if table.groups.len() <= usize::from(u8::MAX) {
                table.groups.push(Vec::new());
            }
            table.slots[slot] = u8::try_from(table.groups.len() - 1).unwrap_or(u8::MAX);
        }
        table.groups[usize::from(table.slots[slot])].push((literal, anchor));
    }
    table
});

/// Calls `found` with each anchor's start and end, in order. It answers with the place to go on from.
pub(super) fn each(text: &[u8], mut found: impl FnMut(Anchor, usize, usize) -> usize) {
    let Table { slots, groups } = &*TABLE;
    let mut at = 0;
    loop {
        while let Some(block) = text.get(at..).and_then(<[u8]>::first_chunk::<11>) {
            let group =
                |i: usize| slots[slot(u32::from_le_bytes([block[i], block[i + 1], block[i + 2], block[i + 3]]))];
            if group(0) | group(1) | group(2) | group(3) | group(4) | group(5) | group(6) | group(7) != 0 {
                break;
            }
            at += 8;
        }
        let mut next = at + 8;
        for start in at..next {
            let rest = text.get(start..).unwrap_or_default();
            let Some(slot) = slot_at(rest) else { return };
            if slots[slot] == 0 {
                continue;
            }
            for &(literal, anchor) in &groups[usize::from(slots[slot])] {
                let Some(here) = rest.get(..literal.len()) else { continue };
                let literal = literal.as_bytes();
                if here.last().map(|byte| byte | 0x20) == literal.last().map(|byte| byte | 0x20)
                    && if matches!(anchor, Anchor::Name) { here.eq_ignore_ascii_case(literal) } else { here == literal }
                {
                    next = next.max(found(anchor, start, start + literal.len()));
                }
            }
            if next > at + 8 {
                break;
            }
        }
        at = next;
    }
}
