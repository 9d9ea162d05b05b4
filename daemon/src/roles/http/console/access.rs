//! Signing in, and telling the owner's own requests from forged ones.
//!
//! Browsers send a host's cookies to all its ports, and an agent may well run a server on another. So the cookie is
//! confined to a path that only the signed-in browser knows.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::{Form, FromRequestParts, RawQuery, State};
use axum::http::header::{COOKIE, ORIGIN, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::super::strangers::Connection;
use super::{Page, Site, render};
use crate::gateway::http::SIGNED_IN_FOR;
use crate::gateway::http::protocol::{Answer, Ask, ConsoleAsk};
use crate::text::hash_json;

pub const DOOR: &str = "/console";
const COOKIE_NAME: &str = "hearthgate-console";
/// The query that keeps the door from sending a browser back to where it was signed in.
const ENDED: &str = "ended";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("this browser is not signed in")]
    SignedOut,
    #[error("This request did not come from the console's own page, so nothing was done.")]
    Forged,
    #[error("{0}")]
    Unavailable(String),
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self::Unavailable(reason)
    }
}

#[derive(Template)]
#[template(path = "console/door.html")]
struct Door<'a> {
    problem: Option<&'a str>,
    asks_code: bool,
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self {
            Self::SignedOut => return Redirect::to(&format!("{DOOR}?{ENDED}")).into_response(),
            Self::Forged => StatusCode::FORBIDDEN,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, render(&Door { problem: Some(&self.to_string()), asks_code: false })).into_response()
    }
}

/// A browser with a cookie. Whether that is a credential, core says with each question.
#[derive(Clone)]
pub struct Owner {
    pub site: &'static Site,
    credential: String,
    connection: Option<Arc<Connection>>,
}

impl FromRequestParts<&'static Site> for Owner {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, site: &&'static Site) -> Result<Self, Failure> {
        if request.method == Method::POST {
            check_same_origin(&request.headers)?;
        }
        let cookies = request.headers.get_all(COOKIE).iter().flat_map(|it| it.to_str().unwrap_or_default().split(';'));
        let credentials = cookies.filter_map(|cookie| cookie.trim().strip_prefix(COOKIE_NAME)?.strip_prefix('='));
        let connection = request.extensions.get::<Arc<Connection>>();
        let mut owners = credentials.map(|it| Self { site, credential: it.into(), connection: connection.cloned() });
        owners.find(|owner| request.uri.path().starts_with(&owner.home())).ok_or(Failure::SignedOut)
    }
}

/// Browsers that say where a request comes from are believed; the form's key covers the others.
fn check_same_origin(headers: &HeaderMap) -> Result<(), Failure> {
    headers.get("sec-fetch-site").is_none_or(|from| from == "same-origin").then_some(()).ok_or(Failure::Forged)
}

impl Owner {
    pub fn home(&self) -> String {
        format!("{DOOR}/{}/", &hash_json(&("path", &self.credential))[..24])
    }

    pub fn form_key(&self) -> String {
        hash_json(&("form", &self.credential))
    }

    pub fn check_form_key(&self, given: &str) -> Result<(), Failure> {
        // Compared as hashes, so that the time it takes tells nothing.
        (hash_json(&given) == hash_json(&self.form_key())).then_some(()).ok_or(Failure::Forged)
    }

    pub async fn ask(&self, ask: ConsoleAsk) -> Result<Answer, Failure> {
        let answer = self.site.core.call(&Ask::Console { credential: self.credential.clone(), ask }).await?;
        if matches!(answer, Answer::Unknown) {
            return Err(Failure::SignedOut);
        }
        // Without a share, the connection merely stays short-lived.
        let _ = self.connection.as_ref().map(|connection| connection.known_by(&self.site.console.connections));
        Ok(answer)
    }

    pub async fn sign_out(&self) -> Page {
        self.ask(ConsoleAsk::SignOut).await?;
        Ok(([(SET_COOKIE, self.cookie("", Duration::ZERO, false))], Failure::SignedOut).into_response())
    }

    fn cookie(&self, value: &str, lasts: Duration, secure: bool) -> String {
        let (path, seconds, secure) = (self.home(), lasts.as_secs(), if secure { "; Secure" } else { "" });
        format!("{COOKIE_NAME}={value}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}")
    }
}

pub async fn door(RawQuery(query): RawQuery) -> Response {
    let problem = (query.as_deref() == Some(ENDED)).then_some("You are signed out.");
    render(&Door { problem, asks_code: true })
}

#[derive(Deserialize)]
pub struct SignIn {
    code: String,
}

pub async fn sign_in(State(site): State<&'static Site>, headers: HeaderMap, Form(form): Form<SignIn>) -> Page {
    check_same_origin(&headers)?;
    let Answer::SignedIn { credential } = site.core.call(&Ask::SignIn { code: form.code }).await? else {
        let problem = Some("That code is wrong, used or expired. Ask for a new one.");
        return Ok((StatusCode::FORBIDDEN, render(&Door { problem, asks_code: true })).into_response());
    };
    // Behind a reverse proxy, only the browser knows that it speaks TLS.
    let secure =
        site.certificate.is_some() || headers.get(ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https"));
    let owner = Owner { site, credential, connection: None };
    let cookie = owner.cookie(&owner.credential, SIGNED_IN_FOR, secure);
    Ok(([(SET_COOKIE, cookie)], Redirect::to(&owner.home())).into_response())
}
