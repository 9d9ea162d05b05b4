//! Importing ziti-mcp-server's `config.json`, which is left as it is.

use std::collections::BTreeMap;
use std::path::Path;

use hearthgate_https::Certificates;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::files::{file_failure, parse_quietly, read_text};
use crate::profile::{Idp, Mode, Profile, Profiles, check_name};
use crate::protocol::{Cause, Failure};
use crate::signin::vault::{Credential, Secrets, Tokens};

type Fields = BTreeMap<String, Value>;

#[derive(Deserialize)]
struct Config {
    version: Option<u32>,
    active_profile: Option<String>,
    profiles: Option<BTreeMap<String, Fields>>,
}

impl Profiles {
    /// One row for each profile in the file: `imported`, or the reason why not. No saved profile is replaced.
    pub async fn import(&self, path: &Path) -> Result<Vec<Value>, Failure> {
        let text = read_text(path)?;
        let config: Config = parse_quietly(&text).map_err(|error| file_failure(path, error))?;
        let profiles = match (config.version, config.profiles) {
            (Some(3..), _) => return Err(file_failure(path, "only versions up to 2 can be imported")),
            (None, None) => {
                [("default".into(), parse_quietly(&text).map_err(|error| file_failure(path, error))?)].into()
            }
            (_, profiles) => profiles.unwrap_or_default(),
        };
        let existing = self.names()?;
        let mut rows = Vec::new();
        for (name, fields) in &profiles {
            let converted = check_name(name).and_then(|()| convert(fields));
            rows.push(match converted {
                _ if existing.contains(name) => {
                    json!({ "network": name, "imported": false, "reason": "a profile of that name exists" })
                }
                Err(failure) => json!({ "network": name, "imported": false, "reason": failure.message }),
                Ok((profile, secrets)) => {
                    self.save(name, &profile, &secrets).await?;
                    if existing.is_empty() && config.active_profile.as_ref().is_none_or(|active| active == name) {
                        self.make_default(name)?;
                    }
                    json!({ "network": name, "imported": true, "controller": profile.controller, "mode": profile.mode })
                }
            });
        }
        Ok(rows)
    }
}

fn convert(fields: &Fields) -> Result<(Profile, Secrets), Failure> {
    let text = |name| fields.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
    let need = |name| text(name).ok_or_else(|| Cause::Profile.because(format!("it has no {name}")));
    let pem = |text: &str| text.trim().trim_start_matches("pem:").to_owned();
    let controller = need("ziti_controller_host")?.parse().map_err(|error: String| Cause::Profile.because(error))?;
    let mut profile = Profile { controller, mode: Mode::Updb, ca: text("controller_ca").map(pem), idp: None };
    let mut provider = None;
    let credential = if let Some(cert) = text("identity_cert") {
        // The identity's own CA came with its enrollment; the other was fetched unverified.
        (profile.mode, profile.ca) = (Mode::Identity, text("identity_ca").map(pem).or(profile.ca));
        Credential::Certificate { cert: pem(cert), key: pem(need("identity_key")?) }
    } else if let Some(username) = text("updb_username") {
        Credential::Password { username: username.into(), password: need("updb_password")?.into() }
    } else {
        let access = text("token").ok_or_else(|| Cause::Profile.because("it is logged out"))?.into();
        let expires = text("token_expires_at").and_then(|millis| millis.parse::<i64>().ok());
        let refresh = text("refresh_token").map(Into::into);
        provider = Some(Tokens { access, refresh, renew_at: expires.map(|millis| millis / 1000 - 30) });
        // The file keeps no client secret, so either kind of token lives on as a device sign-in.
        profile.mode = Mode::DeviceAuth;
        profile.idp = Some(Idp::new(need("domain")?, text("idp_client_id").unwrap_or_default(), None, None)?);
        Credential::ProviderTokens
    };
    let ca = profile.ca.as_deref().map(Certificates::from_pem).transpose();
    profile.ca = ca.map_err(|problem| Cause::Profile.because(format!("its CA: {problem}")))?.map(|ca| ca.to_string());
    let mut secrets = Secrets::new(&profile, credential);
    secrets.provider = provider;
    Ok((profile, secrets))
}
