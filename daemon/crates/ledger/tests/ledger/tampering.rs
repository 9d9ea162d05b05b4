use std::fs;

use hearthgate_ledger::*;
use jiff::Timestamp;
use proptest::prelude::*;

use crate::support::*;

/// Created, start, four calls of two rows, and stop.
const ROWS: i64 = 11;
const HOLLOW_INDEX: &str = "CREATE TABLE kept AS SELECT sql FROM sqlite_schema WHERE name = 'outcomes';
    DROP INDEX outcomes; CREATE INDEX outcomes ON chain (substr(body, 64, 16)) WHERE seq > 4 AND seq % 2 = 0;
    PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = (SELECT sql FROM kept) WHERE name = 'outcomes';
    DROP TABLE kept";

async fn sample() -> (Site, Trust) {
    let site = Site::new();
    site.fill(4).await;
    let trust = site.trust().await;
    assert_eq!(trust.checkpoints[0].size, ROWS);
    (site, trust)
}

async fn after(site: &Site, sql: &str) -> (Finding, Option<i64>) {
    let copy = site.copy();
    copy.sql(sql).await;
    let report = copy.verify().await;
    (report.status, report.row)
}

fn check(export: &[u8], trust: &Trust) -> Report {
    verify_export(export, trust.clone(), |_| {}).unwrap()
}

/// SQL that edits a row and then mends every hash after it, by the documented formula.
async fn rewrite(site: &Site) -> String {
    let (mut sql, mut previous) = (String::new(), "0".repeat(64));
    for (line, seq) in site.chain().await.lines().zip(1..) {
        let body = format!("{{{}", &line[line.find("\"time\"").unwrap()..]).replace("tool_1", "tool_x");
        previous = HashAlgorithm::Sha256.hex(&[format!("{previous}\n{seq}\n{body}").as_bytes()]);
        sql += &format!("UPDATE chain SET body = '{body}', hash = '{previous}' WHERE seq = {seq};");
    }
    sql
}

#[tokio::test]
async fn every_edit_of_every_column_of_every_row_is_caught_at_that_row() {
    let (site, _) = sample().await;
    let edits = [
        "body = replace(body, 'time\":\"2', 'time\":\"1')",
        "body = body || ' '",
        "body = body || char(0) || 'x'",
        "body = 'not json'",
        "body = ''",
        "body = CAST(body AS BLOB)",
        "body = CAST(x'ff00fe' AS TEXT)",
        "hash = upper(hash)",
        "hash = CAST(hash AS BLOB)",
        "hash = substr(hash, 2), body = body || substr(hash, 1, 1)",
        "hash = 7",
        "seq = seq + 1000",
        "seq = 9223372036854775807",
    ];
    for seq in 1..=ROWS {
        for edit in edits {
            let found = after(&site, &format!("UPDATE chain SET {edit} WHERE seq = {seq}")).await;
            assert_eq!(found, (Finding::Altered, Some(seq)), "{edit}");
        }
    }
}

#[tokio::test]
async fn every_deletion_swap_and_cut_is_caught() {
    let (site, _) = sample().await;
    for seq in 1..=ROWS {
        let lost = if seq == ROWS { Finding::Truncated } else { Finding::Altered };
        assert_eq!(after(&site, &format!("DELETE FROM chain WHERE seq = {seq}")).await, (lost, Some(seq)));
        assert_eq!(
            after(&site, &format!("DELETE FROM chain WHERE seq >= {seq}")).await,
            (Finding::Truncated, Some(seq))
        );
        for other in seq + 1..=ROWS {
            let swap = format!(
                "UPDATE chain SET seq = -seq WHERE seq IN ({seq}, {other});
                 UPDATE chain SET seq = {seq} + {other} + seq WHERE seq < 0"
            );
            assert_eq!(after(&site, &swap).await, (Finding::Altered, Some(seq)));
        }
    }
    assert_eq!(after(&site, "DELETE FROM chain WHERE seq BETWEEN 2 AND 6").await, (Finding::Altered, Some(2)));
}

#[tokio::test]
async fn added_rows_are_caught_wherever_they_go() {
    let (site, _) = sample().await;
    for seq in [i64::MIN, -1, 0, ROWS + 1, ROWS + 5] {
        let added = format!("INSERT INTO chain SELECT {seq}, body, hash FROM chain WHERE seq = 3");
        assert_eq!(after(&site, &added).await.0, Finding::Altered, "{seq}");
    }
}

#[tokio::test]
async fn changes_that_would_hide_rows_from_a_list_are_caught() {
    let (site, _) = sample().await;
    for sql in [
        "DROP INDEX decisions",
        "DROP TABLE chain",
        "ALTER TABLE chain ADD COLUMN note",
        "ALTER TABLE chain RENAME TO old; CREATE VIEW chain AS SELECT * FROM old",
        "CREATE TRIGGER quiet BEFORE INSERT ON chain BEGIN SELECT RAISE(IGNORE); END",
        HOLLOW_INDEX,
    ] {
        assert_eq!(after(&site, sql).await.0, Finding::Corrupt, "{sql}");
    }
    assert_eq!(after(&site, "VACUUM; ANALYZE; REINDEX").await.0, Finding::Intact);
}

#[tokio::test]
async fn an_entry_added_to_an_index_is_caught() {
    let (site, _) = sample().await;
    // A table with the index's entries and those that are `added` takes the index's place.
    let forged = |added: &str| {
        format!(
            "CREATE TABLE forged (call, seq, PRIMARY KEY (call, seq)) WITHOUT ROWID;
             INSERT INTO forged SELECT substr(body, 64, 16), seq FROM chain WHERE substr(body, 47, 1) = 'o' {added};
             CREATE TEMP TABLE pages AS SELECT sum(rootpage) AS sum FROM sqlite_schema WHERE name IN ('forged', 'outcomes');
             PRAGMA writable_schema = ON;
             UPDATE sqlite_schema SET rootpage = (SELECT sum FROM pages) - rootpage WHERE name IN ('forged', 'outcomes');
             PRAGMA writable_schema = RESET; DROP TABLE forged"
        )
    };
    assert_eq!(after(&site, &forged("")).await.0, Finding::Intact);
    for row in [ROWS - 1, ROWS] {
        let first_call = format!("UNION SELECT substr(body, 64, 16), {row} FROM chain WHERE seq = 4");
        assert_eq!(after(&site, &forged(&first_call)).await.0, Finding::Corrupt, "{row}");
    }
}

#[tokio::test]
async fn rows_out_of_order_in_the_file_keep_no_reader_going_round() {
    let (site, _) = sample().await;
    let file = site.state().join("ledger.db");
    let whole = fs::read(&file).unwrap();
    // In a cell, the row's number comes before a header of six bytes and the body.
    let numbers = (7..whole.len()).filter(|at| whole[*at..].starts_with(br#"{"time":""#)).map(|at| at - 7);
    let numbers: Vec<_> = numbers.filter(|at| (2..=ROWS).contains(&whole[*at].into()) && whole[at + 1] == 6).collect();
    assert!(numbers.len() >= ROWS as usize - 1);
    for (at, number) in numbers.into_iter().flat_map(|at| (0..=ROWS as u8).map(move |number| (at, number))) {
        let mut changed = whole.clone();
        changed[at] = number;
        fs::write(&file, changed).unwrap();
        let Ok(mut ledger) = Ledger::open(&site.state()).await else { continue };
        let filter = Filter::default();
        let reading = async {
            let _ = ledger.export_chain(&mut std::io::sink()).await;
            let _ = ledger.export(&filter, Format::Jsonl, &mut std::io::sink()).await;
            let _ = ledger.list(&Query { filter, limit: usize::MAX, ..Query::default() }).await;
        };
        tokio::time::timeout(std::time::Duration::from_secs(20), reading).await.unwrap();
        ledger.close().await;
    }
}

#[tokio::test]
async fn indexes_are_checked_up_to_a_size_and_beyond_it_when_asked() {
    let site = Site::new();
    site.fill(0).await;
    site.fill((100_000 - 6) / 2 - 1).await;
    let service = site.start();
    drop(service.submit(append(decision(CallId(1), "laptop", "last", Verdict::Block), Durability::Lazy, false)));
    service.close().await;
    assert_eq!(site.verify().await.rows, 100_000);
    assert_eq!(after(&site, HOLLOW_INDEX).await.0, Finding::Corrupt);

    site.fill(0).await;
    site.sql(HOLLOW_INDEX).await;
    assert!(site.verify().await.indexes_unchecked);
    let deep = verify_folder(&site.state(), Trust::default(), Depth::Deep, |_, _| {}).await;
    assert_eq!(deep.unwrap().status, Finding::Corrupt);
}

#[tokio::test]
async fn a_rewrite_is_caught_by_either_checkpoint() {
    let (site, trust) = sample().await;
    site.sql(&rewrite(&site).await).await;
    assert_eq!(site.verify().await.status, Finding::Rewritten);

    fs::remove_file(site.state().join("ledger.checkpoint")).unwrap();
    assert_eq!(site.verify().await.status, Finding::Unanchored);
    // Whoever holds the key can sign the new chain, but not change the owner's copy of the old checkpoint.
    site.trust().await;
    assert_eq!(site.verify().await.status, Finding::Intact);
    assert_eq!(site.verify_with(trust).await.status, Finding::Rewritten);
}

#[tokio::test]
async fn a_swapped_or_deleted_file_is_caught() {
    let ((site, trust), (other, _)) = (sample().await, sample().await);
    assert_eq!(other.verify_with(trust.clone()).await.status, Finding::Rewritten);
    fs::copy(other.state().join("ledger.db"), site.state().join("ledger.db")).unwrap();
    assert_eq!(site.verify().await.status, Finding::Rewritten);
    fs::copy(other.state().join("ledger.checkpoint"), site.state().join("ledger.checkpoint")).unwrap();
    assert!(!site.verify().await.is_intact());

    fs::remove_file(other.state().join("ledger.db")).unwrap();
    assert_eq!(other.verify().await.status, Finding::Truncated);
    other.fill(1).await;
    assert_eq!(other.verify().await.status, Finding::Rewritten);
}

#[tokio::test]
async fn running_on_does_not_wash_out_a_cut() {
    let (site, _) = sample().await;
    site.sql("DELETE FROM chain WHERE seq > 4").await;
    site.fill(1).await;
    assert_eq!(site.verify().await.status, Finding::Truncated);
    site.fill(10).await;
    assert_eq!(site.verify().await.status, Finding::Rewritten);
    assert!(site.ledger().await.checkpoint().await.is_err());
    assert!(site.prune(Timestamp::now()).await.is_err());
}

#[tokio::test]
async fn a_cut_behind_a_running_instance_shows_before_any_checkpoint() {
    let site = Site::new();
    let service = site.start();
    service
        .submit(append(decision(CallId(1), "a", "secret", Verdict::Allow), Durability::Synced, false))
        .await
        .unwrap();
    site.sql("DELETE FROM chain WHERE seq = 3").await;
    service.close().await;
    assert_eq!(site.verify().await.row, Some(3));
}

#[tokio::test]
async fn no_field_of_a_checkpoint_can_be_changed() {
    let (site, trust) = sample().await;
    let (export, good) = (site.chain().await, &trust.checkpoints[0]);
    let other_key = sample().await.1.public_key;
    for checkpoint in [
        Checkpoint { version: 2, ..good.clone() },
        Checkpoint { log: "0".repeat(32), ..good.clone() },
        Checkpoint { hash: HashAlgorithm::Streebog256, ..good.clone() },
        Checkpoint { size: 5, ..good.clone() },
        Checkpoint { head: "0".repeat(64), ..good.clone() },
        Checkpoint { time: "2001-01-01T00:00:00Z".into(), ..good.clone() },
        Checkpoint { public_key: other_key.unwrap(), ..good.clone() },
        Checkpoint { signature: "00".repeat(64), ..good.clone() },
    ] {
        let forged = Trust { checkpoints: vec![checkpoint], public_key: None };
        assert_eq!(check(export.as_bytes(), &forged).status, Finding::Unanchored);
    }
    assert!(!check(export.as_bytes(), &Trust { public_key: other_key, ..trust.clone() }).is_intact());
    assert_eq!(check(export.as_bytes(), &Trust { checkpoints: vec![], ..trust }).status, Finding::Unanchored);
}

/// A ledger whose first 11 rows are pruned, with a checkpoint from before and one from after.
async fn pruned() -> (Site, Trust, Trust) {
    let (site, before) = sample().await;
    let cutoff = Timestamp::now();
    site.fill(3).await;
    site.prune(cutoff).await.unwrap();
    let after = site.trust().await;
    (site, before, after)
}

#[test]
fn any_single_change_to_an_export_is_caught() {
    let exports = runtime().block_on(async {
        let ((whole, trust), (pruned, _, later)) = (sample().await, pruned().await);
        [(whole.chain().await, trust), (pruned.chain().await, later)]
    });
    for (export, trust) in &exports {
        assert!(check(export.as_bytes(), trust).is_intact());
        let saved_on_windows = format!("\u{feff}{}\r\n", export.replace('\n', "\r\n"));
        assert!(check(saved_on_windows.as_bytes(), trust).is_intact());

        let content = export.len() - 1;
        for_all(1500, (0..content, 0..4u8, 0x21..=0xffu8), |(at, how, byte)| {
            let mut spoiled = export.clone().into_bytes();
            match how {
                0 => spoiled[at] = if spoiled[at] == byte { 0 } else { byte },
                1 => spoiled.insert(at, byte),
                2 => drop(spoiled.remove(at)),
                _ => spoiled.truncate(at),
            }
            assert!(!check(&spoiled, trust).is_intact());
        });
        let lines: Vec<&str> = export.lines().collect();
        for_all(300, (Just(lines.clone()).prop_shuffle(), 1..=lines.len()), |(shuffled, kept)| {
            assert_eq!(check(shuffled[..kept].join("\n").as_bytes(), trust).is_intact(), shuffled[..kept] == lines);
        });
    }
}

#[test]
fn noise_is_never_intact() {
    for_all(500, r#"(\{"seq":-?[0-9]{0,20},"hash":"[0-9a-f]{63,65}",)?\PC{0,60}"#, |line| {
        assert!(!check(line.as_bytes(), &Trust::default()).is_intact());
        assert!(Checkpoint::find_all(&line).is_err());
    });
}

#[tokio::test]
async fn a_pruned_ledger_verifies_and_is_still_guarded() {
    let (site, before, later) = pruned().await;
    assert_eq!(site.names().await, ["created", "start", "tool_0", "tool_1", "tool_2", "stop", "pruned"]);
    let report = site.verify_with(later.clone()).await;
    assert_eq!((report.status, report.pruned_to), (Finding::Intact, Some(ROWS)));
    assert!(site.verify_with(before.clone()).await.is_intact());

    for seq in ROWS + 1..ROWS + 9 {
        let edit = format!("UPDATE chain SET body = body || ' ' WHERE seq = {seq}");
        assert_eq!(after(&site, &edit).await, (Finding::Altered, Some(seq)));
        assert_eq!(after(&site, &format!("DELETE FROM chain WHERE seq BETWEEN 2 AND {seq}")).await.0, Finding::Altered);
    }

    site.prune(Timestamp::now()).await.unwrap();
    assert_eq!(site.names().await, ["created", "pruned"]);
    assert!(site.verify().await.is_intact());
    assert_eq!(site.verify_with(before).await.status, Finding::Unanchored);
}

/// SQL that appends an event, chained as it should be.
async fn appended(site: &Site, event: &str, detail: &Checkpoint) -> String {
    let last: serde_json::Value = serde_json::from_str(site.chain().await.lines().last().unwrap()).unwrap();
    let (seq, previous) = (last["seq"].as_i64().unwrap() + 1, last["hash"].as_str().unwrap());
    let body = format!(r#"{{"time":{},"kind":"event","event":"{event}","detail":{detail}}}"#, last["time"]);
    let hash = HashAlgorithm::Sha256.hex(&[format!("{previous}\n{seq}\n{body}").as_bytes()]);
    format!("INSERT INTO chain VALUES ({seq}, '{body}', '{hash}');")
}

#[tokio::test]
async fn a_checkpoint_does_not_pass_for_a_record_of_pruning() {
    let (site, trust) = sample().await;
    site.sql(
        &(appended(&site, "pruned", &trust.checkpoints[0]).await + "DELETE FROM chain WHERE seq BETWEEN 2 AND 11"),
    )
    .await;
    for report in [site.verify().await, site.verify_with(trust).await] {
        assert_eq!((report.status, report.row), (Finding::Altered, Some(2)));
    }
    assert!(site.ledger().await.checkpoint().await.is_err());
}

#[tokio::test]
async fn row_1_is_still_guarded_after_pruning() {
    let (site, ..) = pruned().await;
    let first = site.chain().await.lines().next().unwrap().to_owned();
    let body = format!("{{{}", &first[first.find("\"time\"").unwrap()..]).replacen("\":\"2", "\":\"1", 1);
    let hash = HashAlgorithm::Sha256.hex(&[format!("{}\n1\n{body}", "0".repeat(64)).as_bytes()]);
    let edit = format!("UPDATE chain SET body = '{body}', hash = '{hash}' WHERE seq = 1");
    assert_eq!(after(&site, &edit).await.0, Finding::Altered);
}

#[tokio::test]
async fn pruning_does_not_wash_out_an_edit() {
    let (site, _) = sample().await;
    site.sql("UPDATE chain SET body = replace(body, 'tool_1', 'tool_x')").await;
    assert!(site.prune(Timestamp::now()).await.unwrap_err().to_string().contains("row 5"));
    assert_eq!(site.verify().await.row, Some(5));
}

#[tokio::test]
async fn a_ledger_keeps_the_hash_that_it_was_made_with() {
    let site = Site::new();
    site.start_with(LedgerConfig { hash: HashAlgorithm::Streebog256, ..LedgerConfig::default() }).close().await;
    site.fill(2).await;
    assert_eq!(site.verify().await.to_string(), "intact: 9 rows, hashed with streebog256");
    assert_eq!(after(&site, "UPDATE chain SET body = replace(body, 'streebog256', 'sha256')").await.1, Some(1));
}
