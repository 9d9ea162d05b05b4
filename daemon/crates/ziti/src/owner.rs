//! What the owner's commands do. They run in the owner's own process, and no request to an egress leads here.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::time::Duration;

use serde_json::{Value, json};

use crate::catalog::filter::quote;
use crate::catalog::resolve;
use crate::files::{file_failure, write_private, write_versioned};
use crate::profile::{Profile, Profiles, check_name};
use crate::protocol::{Cause, Failure, Reply};
use crate::signin::Connection;
use crate::signin::oauth::DevicePrompt;
use crate::signin::vault::{Credential, Secrets, Session, Vault};

/// A profile that is being set up. Nothing is written before [`NewProfile::save`].
pub struct NewProfile(Connection);

impl NewProfile {
    pub fn new(name: &str, profile: Profile, credential: Credential) -> Result<Self, Failure> {
        check_name(name).map(|()| Self(Connection::in_memory(name, profile, credential)))
    }

    pub async fn start_device(&self) -> Result<DevicePrompt, Failure> {
        self.0.start_device().await
    }

    /// Waits for a device sign-in if one was started. After `TotpRequired`, call it again with a code.
    pub async fn sign_in(&self, code: Option<&str>) -> Reply {
        self.0.finish_device(Duration::from_secs(3600)).await?;
        self.0.sign_in(code).await?;
        self.0.whoami().await
    }

    /// Saves it as the default, and ends the session of the profile that it replaces.
    pub async fn save(self, profiles: &Profiles) -> Result<(), Failure> {
        let Connection { name, profile, .. } = &self.0;
        if let Ok(old) = profiles.open(name) {
            // Best effort: the old controller may be why the profile is being replaced.
            let _ = old.0.sign_out(false).await;
        }
        profiles.save(name, profile, &self.0.secrets().await?).await?;
        profiles.make_default(name)
    }
}

impl Profiles {
    pub fn open(&self, name: &str) -> Result<SavedProfile, Failure> {
        Ok(SavedProfile(Connection::saved(name, self.read(name)?, Vault::in_folder(&self.folder(name)))))
    }

    /// Ends the session and removes the credential. The address and the pinned CA stay, for the next `init`.
    pub async fn log_out(&self, name: &str) -> Reply {
        check_name(name)?;
        // A damaged profile is no reason to keep its credential.
        let ended = async { self.open(name)?.0.sign_out(true).await }.await;
        let vault = Vault::in_folder(&self.folder(name));
        let _lock = vault.lock().await?;
        let had_secrets = vault.stamp()?.is_some();
        vault.remove()?;
        Ok(match ended {
            Err(failure) if had_secrets => json!({ "network": name, "signedIn": false, "warning": failure.message }),
            ended => ended.unwrap_or_else(|_| json!({ "network": name, "signedIn": false })),
        })
    }

    pub(crate) async fn save(&self, name: &str, profile: &Profile, secrets: &Secrets) -> Result<(), Failure> {
        let folder = self.folder(name);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).map_err(|error| file_failure(&folder, error))?;
        let vault = Vault::in_folder(&folder);
        let _lock = vault.lock().await?;
        vault.save(secrets)?;
        write_versioned(&self.file(name), profile)
    }

    pub(crate) fn make_default(&self, name: &str) -> Result<(), Failure> {
        write_private(&self.default_marker(), name)
    }
}

pub struct SavedProfile(Connection);

impl SavedProfile {
    /// Signs in anew, with a TOTP code.
    pub async fn sign_in(&self, code: &str) -> Result<(), Failure> {
        self.0.sign_in(Some(code)).await
    }

    /// Who is signed in, and until when. It holds no secret.
    pub async fn session(&self) -> Reply {
        let mut reply = self.0.whoami().await?;
        let oidc = matches!(self.0.secrets().await?.session, Some(Session::Oidc(_)));
        reply["session"] = if oidc { "oidc" } else { "legacy" }.into();
        reply["expiresAt"] = self.reveal("getCurrentApiSession", &Value::Null).await?["expiresAt"].take();
        Ok(reply)
    }

    /// A read-only tool's reply, with its secrets.
    pub async fn reveal(&self, tool: &str, args: &Value) -> Reply {
        let operation = resolve(tool, args).map_err(|bad| Cause::BadArguments.because(bad.message))?;
        if !operation.info.read_only {
            return Err(
                Cause::BadArguments.because("only a read-only tool can be revealed; changes go through the ledger")
            );
        }
        if operation.network().is_some_and(|network| network != self.0.name) {
            return Err(Cause::BadArguments.because("choose the network with --profile"));
        }
        self.0.call(&operation).await
    }

    /// The JWT of the unexpired enrollment of an identity or a router that lasts longest.
    pub async fn enrollment_jwt(&self, id_or_name: &str, is_router: bool) -> Result<String, Failure> {
        let found =
            self.reveal(if is_router { "getRouter" } else { "listIdentity" }, &json!({ "id": id_or_name })).await?;
        let id = quote(found["id"].as_str().unwrap_or_default());
        let filter =
            if is_router { format!("edgeRouter={id} or transitRouter={id}") } else { format!("identity={id}") };
        let enrollments = self.reveal("listEnrollments", &json!({ "filter": filter })).await?;
        let usable = enrollments["items"].as_array().into_iter().flatten().filter_map(|enrollment| {
            let expires: jiff::Timestamp = enrollment["expiresAt"].as_str()?.parse().ok()?;
            Some((expires, enrollment["jwt"].as_str()?.to_owned()))
        });
        match usable.max() {
            Some((expires, jwt)) if expires > jiff::Timestamp::now() => Ok(jwt),
            Some((expires, _)) => {
                Err(Cause::NotFound
                    .because(format!("its enrollment expired at {expires}; refreshEnrollment renews it")))
            }
            None => Err(Cause::NotFound
                .because(format!("{} has no open enrollment: it has enrolled, or was given none", found["name"]))),
        }
    }
}
