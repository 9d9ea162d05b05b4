//! The verifier on a `ledger.db` whose bytes were changed. If it says "intact", every reader must see what it saw before.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use hearthgate_ledger::{Depth, Filter, Format, Ledger, LedgerConfig, Result, Trust, verify_folder};

use crate::support::RUNTIME;

struct Site {
    state: PathBuf,
    database: Vec<u8>,
    /// Where its bytes are not zero, which is where a change is likely to matter.
    used: Vec<usize>,
    trust: Trust,
    readings: Vec<u8>,
}

async fn readings(state: &Path) -> Result<Vec<u8>> {
    let (mut ledger, mut out) = (Ledger::open(state).await?, Vec::new());
    let read = async {
        ledger.export_chain(&mut out).await?;
        ledger.export(&Filter { events: true, ..Filter::default() }, Format::Jsonl, &mut out).await?;
        out.extend(format!("{:?}", ledger.tokens().await?).bytes());
        Ok(out)
    };
    let out = read.await;
    ledger.close().await;
    out
}

static SITE: LazyLock<Site> = LazyLock::new(|| {
    let state = std::env::temp_dir().join(format!("hearthgate-fuzz-{}", std::process::id()));
    let (trust, readings) = RUNTIME.block_on(async {
        let mut ledger = Ledger::open_to_write(&state, &LedgerConfig::default()).await.unwrap();
        for agent in ["laptop", "phone", "tablet"] {
            ledger.create_token(agent, None).await.unwrap();
        }
        ledger.revoke_tokens("phone").await.unwrap();
        let trust = Trust { checkpoints: vec![ledger.checkpoint().await.unwrap()], public_key: None };
        ledger.close().await;
        (trust, readings(&state).await.unwrap())
    });
    let database = fs::read(state.join("ledger.db")).unwrap();
    let used = (0..database.len()).filter(|&at| at < 100 || database[at] != 0).collect();
    Site { state, database, used, trust, readings }
});

/// Each four bytes of the input are a place, a distance from it and the byte to put there.
pub fn run(data: &[u8]) {
    let Site { state, used, trust, .. } = &*SITE;
    let mut database = SITE.database.clone();
    for &[high, low, distance, byte] in data.as_chunks().0 {
        let at = used[usize::from(u16::from_be_bytes([high, low])) % used.len()] + usize::from(distance % 4);
        database[at % SITE.database.len()] = byte;
    }
    for leftover in ["ledger.db-wal", "ledger.db-shm"] {
        let _ = fs::remove_file(state.join(leftover));
    }
    fs::write(state.join("ledger.db"), &database).unwrap();
    RUNTIME.block_on(async {
        let report = verify_folder(state, trust.clone(), Depth::Usual, |_, _| {}).await;
        let readings = readings(state).await;
        if report.as_ref().is_ok_and(|report| report.is_intact()) {
            assert_eq!(String::from_utf8_lossy(&readings.unwrap()), String::from_utf8_lossy(&SITE.readings));
        } else {
            assert!(database != SITE.database, "an untouched ledger is {report:?}");
        }
    });
}
