//! One pass over a text, giving the places of its secrets.

use std::ops::Range;

use super::anchors::{self, Anchor};
use super::hit::{Hit, Kind, Mode};
use super::runs::{run_end, run_start, starts_word};
use super::vendors::{Tail, VENDORS, Vendor};
use super::{assignments, keys, marker, names, urls};

/// The secrets in `text`, which stands under `name`. They may overlap.
#[inline]
pub(super) fn find(name: &str, text: &str, mode: Mode) -> Vec<Hit> {
    let text = text.as_bytes();
    // Most strings in a structured reply are short and hold no anchor, and then setting a scan up is most of the work.
    let mut hits = anchors::first(text).map_or_else(Vec::new, |from| anchored(text, from, mode));
    if (mode == Mode::Strict || text.len() >= assignments::SHORTEST_RANDOM)
        && let Some(range) = names::says(name).and_then(|says| assignments::whole_value(text, says, mode))
    {
        hits.push(Hit { range, kind: Kind::Named });
    }
    hits
}

fn anchored(text: &[u8], from: usize, mode: Mode) -> Vec<Hit> {
    let mut scan = Scan { text, mode, refused: Vec::new(), names_from: 0, flags_from: 0, jwt_from: 0, keys_from: 0 };
    let (mut hits, mut marked) = (Vec::new(), 0..0);
    anchors::each(text, from, |anchor, start, end| {
        if let Anchor::Marker = anchor {
            marked = start..start + marker::length(&text[start..]).unwrap_or(0);
            return marked.end;
        }
        let Some(mut hit) = scan.at(anchor, start, end) else { return 0 };
        // What lies between the anchor and its value may hold another secret.
        let next = if hit.range.start <= end + 8 { hit.range.end } else { end };
        if marked.contains(&hit.range.start) {
            hit.range.start = marked.end;
        }
        hits.extend((!hit.range.is_empty()).then_some(hit));
        next
    });
    hits
}

/// Each `…_from` keeps a kind of anchor from reading the same bytes again, so that time stays linear.
struct Scan<'t> {
    text: &'t [u8],
    mode: Mode,
    /// For each vendor, the end of the last tail that it refused.
    refused: Vec<usize>,
    names_from: usize,
    flags_from: usize,
    jwt_from: usize,
    keys_from: usize,
}

impl Scan<'_> {
    fn at(&mut self, anchor: Anchor, start: usize, end: usize) -> Option<Hit> {
        let Self { text, mode, .. } = *self;
        let hit = |kind| move |range| Hit { range, kind };
        match anchor {
            Anchor::Vendor(index, vendor) => self.vendor(index, vendor, start, end).map(hit(Kind::Vendor(vendor.name))),
            Anchor::Name if start >= self.names_from => assignments::named(text, start, mode, &mut self.names_from),
            Anchor::ForeignName if start >= self.names_from => {
                assignments::foreign(text, end, mode, &mut self.names_from).map(hit(Kind::Named))
            }
            Anchor::Program(flag) if start >= self.flags_from => {
                assignments::short_flag(text, end, flag, mode, &mut self.flags_from).map(hit(Kind::Named))
            }
            Anchor::Url => urls::password(text, end, b':', mode).map(hit(Kind::Connection)),
            Anchor::Oracle => urls::password(text, end, b'/', mode).map(hit(Kind::Connection)),
            Anchor::Dsn => urls::dsn_password(text, start, mode).map(hit(Kind::Connection)),
            Anchor::Jwt if start >= self.jwt_from && starts_word(text, start) => self.jwt(start).map(hit(Kind::Jwt)),
            Anchor::PemBegin | Anchor::PemEnd | Anchor::KeyBody | Anchor::EncodedPem if start >= self.keys_from => {
                keys::private_key(text, anchor, start..end, &mut self.keys_from).map(hit(Kind::PrivateKey))
            }
            _ => None,
        }
    }

    fn vendor(&mut self, index: usize, vendor: &Vendor, start: usize, end: usize) -> Option<Range<usize>> {
        let text = self.text;
        let first = match vendor.head {
            Some((head, shortest)) => {
                Some(run_start(text, start, 40, |b| head.holds(b))).filter(|at| start - at >= shortest)?
            }
            None if vendor.tail == Tail::Url || starts_word(text, start) => start,
            None => return None,
        };
        let is_long_enough = text.get(end + vendor.shortest - 1).is_some_and(|&byte| vendor.tail.holds(byte));
        if !is_long_enough || self.refused.get(index).is_some_and(|&until| start < until) {
            return None;
        }
        let run = run_end(text, end, |byte| vendor.tail.holds(byte));
        let last = run_start(text, run, run - end, |byte| byte == b'.');
        let tail = &text[end..last];
        // A prefix of letters alone turns up by chance in base64 and in file names.
        let by_chance = text[start..end].iter().all(u8::is_ascii_alphanumeric)
            && (matches!(text[..start], [.., b'+'])
                || matches!(text[last..], [b'+', ..] | [b'=', b'=' | b'"', ..])
                || matches!((&text[..start], &text[last..]), ([.., b'/'], [b'/' | b'\r' | b'\n', next, ..]) if next.is_ascii_alphanumeric()));
        let is_digest = text[..start].ends_with(b"sha256=");
        if !by_chance && !is_digest && !text.get(run).is_some_and(u8::is_ascii_alphanumeric) && vendor.accepts(tail) {
            return Some(first..last);
        }
        if tail.len() > 16 {
            self.refused.resize(VENDORS.len(), 0);
            self.refused[index] = run;
        }
        None
    }

    fn jwt(&mut self, start: usize) -> Option<Range<usize>> {
        let text = self.text;
        let segment = |from| run_end(text, from, |byte| Tail::Token.holds(byte));
        let mut ends = vec![segment(start)];
        while let Some(&end) = ends.last().filter(|&&end| ends.len() < 5 && text.get(end) == Some(&b'.')) {
            ends.push(segment(end + 1));
        }
        self.jwt_from = ends[0];
        // Three parts are signed, five are encrypted; a fourth is the sentence going on.
        let end = match ends[..] {
            [_, _, _, body, tag] if tag - body > 16 => tag,
            [_, claims, signature, ..] if signature - claims > 16 => signature,
            _ => return None,
        };
        (ends[0] - start >= 12).then_some(start..end)
    }
}
