//! HTTPS to a fixed set of addresses: no proxy, no redirect, and no resending unless the caller asks for it.

use std::error::Error;
use std::time::{Duration, Instant};

use reqwest::header::{LOCATION, RETRY_AFTER};
use reqwest::{Certificate, Client, ClientBuilder, Identity, Method, RequestBuilder, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::address::Address;
use crate::protocol::{Cause, Failure};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 32 << 20;
const BACKOFF_MILLIS: [u64; 5] = [100, 250, 500, 1000, 2000];
const MAX_RETRY_AFTER: Duration = Duration::from_secs(5);

pub(crate) const CONTROLLER: &str = "the controller";
pub(crate) const PROVIDER: &str = "the identity provider";

pub(crate) enum Trust<'a> {
    /// A CA in PEM, or else the system's roots.
    Ca(Option<&'a str>),
    /// Only for fetching a CA that is then held to a fingerprint.
    Anyone,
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
    /// `identity` is a client certificate and its key, in PEM.
    pub fn new(
        peer: &'static str,
        allowed: Vec<Address>,
        trust: Trust,
        identity: Option<&str>,
    ) -> Result<Self, Failure> {
        // Fails only if a provider is installed already.
        #[allow(deprecated, reason = "ring is deprecated only for lacking post-quantum key exchange")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = Client::builder()
            .no_proxy()
            .https_only(true)
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            // Controllers drop an idle connection after 5 s, and a change must not race that.
            .pool_idle_timeout(Duration::from_secs(4))
            .user_agent(concat!("hearthgate/", env!("CARGO_PKG_VERSION")));
        let mut builder = trust.apply(builder)?;
        let unusable = |error: reqwest::Error| {
            Cause::Profile.because(format!("a certificate or key for {peer} cannot be used: {}", root_cause(&error)))
        };
        if let Some(pem) = identity {
            builder = builder.identity(Identity::from_pem(pem.as_bytes()).map_err(unusable)?);
        }
        Ok(Self { client: builder.build().map_err(unusable)?, allowed, peer })
    }

    pub fn request(&self, method: Method, url: &str) -> RequestBuilder {
        self.client.request(method, url)
    }

    /// Sends once. `OutcomeUnknown` means that the request may have arrived.
    pub async fn send_once(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let unbuildable = |_| Cause::BadArguments.because("an argument cannot stand in an HTTP request");
        let request = request.build().map_err(unbuildable)?;
        let Some(address) = Address::of(request.url()).filter(|address| self.allowed.contains(address)) else {
            let origin = request.url().origin().ascii_serialization();
            return Err(Cause::Profile.because(format!(
                "{} pointed to {origin:.200}, which this network may not contact; if that is right, the owner runs \
                 `hearthgate ziti init` again",
                self.peer
            )));
        };
        // A query or a body may hold a secret, so the log has neither.
        let (method, path, started) = (request.method().clone(), request.url().path().to_owned(), Instant::now());
        let result = self.exchange(request, &address).await;
        let outcome = result.as_ref().map(|response| response.status.as_u16()).map_err(|failure| failure.cause);
        tracing::debug!("{method} https://{address}{path}: {outcome:?} in {:.1?}", started.elapsed());
        result
    }

    /// For requests that change nothing: backs off on a 429, and tries a dropped connection once more.
    pub async fn send_patiently(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let mut dropped = false;
        for wait in BACKOFF_MILLIS.map(Duration::from_millis) {
            let Some(attempt) = request.try_clone() else { break };
            let started = Instant::now();
            match self.send_once(attempt).await {
                Ok(response) if response.status == StatusCode::TOO_MANY_REQUESTS => {
                    let jitter = wait.mul_f64(f64::from(getrandom::u32().unwrap_or(0) % 256) / 1024.0);
                    tokio::time::sleep(response.retry_after.unwrap_or(wait).min(MAX_RETRY_AFTER) + jitter).await;
                }
                Err(lost) if lost.cause == Cause::OutcomeUnknown && !dropped && started.elapsed() < CONNECT_TIMEOUT => {
                    dropped = true;
                }
                result => return result.map_err(as_unreachable),
            }
        }
        match self.send_once(request).await.map_err(as_unreachable)? {
            response if response.status == StatusCode::TOO_MANY_REQUESTS => {
                Err(Cause::Busy.because(format!("{} is too busy (429), even after backing off; try later", self.peer)))
            }
            response => Ok(response),
        }
    }

    async fn exchange(&self, request: reqwest::Request, address: &Address) -> Result<Response, Failure> {
        let explain = |error| self.explain(&error, address);
        let mut response = self.client.execute(request).await.map_err(explain)?;
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let location = header(LOCATION).map(str::to_owned);
        let retry_after = header(RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(explain)? {
            if body.len() + chunk.len() > MAX_RESPONSE_BYTES {
                let limit = MAX_RESPONSE_BYTES >> 20;
                return Err(Cause::Controller.because(format!("{} sent more than {limit} MiB", self.peer)));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Response { status: response.status(), location, body, retry_after })
    }

    fn explain(&self, error: &reqwest::Error, address: &Address) -> Failure {
        use rustls::CertificateError::{BadSignature, UnknownIssuer};
        let peer = self.peer;
        let detail = if error.is_timeout() { "no answer in time".into() } else { root_cause(error) };
        match tls_error(error) {
            Some(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature)) => Cause::WrongCa.because(format!(
                "the certificate of {peer} at {address} is not signed by the trusted CA, so nothing was sent. Either \
                 something intercepts the connection, or the CA changed and the owner must confirm the new one with \
                 `hearthgate ziti init`"
            )),
            Some(rustls::Error::InvalidCertificate(fault)) => {
                Cause::WrongCa.because(format!("the certificate of {peer} at {address} was refused: {fault}"))
            }
            _ if error.is_connect() => Cause::Unreachable.because(format!(
                "{peer} at {address} is unreachable: {detail}. Check that it runs, and the address and port"
            )),
            _ => Cause::OutcomeUnknown.because(format!("{peer} at {address} did not answer: {detail}")),
        }
    }
}

impl Trust<'_> {
    fn apply(self, builder: ClientBuilder) -> Result<ClientBuilder, Failure> {
        match self {
            Self::Anyone => Ok(builder.tls_danger_accept_invalid_certs(true)),
            Self::Ca(None) => Ok(builder),
            Self::Ca(Some(pem)) => match Certificate::from_pem_bundle(pem.as_bytes()) {
                Ok(certs) if !certs.is_empty() => Ok(builder.tls_certs_only(certs)),
                _ => Err(Cause::Profile.because("the CA is not one or more certificates in PEM")),
            },
        }
    }
}

fn as_unreachable(failure: Failure) -> Failure {
    if failure.cause == Cause::OutcomeUnknown { Cause::Unreachable.because(failure.message) } else { failure }
}

/// An `io::Error` skips its own payload in `source`, so it is opened by hand.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error: &&'a (dyn Error + 'static)| {
        match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
            Some(inner) => Some(inner as &(dyn Error + 'static)),
            None => (*error).source(),
        }
    })
}

fn tls_error(error: &reqwest::Error) -> Option<&rustls::Error> {
    causes(error).find_map(|cause| cause.downcast_ref())
}

/// Skips reqwest's own text, which holds the URL and its query.
fn root_cause(error: &reqwest::Error) -> String {
    causes(error).skip(1).last().map_or_else(|| "unknown cause".into(), ToString::to_string)
}

pub(crate) fn with_json(request: RequestBuilder, body: &Value) -> RequestBuilder {
    request.header("content-type", "application/json").body(body.to_string())
}
