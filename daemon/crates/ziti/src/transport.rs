//! HTTPS to a fixed set of addresses: no proxy, no redirect, and no resending unless the caller asks for it.

use std::time::{Duration, Instant};

use hearthgate_https::{Certificates, Client, Distrust, Error, Flaw, Identity, Options, Trust, root_cause};
use http_body_util::BodyExt;
use hyper::body::Bytes;
use hyper::header::{LOCATION, RETRY_AFTER};
use hyper::{Method, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::{Url, form_urlencoded};

use crate::address::Address;
use crate::protocol::{Cause, Failure};

/// A request that fails sooner than this met a dropped connection, and not a controller that hangs.
const PROMPT_FAILURE: Duration = Duration::from_secs(8);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 32 << 20;
const BACKOFF_MILLIS: [u64; 5] = [100, 250, 500, 1000, 2000];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(5);

pub(crate) const CONTROLLER: &str = "the controller";
pub(crate) const PROVIDER: &str = "the identity provider";

/// A CA in PEM, or else the system's roots.
pub(crate) fn trust(ca: Option<&str>) -> Result<Trust, Failure> {
    let unusable = |problem| Cause::Profile.because(format!("the saved CA cannot be used: {problem}"));
    ca.map_or(Ok(Trust::System), |pem| Certificates::from_pem(pem).map(Trust::Authorities).map_err(unusable))
}

/// Not `Debug`: any part of it but the method may hold a secret.
pub(crate) struct Request {
    method: Method,
    url: String,
    headers: Vec<(&'static str, String)>,
    body: Bytes,
}

impl Request {
    pub fn new(method: Method, url: String) -> Self {
        Self { method, url, headers: Vec::new(), body: Bytes::new() }
    }

    /// For a URL that has none yet.
    pub fn query(mut self, pairs: &[(&str, impl AsRef<str>)]) -> Self {
        if !pairs.is_empty() {
            self.url = format!("{}?{}", self.url, encode(pairs));
        }
        self
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    pub fn body(self, content_type: &str, body: String) -> Self {
        Self { body: body.into(), ..self.header("content-type", content_type) }
    }

    pub fn json(self, body: &Value) -> Self {
        self.body("application/json", body.to_string())
    }

    pub fn form(self, pairs: &[(&str, &str)]) -> Self {
        self.body("application/x-www-form-urlencoded", encode(pairs))
    }
}

fn encode(pairs: &[(&str, impl AsRef<str>)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

#[derive(Clone)]
pub(crate) struct Transport {
    client: Client,
    allowed: Vec<Address>,
    peer: &'static str,
}

pub(crate) struct Response {
    pub status: StatusCode,
    pub location: Option<String>,
    pub body: Vec<u8>,
    retry_after: Option<Duration>,
}

impl Response {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_json::from_slice(&self.body).map_err(|error| {
            let place = format!("line {} column {}", error.line(), error.column());
            Cause::Controller.because(format!("the answer (HTTP {}) is not the JSON expected, at {place}", self.status))
        })
    }

    /// The body, or null if it is not JSON.
    pub fn json(&self) -> Value {
        self.parse().unwrap_or_default()
    }
}

impl Transport {
    pub fn new(
        peer: &'static str,
        allowed: Vec<Address>,
        trust: Trust,
        identity: Option<Identity>,
    ) -> Result<Self, Failure> {
        let client = Client::new(trust, Options { identity, ..Options::default() }).map_err(|problem| {
            Cause::Profile.because(format!("a certificate or key for {peer} cannot be used: {problem}"))
        })?;
        Ok(Self { client, allowed, peer })
    }

    /// Sends once. `OutcomeUnknown` means that the request may have arrived.
    pub async fn send_once(&self, Request { method, url, headers, body }: &Request) -> Result<Response, Failure> {
        let unbuildable = || Cause::BadArguments.because("an argument cannot stand in an HTTP request");
        let url = Url::parse(url).map_err(|_| unbuildable())?;
        let Some(address) = Address::of(&url).filter(|address| self.allowed.contains(address)) else {
            let origin = url.origin().ascii_serialization();
            return Err(Cause::Profile.because(format!(
                "{} pointed to {origin:.200}, which this network may not contact; if that is right, the owner runs \
                 `hearthgate ziti init` again",
                self.peer
            )));
        };
        let mut request = hyper::Request::builder().method(method).uri(url.as_str());
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        let (request, started) = (request.body(body.clone()).map_err(|_| unbuildable())?, Instant::now());
        let result = tokio::time::timeout(REQUEST_TIMEOUT, self.exchange(request, &address)).await;
        let result = result.unwrap_or_else(|_| Err(self.unanswered(&address, "no answer in time")));
        // A query or a body may hold a secret, so the log has neither.
        let outcome = result.as_ref().map(|response| response.status.as_u16()).map_err(|failure| failure.cause);
        tracing::debug!("{method} https://{address}{}: {outcome:?} in {:.1?}", url.path(), started.elapsed());
        result
    }

    /// For requests that change nothing: backs off on a 429, and tries a dropped connection once more.
    pub async fn send_patiently(&self, request: Request) -> Result<Response, Failure> {
        let mut dropped = false;
        for wait in BACKOFF_MILLIS.map(Duration::from_millis) {
            let started = Instant::now();
            match self.send_once(&request).await {
                Ok(response) if response.status == StatusCode::TOO_MANY_REQUESTS => {
                    let jitter = wait.mul_f64(f64::from(getrandom::u32().unwrap_or(0) % 256) / 1024.0);
                    tokio::time::sleep(response.retry_after.unwrap_or(wait).min(MAX_RETRY_AFTER) + jitter).await;
                }
                Err(lost) if lost.cause == Cause::OutcomeUnknown && !dropped && started.elapsed() < PROMPT_FAILURE => {
                    dropped = true;
                }
                result => return result.map_err(as_unreachable),
            }
        }
        match self.send_once(&request).await.map_err(as_unreachable)? {
            response if response.status == StatusCode::TOO_MANY_REQUESTS => {
                Err(Cause::Busy.because(format!("{} is too busy (429), even after backing off; try later", self.peer)))
            }
            response => Ok(response),
        }
    }

    async fn exchange(&self, request: hyper::Request<Bytes>, address: &Address) -> Result<Response, Failure> {
        let mut response = self.client.send(request).await.map_err(|error| self.explain(error, address))?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let location = header(LOCATION).map(str::to_owned);
        let retry_after = header(RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
        let mut body = Vec::new();
        while let Some(frame) = response.frame().await {
            let frame = frame.map_err(|error| self.unanswered(address, &root_cause(&error)))?;
            body.extend_from_slice(&frame.into_data().unwrap_or_default());
            if body.len() > MAX_RESPONSE_BYTES {
                let limit = MAX_RESPONSE_BYTES >> 20;
                return Err(Cause::Controller.because(format!("{} sent more than the limit of {limit} MiB", self.peer)));
            }
        }
        Ok(Response { status: response.status(), location, body, retry_after })
    }

    fn explain(&self, error: Error, address: &Address) -> Failure {
        let peer = self.peer;
        let detail = match error {
            Error::Distrusted(Distrust { flaw: Flaw::Unknown, .. }) => {
                return Cause::WrongCa.because(format!(
                    "the certificate of {peer} at {address} is not signed by the trusted CA, so nothing was sent. Either \
                     something intercepts the connection, or the CA changed and the owner must confirm the new one with \
                     `hearthgate ziti init`"
                ));
            }
            Error::Distrusted(distrust) => {
                return Cause::WrongCa.because(format!("the certificate of {peer} at {address} {distrust}"));
            }
            Error::Unanswered { cause, .. } => return self.unanswered(address, &cause),
            Error::NoTls => "it does not speak TLS".into(),
            Error::Unreachable(cause) | Error::Handshake(cause) => cause,
        };
        Cause::Unreachable.because(format!(
            "{peer} at {address} is unreachable: {detail}. Check that it runs, and the address and port"
        ))
    }

    fn unanswered(&self, address: &Address, cause: &str) -> Failure {
        Cause::OutcomeUnknown.because(format!("{} at {address} did not answer: {cause}", self.peer))
    }
}

fn as_unreachable(failure: Failure) -> Failure {
    if failure.cause == Cause::OutcomeUnknown { Cause::Unreachable.because(failure.message) } else { failure }
}
