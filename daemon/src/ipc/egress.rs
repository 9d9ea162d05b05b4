//! What core may ask of an egress.

use serde::{Deserialize, Serialize};

/// The instance that posts to the webhook. No upstream can have this name.
pub const WEBHOOK: &str = "@webhook";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// With a socket, on which the egress speaks the upstream's MCP as lines. Answered if the upstream ends that, with
    /// why.
    Bridge,
    /// Posts this to the webhook.
    Notify { title: String, text: String },
}
