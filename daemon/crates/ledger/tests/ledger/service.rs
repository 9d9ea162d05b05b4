use std::os::unix::fs::MetadataExt;

use hearthgate_ledger::*;
use jiff::Timestamp;

use crate::support::*;

/// Requests and responses cross a process boundary as JSON.
async fn ask(service: &Service, request: Request) -> Response {
    let request = serde_json::from_str(&serde_json::to_string(&request).unwrap()).unwrap();
    let response = service.submit(request).await.unwrap();
    serde_json::from_str(&serde_json::to_string(&response).unwrap()).unwrap()
}

#[tokio::test]
async fn a_call_is_recorded_and_found_with_its_outcome() {
    let site = Site::new();
    let service = site.start();
    let read =
        ask(&service, append(decision(CallId(1), "laptop", "memory", Verdict::Allow), Durability::Committed, true));
    assert!(matches!(read.await, Response::Appended(Recorded::Chained { seq: 3 })));
    drop(service.submit(outcome(CallId(1), Timestamp::now(), OutcomeKind::Ok)));
    let write = ask(&service, append(decision(CallId(2), "ci", "write", Verdict::Block), Durability::Synced, false));
    assert!(matches!(write.await, Response::Appended(Recorded::Chained { seq: 5 })));

    let Response::Records(records) = ask(&service, Request::Query(Query { limit: 10, ..Query::default() })).await
    else {
        panic!("not records")
    };
    let shown: Vec<_> = calls(records).into_iter().map(|call| (call.tool, call.outcome, call.duration_us)).collect();
    assert_eq!(shown, [("memory".into(), "ok".into(), Some(120)), ("write".into(), "blocked".into(), None)]);
    let Response::Verified(report) = ask(&service, Request::Verify).await else { panic!("not a report") };
    assert_eq!((report.status, report.unanchored_rows), (Finding::Intact, 4));

    service.close().await;
    assert_eq!(site.names().await, ["created", "start", "memory", "write", "stop"]);
    let report = site.verify().await;
    assert_eq!((report.status, report.rows, report.unanchored_rows), (Finding::Intact, 6, 0));
    assert!(service.submit(Request::Status).await.is_err());
}

#[tokio::test]
async fn files_are_private() {
    let site = Site::new();
    let service = site.start();
    service.submit(Request::Checkpoint).await.unwrap();
    assert_eq!(site.state().metadata().unwrap().mode() & 0o777, 0o700);
    let files: Vec<_> = site.state().read_dir().unwrap().map(Result::unwrap).collect();
    assert_eq!(files.len(), 6, "{files:?}");
    for file in files {
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600, "{file:?}");
    }
}

#[tokio::test]
async fn instances_that_race_from_the_first_run_keep_one_chain() {
    let site = Site::new();
    let instance = async |number: usize| {
        let (service, ids) = (site.start(), CallIds::default());
        for round in 0..50 {
            let call = decision(ids.next(), &format!("agent_{number}"), &round.to_string(), Verdict::Allow);
            let durability = if round % 5 == 0 { Durability::Synced } else { Durability::Committed };
            service.submit(append(call, durability, false)).await.unwrap();
        }
        service.close().await;
    };
    futures_util::future::join_all((0..6).map(instance)).await;
    let report = site.verify().await;
    assert_eq!((report.status, report.rows, report.unanchored_rows), (Finding::Intact, 1 + 6 * 52, 0));
    let own = calls(site.records(Filter { agent: Some("agent_3".into()), ..Filter::default() }).await);
    assert!(own.iter().map(|call| call.tool.clone()).eq((0..50).map(|round| round.to_string())));
}

#[tokio::test]
async fn the_order_of_submission_is_the_order_of_the_chain() {
    let site = Site::new();
    site.fill(300).await;
    let all = calls(site.records(Filter::default()).await);
    assert!(all.iter().map(|call| call.tool.clone()).eq((0..300).map(|number| format!("tool_{number}"))));
    assert!(all.iter().all(|call| call.outcome == "ok"));
}
