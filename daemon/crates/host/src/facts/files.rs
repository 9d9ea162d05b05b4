//! What the configured files say.

use jiff::Timestamp;
use serde_json::Value;

use super::{Entry, Flag};

records! {
    pub struct Marker {
        pub path: String,
        pub exists: bool,
        pub age_hours: Option<f64>,
        /// For a folder, when its newest entry was written.
        pub modified: Option<Timestamp>,
        pub bytes: Option<u64>,
        pub folder: Flag,
        pub unreadable: Flag,
        pub error: Option<String>,
        /// The newest backups in it, or beside it.
        pub backups: Vec<Entry>,
    }

    pub struct Certificates {
        /// Soonest to expire first.
        pub certificates: Vec<Certificate>,
        pub gaps: Vec<String>,
    }

    pub struct Certificate {
        pub path: String,
        pub subject: String,
        pub names: Vec<String>,
        pub issuer: String,
        pub not_before: Timestamp,
        pub not_after: Timestamp,
        /// It follows another in its file.
        pub in_chain: Flag,
    }

    pub struct ConfigFiles {
        pub files: Vec<ConfigFile>,
        pub gaps: Vec<String>,
    }

    pub struct Deployment {
        /// With the values of secret settings masked.
        pub manifest: Value,
        pub changed_keys: Vec<String>,
    }

    pub struct Advisories {
        /// The watched packages, or only the affected ones when every package is checked.
        pub inventory: Vec<Package>,
        pub matches: Vec<Affected>,
        pub packages_checked: u64,
        pub advisories_read: u64,
        /// `dpkg` or `rpm`.
        pub package_manager: String,
        pub not_installed: Vec<String>,
        pub gaps: Vec<String>,
    }

    pub struct Package {
        pub name: String,
        pub version: String,
    }

    pub struct Affected {
        pub package: String,
        pub version: String,
        pub id: String,
        pub summary: Option<String>,
        pub severity: Option<String>,
        pub fixed_in: Option<String>,
    }
}

#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct ConfigFile {
    pub path: String,
    pub expected_sha256: Option<String>,
    /// `ok` (it could be read), `missing` or `unreadable`.
    pub status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modified: Option<Timestamp>,
}
