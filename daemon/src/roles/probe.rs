//! The probe role: the disk walk and other processes' open files, by name and size only.

use std::sync::Arc;

use hearthgate_host::{Probe, ProbeFacts, ProbeQuery};
use hearthgate_sandbox::syscalls::Call;

use super::{Brief, Briefs, Orders, Prepared};
use crate::config::Settings;

pub const SYSCALLS: &[Call] = &[];

impl crate::channel::Request for ProbeQuery {
    type Reply = ProbeFacts;
}

pub fn briefs(settings: &Settings) -> Briefs {
    Brief::new(&settings.config.host)?.alone()
}

pub fn prepare(orders: Orders) -> anyhow::Result<Prepared> {
    let probe = Arc::new(Probe::new(&orders.config()?));
    Ok(Prepared::new(None, async move |context| {
        let answer = move |query| {
            let probe = probe.clone();
            async move { Ok(probe.answer(query).await) }
        };
        context.serve(answer).await;
        Ok(())
    }))
}
