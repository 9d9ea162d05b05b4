//! Settings for HTTP, in both directions.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// The `[http]` table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpConfig {
    pub listen: SocketAddr,
}

/// `approvals.webhook`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WebhookConfig(pub String);
