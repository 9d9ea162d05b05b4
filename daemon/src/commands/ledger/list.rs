//! `ledger list` and `ledger export`.

use std::io::{BufWriter, Write, stdout};
use std::time::Duration;

use clap::builder::styling::Style;
use hearthgate_ledger::{CallRecord, Error, Format, Ledger, Query, Record, Result};

use super::columns::{Columns, local_time, verdict_style};
use super::filter::FilterFlags;
use crate::commands::output::{self, FAINT, PLAIN};
use crate::text::clip;

/// What a line shows of the arguments. `--json` has all of them.
pub const ARGUMENT_BYTES: usize = 120;

#[derive(Debug, clap::Args)]
pub struct List {
    #[command(flatten)]
    filter: FilterFlags,
    /// How many of the latest to show; `export` gives all
    #[arg(short = 'n', long, default_value_t = 50, value_name = "N", value_parser = clap::value_parser!(u32).range(..=100_000))]
    limit: u32,
    /// The page before this row
    #[arg(long, value_name = "ROW", conflicts_with = "follow")]
    before: Option<i64>,
    /// Also show starts, stops, reloads, approvals, pins and token changes
    #[arg(long, conflicts_with_all = ["agent", "tool", "verdict"])]
    events: bool,
    /// Go on showing calls as they come
    #[arg(short, long)]
    pub follow: bool,
}

impl List {
    pub async fn run(self, ledger: &mut Ledger, json: bool) -> Result<()> {
        let filter = self.filter.filter(self.events);
        let query = Query { filter, after: None, before: self.before, limit: self.limit as usize };
        let mut out = BufWriter::new(stdout());
        let mut columns = Columns::new(["ROW", "TIME", "AGENT", "TOOL", "VERDICT", "OUTCOME", "TOOK", "DETAIL"]);
        let mut print = |records: &[Record]| {
            let printed = if json {
                records.iter().try_for_each(|record| Format::Jsonl.write(record, &mut out)).and_then(|()| out.flush())
            } else {
                columns.print(records.iter().map(cells))
            };
            printed.map_err(Error::Output)
        };
        if self.follow {
            return ledger.follow(&query, print).await;
        }
        let page = ledger.list(&query).await?;
        if page.is_empty() && !json {
            output::note("No recorded call matches.");
        }
        print(&page)
    }
}

fn cells(record: &Record) -> [(Style, String); 8] {
    let (row, time, none) = (record.seq().to_string(), local_time(record.time()), || "-".to_owned());
    match record {
        Record::Event(event) => {
            let detail = clip(event.detail.get(), 2 * ARGUMENT_BYTES).into();
            [row, time, none(), format!("({})", event.event), none(), none(), none(), detail].map(|text| (FAINT, text))
        }
        Record::Call(call) => {
            let verdict = match call.dry_run_verdict {
                Some(would) => format!("{} (would {})", call.verdict.as_str(), would.as_str()),
                None => call.verdict.as_str().into(),
            };
            let took = call.duration_us.map_or_else(none, |micros| format!("{:.1?}", Duration::from_micros(micros)));
            let cells =
                [row, time, call.agent.clone(), call.tool.clone(), verdict, call.outcome.clone(), took, detail(call)];
            let mut cells = cells.map(|text| (PLAIN, text));
            cells[4].0 = verdict_style(&cells[4].1);
            cells
        }
    }
}

fn detail(call: &CallRecord) -> String {
    let arguments = clip(call.args.get(), ARGUMENT_BYTES);
    let rule = call.rule_id.as_ref().map(|rule| format!("[{rule}]"));
    let why = call.reason.as_ref().or(call.detail.as_ref()).map(|text| clip(text, 2 * ARGUMENT_BYTES));
    [Some(&*arguments), rule.as_deref(), why.as_deref()].into_iter().flatten().collect::<Vec<_>>().join(" ")
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum ExportFormat {
    /// One JSON object a call
    Jsonl,
    /// One line a call, safe to open in a spreadsheet
    Csv,
    /// Agentic Firewall's [ALLOWED] and [BLOCKED] lines
    Text,
    /// Every row with its hash, for `verify --export`
    Chain,
}

#[derive(Debug, clap::Args)]
pub struct Export {
    #[arg(long, value_enum, ignore_case = true, default_value = "jsonl")]
    format: ExportFormat,
    #[command(flatten)]
    filter: FilterFlags,
}

impl Export {
    pub async fn run(self, ledger: &mut Ledger) -> anyhow::Result<()> {
        let (mut out, filter) = (BufWriter::with_capacity(1 << 16, stdout()), self.filter.filter(false));
        match self.format {
            ExportFormat::Jsonl => ledger.export(&filter, Format::Jsonl, &mut out).await?,
            ExportFormat::Csv => ledger.export(&filter, Format::Csv, &mut out).await?,
            ExportFormat::Text => ledger.export(&filter, Format::Text, &mut out).await?,
            ExportFormat::Chain if filter == Default::default() => ledger.export_chain(&mut out).await?,
            ExportFormat::Chain => {
                anyhow::bail!(crate::config::ConfigError(
                    "a chain with rows left out cannot be verified; drop the filters".into()
                ))
            }
        }
        Ok(out.flush().map_err(Error::Output)?)
    }
}
