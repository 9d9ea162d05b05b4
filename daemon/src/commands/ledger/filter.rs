//! The flags that choose calls, shared by `list`, `export` and `replay`.

use hearthgate_ledger::{Filter, Period, Verdict};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

#[derive(Debug, clap::Args)]
pub struct FilterFlags {
    /// Only this agent's calls
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Only calls of this tool; `*` and `?` match any text and any one character
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// Only calls with this verdict: allow, ask or block
    #[arg(long)]
    verdict: Option<Verdict>,
    /// From this time on: "2h" back from now, "2026-03-01", or "2026-03-01 14:30"
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
}

impl FilterFlags {
    pub fn filter(self, events: bool) -> Filter {
        let Self { agent, tool, verdict, since, until } = self;
        Filter { agent, tool, verdict, since, until, events }
    }
}

fn moment(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let local = || text.parse::<DateTime>().and_then(|time| TimeZone::system().to_timestamp(time)).ok();
    let back = || text.trim_end_matches(" ago").parse().ok().map(Period::ago);
    text.parse().ok().or_else(local).or_else(back).ok_or_else(|| {
        "write a length of time back from now (\"2h\", \"3 days\"), a date (\"2026-03-01\") or a date and time".into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        assert_eq!(moment(" 2026-03-01 14:30+02:00 "), Ok("2026-03-01T12:30:00Z".parse().unwrap()));
        assert_eq!(moment("2026-03-01"), moment("2026-03-01T00:00"));
        let back = Timestamp::now().duration_since(moment("2 Hours ago").unwrap());
        assert_eq!(back.round(jiff::Unit::Minute).unwrap().as_mins(), 120);
        assert!(["", "7", "soon", "2026-13-01"].iter().all(|text| moment(text).is_err()));
    }
}
