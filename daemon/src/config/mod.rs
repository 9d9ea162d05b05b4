//! The config file as the owner writes it. [`Settings`] is what an instance makes of it.

mod credentials;
mod file;
mod globs;
pub mod http;
pub mod places;
pub mod regime;
mod settings;
pub mod upstream;
mod users;
mod wrap;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use hearthgate_host::HostConfig;
use hearthgate_ledger::LedgerConfig;
use hearthgate_policy::{Names, PolicyConfig, RuleConfig};
use hearthgate_ziti::ZitiConfig;
use serde::{Deserialize, Serialize};

pub use settings::{Mode, Settings, Sources};
pub use wrap::Wrap;

/// Bad usage or a bad config: the command exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub socket: Option<PathBuf>,
    pub log_level: Option<LogLevel>,
    pub host: HostConfig,
    pub upstreams: BTreeMap<String, upstream::UpstreamConfig>,
    pub agents: BTreeMap<String, AgentConfig>,
    pub rules: Vec<RuleConfig>,
    pub policy: PolicyConfig,
    pub approvals: ApprovalsConfig,
    pub limits: LimitsConfig,
    pub ledger: LedgerConfig,
    pub http: Option<http::HttpConfig>,
    pub ziti: Option<ZitiConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    /// The local users who are this agent, by name or uid. Absent: the user who has the agent's name, if one does.
    #[serde(alias = "users", alias = "uid", deserialize_with = "file::names_or_numbers")]
    pub user: Option<Names>,
    /// Absent: as if the agent had no entry.
    pub tools: Option<Names>,
    pub read_only: bool,
    /// The person at this agent's client may approve its held calls there.
    pub approve_in_client: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalsConfig {
    /// How long a held call's reply waits for the owner. Clients give up after 60 s.
    pub wait: Seconds,
    /// How long a hold lasts unanswered, and an approval unused.
    pub expire: Seconds,
    /// Told, by a plain-text POST, that a call waits.
    pub webhook: Option<http::WebhookConfig>,
}

impl Default for ApprovalsConfig {
    fn default() -> Self {
        Self { wait: Seconds::of(40), expire: Seconds::of(600), webhook: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LimitsConfig {
    pub sessions: usize,
    pub sessions_per_agent: usize,
    /// Blocked calls in a minute that open an agent's breaker; 0 for no breaker.
    pub blocked_per_minute: usize,
    pub cool_down: Seconds,
    pub rate: Vec<RateConfig>,
}

impl Default for LimitsConfig {
    fn default() -> Self {
        Self {
            sessions: 1024,
            sessions_per_agent: 256,
            blocked_per_minute: 20,
            cool_down: Seconds::of(300),
            rate: vec![],
        }
    }
}

/// Each matching agent may make `calls` calls of the matching tools in any span of `per`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RateConfig {
    pub agent: Option<Names>,
    pub tool: Option<Names>,
    pub calls: std::num::NonZeroU32,
    #[serde(default = "Seconds::minute")]
    pub per: Seconds,
}

/// A span of time, written as a number of seconds or as text such as `"5m"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "String")]
pub struct Seconds(pub Duration);

impl Seconds {
    const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);

    pub const fn of(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    fn minute() -> Self {
        Self::of(60)
    }
}

impl TryFrom<serde_json::Value> for Seconds {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase());
        let span = match text.parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => text.parse::<jiff::SignedDuration>().ok().and_then(|span| span.try_into().ok()),
        };
        span.filter(|span| !span.is_zero() && *span <= Self::LONGEST).map(Self).ok_or_else(|| {
            format!("{value} is not a span of time above zero and up to 720h; write seconds (30) or text (\"5m\")")
        })
    }
}

impl From<Seconds> for String {
    fn from(span: Seconds) -> Self {
        span.0.as_secs_f64().to_string()
    }
}
