//! A table that is printed a batch at a time, as records come.

use std::io::{self, Write};

use clap::builder::styling::Style;
use hearthgate_ledger::printable;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::commands::output::{self, BAD, DOUBTFUL, FAINT, GOOD};

/// A longer cell pushes its own line out, not every line.
const WIDEST: usize = 40;

/// Columns only ever widen, so later batches line up with earlier ones where they can.
pub struct Columns<const N: usize> {
    heading: Option<[&'static str; N]>,
    widths: [usize; N],
}

impl<const N: usize> Columns<N> {
    pub fn new(heading: [&'static str; N]) -> Self {
        Self { heading: Some(heading), widths: [0; N] }
    }

    pub fn print(&mut self, rows: impl IntoIterator<Item = [(Style, String); N]>) -> io::Result<()> {
        let escape = |(style, text): (Style, String)| (style, printable(&text).into_owned());
        let mut rows: Vec<_> = rows.into_iter().map(|row| row.map(escape)).collect();
        if let Some(heading) = self.heading.take_if(|_| !rows.is_empty()) {
            rows.insert(0, heading.map(|title| (FAINT, title.into())));
        }
        for (column, width) in self.widths.iter_mut().enumerate().take(N - 1) {
            *width = rows.iter().map(|row| row[column].1.chars().count().min(WIDEST)).fold(*width, usize::max);
        }
        let line = |row: &[(Style, String); N]| {
            let cells =
                row.iter().zip(self.widths).map(|((style, text), width)| format!("{style}{text:width$}{style:#}"));
            cells.collect::<Vec<_>>().join("  ") + "\n"
        };
        output::stdout().write_all(rows.iter().map(line).collect::<String>().as_bytes())
    }
}

pub fn local_time(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub fn verdict_style(verdict: &str) -> Style {
    match verdict {
        "allow" => GOOD,
        "block" => BAD,
        _ => DOUBTFUL,
    }
}
