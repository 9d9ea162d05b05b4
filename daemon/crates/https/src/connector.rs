//! Making connections: TCP that never waits on a timer, a proxy if asked for, then TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt, service_fn};

/// For the name, TCP and TLS together.
const CONNECT_PATIENCE: Duration = Duration::from_secs(8);
/// A machine that has vanished is noticed after three such silences.
const KEEPALIVE: Duration = Duration::from_secs(10);

pub type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<Prompt>>, BoxError>;

pub fn new(tls: rustls::ClientConfig, use_proxy: bool, loopback_only: bool) -> Connector {
    let plain = service_fn(move |uri: Uri| {
        // Only for TLS, which keeps the token from the proxy.
        let may_pass = use_proxy && uri.scheme_str() == Some("https");
        let proxy = may_pass.then(|| Matcher::from_env().intercept(&uri)).flatten();
        connect(uri, proxy, loopback_only)
    });
    let secured = HttpsConnector::from((plain, tls));
    Connector::new(service_fn(move |uri| {
        let connecting = tokio::time::timeout(CONNECT_PATIENCE, secured.clone().oneshot(uri));
        async { connecting.await.unwrap_or_else(|_| Err(format!("no connection in {CONNECT_PATIENCE:?}").into())) }
    }))
}

async fn connect(uri: Uri, proxy: Option<Intercept>, loopback_only: bool) -> Result<TokioIo<Prompt>, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(2));
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(KEEPALIVE * 3));
    let stream = match proxy {
        None => tcp.oneshot(uri).await?,
        Some(proxy) if proxy.uri().scheme_str() != Some("http") => return Err("a proxy must be an http:// one".into()),
        Some(proxy) => {
            let tunnel = Tunnel::new(proxy.uri().clone(), tcp);
            proxy.basic_auth().cloned().into_iter().fold(tunnel, Tunnel::with_auth).oneshot(uri).await?
        }
    };
    if loopback_only && !stream.inner().peer_addr()?.ip().to_canonical().is_loopback() {
        return Err("that name leads off this machine, where no credential goes unencrypted".into());
    }
    Ok(TokioIo::new(Prompt(stream.into_inner())))
}

/// Acknowledges what it reads at once, where the system lets it. A server without `TCP_NODELAY` holds a reply's body
/// back until its head is acknowledged, which on a reused connection would take 40 ms.
pub struct Prompt(TcpStream);

impl Connection for Prompt {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl AsyncRead for Prompt {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.0).poll_read(context, buffer);
        #[cfg(target_os = "linux")]
        if read.is_ready() {
            let _ = self.0.set_quickack(true);
        }
        read
    }
}

impl AsyncWrite for Prompt {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
