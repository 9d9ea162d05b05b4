//! The egress role: one for each HTTP upstream, and one for the webhook.

use serde::{Deserialize, Serialize};

use super::{Brief, Orders, Prepared};
use crate::config::Settings;

/// The instance that posts to the webhook. No upstream can have this name.
pub const WEBHOOK: &str = "@webhook";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// With a socket, on which the egress speaks the upstream's MCP as lines. Answered when that ends, with why.
    Bridge,
    /// Posts this to the webhook.
    Notify { title: String, text: String },
}

impl crate::channel::Request for Request {
    type Reply = String;
}

pub fn briefs(_: &Settings) -> anyhow::Result<Vec<(String, Brief)>> {
    Ok(Vec::new())
}

pub fn prepare(_: Orders) -> anyhow::Result<Prepared> {
    anyhow::bail!("this build cannot reach HTTP upstreams")
}
