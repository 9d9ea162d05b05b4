//! Printing: aligned, coloured on a terminal, plain in a pipe, and never steered by what is printed.

use std::io::{self, Write};

use anstream::AutoStream;
use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;

use crate::text::printable_lines;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Stdout, which drops colours unless it is a terminal that wants them.
pub fn stdout() -> AutoStream<io::StdoutLock<'static>> {
    anstream::stdout().lock()
}

/// Prints lines, with their control characters escaped.
pub fn print(style: Style, text: &str) -> io::Result<()> {
    writeln!(stdout(), "{style}{}{style:#}", printable_lines(text))
}

/// The same on stderr, for what is not the command's result.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable_lines(text));
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)
}

/// Prints rows in aligned columns under a heading. Cells stay on one line.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [(Style, String); N]>,
) -> io::Result<()> {
    let escaped =
        rows.into_iter().map(|row| row.map(|(style, text)| (style, hearthgate_ledger::printable(&text).to_string())));
    let rows: Vec<_> = std::iter::once(heading.map(|title| (FAINT, title.to_owned()))).chain(escaped).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].1.chars().count()).max().unwrap_or(0));
    let mut out = stdout();
    for row in &rows {
        let used = row.iter().rposition(|(_, text)| !text.is_empty()).unwrap_or(0);
        for (at, (style, text)) in row.iter().enumerate().take(used + 1) {
            let gap = if at == used { 0 } else { widths[at] - text.chars().count() + 2 };
            write!(out, "{style}{text}{style:#}{:gap$}", "")?;
        }
        writeln!(out)?;
    }
    Ok(())
}

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
