//! Verdicts over time, as stacked bars.

use hearthgate_ledger::Verdict;
use jiff::Timestamp;

const BARS: i64 = 60;
/// From the bottom up: what needs attention stands on the base line.
const STACK: [Verdict; 3] = [Verdict::Block, Verdict::Ask, Verdict::Allow];
const STEPS: [(i64, &str); 9] = [
    (1, "second"),
    (5, "5 seconds"),
    (15, "15 seconds"),
    (60, "minute"),
    (300, "5 minutes"),
    (1800, "half hour"),
    (3 * 3600, "3 hours"),
    (24 * 3600, "day"),
    (7 * 24 * 3600, "week"),
];

pub struct Chart {
    pub pieces: Vec<Piece>,
    /// The count of the tallest bar.
    pub peak: usize,
    pub step: &'static str,
    pub start: Timestamp,
    pub end: Timestamp,
}

/// One verdict's part of one bar, in calls.
#[derive(Debug, PartialEq)]
pub struct Piece {
    pub bar: usize,
    pub below: usize,
    pub count: usize,
    pub verdict: &'static str,
}

impl Chart {
    /// The finest scale that reaches from the first call to `end`. Calls beyond the coarsest count in its first bar.
    pub fn new(calls: &[(Timestamp, Verdict)], end: Timestamp) -> Self {
        let first = calls.iter().map(|(time, _)| *time).min().unwrap_or(end).as_second();
        let fits = |(seconds, _): &(i64, &str)| end.as_second() / seconds - first / seconds < BARS;
        let (seconds, step) = STEPS.into_iter().find(fits).unwrap_or(STEPS[STEPS.len() - 1]);
        let first_bar = end.as_second() / seconds - (BARS - 1);
        let bar_of = |time: &Timestamp| (time.as_second() / seconds - first_bar).clamp(0, BARS - 1) as usize;
        let mut heights = [0; BARS as usize];
        let mut pieces = Vec::new();
        for verdict in STACK {
            let mut counts = [0; BARS as usize];
            calls.iter().filter(|call| call.1 == verdict).for_each(|(time, _)| counts[bar_of(time)] += 1);
            for (bar, count) in counts.into_iter().enumerate().filter(|(_, count)| *count > 0) {
                pieces.push(Piece { bar, below: heights[bar], count, verdict: verdict.as_str() });
                heights[bar] += count;
            }
        }
        let start = Timestamp::from_second(first_bar * seconds).unwrap_or(end);
        Self { pieces, peak: heights.into_iter().max().unwrap_or(0).max(1), step, start, end }
    }

    pub fn total(&self, verdict: &str) -> usize {
        self.pieces.iter().filter(|piece| piece.verdict == verdict).map(|piece| piece.count).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_is_in_one_bar_whatever_the_clock_did() {
        let at = |second: i64| Timestamp::from_second(1_800_000_000 + second).unwrap();
        let chart = Chart::new(&[(at(-3000), Verdict::Allow), (at(1), Verdict::Allow), (at(2), Verdict::Block)], at(5));
        assert_eq!((chart.step, chart.peak), ("minute", 2));
        assert_eq!(chart.pieces.last(), Some(&Piece { bar: 59, below: 1, count: 1, verdict: "allow" }));
        let chart = Chart::new(&[(Timestamp::UNIX_EPOCH, Verdict::Ask), (at(9999), Verdict::Ask)], at(0));
        assert_eq!(chart.total("ask"), 2);
    }
}
