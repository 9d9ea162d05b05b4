//! The core role: runs the [gateway](crate::gateway) on the connections that the supervisor gives it.

use std::fs::File;

use anyhow::Context as _;
use hearthgate_ledger::EventKind;
use hearthgate_sandbox::landlock::Grants;
use serde_json::json;

use super::{Brief, Briefs, Context, Ending, Handout, Orders, Prepared};
use crate::channel::Incoming;
use crate::config::Settings;
use crate::control::pauses::Pauses;
use crate::gateway::{Gateway, accept, http};
use crate::ipc::supervision::Order;

pub fn briefs(settings: &Settings) -> Briefs {
    let audit_log = settings.config.host.audit_log.iter().filter(|_| settings.mode != crate::config::Mode::Wrap);
    // The webhook's address is its credential, and core needs only to know that there is one.
    let mut told = settings.clone();
    told.config.approvals.webhook.iter_mut().for_each(|webhook| webhook.0.clear());
    // As they are now: the owner may have paused an agent since the config was read.
    let pauses = Pauses::load(&settings.places);
    Brief { handouts: audit_log.cloned().map(Handout::Append).collect(), ..Brief::new(&(told, pauses))? }.alone()
}

pub fn prepare(mut orders: Orders) -> anyhow::Result<Prepared> {
    let ((settings, pauses), audit_log) = (orders.config()?, orders.handouts.pop().map(File::from));
    Ok(Prepared::new(Some(Grants::default()), async move |context| {
        obey(Gateway::start(settings, pauses, audit_log)?, context).await
    }))
}

async fn obey(gateway: &'static Gateway, mut context: Context) -> anyhow::Result<()> {
    loop {
        let Incoming { request, mut fds, responder } = match context.next().await {
            Ok(incoming) => incoming,
            Err(Ending::Orphaned) => return Ok(()),
            Err(Ending::Stopped) => break,
        };
        let fd = fds.pop().context("a descriptor is missing");
        let done = match request {
            Order::Listen => fd.and_then(|listener| accept::clients(gateway, listener)),
            Order::Control => fd.and_then(|listener| accept::owners(gateway, listener)),
            Order::Client { agent } => fd.and_then(|socket| accept::private_client(gateway, socket, agent)),
            Order::Link => fd.map(|link| drop(tokio::spawn(http::serve(gateway, link)))),
            Order::Rebrief { config } => serde_json::from_str(&config)
                .map_err(Into::into)
                .and_then(|(settings, _): (_, Pauses)| gateway.reconfigure(settings, fd.ok().map(File::from))),
            Order::Restarted { role, reason } => {
                gateway.ledger.note(EventKind::Restart, json!({"role": role.to_string(), "reason": reason}));
                Ok(())
            }
            Order::Ping | Order::Stop => Ok(()),
        };
        responder.reply(done.map_err(|error| format!("{error:#}")));
    }
    gateway.stop().await;
    Ok(())
}
