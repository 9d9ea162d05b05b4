//! Opening, refreshing and ending a session at the controller: by its OIDC where it has one, else the legacy way.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hyper::{Method, StatusCode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use url::Url;

use super::oauth;
use super::vault::{Session, Tokens};
use crate::address::Address;
use crate::protocol::{Cause, Failure};
use crate::transport::{Request, Response, Transport};

pub(crate) const MANAGEMENT: &str = "/edge/management/v1";
const CLIENT_ID: &str = "openziti";
/// Nothing listens there: the code is read from the redirect, which is not followed.
const REDIRECT_URI: &str = "http://localhost:8080/auth/callback";
const TOKEN_PATH: &str = "/oidc/oauth/token";

pub(super) enum Proof<'a> {
    Password {
        username: &'a str,
        password: &'a str,
    },
    /// The transport presents it.
    Certificate,
    Bearer(&'a str),
}

impl Proof<'_> {
    fn method(&self) -> &'static str {
        match self {
            Self::Password { .. } => "password",
            Self::Certificate => "cert",
            Self::Bearer(_) => "ext-jwt",
        }
    }

    fn attach(&self, request: Request, mut body: Value) -> Request {
        match self {
            Self::Password { username, password } => {
                (body["username"], body["password"]) = ((*username).into(), (*password).into());
                request.json(&body)
            }
            Self::Certificate => request.json(&body),
            Self::Bearer(token) => request.json(&body).bearer(token),
        }
    }

    fn refusal(&self, response: &Response) -> Failure {
        let what = match self {
            Self::Password { .. } => "the username or password",
            Self::Certificate => "the certificate",
            Self::Bearer(_) => "the identity provider's token (it needs an external JWT signer that fits it)",
        };
        match response.status.as_u16() {
            // Before 2.0, a wrong password gets the login page again, with a 200.
            200 | 400 | 401 | 403 => Cause::SignIn.because(format!(
                "the controller rejected {what}, or the identity is disabled, locked out or barred by its auth policy"
            )),
            _ => unexpected(response),
        }
    }
}

/// A controller, with the client certificate if there is one.
#[derive(Clone)]
pub(crate) struct Controller {
    pub http: Transport,
    pub address: Address,
}

impl Session {
    pub fn attach(&self, request: Request) -> Request {
        match self {
            Self::Legacy(token) => request.header("zt-session", token),
            Self::Oidc(tokens) => request.bearer(&tokens.access),
        }
    }
}

impl Controller {
    pub fn url(&self, path: &str) -> String {
        format!("https://{}{path}", self.address)
    }

    fn request(&self, method: Method, path: &str) -> Request {
        Request::new(method, self.url(path)).header("accept", "application/json")
    }

    fn managing(&self, method: Method, path: &str) -> Request {
        self.request(method, &format!("{MANAGEMENT}{path}"))
    }

    pub(super) async fn open(&self, proof: &Proof<'_>, code: Option<&str>) -> Result<Session, Failure> {
        let version = self.http.send_patiently(self.managing(Method::GET, "/version")).await?.json();
        let offers_oidc =
            version["data"]["capabilities"].as_array().is_some_and(|all| all.contains(&"OIDC_AUTH".into()));
        if offers_oidc && let Some(tokens) = self.open_oidc(proof, code).await? {
            return Ok(Session::Oidc(tokens));
        }
        self.open_legacy(proof, code).await
    }

    async fn open_legacy(&self, proof: &Proof<'_>, code: Option<&str>) -> Result<Session, Failure> {
        let request = self.managing(Method::POST, "/authenticate").query(&[("method", proof.method())]);
        let response = self.http.send_patiently(proof.attach(request, json!({}))).await?;
        let body = response.json();
        let token = body["data"]["token"].as_str().filter(|_| response.status.is_success());
        let refusal = || if response.status.is_success() { unexpected(&response) } else { proof.refusal(&response) };
        let session = Session::Legacy(token.ok_or_else(refusal)?.into());
        let completed = async {
            let Some(code) = code_due(&body["data"]["authQueries"], code)? else { return Ok(()) };
            let request = session.attach(self.managing(Method::POST, "/authenticate/mfa"));
            let response = self.http.send_patiently(request.json(&json!({ "code": code }))).await?;
            if response.status.is_success() { Ok(()) } else { Err(code_refusal(&response)) }
        };
        if let Err(failure) = completed.await {
            // The half-open session is of no use, and ends by itself if this fails.
            let _ = self.end(&session).await;
            return Err(failure);
        }
        Ok(session)
    }

    /// `None` if this port or host name has no OIDC, though the controller does.
    async fn open_oidc(&self, proof: &Proof<'_>, code: Option<&str>) -> Result<Option<Tokens>, Failure> {
        let (state, verifier) = (random_text()?, random_text()?);
        let request = self.request(Method::GET, "/oidc/authorize").query(&[
            ("client_id", CLIENT_ID),
            ("response_type", "code"),
            ("scope", "openid offline_access"),
            ("state", state.as_str()),
            ("code_challenge", &URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier))),
            ("code_challenge_method", "S256"),
            ("redirect_uri", REDIRECT_URI),
            ("method", proof.method()),
        ]);
        let Some(id) = self.redirect_param(&self.http.send_patiently(request).await?, "authRequestID") else {
            return Ok(None);
        };
        let request = self.request(Method::POST, &format!("/oidc/login/{}", proof.method()));
        let mut response = self.http.send_patiently(proof.attach(request, json!({ "id": id }))).await?;
        if response.status == StatusCode::OK {
            let code = code_due(&response.json()["authQueries"], code)?.ok_or_else(|| proof.refusal(&response))?;
            let request = self.request(Method::POST, "/oidc/login/totp").json(&json!({ "id": id, "code": code }));
            response = self.http.send_patiently(request).await?;
            if !response.status.is_redirection() {
                return Err(code_refusal(&response));
            }
        }
        // Only the path is taken, so a redirect cannot lead to another host.
        let callback = self.redirect(&response).ok_or_else(|| proof.refusal(&response))?;
        let path = format!("{}?{}", callback.path(), callback.query().unwrap_or_default());
        let response = self.http.send_patiently(self.request(Method::GET, &path)).await?;
        let is_ours = self.redirect_param(&response, "state") == Some(state);
        let grant = self.redirect_param(&response, "code").filter(|_| is_ours).ok_or_else(|| unexpected(&response))?;
        let form = [
            ("grant_type", "authorization_code"),
            ("code", &grant),
            ("code_verifier", &verifier),
            ("client_id", CLIENT_ID),
            ("redirect_uri", REDIRECT_URI),
        ];
        let refused = |code| Cause::SignIn.because(format!("the controller gave no token for the sign-in ({code})"));
        oauth::request_tokens(&self.http, &self.url(TOKEN_PATH), &form).await?.map(Some).map_err(refused)
    }

    fn redirect(&self, response: &Response) -> Option<Url> {
        let location = response.location.as_ref().filter(|_| response.status.is_redirection())?;
        Url::parse(&self.url("/oidc/")).ok()?.join(location).ok().filter(|url| url.path().starts_with('/'))
    }

    fn redirect_param(&self, response: &Response, name: &str) -> Option<String> {
        self.redirect(response)?.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    pub(super) async fn refresh(&self, session: &Session) -> Result<Option<Session>, Failure> {
        let Session::Oidc(tokens) = session else { return Ok(None) };
        match oauth::refresh(&self.http, &self.url(TOKEN_PATH), CLIENT_ID, tokens).await {
            // Some spent tokens get a 500. A new login settles it either way.
            Err(failure) if failure.cause == Cause::Controller => Ok(None),
            refreshed => Ok(refreshed?.map(Session::Oidc)),
        }
    }

    /// Whether the controller still takes the session, with no further factor due.
    pub async fn accepts(&self, session: &Session) -> Result<bool, Failure> {
        let response =
            self.http.send_patiently(session.attach(self.managing(Method::GET, "/current-api-session"))).await?;
        let factor_due = response.json()["data"]["authQueries"].as_array().is_some_and(|queries| !queries.is_empty());
        Ok(response.status != StatusCode::UNAUTHORIZED && !(factor_due && matches!(session, Session::Legacy(_))))
    }

    /// Before 2.0, the management API takes a revoked access token until it expires.
    pub(super) async fn end_for_certain(&self, session: &Session) -> Result<(), Failure> {
        self.end(session).await?;
        if matches!(session, Session::Oidc(_)) && self.accepts(session).await? {
            return Err(Cause::Controller.because("the controller still takes its revoked access token"));
        }
        Ok(())
    }

    pub(super) async fn end(&self, session: &Session) -> Result<(), Failure> {
        let mut responses = Vec::new();
        match session {
            Session::Legacy(_) => {
                let request = session.attach(self.managing(Method::DELETE, "/current-api-session"));
                responses.push(self.http.send_once(&request).await?);
            }
            // The controller keeps no row for an OIDC session. Its end-session endpoint can end all of an identity's.
            Session::Oidc(Tokens { access, refresh, .. }) => {
                for token in refresh.iter().chain([access]) {
                    let form = [("client_id", CLIENT_ID), ("token", token)];
                    responses.push(oauth::post_form(&self.http, &self.url("/oidc/revoke"), &form).await?);
                }
            }
        }
        let failed =
            |response: &&Response| response.status.as_u16() >= 400 && response.status != StatusCode::UNAUTHORIZED;
        responses.iter().find(failed).map_or(Ok(()), |response| Err(unexpected(response)))
    }
}

/// The TOTP code to send, if the controller asks for one.
fn code_due<'a>(queries: &Value, code: Option<&'a str>) -> Result<Option<&'a str>, Failure> {
    let queries = queries.as_array().map_or(&[][..], Vec::as_slice);
    if queries.iter().any(|query| query["typeId"] == "EXT-JWT") {
        return Err(Cause::SignIn.because(
            "the identity's auth policy wants an external JWT as a second factor, which Hearthgate cannot give; use an \
             identity whose second factor is TOTP",
        ));
    }
    match (queries, code) {
        ([], _) => Ok(None),
        (_, Some(code)) => Ok(Some(code)),
        (_, None) => Err(Cause::TotpRequired.because("the sign-in needs a TOTP code")),
    }
}

fn code_refusal(response: &Response) -> Failure {
    if !response.status.is_client_error() {
        return unexpected(response);
    }
    Cause::TotpRequired.because("the controller rejected the TOTP code, or the identity has not enrolled in MFA")
}

fn unexpected(response: &Response) -> Failure {
    let hint = if response.status == StatusCode::NOT_FOUND { "; is this the port of its management API?" } else { "" };
    Cause::Controller.because(format!("the controller gave an unexpected answer (HTTP {}){hint}", response.status))
}

fn random_text() -> Result<String, Failure> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| Cause::SignIn.because(format!("no random numbers: {error}")))?;
    Ok(URL_SAFE_NO_PAD.encode(bytes))
}
