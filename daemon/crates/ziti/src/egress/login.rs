//! The login and logout tools.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::{Egress, Serves};
use crate::ca::confirmed_ca;
use crate::catalog::Operation;
use crate::config::ModelLogin;
use crate::identity_file::IdentityFile;
use crate::networks::named_controller;
use crate::profile::{Idp, Mode, Profile};
use crate::protocol::{Cause, Failure, Reply};
use crate::signin::Connection;
use crate::signin::vault::Credential;

const MAX_LOGINS_PER_AGENT: usize = 32;
/// Under the time after which clients give a call up.
const DEVICE_PATIENCE: Duration = Duration::from_secs(20);
const DETAILS: [&str; 4] = ["password", "identityJson", "idpClientSecret", "idpDomain"];

impl Egress {
    pub(super) async fn sign_in_or_out(&self, agent: &str, operation: &Operation) -> Reply {
        let network = operation.network().unwrap_or_default();
        let key = (agent.to_owned(), network.to_owned());
        let mode = Mode::ALL.into_iter().find(|mode| mode.login_tool() == operation.name());
        let has_details = DETAILS.iter().any(|name| operation.text(name).is_some());
        match (&self.0, mode) {
            (Serves::ModelLogins(listed, logins), Some(mode)) if has_details || !logins.lock().contains_key(&key) => {
                if logins.lock().keys().filter(|held| held.0 == key.0 && **held != key).count() >= MAX_LOGINS_PER_AGENT
                {
                    return Err(Cause::Busy.because(format!("{MAX_LOGINS_PER_AGENT} logins are open; log out of one")));
                }
                let connection = Arc::new(from_arguments(listed, mode, operation).await?);
                let reply = sign_in(&connection, operation).await;
                if reply.as_ref().err().is_none_or(|failure| failure.cause == Cause::TotpRequired) {
                    let replaced = logins.lock().insert(key, connection);
                    if let Some(replaced) = replaced {
                        replaced.sign_out(true).await?;
                    }
                }
                reply
            }
            (serves, None) if operation.name() == "logout" => {
                let connection = self.connection(agent, network)?;
                if let Serves::ModelLogins(_, logins) = serves {
                    logins.lock().remove(&key);
                }
                connection.sign_out(true).await
            }
            _ => {
                let connection = self.connection(agent, network)?;
                check_fit(&connection, mode, operation).await?;
                sign_in(&connection, operation).await
            }
        }
    }
}

async fn sign_in(connection: &Connection, operation: &Operation) -> Reply {
    let network = &connection.name;
    match operation.name() {
        "loginDeviceAuth" => {
            let prompt = connection.start_device().await?;
            return Ok(json!({
                "network": network,
                "verificationUrl": prompt.url,
                "userCode": prompt.user_code,
                "expiresInSeconds": prompt.expires_in_seconds,
                "next": "Have the user open the address and confirm the code, then call completeLogin.",
            }));
        }
        "completeLogin" => connection.finish_device(DEVICE_PATIENCE).await?,
        _ => {}
    }
    connection.sign_in(operation.text("code")).await.map_err(|failure| connection.advise(failure, false))?;
    connection.whoami().await
}

/// A login to a known network must not seem to succeed as somebody else, or somewhere else.
async fn check_fit(connection: &Connection, mode: Option<Mode>, login: &Operation) -> Result<(), Failure> {
    let Connection { name, profile, .. } = connection;
    if mode.is_some_and(|mode| mode != profile.mode) {
        return Err(Cause::BadArguments.because(format!("{name} signs in with {}", profile.mode.login_tool())));
    }
    let differs = |arg, saved: Option<&str>| login.text(arg).is_some_and(|given| Some(given) != saved);
    let credential = connection.secrets().await?.credential;
    let username = if let Credential::Password { username, .. } = &credential { Some(username.as_str()) } else { None };
    let idp = profile.idp.as_ref();
    let issuer = login.text("idpDomain").map(|domain| Idp::new(domain, "", None, None)).transpose()?;
    if named_controller(login)?.is_some_and(|controller| controller != profile.controller)
        || issuer.is_some_and(|given| Some(&given.issuer) != idp.map(|idp| &idp.issuer))
        || differs("username", username)
        || differs("idpClientId", idp.map(|idp| idp.client_id.as_str()))
    {
        let controller = &profile.controller;
        return Err(Cause::BadArguments
            .because(format!("{name} is saved with other details, for {controller}; give only `network`")));
    }
    Ok(())
}

async fn from_arguments(listed: &ModelLogin, mode: Mode, login: &Operation) -> Result<Connection, Failure> {
    let need = |name| {
        let missing =
            || Cause::BadArguments.because(format!("{} needs `{name}` for a network that is not saved", login.name()));
        login.text(name).ok_or_else(missing)
    };
    let credential = match mode {
        Mode::Updb => Credential::Password { username: need("username")?.into(), password: need("password")?.into() },
        Mode::Identity => {
            let identity =
                IdentityFile::parse(need("identityJson")?).map_err(|error| Cause::BadArguments.because(error))?;
            Credential::Certificate { cert: identity.cert, key: identity.key }
        }
        Mode::ClientCredentials => Credential::ClientSecret(need("idpClientSecret")?.into()),
        Mode::DeviceAuth => Credential::ProviderTokens,
    };
    let idp = match mode {
        Mode::Updb | Mode::Identity => None,
        _ => Some(Idp::new(need("idpDomain")?, need("idpClientId")?, login.text("idpAudience"), None)?),
    };
    if idp.as_ref().is_some_and(|idp| idp.addresses != listed.idp.as_slice()) {
        return Err(Cause::NotListed.because(format!(
            "nothing was sent: that identity provider is not the `idp` that the owner listed for {}",
            listed.controller
        )));
    }
    let ca = Some(confirmed_ca(&listed.controller, listed.fingerprint).await?);
    let profile = Profile { controller: listed.controller.clone(), mode, ca, idp };
    Ok(Connection::in_memory(login.network().unwrap_or_default(), profile, credential))
}
