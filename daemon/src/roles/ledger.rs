//! The ledger role: appends, queries and signs, in its state folder.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hearthgate_ledger::{LedgerConfig, Request, Response, Service};
use hearthgate_sandbox::landlock::Grants;
use hearthgate_sandbox::privileges::Account;
use hearthgate_sandbox::syscalls::Call;
use nix::sys::statvfs::{FsFlags, statvfs};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

use super::touches::Touches;
use super::{Brief, Briefs, Ending, Handout, Orders, Prepared};
use crate::channel;
use crate::config::Settings;

/// To close its folder to others. Landlock does not govern modes, but this role can open no file but its own.
pub const SYSCALLS: &[Call] = &[Call::Any(nix::libc::SYS_fchmod)];

#[derive(Serialize, Deserialize)]
struct Setup {
    state_dir: PathBuf,
    spool_dir: PathBuf,
    config: LedgerConfig,
    /// Only a daemon has tokens, whose revocation core must hear of.
    has_tokens: bool,
}

pub fn briefs(settings: &Settings) -> Briefs {
    let state_dir = settings.places.state_dir.clone();
    // Root, on another user's state folder, writes as that user, who must be able to open it afterwards.
    let other_owner = state_dir.metadata().ok().filter(|folder| settings.owner == 0 && folder.uid() != 0);
    let spool =
        other_owner.as_ref().filter(|_| !settings.places.system).map(|folder| format!("spool-{}", folder.uid()));
    let spool_dir = settings.places.runtime_dir.join(spool.as_deref().unwrap_or("spool"));
    let has_tokens = settings.mode.is_daemon();
    Brief {
        account: other_owner.map(|folder| Account { uid: folder.uid(), gid: folder.gid(), groups: Vec::new() }),
        folders: vec![state_dir.clone(), spool_dir.clone()],
        handouts: settings.mirror.iter().cloned().map(Handout::Append).collect(),
        ..Brief::new(&Setup { state_dir, spool_dir, config: settings.config.ledger.clone(), has_tokens })?
    }
    .alone()
}

pub fn prepare(mut orders: Orders) -> anyhow::Result<Prepared> {
    let Setup { state_dir, spool_dir, config, has_tokens } = orders.config()?;
    let mirror = orders.handouts.pop().map(std::fs::File::from);
    let grants = Grants { write: vec![state_dir.clone(), spool_dir.clone()], ..Grants::default() };
    let awaits_disk = !state_dir.exists() && !has_room(&state_dir);
    let touches = has_tokens.then(|| Touches::of(&state_dir).ok()).flatten();
    Ok(Prepared::new(Some(grants), async move |mut context| {
        let service = Service::start(&state_dir, &spool_dir, config, mirror);
        let touches = touches.map(Touches::follow);
        let serving = async {
            loop {
                let (mut client, touches) = (service.client(), touches.clone().map(|it| Arc::new(Mutex::new(it))));
                let answer = move |request| match request {
                    Request::AwaitTouch => next_touch(touches.clone()).left_future(),
                    request => client.submit(request).right_future(),
                };
                match context.next_link().await {
                    Ok(link) => drop(tokio::spawn(channel::serve(link, answer))),
                    Err(ending) => break ending,
                }
            }
        };
        tokio::select! {
            ending = serving => {
                if ending == Ending::Stopped {
                    service.close().await;
                }
            }
            // Landlock can grant only a folder that exists, so it takes a new process to use the disk.
            () = room_for(&state_dir), if awaits_disk => {
                tracing::warn!("the disk can be written again; restarting to make the ledger");
                service.close().await;
            }
        }
        Ok(())
    }))
}

/// Returns at once if there was one since this link last asked.
async fn next_touch(touches: Option<Arc<Mutex<watch::Receiver<()>>>>) -> Result<Response, String> {
    const DEAF: &str = "the state folder cannot be watched";
    let touched = touches.ok_or(DEAF)?.lock().await.changed().await;
    touched.map(|()| Response::Touched).map_err(|_| DEAF.into())
}

/// Whether the file system that would hold `path` could take a new ledger.
fn has_room(path: &Path) -> bool {
    const ENOUGH: u128 = 1 << 20;
    path.ancestors().find_map(|folder| statvfs(folder).ok()).is_some_and(|disk| {
        let has_inodes = disk.files() == 0 || disk.files_available() > 0;
        let free = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
        !disk.flags().contains(FsFlags::ST_RDONLY) && has_inodes && free >= ENOUGH
    })
}

async fn room_for(path: &Path) {
    while !has_room(path) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
