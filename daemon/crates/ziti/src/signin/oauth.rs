//! Token endpoints, and the two grants that go through an identity provider.

use std::time::Duration;

use hyper::Method;
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::vault::{DeviceGrant, Tokens, now};
use crate::address::{Address, https_url};
use crate::profile::Idp;
use crate::protocol::{Cause, Failure};
use crate::transport::{PROVIDER, Request, Response, Transport, trust};

/// Tokens, or OAuth's error code.
pub(super) type Grant = Result<Tokens, String>;

pub(super) async fn request_tokens(http: &Transport, url: &str, form: &[(&str, &str)]) -> Result<Grant, Failure> {
    let response = post_form(http, url, form).await?;
    let body = response.json();
    let text = |name: &str| body[name].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let Some(access) = text("access_token").filter(|_| response.status.is_success()) else {
        return refusal(&response).map(Err);
    };
    let renew_at = seconds(&body["expires_in"]).map(|life| now() + life - (life / 2).min(30));
    Ok(Ok(Tokens { access, refresh: text("refresh_token"), renew_at }))
}

/// `None` if there is no refresh token, or it is spent.
pub(super) async fn refresh(
    http: &Transport,
    url: &str,
    client: &str,
    old: &Tokens,
) -> Result<Option<Tokens>, Failure> {
    let Some(token) = &old.refresh else { return Ok(None) };
    let form = [("grant_type", "refresh_token"), ("client_id", client), ("refresh_token", token)];
    let new = request_tokens(http, url, &form).await?.ok();
    Ok(new.map(|new| Tokens { refresh: new.refresh.or(old.refresh.clone()), ..new }))
}

pub(super) async fn post_form(http: &Transport, url: &str, form: &[(&str, &str)]) -> Result<Response, Failure> {
    http.send_patiently(Request::new(Method::POST, url.into()).header("accept", "application/json").form(form)).await
}

/// The error's code alone: its description may repeat what we sent.
fn refusal(response: &Response) -> Result<String, Failure> {
    let is_code = |code: &&str| code.len() <= 40 && code.bytes().all(|b| b.is_ascii_lowercase() || b == b'_');
    match response.json()["error"].as_str().filter(is_code) {
        Some(code) if !response.status.is_server_error() => Ok(code.to_owned()),
        _ if response.status.is_client_error() => Ok(format!("HTTP {}", response.status)),
        _ => Err(Cause::Controller.because(format!("a token request got HTTP {} and no token", response.status))),
    }
}

/// Some providers send counts as text.
fn seconds(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok()).filter(|seconds| (1..1 << 32).contains(seconds))
}

#[derive(Deserialize)]
struct Endpoints {
    token_endpoint: String,
    device_authorization_endpoint: Option<String>,
}

/// What the user must do to approve a device sign-in.
pub struct DevicePrompt {
    pub url: String,
    pub user_code: String,
    pub expires_in_seconds: i64,
}

impl Idp {
    /// A provider that may be contacted at `domain` alone. `domain` may have a path, as Keycloak's realms do.
    pub fn new(domain: &str, client_id: &str, audience: Option<&str>, ca: Option<String>) -> Result<Self, Failure> {
        let (url, address) = https_url(domain).map_err(|error| Cause::BadArguments.because(error))?;
        let path = url.path().trim_end_matches("/.well-known/openid-configuration").trim_end_matches('/');
        let issuer = format!("{}{path}", url.origin().ascii_serialization());
        Ok(Self {
            issuer,
            client_id: client_id.into(),
            audience: audience.map(Into::into),
            ca,
            addresses: vec![address],
        })
    }

    /// Also allows the hosts that the provider names now. Only the owner's set-up calls this.
    pub async fn allow_its_endpoints(&mut self) -> Result<(), Failure> {
        let Endpoints { token_endpoint, device_authorization_endpoint } = Provider::discover(self).await?.endpoints;
        for endpoint in device_authorization_endpoint.into_iter().chain([token_endpoint]) {
            let insecure = |_| Cause::Profile.because("the identity provider names an endpoint that is not HTTPS");
            let address: Address = endpoint.parse().map_err(insecure)?;
            if !self.addresses.contains(&address) {
                self.addresses.push(address);
            }
        }
        Ok(())
    }
}

pub(super) struct Provider<'a> {
    idp: &'a Idp,
    http: Transport,
    endpoints: Endpoints,
}

impl<'a> Provider<'a> {
    pub async fn discover(idp: &'a Idp) -> Result<Self, Failure> {
        let http = Transport::new(PROVIDER, idp.addresses.clone(), trust(idp.ca.as_deref())?, None)?;
        let url = format!("{}/.well-known/openid-configuration", idp.issuer);
        let response = http.send_patiently(Request::new(Method::GET, url.clone())).await?;
        let missing = |_| Cause::Profile.because(format!("{url} is no discovery document (HTTP {})", response.status));
        Ok(Self { idp, endpoints: response.parse().map_err(missing)?, http })
    }

    pub async fn client_credentials(&self, secret: &str) -> Result<Tokens, Failure> {
        let audience = self.idp.audience.clone().unwrap_or_else(|| format!("{}/api/v2/", self.idp.issuer));
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", &self.idp.client_id),
            ("client_secret", secret),
            ("audience", &audience),
        ];
        request_tokens(&self.http, &self.endpoints.token_endpoint, &form).await?.map_err(|code| {
            Cause::SignIn.because(format!("the identity provider rejected the client id, secret or audience ({code})"))
        })
    }

    pub async fn refresh(&self, old: &Tokens) -> Result<Option<Tokens>, Failure> {
        refresh(&self.http, &self.endpoints.token_endpoint, &self.idp.client_id, old).await
    }

    pub async fn start_device(&self) -> Result<(DeviceGrant, DevicePrompt), Failure> {
        let unoffered = || Cause::SignIn.because("the identity provider offers no device sign-in");
        let url = self.endpoints.device_authorization_endpoint.as_ref().ok_or_else(unoffered)?;
        let mut form = vec![("client_id", self.idp.client_id.as_str())];
        form.extend(self.idp.audience.as_deref().map(|audience| ("audience", audience)));
        // A refresh token takes this scope, which not every client is allowed.
        let mut response =
            post_form(&self.http, url, &[&form[..], &[("scope", "openid offline_access")]].concat()).await?;
        if response.json()["error"] == "invalid_scope" {
            response = post_form(&self.http, url, &form).await?;
        }
        let body = response.json();
        let text = |name: &str| body[name].as_str().map(str::to_owned);
        let url = ["verification_uri_complete", "verification_uri", "verification_url"].into_iter().find_map(text);
        let (Some(device_code), Some(user_code), Some(url)) = (text("device_code"), text("user_code"), url) else {
            let code = refusal(&response)?;
            return Err(Cause::SignIn.because(format!("the identity provider refused a device sign-in ({code})")));
        };
        let expires_in_seconds = seconds(&body["expires_in"]).unwrap_or(600);
        let interval_seconds = seconds(&body["interval"]).unwrap_or(5).unsigned_abs();
        let grant = DeviceGrant { device_code, interval_seconds, expires_at: now() + expires_in_seconds };
        Ok((grant, DevicePrompt { url, user_code, expires_in_seconds }))
    }

    /// Polls until the user decides, or `patience` runs out.
    pub async fn finish_device(&self, grant: &DeviceGrant, patience: Duration) -> Result<Tokens, Failure> {
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:device_code"),
            ("device_code", &grant.device_code),
            ("client_id", &self.idp.client_id),
        ];
        let (started, mut interval) = (Instant::now(), Duration::from_secs(grant.interval_seconds));
        let ended = |how: &str| Err(Cause::SignIn.because(format!("the device sign-in {how}; start it again")));
        loop {
            match request_tokens(&self.http, &self.endpoints.token_endpoint, &form).await? {
                Ok(tokens) => return Ok(tokens),
                Err(code) if code == "expired_token" || now() > grant.expires_at => return ended("expired"),
                Err(code) if code == "slow_down" => interval += Duration::from_secs(5),
                Err(code) if code == "authorization_pending" => {}
                Err(code) if code == "access_denied" => return ended("was denied"),
                Err(code) => return ended(&format!("failed ({code})")),
            }
            if started.elapsed() + interval > patience {
                return Err(
                    Cause::Pending.because("the user has not yet approved the sign-in; call completeLogin again")
                );
            }
            sleep(interval).await;
        }
    }
}
