//! `ledger replay`: recorded calls, put to the policy as it is now.

use std::collections::BTreeMap;

use hearthgate_ledger::{CallRecord, Error, Ledger, Record};
use hearthgate_policy::{Decision, Verdict, is_circumstantial};
use serde::Serialize;
use serde_json::json;

use super::columns::{Columns, local_time, verdict_style};
use super::context::Context;
use super::filter::FilterFlags;
use super::list::ARGUMENT_BYTES;
use super::{reading, say};
use crate::commands::Common;
use crate::commands::check::{Judge, Scope};
use crate::commands::output::{self, DOUBTFUL, PLAIN};
use crate::config::Sources;
use crate::text::clip;

/// Lines are aligned and printed this many at a time.
const BATCH: usize = 1000;

#[derive(clap::Args)]
#[command(
    after_help = "Calls that went through `wrap` were judged with its --policy, --read and --write: pass those too."
)]
pub struct Replay {
    #[command(flatten)]
    filter: FilterFlags,
    #[command(flatten)]
    scope: Scope,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Finding {
    Different,
    CannotTell,
    Same,
    NotThePolicy,
}

struct Replayed {
    call: CallRecord,
    finding: Finding,
    now: Option<Decision>,
}

impl Replay {
    pub async fn run(self, common: &Common) -> anyhow::Result<()> {
        let (judge, filter) = (Judge::new(common, self.scope)?, self.filter.filter(false));
        let mut columns = Columns::new(["ROW", "TIME", "AGENT", "TOOL", "THEN", "NOW", "DETAIL"]);
        let mut print = |batch: &mut Vec<Replayed>| match common.json {
            true => batch.drain(..).try_for_each(|replayed| say(replayed.json())),
            false => columns.print(batch.drain(..).map(Replayed::cells)),
        };
        let (mut counts, mut batch) = (BTreeMap::new(), Vec::new());
        let work = async |ledger: &mut Ledger| {
            let context = Context::new(&Sources::only(&common.places).load()?, &ledger.pins().await?);
            let each = |record| {
                let Record::Call(call) = record else { return Ok(()) };
                let replayed = replay(&judge, &context, call);
                *counts.entry(replayed.finding).or_insert(0u64) += 1;
                batch.extend(Some(replayed).filter(|it| it.finding <= Finding::CannotTell));
                if batch.len() < BATCH { Ok(()) } else { print(&mut batch).map_err(Error::Output) }
            };
            Ok(ledger.scan(&filter, each).await?)
        };
        let scanned = reading(common, work).await;
        print(&mut batch)?;
        scanned?;
        let [different, unknown, same, other] =
            [Finding::Different, Finding::CannotTell, Finding::Same, Finding::NotThePolicy]
                .map(|finding| counts.get(&finding).copied().unwrap_or(0));
        let summary =
            format!("{different} different, {unknown} cannot tell, {same} the same, {other} refused for other reasons");
        if common.json {
            output::note(&summary);
            return Ok(());
        }
        Ok(say(summary)?)
    }
}

/// A dry run's verdicts count as if they had been enforced, then and now.
fn recorded(call: &CallRecord) -> Verdict {
    call.dry_run_verdict.unwrap_or(call.verdict)
}

fn verdict(decision: &Decision) -> Verdict {
    decision.would.unwrap_or(decision.verdict)
}

fn replay(judge: &Judge, context: &Context, call: CallRecord) -> Replayed {
    if call.verdict == Verdict::Block && call.rule_id.as_deref().is_some_and(is_circumstantial) {
        return Replayed { call, finding: Finding::NotThePolicy, now: None };
    }
    let arguments =
        crate::mcp::json::parse(call.args.get().as_bytes()).ok().filter(|_| !call.args_cut && !call.args_redacted);
    let Some(arguments) = arguments.map(crate::mcp::into_object) else {
        return Replayed { call, finding: Finding::CannotTell, now: None };
    };
    let now = judge.decide_as(context.caller(&call), &call.tool, &arguments, context.tool(&call));
    let finding = if verdict(&now) == recorded(&call) { Finding::Same } else { Finding::Different };
    Replayed { call, finding, now: Some(now) }
}

impl Replayed {
    fn why(&self) -> &str {
        match &self.now {
            Some(now) => &now.reason,
            None if self.call.args_cut => "the arguments were cut",
            None if self.call.args_redacted => "the arguments were redacted",
            None => "the arguments cannot be read",
        }
    }

    fn rule(&self) -> Option<&str> {
        self.now.as_ref()?.rule_id.as_deref()
    }

    fn now(&self) -> &'static str {
        self.now.as_ref().map_or("cannot tell", |now| verdict(now).as_str())
    }

    fn json(&self) -> serde_json::Value {
        let CallRecord { seq, time, agent, tool, args, .. } = &self.call;
        json!({
            "seq": seq, "time": time, "agent": agent, "tool": tool, "args": args,
            "then": recorded(&self.call), "now": self.now(), "rule_id": self.rule(), "reason": self.why(),
        })
    }

    fn cells(self) -> [(clap::builder::styling::Style, String); 7] {
        let rule = self.rule().map(|rule| format!("[{rule}] ")).unwrap_or_default();
        let detail = format!("{} {rule}{}", clip(self.call.args.get(), ARGUMENT_BYTES), self.why());
        let (then, now) = (recorded(&self.call).as_str(), self.now());
        [
            (PLAIN, self.call.seq.to_string()),
            (PLAIN, local_time(self.call.time)),
            (PLAIN, self.call.agent),
            (PLAIN, self.call.tool),
            (verdict_style(then), then.into()),
            (if self.now.is_some() { verdict_style(now) } else { DOUBTFUL }, now.into()),
            (PLAIN, detail),
        ]
    }
}
