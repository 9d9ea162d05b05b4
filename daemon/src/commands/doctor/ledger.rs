//! Whether the ledger is intact, and has room to grow.

use std::path::Path;

use hearthgate_ledger::{Depth, Trust, verify_folder};

use super::Check;
use crate::config::Settings;

const MIB: u64 = 1 << 20;
const LOW_SPACE: u64 = 200 * MIB;
const NO_SPACE: u64 = 5 * MIB;
/// A larger ledger takes too long to verify in passing.
const LARGEST_VERIFIED: u64 = 512 * MIB;

pub async fn check(settings: &Settings) -> Vec<Check> {
    let state_dir = &settings.places.state_dir;
    let size = state_dir.join("ledger.db").metadata().map_or(0, |file| file.len());
    vec![chain(state_dir, size).await, space(state_dir)]
}

async fn chain(state_dir: &Path, size: u64) -> Check {
    if size > LARGEST_VERIFIED {
        let detail = format!("at {} MiB it is too large to verify here", size / MIB);
        return Check::warn("ledger.chain", detail, "`hearthgate ledger verify`; `retention` under [ledger] prunes it");
    }
    match verify_folder(state_dir, Trust::default(), Depth::Usual, |_, _| ()).await {
        Ok(report) if report.is_intact() => Check::ok("ledger.chain", format!("its {} rows are intact", report.rows)),
        Ok(report) => Check::fail(
            "ledger.chain",
            format!("the ledger is {report}"),
            "keep a copy of the state folder, and see `hearthgate ledger verify`",
        ),
        Err(error) => Check::fail(
            "ledger.chain",
            format!("it cannot be verified: {error}"),
            format!("run this as the owner of {}, or pass --state-dir", state_dir.display()),
        ),
    }
}

fn space(state_dir: &Path) -> Check {
    let fix = "free some space there; `hearthgate call disk_usage` shows how full it is";
    let Some(disk) = state_dir.ancestors().find_map(|folder| nix::sys::statvfs::statvfs(folder).ok()) else {
        return Check::warn("ledger.space", format!("cannot measure {}", state_dir.display()), fix);
    };
    let free = disk.blocks_available().saturating_mul(disk.fragment_size());
    let detail = format!("{} has {} MiB free", state_dir.display(), free / MIB);
    match free {
        _ if disk.files() > 0 && disk.files_available() == 0 => {
            Check::fail("ledger.space", format!("{} has no inodes left", state_dir.display()), fix)
        }
        ..NO_SPACE => Check::fail("ledger.space", format!("{detail}; when it is full, only host tools run"), fix),
        NO_SPACE..LOW_SPACE => Check::warn("ledger.space", detail, fix),
        _ => Check::ok("ledger.space", detail),
    }
}
