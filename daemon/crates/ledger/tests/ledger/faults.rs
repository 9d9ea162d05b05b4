//! Real full and read-only disks need a mount, so they are in `tests/system/test_ledger.py`.

use std::fs;
use std::time::Duration;

use hearthgate_ledger::*;
use jiff::Timestamp;

use crate::support::*;

async fn call(service: &Service, tool: &str, may_spool: bool) -> std::result::Result<Recorded, String> {
    let id = CallIds::default().next();
    let answer = service.submit(append(decision(id, "laptop", tool, Verdict::Allow), Durability::Committed, may_spool));
    let Response::Appended(recorded) = answer.await? else { panic!("not an append's answer") };
    drop(service.submit(outcome(id, Timestamp::now(), OutcomeKind::Ok)));
    Ok(recorded)
}

async fn status(service: &Service) -> Status {
    let Ok(Response::Status(status)) = service.submit(Request::Status).await else { panic!("no status") };
    status
}

/// A site where a file stands in the way of the state folder.
fn blocked() -> Site {
    let site = Site::new();
    fs::write(site.state(), "").unwrap();
    site
}

#[tokio::test]
async fn host_tools_spool_while_others_are_refused_and_the_spool_is_chained_in() {
    let site = blocked();
    let service = site.start();
    assert!(matches!(call(&service, "disk_usage", true).await, Ok(Recorded::Spooled { .. })));
    assert!(call(&service, "write_file", false).await.unwrap_err().starts_with("the ledger cannot be written"));
    let during = status(&service).await;
    assert_eq!((during.unavailable.is_some(), during.spooled), (true, 3));

    fs::remove_file(site.state()).unwrap();
    assert!(matches!(call(&service, "read_file", false).await, Ok(Recorded::Chained { .. })));
    let later = status(&service).await;
    assert_eq!((later.unavailable, later.spooled), (None, 0));
    service.close().await;
    assert_eq!(site.names().await, ["created", "spool", "start", "disk_usage", "recovered", "read_file", "stop"]);
    let found = calls(site.records(Filter::default()).await);
    assert!(found.iter().map(|call| (call.spooled, call.outcome.as_str())).eq([(true, "ok"), (false, "ok")]));
    assert!(site.verify().await.is_intact());
}

#[tokio::test]
async fn a_later_instance_chains_the_spool_in_once_even_after_a_crash() {
    let site = blocked();
    let service = site.start();
    call(&service, "memory", true).await.unwrap();
    service.close().await;
    let spool = site.runtime().read_dir().unwrap().next().unwrap().unwrap().path();
    let torn = fs::read_to_string(&spool).unwrap() + "{\"time\":\"2026-01-0";
    fs::remove_file(site.state()).unwrap();
    // The second round is what a crash between the commit and the spool's removal leaves.
    for _ in 0..2 {
        fs::write(&spool, &torn).unwrap();
        site.fill(0).await;
    }
    assert_eq!(site.names().await, ["created", "spool", "start", "memory", "stop", "start", "stop", "start", "stop"]);
    assert!(!spool.exists());
}

#[tokio::test]
async fn a_row_that_is_sent_again_while_the_ledger_is_out_is_recorded_once() {
    let site = Site::new();
    let [chained, spooled, lost] = [(1, "chained"), (2, "spooled"), (3, "lost")]
        .map(|(id, tool)| decision(CallId(id), "laptop", tool, Verdict::Allow));
    let service = site.start();
    service.submit(append(chained.clone(), Durability::Committed, true)).await.unwrap();
    service.close().await;

    site.sql("CREATE TRIGGER full BEFORE INSERT ON chain BEGIN SELECT RAISE(ABORT, 'full'); END").await;
    let service = site.start();
    let answer = service.submit(append(spooled.clone(), Durability::Committed, true)).await;
    assert!(matches!(answer, Ok(Response::Appended(Recorded::Spooled { .. }))));
    service.close().await;
    let service = site.start();
    for row in [chained, spooled, lost] {
        drop(service.submit(Request::Restore(Entry::Decision(row))));
    }
    service.close().await;

    site.sql("DROP TRIGGER full").await;
    site.fill(0).await;
    let tools: Vec<_> = calls(site.records(Filter::default()).await).into_iter().map(|call| call.tool).collect();
    assert_eq!(tools, ["chained", "spooled", "lost"]);
}

#[tokio::test]
async fn without_a_runtime_folder_rows_wait_in_memory() {
    let site = blocked();
    fs::write(site.runtime(), "").unwrap();
    let service = site.start();
    call(&service, "memory", true).await.unwrap();
    fs::remove_file(site.state()).unwrap();
    service.close().await;
    assert_eq!(site.names().await, ["created", "spool", "start", "memory", "stop", "recovered"]);
}

#[tokio::test]
async fn a_corrupt_or_newer_database_is_never_written_to() {
    let good = Site::new();
    good.fill(50).await;
    let whole = fs::read(good.state().join("ledger.db")).unwrap();
    let changed = async |sql| {
        let copy = good.copy();
        copy.sql(sql).await;
        fs::read(copy.state().join("ledger.db")).unwrap()
    };
    for (bytes, cause) in [
        (vec![], "corrupt"),
        (b"garbage".repeat(1000), "corrupt"),
        (whole[..whole.len() / 2].to_vec(), "corrupt"),
        ([&whole[..2048], &vec![0xa5; whole.len() - 2048]].concat(), "corrupt"),
        (changed("PRAGMA journal_mode = DELETE; ALTER TABLE chain RENAME TO recipes").await, "corrupt"),
        (changed("PRAGMA user_version = 99").await, "newer"),
    ] {
        let site = good.copy();
        fs::write(site.state().join("ledger.db"), &bytes).unwrap();
        let service = site.start();
        assert!(call(&service, "write_file", false).await.unwrap_err().contains(cause));
        assert!(matches!(call(&service, "memory", true).await, Ok(Recorded::Spooled { .. })));
        service.close().await;
        assert!(fs::read(site.state().join("ledger.db")).unwrap() == bytes);
        let report = verify_folder(&site.state(), Trust::default(), Depth::Usual, |_, _| {}).await;
        assert!(report.map_or(cause == "newer", |report| report.status == Finding::Corrupt));
    }
}

#[tokio::test]
async fn an_unclean_stop_is_recorded_once_and_a_running_instance_is_not_taken_for_one() {
    let site = Site::new();
    let running = site.start();
    call(&running, "memory", false).await.unwrap();
    status(&running).await;
    site.fill(0).await;
    // A copy of the files of a running instance is what `kill -9` would leave.
    let crashed = site.copy();
    crashed.fill(0).await;
    crashed.fill(0).await;
    assert_eq!(
        crashed.names().await[2..],
        ["memory", "start", "stop", "unclean_stop", "start", "stop", "start", "stop"]
    );
    assert!(crashed.verify().await.is_intact());
}

#[tokio::test]
async fn rows_do_not_go_to_a_database_that_was_deleted() {
    let site = Site::new();
    let service = site.start();
    status(&service).await;
    fs::remove_dir_all(site.state()).unwrap();
    call(&service, "write_file", false).await.unwrap();
    service.close().await;
    assert_eq!(site.names().await, ["created", "write_file", "stop"]);
}

#[tokio::test]
async fn lazy_rows_and_checkpoints_come_by_themselves() {
    let site = Site::new();
    let service =
        site.start_with(LedgerConfig { checkpoint_interval: "30ms".parse().unwrap(), ..LedgerConfig::default() });
    call(&service, "memory", false).await.unwrap();
    for _ in 0..500 {
        let report = site.verify().await;
        if (report.rows, report.unanchored_rows) == (4, 0) {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("the outcome was not written and signed");
}

#[tokio::test]
async fn an_idle_instance_goes_on_from_the_head_after_another_pruned_past_it() {
    let site = Site::new();
    let idle = site.start();
    status(&idle).await;
    site.fill(5).await;
    site.start_with(LedgerConfig { retention: "1us".parse().ok(), ..LedgerConfig::default() }).close().await;
    call(&idle, "late", false).await.unwrap();
    idle.close().await;
    let report = site.verify().await;
    assert!(report.is_intact() && report.pruned_to > Some(13), "{report:?}");
    assert_eq!(calls(site.records(Filter::default()).await).len(), 1);
}
