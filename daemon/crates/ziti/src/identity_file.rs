//! A Ziti identity file, as enrollment writes it.

use std::fs::File;
use std::path::Path;

use hearthgate_https::Certificates;
use serde::Deserialize;

use crate::address::Address;
use crate::files::{parse_quietly, read_text};

/// `cert`, `key` and `ca` are PEM.
#[derive(Clone)]
pub struct IdentityFile {
    pub controller: Address,
    pub cert: String,
    pub key: String,
    pub ca: String,
}

#[derive(Deserialize)]
struct Stored {
    #[serde(rename = "ztAPI")]
    api: Option<String>,
    #[serde(rename = "ztAPIs")]
    apis: Option<Vec<String>>,
    id: StoredId,
}

#[derive(Deserialize)]
struct StoredId {
    cert: String,
    key: String,
    ca: String,
}

impl IdentityFile {
    /// An identity that stands whole in `text`. It may come from the model, so it can name no file.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::parse_with(text, |field, _| Err(format!("the identity's id.{field} must be PEM text")))
    }

    /// The owner's file, whose parts may be further files.
    pub fn read(path: &Path) -> Result<Self, String> {
        let text = read_text(path).map_err(|failure| failure.message)?;
        let beside = |field: &str, reference: &str| {
            let file = reference.strip_prefix("file://").or(reference.strip_prefix("file:")).unwrap_or(reference);
            // The error leaves the reference out, which may be a key in another form.
            let opened = File::open(path.with_file_name("").join(file)).map_err(|error| error.kind().to_string());
            opened
                .and_then(hearthgate_https::read_text)
                .map_err(|problem| format!("id.{field} is neither PEM text nor a readable file ({problem})"))
        };
        Self::parse_with(&text, beside).map_err(|error| format!("{}: {error}", path.display()))
    }

    fn parse_with(text: &str, follow: impl Fn(&str, &str) -> Result<String, String>) -> Result<Self, String> {
        if text.trim_start().starts_with("eyJ") {
            return Err("this is an enrollment JWT, not an identity; enroll it first with `ziti edge enroll`".into());
        }
        let stored: Stored = parse_quietly(text).map_err(|error| format!("not a Ziti identity: {error}"))?;
        let api = stored.api.into_iter().chain(stored.apis.into_iter().flatten()).find(|api| !api.trim().is_empty());
        let pem = |field, value: &str| match value.trim() {
            value if value.contains("-----BEGIN") => Ok(value.trim_start_matches("pem:").to_owned()),
            reference => follow(field, reference),
        };
        Ok(Self {
            controller: api.ok_or("the identity has no ztAPI")?.parse().map_err(|error| format!("ztAPI: {error}"))?,
            cert: pem("cert", &stored.id.cert)?,
            key: pem("key", &stored.id.key)?,
            // The CA is saved where no secret may be, and one file may hold all three.
            ca: Certificates::from_pem(&pem("ca", &stored.id.ca)?).map_err(|it| format!("id.ca: {it}"))?.to_string(),
        })
    }
}
