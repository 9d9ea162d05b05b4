use std::path::PathBuf;

use hearthgate_ledger::*;
use jiff::Timestamp;
use serde_json::json;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor};
use tempfile::TempDir;

/// A state folder that does not exist yet, and a runtime folder beside it.
pub struct Site(pub TempDir);

impl Site {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn state(&self) -> PathBuf {
        self.0.path().join("state")
    }

    pub fn runtime(&self) -> PathBuf {
        self.0.path().join("run")
    }

    pub fn start(&self) -> Service {
        self.start_with(LedgerConfig::default())
    }

    pub fn start_with(&self, config: LedgerConfig) -> Service {
        Service::start(&self.state(), &self.runtime(), config, None)
    }

    /// Records `calls` calls with their outcomes, and stops cleanly.
    pub async fn fill(&self, calls: usize) {
        let (service, ids) = (self.start(), CallIds::default());
        for number in 0..calls {
            let call = decision(ids.next(), "laptop", &format!("tool_{number}"), Verdict::Allow);
            record_call(&service, call);
        }
        service.close().await;
    }

    pub async fn ledger(&self) -> Ledger {
        Ledger::open(&self.state()).await.unwrap()
    }

    pub async fn records(&self, filter: Filter) -> Vec<Record> {
        let mut ledger = self.ledger().await;
        let records = ledger.list(&Query { filter, limit: usize::MAX, ..Query::default() }).await.unwrap();
        ledger.close().await;
        records
    }

    /// Each record's tool or event.
    pub async fn names(&self) -> Vec<String> {
        let name = |record| match record {
            Record::Call(call) => call.tool,
            Record::Event(event) => event.event,
        };
        self.records(Filter { events: true, ..Filter::default() }).await.into_iter().map(name).collect()
    }

    pub async fn verify(&self) -> Report {
        self.verify_with(Trust::default()).await
    }

    pub async fn verify_with(&self, trust: Trust) -> Report {
        verify_folder(&self.state(), trust, Depth::Usual, |_, _| {}).await.unwrap()
    }

    /// What somebody with `sqlite3` can do.
    pub async fn sql(&self, sql: &str) {
        let mut db = SqliteConnectOptions::new().filename(self.state().join("ledger.db")).connect().await.unwrap();
        db.execute(AssertSqlSafe(sql)).await.unwrap();
        db.close().await.unwrap();
    }
}

pub fn decision(call: CallId, agent: &str, tool: &str, verdict: Verdict) -> Decision {
    Decision {
        call,
        time: Timestamp::now(),
        agent: agent.into(),
        transport: "stdio".into(),
        tool: tool.into(),
        operation: None,
        args: Args::of(&json!({ "path": "/srv/share/é.txt" })),
        args_redacted: false,
        verdict,
        rule_id: None,
        reason: None,
        policy_hash: "0123456789abcdef".into(),
        dry_run_verdict: None,
    }
}

pub fn append(decision: Decision, durability: Durability, may_spool: bool) -> Request {
    Request::Append { entry: Entry::Decision(decision), durability, may_spool }
}

pub fn outcome(call: CallId, time: Timestamp, outcome: OutcomeKind) -> Request {
    let entry = Entry::Outcome(Outcome { call, time, outcome, duration_us: 120, detail: None, redactions: 0 });
    Request::Append { entry, durability: Durability::Lazy, may_spool: false }
}

/// Submits a decision and its outcome, and waits for neither.
pub fn record_call(service: &Service, decision: Decision) {
    let ended = outcome(decision.call, decision.time, OutcomeKind::Ok);
    drop(service.submit(append(decision, Durability::Lazy, false)));
    drop(service.submit(ended));
}

pub fn calls(records: Vec<Record>) -> Vec<CallRecord> {
    let call = |record| match record {
        Record::Call(call) => call,
        other => panic!("not a call: {other:?}"),
    };
    records.into_iter().map(call).collect()
}

/// Runs a property over cases from a fixed seed.
pub fn for_all<S: proptest::strategy::Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value)) {
    use proptest::test_runner::{Config, RngSeed, TestRunner};
    let config = Config { cases, failure_persistence: None, rng_seed: RngSeed::Fixed(7), ..Config::default() };
    let result = TestRunner::new(config).run(&strategy, |value| {
        property(value);
        Ok(())
    });
    result.unwrap();
}

pub fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

impl Site {
    /// A copy of this state folder, to spoil.
    pub fn copy(&self) -> Self {
        let copy = Self::new();
        std::fs::create_dir(copy.state()).unwrap();
        for file in self.state().read_dir().unwrap().map(Result::unwrap) {
            std::fs::copy(file.path(), copy.state().join(file.file_name())).unwrap();
        }
        copy
    }

    /// A checkpoint as the owner would keep it elsewhere.
    pub async fn trust(&self) -> Trust {
        let mut ledger = self.ledger().await;
        let trust =
            Trust { checkpoints: vec![ledger.checkpoint().await.unwrap()], public_key: Some(ledger.public_key()) };
        ledger.close().await;
        trust
    }

    pub async fn chain(&self) -> String {
        let (mut ledger, mut out) = (self.ledger().await, Vec::new());
        ledger.export_chain(&mut out).await.unwrap();
        ledger.close().await;
        String::from_utf8(out).unwrap()
    }

    /// Prunes the rows older than `cutoff`.
    pub async fn prune(&self, cutoff: Timestamp) -> Result<()> {
        let mut ledger = Ledger::open_to_write(&self.state(), &LedgerConfig::default()).await?;
        let pruned = ledger.prune(cutoff).await;
        ledger.close().await;
        pruned
    }
}
