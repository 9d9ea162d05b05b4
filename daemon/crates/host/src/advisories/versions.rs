//! The orders in which dpkg and rpm put versions.

use std::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Dpkg,
    Rpm,
}

impl Scheme {
    /// Compares two versions of the form `[epoch:]version[-release]`.
    pub fn compare(self, a: &str, b: &str) -> Ordering {
        let ((epoch_a, version_a, release_a), (epoch_b, version_b, release_b)) = (split(a), split(b));
        epoch_a.cmp(&epoch_b).then_with(|| match self {
            Self::Dpkg => dpkg(version_a, version_b).then_with(|| dpkg(release_a, release_b)),
            // To rpm a version without a release stands for all of its releases.
            Self::Rpm if release_a.is_empty() || release_b.is_empty() => rpm(version_a, version_b),
            Self::Rpm => rpm(version_a, version_b).then_with(|| rpm(release_a, release_b)),
        })
    }
}

fn split(version: &str) -> (u64, &[u8], &[u8]) {
    let with_epoch = version.split_once(':').and_then(|(epoch, rest)| Some((epoch.parse().ok()?, rest)));
    let (epoch, rest) = with_epoch.unwrap_or((0, version));
    let (version, release) = rest.rsplit_once('-').unwrap_or((rest, ""));
    (epoch, version.as_bytes(), release.as_bytes())
}

/// Takes from the front of `text` the bytes that `belongs` accepts.
fn take<'a>(text: &mut &'a [u8], belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
    let (run, rest) = text.split_at(text.iter().take_while(|byte| belongs(byte)).count());
    *text = rest;
    run
}

/// A run of digits of any length, in a form that sorts by value.
fn number<'a>(text: &mut &'a [u8]) -> (usize, &'a [u8]) {
    take(text, |byte| *byte == b'0');
    let digits = take(text, u8::is_ascii_digit);
    (digits.len(), digits)
}

fn dpkg(mut a: &[u8], mut b: &[u8]) -> Ordering {
    // A tilde sorts before the end of a part, and letters before everything else.
    let letters = |text: &mut &[u8]| -> Vec<i32> {
        let rank = |byte: &u8| match byte {
            b'~' => -1,
            _ if byte.is_ascii_alphabetic() => i32::from(*byte),
            _ => i32::from(*byte) + 256,
        };
        take(text, |byte| !byte.is_ascii_digit()).iter().map(rank).chain([0]).collect()
    };
    while !(a.is_empty() && b.is_empty()) {
        let order = letters(&mut a).cmp(&letters(&mut b)).then_with(|| number(&mut a).cmp(&number(&mut b)));
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

/// The parts of an rpm version, in their order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part<'a> {
    Tilde,
    End,
    Caret,
    Letters(&'a [u8]),
    Number((usize, &'a [u8])),
}

fn rpm(a: &[u8], b: &[u8]) -> Ordering {
    fn parts(mut text: &[u8]) -> Vec<Part<'_>> {
        let mut parts = Vec::new();
        while let Some(first) = text.first() {
            if first.is_ascii_digit() {
                parts.push(Part::Number(number(&mut text)));
            } else if first.is_ascii_alphabetic() {
                parts.push(Part::Letters(take(&mut text, u8::is_ascii_alphabetic)));
            } else {
                parts.extend((*first == b'~').then_some(Part::Tilde).or((*first == b'^').then_some(Part::Caret)));
                text = &text[1..];
            }
        }
        parts.push(Part::End);
        parts
    }
    parts(a).cmp(&parts(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_ascending(scheme: Scheme, versions: &str) {
        let versions: Vec<&str> = versions.split_whitespace().collect();
        for (i, a) in versions.iter().enumerate() {
            for (j, b) in versions.iter().enumerate() {
                assert_eq!(scheme.compare(a, b), i.cmp(&j), "{a} against {b}");
            }
        }
    }

    #[test]
    fn dpkg_order() {
        assert_ascending(
            Scheme::Dpkg,
            "1.0~~ 1.0~~a 1.0~ 1.0~rc1-1 1.0 1.0-1~deb12u2 1.0-1~deb12u10 1.0-1 1.0-1+b1 1.0a 1.0+dfsg-1 1.0.1 1.9 1.10 \
             1.100000000000000000000000 1:0.1",
        );
        assert!(Scheme::Dpkg.compare("0:1.01-0", "1.1").is_eq());
    }

    #[test]
    fn rpm_order() {
        assert_ascending(
            Scheme::Rpm,
            "1.0~rc1-1 1.0-1.el9 1.0-1.el9_2 1.0-2.el9 1.0-10.el9 1.0^git1-1 1.0a-1 1.0.1-1 1.10-1 1:0.1-1",
        );
        assert!(Scheme::Rpm.compare("1_01-5", "1.1").is_eq());
    }
}
