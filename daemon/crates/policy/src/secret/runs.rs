//! Runs of bytes, and where words start.

/// The end of the run of bytes from `from` that pass `test`.
#[inline]
pub(super) fn run_end(text: &[u8], from: usize, test: impl Fn(u8) -> bool) -> usize {
    let rest = text.get(from..).unwrap_or_default();
    from + rest.iter().position(|&byte| !test(byte)).unwrap_or(rest.len())
}

/// The start of the run, of at most `most` bytes, that ends at `to`.
#[inline]
pub(super) fn run_start(text: &[u8], to: usize, most: usize, test: impl Fn(u8) -> bool) -> usize {
    to - text[..to].iter().rev().take(most).take_while(|&&byte| test(byte)).count()
}

/// Whether a word may start at `at`: also after `\n`, `%3D` or a terminal's colour code.
#[inline]
pub(super) fn starts_word(text: &[u8], at: usize) -> bool {
    match &text[..at] {
        [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', b'0'..=b'7', _] | [.., b'\\', b'u', b'0', b'0', _, _] => true,
        [.., b'[' | b';', b'0'..=b'9', b'm'] | [.., b'[' | b';', b'0'..=b'9', b'0'..=b'9', b'm'] | [.., b'[', b'm'] => {
            true
        }
        [.., last] => !last.is_ascii_alphanumeric(),
        [] => true,
    }
}
