//! The ledger role: appends, queries and signs, in its state folder.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use hearthgate_ledger::{LedgerConfig, Request, Response, Service};
use hearthgate_sandbox::landlock::Grants;
use hearthgate_sandbox::privileges::Account;
use hearthgate_sandbox::syscalls::Call;
use serde::{Deserialize, Serialize};

use super::{Brief, Ending, Handout, Orders, Prepared};
use crate::config::Settings;

pub const SYSCALLS: &[Call] = &[];

impl crate::channel::Request for Request {
    type Reply = Response;
}

#[derive(Serialize, Deserialize)]
struct Setup {
    state_dir: PathBuf,
    spool_dir: PathBuf,
    config: LedgerConfig,
}

pub fn briefs(settings: &Settings) -> anyhow::Result<Vec<(String, Brief)>> {
    let state_dir = settings.places.state_dir.clone();
    // Root, on another user's state folder, writes as that user, who must be able to open it afterwards.
    let other_owner = state_dir.metadata().ok().filter(|folder| settings.owner == 0 && folder.uid() != 0);
    let spool =
        other_owner.as_ref().filter(|_| !settings.places.system).map(|folder| format!("spool-{}", folder.uid()));
    let spool_dir = settings.places.runtime_dir.join(spool.as_deref().unwrap_or("spool"));
    Brief {
        account: other_owner.map(|folder| Account { uid: folder.uid(), gid: folder.gid(), groups: Vec::new() }),
        folders: vec![state_dir.clone(), spool_dir.clone()],
        handouts: settings.mirror.iter().cloned().map(Handout::Append).collect(),
        ..Brief::new(&Setup { state_dir, spool_dir, config: settings.config.ledger.clone() })?
    }
    .alone()
}

pub fn prepare(mut orders: Orders) -> anyhow::Result<Prepared> {
    let Setup { state_dir, spool_dir, config } = orders.config()?;
    let mirror = orders.handouts.pop().map(std::fs::File::from);
    let grants = Grants { write: vec![state_dir.clone(), spool_dir.clone()], ..Grants::default() };
    Ok(Prepared::new(Some(grants), async move |context| {
        let service = Arc::new(Service::start(&state_dir, &spool_dir, config, mirror));
        let submitting = service.clone();
        if context.serve(move |request| submitting.submit(request)).await == Ending::Stopped {
            service.close().await;
        }
        Ok(())
    }))
}
