//! The probe role: the disk walk and other processes' open files, by name and size only.

use hearthgate_host::Probe;

use super::{Brief, Briefs, Orders, Prepared};
use crate::config::Settings;

pub fn briefs(settings: &Settings) -> Briefs {
    Brief::new(&settings.config.host)?.alone()
}

pub fn prepare(orders: Orders) -> anyhow::Result<Prepared> {
    let probe = Probe::new(&orders.config()?);
    Ok(Prepared::answering(None, probe, |probe, query| async move { probe.answer(query).await }))
}
