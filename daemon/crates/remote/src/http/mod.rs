//! HTTP to one destination with one credential. No redirect is followed, and nothing is sent twice.

mod stream;

use std::time::Duration;

use hearthgate_https::{Certificates, Client, Distrust, Error, Flaw, Options, Trust};
use hyper::body::{Bytes, Incoming};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION};
use hyper::{Method, Request, Response, StatusCode};
pub(crate) use stream::Stream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::fault::{Fault, Kind};
use crate::message::{Members, Outgoing};
use crate::token::MARK;
use crate::{Destination, Token};

/// For an exchange that asks no work of the server.
const PATIENCE: Duration = Duration::from_secs(10);
const LARGE_REPLIES: usize = 4;
const QUOTED_CHARS: usize = 300;
/// A part of a URL that is this long may be a key.
const KEY_BYTES: usize = 16;

/// What goes with a [`Destination`]. It must agree with the settings that the destination was checked with.
#[derive(Default)]
pub struct Access {
    pub token: Option<Token>,
    pub authorities: Option<Certificates>,
    /// Follow `HTTPS_PROXY` and `NO_PROXY`.
    pub use_proxy: bool,
}

pub struct Endpoint {
    destination: Destination,
    token: Option<Token>,
    client: Client,
    /// Bounds the memory of the replies that are being read.
    large_replies: Semaphore,
}

pub(crate) enum Reply<'a> {
    Accepted(Stream<'a>),
    Declined(Declined),
}

/// A reply whose status is no success.
pub(crate) struct Declined {
    pub status: StatusCode,
    pub body: String,
}

impl Endpoint {
    /// Reads the system's CAs if it needs them, and needs no runtime.
    pub fn new(destination: Destination, access: Access) -> Result<Self, String> {
        let trust = match (destination.fingerprint, access.authorities) {
            (Some(fingerprint), _) => Trust::Pinned(fingerprint),
            (None, Some(authorities)) => Trust::Authorities(authorities),
            (None, None) if destination.is_plain() => Trust::Nobody,
            (None, None) => Trust::System,
        };
        let options = Options { use_proxy: access.use_proxy, loopback_only: destination.loopback_only, identity: None };
        let client = Client::new(trust, options)?;
        Ok(Self { destination, token: access.token, client, large_replies: Semaphore::new(LARGE_REPLIES) })
    }

    /// Whether the server is there, is trusted and takes the token. No session comes of it.
    pub async fn greet(&self) -> Result<(), Fault> {
        let reply = briefly(self.send(Method::POST, HeaderMap::new(), Outgoing::own("ping", "{}").body)).await?;
        let Reply::Declined(declined) = reply else { return Ok(()) };
        // A server is right to decline a ping without a session, and some do it with 404.
        let fault = self.fault_of(&declined);
        let is_no_server = fault.code.is_none() && !declined.body.to_lowercase().contains("session");
        match declined.status.as_u16() {
            403 | 421 | 502..=504 => Err(fault),
            404 | 405 if is_no_server => Err(fault),
            _ => Ok(()),
        }
    }

    /// Posts to a webhook as ntfy takes it: the text as the body, the title in a header.
    pub async fn notify(&self, title: &str, text: &str) -> Result<(), Fault> {
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        if let Ok(title) = HeaderValue::from_str(title) {
            headers.insert("title", title);
        }
        // Its reply is never quoted, since it may repeat the URL.
        match briefly(self.request(Method::POST, headers, text.to_owned().into())).await?.status() {
            status if status.is_success() => Ok(()),
            status => Err(Kind::Failed.because(format_args!("answered HTTP {status}"))),
        }
    }

    pub(crate) async fn send(&self, method: Method, mut headers: HeaderMap, body: Bytes) -> Result<Reply<'_>, Fault> {
        if method == Method::POST {
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        }
        let accepted = if method == Method::GET { "text/event-stream" } else { "application/json, text/event-stream" };
        headers.insert(ACCEPT, HeaderValue::from_static(accepted));
        let response = self.request(method, headers, body).await?;
        let (status, destination) = (response.status(), &self.destination);
        if status == StatusCode::UNAUTHORIZED {
            let problem = if self.token.is_some() { "refused the token" } else { "wants a token" };
            return Err(Kind::Barred.because(format_args!(
                "{problem} (HTTP 401). Give it a valid one with {}; on a Hearthgate, `hearthgate token create AGENT` \
                 makes one",
                destination.name("token_file")
            )));
        }
        if status.is_redirection() {
            let target = response.headers().get(LOCATION).and_then(|it| it.to_str().ok()?.split(['?', '#']).next());
            return Err(Kind::Barred.because(format_args!(
                "answered with a redirect (HTTP {}) to {}, and none is followed. If that address is right, give it as {}",
                status.as_u16(),
                self.quote(target.unwrap_or("nowhere")),
                destination.name("url")
            )));
        }
        let mut stream = Stream::new(response, self.token.as_ref(), &self.large_replies);
        if status.is_success() {
            return Ok(Reply::Accepted(stream));
        }
        let body = briefly(stream.next()).await.ok().flatten().unwrap_or_default();
        Ok(Reply::Declined(Declined { status, body }))
    }

    async fn request(&self, method: Method, mut headers: HeaderMap, body: Bytes) -> Result<Response<Incoming>, Fault> {
        let credential = self.token.as_ref().map(Token::header).or(self.destination.basic_auth.as_ref());
        headers.extend(credential.map(|credential| (AUTHORIZATION, credential.clone())));
        let mut request = Request::new(body);
        (*request.method_mut(), *request.uri_mut()) = (method, self.destination.uri.clone());
        *request.headers_mut() = headers;
        self.client.send(request).await.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: Error) -> Fault {
        let destination = &self.destination;
        match error {
            Error::Unanswered { cause, is_garbled } => {
                let hint = if is_garbled && destination.is_plain() { "; if it speaks TLS, use https://" } else { "" };
                Kind::Lost.because(format_args!("did not answer at {destination} ({cause}){hint}"))
            }
            Error::Unreachable(cause) => {
                Kind::Unreachable.because(format_args!("is unreachable at {destination}: {cause}"))
            }
            Error::NoTls => {
                Kind::Barred.because(format_args!("does not speak TLS at {destination}; is it an http:// server?"))
            }
            Error::Handshake(cause) => {
                Kind::Barred.because(format_args!("failed the TLS handshake at {destination}: {cause}"))
            }
            Error::Distrusted(Distrust { seen, flaw }) => {
                let advice = match flaw {
                    Flaw::NotPinned => "Either it was replaced, or something intercepts the connection".into(),
                    _ => format!("For a private CA, use {}", destination.name("ca_file")),
                };
                Kind::Barred.because(format_args!(
                    "has a certificate that {flaw}, so nothing was sent to {destination}. {advice}. If the server's own \
                     machine shows this SHA-256 fingerprint (`hearthgate status` prints it), pin it: {}",
                    destination.assignment("fingerprint", seen)
                ))
            }
        }
    }

    /// The server's refusal in our words, with the code and data of its JSON-RPC error.
    pub(crate) fn fault_of(&self, Declined { status, body }: &Declined) -> Fault {
        let error = Members::of(body).object("error");
        let said = error.get::<String>("message").unwrap_or_else(|| body.clone());
        let code = error.get("code");
        let mut text = format!("answered HTTP {status}");
        if !said.is_empty() && !said.starts_with('<') {
            text += &format!(": {}", self.quote(&said));
        }
        if code.is_none() && matches!(*status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) {
            text += ". Is the path right? Streamable HTTP is mostly at /mcp, and the older /sse is not supported";
        }
        let mut fault = if status.is_client_error() { Kind::Failed } else { Kind::Lost }.because(text);
        (fault.code, fault.data) = (code, error.get("data"));
        fault
    }

    /// The server's words, fit for an error: one short line, without our secrets.
    fn quote(&self, words: &str) -> String {
        let mut words = self.token.as_ref().map_or_else(|| words.into(), |token| token.scrub_text(words));
        let address = self.destination.uri.path_and_query().map_or("", |it| it.as_str());
        for key in address.split(['/', '?', '&', '=']).filter(|part| part.len() >= KEY_BYTES) {
            words = words.replace(key, MARK);
        }
        words.chars().take(QUOTED_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
    }
}

pub(crate) async fn briefly<T>(exchange: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    within(PATIENCE, exchange).await
}

pub(crate) async fn within<T>(span: Duration, exchange: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    timeout(span, exchange)
        .await
        .unwrap_or_else(|_| Err(Kind::Lost.because(format_args!("did not answer in {span:?}"))))
}
