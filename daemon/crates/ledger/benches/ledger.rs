//! `cargo bench -p hearthgate-ledger [-- ROWS]`: the service's latency and throughput, then a ledger of ROWS rows.
//!
//! A million rows, the default, take about 450 MB under `$TMPDIR`. A second argument names a folder to keep them in.
//! The main figures are printed as table rows.

use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use hearthgate_ledger::*;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tempfile::TempDir;

type Timed<T = ()> = std::result::Result<T, Box<dyn Error>>;

fn decision(
    call: CallId,
    time: Timestamp,
    agent: &str,
    tool: &str,
    verdict: Verdict,
    durability: Durability,
) -> Request {
    let entry = Entry::Decision(Decision {
        call,
        time,
        agent: agent.into(),
        transport: "socket".into(),
        tool: tool.into(),
        operation: None,
        args: Args::of(&json!({ "path": format!("/srv/share/notes/{call}.md") })),
        args_redacted: false,
        verdict,
        rule_id: None,
        reason: None,
        policy_hash: "5f1c9a7e03b2d846".into(),
        dry_run_verdict: None,
    });
    Request::Append { entry, durability, may_spool: false }
}

fn outcome(call: CallId, time: Timestamp) -> Request {
    let outcome = Outcome { call, time, outcome: OutcomeKind::Ok, duration_us: 180, detail: None, redactions: 0 };
    Request::Append { entry: Entry::Outcome(outcome), durability: Durability::Lazy, may_spool: false }
}

fn start(folder: &Path, hash: HashAlgorithm) -> Service {
    Service::start(&folder.join("state"), &folder.join("run"), LedgerConfig { hash, ..LedgerConfig::default() }, None)
}

/// Prints the spread of the times, and returns their median.
fn report(what: &str, mut times: Vec<Duration>) -> Duration {
    times.sort();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100];
    println!("{what:<44} min {:>9.1?}  median {:>9.1?}  p99 {:>9.1?}  max {:>9.1?}", at(0), at(50), at(99), at(100));
    at(50)
}

fn row(what: &str, times: Vec<Duration>) {
    println!("| {what}, median | {:.1?} |", report(what, times));
}

/// One client's calls, one after the other. Returns how long each waited.
async fn client(service: &Service, agent: usize, calls: usize, durability: Durability) -> Timed<Vec<Duration>> {
    let (ids, agent, mut times) = (CallIds::default(), format!("agent_{agent}"), Vec::with_capacity(calls));
    for number in 0..calls {
        let call = ids.next();
        let tool = ["read_file", "list_directory", "memory"][number % 3];
        let request = decision(call, Timestamp::now(), &agent, tool, Verdict::Allow, durability);
        let started = Instant::now();
        service.submit(request).await?;
        times.push(started.elapsed());
        drop(service.submit(outcome(call, Timestamp::now())));
    }
    Ok(times)
}

async fn opening(folder: Option<&Path>) -> Timed<Vec<Duration>> {
    let mut times = Vec::new();
    for _ in 0..20 {
        let fresh = TempDir::new()?;
        let started = Instant::now();
        let service = start(folder.unwrap_or(fresh.path()), HashAlgorithm::Sha256);
        client(&service, 0, 1, Durability::Committed).await?;
        times.push(started.elapsed());
        service.close().await;
    }
    Ok(times)
}

async fn small() -> Timed {
    let folder = TempDir::new()?;
    report("first run, to the first commit", opening(None).await?);
    report("start on a small ledger", opening(Some(folder.path())).await?);
    let service = start(folder.path(), HashAlgorithm::Sha256);
    row("Recording a read-only call (committed)", client(&service, 0, 20_000, Durability::Committed).await?);
    row("Recording a changing call (synced)", client(&service, 0, 3_000, Durability::Synced).await?);
    let mut times = Vec::new();
    for _ in 0..5_000 {
        let started = Instant::now();
        service.submit(Request::Token { hash: token_hash("hg_unknown") }).await?;
        times.push(started.elapsed());
    }
    report("token look-up", times);
    for (what, durability) in [("committed", Durability::Committed), ("synced", Durability::Synced)] {
        let started = Instant::now();
        try_join_all((0..32).map(|agent| client(&service, agent, 2_000, durability))).await?;
        println!("| Recording for 32 clients, {what} | {:.0} calls/s |", 64_000.0 / started.elapsed().as_secs_f64());
    }
    service.close().await;
    Ok(())
}

const EPOCH: Timestamp = Timestamp::constant(1_700_000_000, 0);

/// A call a second, from 8 agents to 50 tools. One agent came only at the very start, and few calls are blocked.
async fn fill(folder: &Path, rows: u64, hash: HashAlgorithm) -> Timed {
    let (service, ids) = (start(folder, hash), CallIds::default());
    for number in 0..rows / 2 {
        let (call, time) = (ids.next(), EPOCH + SignedDuration::from_secs(number as i64));
        let agent = if number < 100 { "early".into() } else { format!("agent_{}", number / 200 % 8) };
        let verdict = if number % 9_973 == 0 { Verdict::Block } else { Verdict::Allow };
        let tool = format!("tool_{}", number * number / 7 % 50);
        drop(service.submit(decision(call, time, &agent, &tool, verdict, Durability::Lazy)));
        let written = service.submit(outcome(call, time));
        if number % 1024 == 1023 {
            service.submit(Request::Pins { upstream: None }).await?;
            written.await?;
        }
    }
    service.close().await;
    Ok(())
}

fn peak_memory() -> Timed<String> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    Ok(status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default().trim().into())
}

async fn verification(folder: &Path, what: &str) -> Timed {
    std::fs::write("/proc/self/clear_refs", "5")?;
    let started = Instant::now();
    let found = verify_folder(&folder.join("state"), Trust::default(), Depth::Usual, |_, _| {}).await?;
    let rate = found.rows as f64 / started.elapsed().as_secs_f64();
    println!("| Verifying, with {what} | {rate:.0} rows/s, in {} |", peak_memory()?);
    if found.is_intact() { Ok(()) } else { Err(found.to_string().into()) }
}

async fn large(rows: u64, kept: Option<&Path>) -> Timed {
    let scratch = TempDir::new()?;
    let folder = kept.unwrap_or(scratch.path());
    if !folder.join("state").exists() {
        let started = Instant::now();
        fill(folder, rows, HashAlgorithm::Sha256).await?;
        let size = folder.join("state/ledger.db").metadata()?.len();
        println!("wrote {rows} rows in {:.1?}: {} bytes a call", started.elapsed(), size * 2 / rows);
    }
    row(&format!("Starting on {rows} rows"), opening(Some(folder)).await?);

    let at = |part: u64| Some(EPOCH + SignedDuration::from_secs((rows / 2 * part / 100) as i64));
    let (any, text) = (Filter::default, |text: &str| Some(text.to_owned()));
    let mut slowest = Duration::ZERO;
    for (what, filter) in [
        ("no filter", any()),
        ("a busy agent", Filter { agent: text("agent_3"), ..any() }),
        ("an agent long gone", Filter { agent: text("early"), ..any() }),
        ("an unknown tool", Filter { tool: text("absent"), ..any() }),
        ("tools by pattern", Filter { tool: text("tool_1*"), ..any() }),
        ("the usual verdict", Filter { verdict: Some(Verdict::Allow), ..any() }),
        ("an agent's rare verdict", Filter { agent: text("agent_3"), verdict: Some(Verdict::Block), ..any() }),
        ("old times", Filter { since: at(10), until: at(11), ..any() }),
        ("a time with no calls", Filter { until: Some(EPOCH), ..any() }),
        (
            "agent, tool and times",
            Filter { agent: text("agent_3"), tool: text("tool_7"), since: at(40), until: at(60), ..any() },
        ),
    ] {
        let (query, mut times, mut found) = (Query { filter, limit: 50, ..Query::default() }, Vec::new(), 0);
        for _ in 0..9 {
            let started = Instant::now();
            let mut ledger = Ledger::open(&folder.join("state")).await?;
            found = ledger.list(&query).await?.len();
            times.push(started.elapsed());
            ledger.close().await;
        }
        slowest = slowest.max(report(&format!("open and list: {what} ({found})"), times));
    }
    println!("| Listing 50 calls among {rows} rows, with the slowest of ten filters | {slowest:.1?} |");
    verification(folder, "SHA-256").await?;

    let started = Instant::now();
    let mut ledger = Ledger::open(&folder.join("state")).await?;
    ledger.export(&Filter { until: at(10), ..any() }, Format::Jsonl, &mut std::io::sink()).await?;
    println!("| Exporting | {:.0} calls/s |", rows as f64 / 20.0 / started.elapsed().as_secs_f64());
    ledger.close().await;

    let other = TempDir::new()?;
    fill(other.path(), 200_000, HashAlgorithm::Streebog256).await?;
    verification(other.path(), "Streebog-256").await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Timed {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let rows = arguments.next().map_or(Ok(1_000_000), |rows| rows.parse())?;
    small().await?;
    if rows > 0 {
        large(rows, arguments.next().as_deref().map(Path::new)).await?;
    }
    Ok(())
}
