//! Sending a request, and telling why it got no answer.

use std::time::Duration;

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{HeaderValue, USER_AGENT};
use hyper::{Request, Response};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};

use crate::certificate::Identity;
use crate::connector::{self, Connector};
use crate::tls::{self, Distrust, Trust};

/// Node, uvicorn and Ziti's controller drop an idle connection after 5 s, and a request must not race that.
const IDLE: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Options {
    pub identity: Option<Identity>,
    /// Follow `HTTPS_PROXY` and `NO_PROXY`.
    pub use_proxy: bool,
    /// Connect to this machine alone, whatever a name resolves to.
    pub loopback_only: bool,
}

/// No text in it holds the URL's path or query, which may be secret.
#[derive(Debug)]
pub enum Error {
    /// Nothing was sent, as with the next three.
    Unreachable(String),
    /// The server answered the handshake with something else.
    NoTls,
    Distrusted(Distrust),
    Handshake(String),
    /// The request may have arrived. `is_garbled`: what came back was no HTTP.
    Unanswered {
        cause: String,
        is_garbled: bool,
    },
}

/// Clones share their connections.
#[derive(Clone)]
pub struct Client(legacy::Client<Connector, Full<Bytes>>);

impl Client {
    /// Reads the system's CAs if it needs them, and needs no runtime.
    pub fn new(trust: Trust, Options { identity, use_proxy, loopback_only }: Options) -> Result<Self, String> {
        let connector = connector::new(tls::config(trust, identity)?, use_proxy, loopback_only);
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        Ok(Self(builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE).build(connector)))
    }

    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Incoming>, Error> {
        let agent = HeaderValue::from_static(concat!("hearthgate/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(USER_AGENT, agent);
        self.0.request(request.map(Full::new)).await.map_err(|error| explain(&error))
    }
}

fn explain(error: &legacy::Error) -> Error {
    if !error.is_connect() {
        let is_garbled = causes(error).any(|it| it.downcast_ref().is_some_and(hyper::Error::is_parse));
        return Error::Unanswered { cause: root_cause(error), is_garbled };
    }
    match causes(error).find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
        None => Error::Unreachable(root_cause(error)),
        Some(rustls::Error::InvalidMessage(_)) => Error::NoTls,
        Some(error) => Distrust::within(error).map_or_else(|| Error::Handshake(error.to_string()), Error::Distrusted),
    }
}

type AnyError = dyn std::error::Error + 'static;

/// An `io::Error` skips its own payload in `source`, so it is opened by hand.
fn causes(error: &AnyError) -> impl Iterator<Item = &AnyError> {
    std::iter::successors(Some(error), |&error| match error.downcast_ref::<std::io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

pub fn root_cause(error: &AnyError) -> String {
    let cause = causes(error).last().unwrap_or(error).to_string();
    // rustls appends the address of its manual.
    cause.split(": https://").next().unwrap_or_default().into()
}
