//! The `[ziti]` table.

use hearthgate_https::Fingerprint;
use serde::{Deserialize, Serialize};

use crate::address::Address;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ZitiConfig {
    pub toolset: Toolset,
    /// The network that agents start with. Default: the profile that was set up last.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// The controllers to which a password or key may go by way of the model.
    pub model_logins: Vec<ModelLogin>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Toolset {
    #[default]
    Compact,
    Full,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelLogin {
    pub controller: Address,
    /// Of the controller's CA, which is fetched and held to it.
    pub fingerprint: Fingerprint,
    /// The one identity provider that such logins may use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idp: Option<Address>,
}
