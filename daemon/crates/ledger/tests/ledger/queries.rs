use hearthgate_ledger::*;
use jiff::Timestamp;
use proptest::option::of;
use proptest::sample::select;

use crate::support::*;

const AGENTS: [&str; 4] = ["laptop", "ноутбук", "a\",\"call\":\"b", "%'; --"];
const TOOLS: [&str; 5] = ["read_file", "read_dir", "write_file", "x[1]", ""];
const VERDICTS: [Verdict; 3] = [Verdict::Allow, Verdict::Ask, Verdict::Block];

fn second(number: i64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + number).unwrap()
}

#[test]
fn a_page_is_what_a_plain_search_finds_even_when_the_clock_jumps() {
    let (site, runtime) = (Site::new(), runtime());
    let mut all = Vec::new();
    runtime.block_on(async {
        let service = site.start();
        for number in 0..17_000usize {
            let jump = [0, -9000, 20_000, -8000][number / 4250];
            let (agent, tool, verdict) =
                (AGENTS[number * number % 7 % 4], TOOLS[number % 5], VERDICTS[number % 11 % 3]);
            let call = Decision {
                time: second(number as i64 + jump),
                ..decision(CallId(number as u64), agent, tool, verdict)
            };
            all.push((3 + 2 * number as i64, call.clone()));
            record_call(&service, call);
        }
        service.close().await;
    });
    let patterns = select(vec!["read_file", "read_*", "x[1]", "absent"]);
    let times = || of(-6000..34_000i64);
    let rows = || proptest::option::weighted(0.2, 0..35_000i64);
    let cases = (
        of(select(&AGENTS[..])),
        of(patterns),
        of(select(&VERDICTS[..])),
        times(),
        times(),
        rows(),
        rows(),
        0..40usize,
    );
    for_all(80, cases, |(agent, tool, verdict, since, until, after, before, limit)| {
        let (since, until) = (since.map(second), until.map(second));
        let is_tool = |wanted: &str, name: &str| wanted == name || (wanted == "read_*" && name.starts_with("read_"));
        let matches = |call: &Decision| {
            agent.is_none_or(|agent| agent == call.agent)
                && tool.is_none_or(|tool| is_tool(tool, &call.tool))
                && verdict.is_none_or(|verdict| verdict == call.verdict)
                && since.is_none_or(|since| call.time >= since)
                && until.is_none_or(|until| call.time < until)
        };
        let everywhere: Vec<i64> = all.iter().filter(|(_, call)| matches(call)).map(|(seq, _)| *seq).collect();
        let in_range =
            |seq: &&i64| after.is_none_or(|after| **seq > after) && before.is_none_or(|before| **seq < before);
        let mut expected: Vec<i64> = everywhere.iter().filter(in_range).copied().collect();
        expected.drain(..expected.len().saturating_sub(limit));

        let filter =
            Filter { agent: agent.map(Into::into), tool: tool.map(Into::into), verdict, since, until, events: false };
        runtime.block_on(async {
            let mut ledger = site.ledger().await;
            if limit % 16 == 0 {
                let mut scanned = Vec::new();
                let collect = |record: Record| {
                    scanned.push(record.seq());
                    Ok(())
                };
                ledger.scan(&filter, collect).await.unwrap();
                assert_eq!(scanned, everywhere);
            }
            let page = calls(ledger.list(&Query { filter, after, before, limit }).await.unwrap());
            assert_eq!(page.iter().map(|call| call.seq).collect::<Vec<_>>(), expected);
            assert!(page.iter().all(|call| call.outcome == "ok"));
        });
    });
}

#[tokio::test]
async fn following_shows_new_calls_and_then_their_outcomes() {
    let site = Site::new();
    site.fill(3).await;
    let (service, mut ledger, mut shown) = (site.start(), site.ledger().await, Vec::new());
    let show = |batch: &[Record]| {
        shown.extend(calls(batch.to_vec()).into_iter().map(|call| format!("{} {}", call.tool, call.outcome)));
        let next = match shown.last().map(String::as_str) {
            Some("tool_2 ok") => append(decision(CallId(1), "a", "slow", Verdict::Allow), Durability::Committed, false),
            Some("slow unfinished") => outcome(CallId(1), Timestamp::now(), OutcomeKind::Cancelled),
            _ => return Err(Error::Refused("seen enough".into())),
        };
        if !batch.is_empty() {
            drop(service.submit(next));
        }
        Ok(())
    };
    ledger.follow(&Query { limit: 2, ..Query::default() }, show).await.unwrap_err();
    assert_eq!(shown, ["tool_1 ok", "tool_2 ok", "slow unfinished", "slow cancelled"]);
}

#[tokio::test]
async fn a_spoilt_row_is_named_and_does_not_hide_the_others() {
    let site = Site::new();
    site.fill(3).await;
    site.sql("UPDATE chain SET body = 'gone' WHERE seq = 5").await;
    assert_eq!(site.names().await, ["created", "start", "tool_0", "unreadable", "tool_2", "stop"]);
    let mut out = Vec::new();
    let error = site.ledger().await.export(&Filter::default(), Format::Text, &mut out).await.unwrap_err();
    assert!(error.to_string().starts_with("row 5 "));
    assert_eq!(String::from_utf8(out).unwrap().lines().count(), 2);
}
