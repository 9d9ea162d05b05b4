//! The client's lines, each of bounded size.

use tokio::sync::mpsc;

/// A reader sends what it has read at each line's end, or when that has reached this size. So a line that is within the
/// limit comes in one piece, and is never copied.
pub const PIECE_BYTES: u64 = crate::MAX_MESSAGE_BYTES as u64 + "\r\n".len() as u64;
/// What is kept of each end of a line that is too long: enough to find its id.
const END_BYTES: usize = 4 << 10;

#[derive(Debug, PartialEq)]
pub enum Line {
    Whole(Vec<u8>),
    /// Its start and its end, joined.
    TooLong(Vec<u8>),
}

pub struct Lines {
    input: mpsc::Receiver<Vec<u8>>,
    limit: usize,
    line: Vec<u8>,
    too_long: bool,
}

impl Lines {
    pub fn new(input: mpsc::Receiver<Vec<u8>>, limit: usize) -> Self {
        Self { input, limit, line: Vec::new(), too_long: false }
    }

    /// The next line that is not blank. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Option<Line> {
        while let Some(mut piece) = self.input.recv().await {
            let is_ended = piece.pop_if(|last| *last == b'\n').is_some();
            if self.line.is_empty() {
                self.line = piece;
            } else {
                self.line.append(&mut piece);
            }
            self.too_long |= self.line.strip_suffix(b"\r").unwrap_or(&self.line).len() > self.limit;
            if self.too_long && self.line.len() > 2 * END_BYTES {
                self.line.drain(END_BYTES..self.line.len() - END_BYTES);
            }
            if is_ended && let Some(line) = self.finish() {
                return Some(line);
            }
        }
        self.finish()
    }

    fn finish(&mut self) -> Option<Line> {
        let line = std::mem::take(&mut self.line);
        if std::mem::take(&mut self.too_long) {
            return Some(Line::TooLong(line));
        }
        (!line.trim_ascii().is_empty()).then_some(Line::Whole(line))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn lines_are_the_same_however_the_bytes_arrive(text in "[ab é\n]{0,60}", step in 1..20usize) {
            let (sender, input) = mpsc::channel(200);
            let pieces = text.split_inclusive('\n').flat_map(|line| line.as_bytes().chunks(step));
            pieces.for_each(|piece| sender.try_send(piece.into()).unwrap());
            drop(sender);
            let mut lines = Lines::new(input, 6);
            let found: Vec<_> = std::iter::from_fn(|| lines.next().now_or_never().unwrap()).collect();
            let kept = text.split('\n').filter(|line| line.len() > 6 || !line.trim().is_empty());
            let line = |line: &str| if line.len() > 6 { Line::TooLong(line.into()) } else { Line::Whole(line.into()) };
            prop_assert_eq!(found, kept.map(line).collect::<Vec<_>>());
        }
    }
}
