//! Records as JSON Lines, CSV and text. What an agent wrote stays text in each.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::{self, Write};

use hearthgate_policy::is_unprintable;

use crate::{CallRecord, Record, Verdict, row};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Jsonl,
    Csv,
    /// Agentic Firewall's `[ALLOWED]` and `[BLOCKED]` lines.
    Text,
}

const CSV_HEADER: &str = "seq,time,agent,transport,tool,operation,args,verdict,rule_id,reason,outcome,duration_us,\
                          detail,redactions,policy_hash,dry_run_verdict,call\r\n";

impl Format {
    pub fn header(self) -> &'static str {
        if self == Self::Csv { CSV_HEADER } else { "" }
    }

    /// Writes one record as one line. Only JSON Lines has a form for events.
    pub fn write(self, record: &Record, out: &mut impl Write) -> io::Result<()> {
        match (self, record) {
            (Self::Jsonl, Record::Call(call)) => writeln!(out, "{}", printable(&serde_json::to_string(call)?)),
            (Self::Jsonl, Record::Event(event)) => writeln!(out, "{}", printable(&serde_json::to_string(event)?)),
            (Self::Csv, Record::Call(call)) => write!(out, "{}\r\n", csv_line(call)),
            (Self::Text, Record::Call(call)) => writeln!(out, "{}", printable(&text_line(call))),
            (Self::Csv | Self::Text, Record::Event(_)) => Ok(()),
        }
    }
}

/// Escapes, as JSON would, whatever could move a terminal's cursor, break a line, or reorder or hide text.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        match c {
            '\n' => escaped.push_str("\\n"),
            c if is_unprintable(c) => c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| {
                let _ = write!(escaped, "\\u{unit:04x}");
            }),
            c => escaped.push(c),
        }
    }
    escaped.into()
}

fn csv_line(call: &CallRecord) -> String {
    let cells: [&str; 17] = [
        &call.seq.to_string(),
        &row::time_text(call.time),
        &call.agent,
        &call.transport,
        &call.tool,
        call.operation.as_deref().unwrap_or_default(),
        call.args.get(),
        call.verdict.as_str(),
        call.rule_id.as_deref().unwrap_or_default(),
        call.reason.as_deref().unwrap_or_default(),
        &call.outcome,
        &call.duration_us.map(|duration| duration.to_string()).unwrap_or_default(),
        call.detail.as_deref().unwrap_or_default(),
        &call.redactions.to_string(),
        &call.policy_hash,
        call.dry_run_verdict.map(Verdict::as_str).unwrap_or_default(),
        &call.call,
    ];
    cells.map(csv_cell).join(",")
}

/// A spreadsheet would run a cell that starts like a formula, so that one gets an apostrophe first.
fn csv_cell(text: &str) -> String {
    let text = printable(text);
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) { "'" } else { "" };
    if text.contains([',', ';', '"']) {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

fn text_line(call: &CallRecord) -> String {
    let subject = format!("Tool: {} | Args: {}", call.tool, spaced(call.args.get()));
    let ran = match call.verdict {
        Verdict::Allow => true,
        Verdict::Ask => !matches!(call.outcome.as_str(), "blocked" | "denied" | "waiting"),
        Verdict::Block => false,
    };
    if ran {
        return format!("[ALLOWED] {subject}");
    }
    let reason = call.reason.as_ref().or(call.rule_id.as_ref()).unwrap_or(&call.outcome);
    format!("[BLOCKED] {reason} | {subject}")
}

/// JSON with a space after each comma and colon, as Agentic Firewall logs it.
fn spaced(json: &str) -> String {
    let mut out = String::with_capacity(json.len() + 16);
    let (mut in_string, mut escaped) = (false, false);
    for c in json.chars() {
        if in_string || !c.is_whitespace() {
            out.push(c);
        }
        if !in_string && matches!(c, ',' | ':') {
            out.push(' ');
        }
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
    }
    out
}
