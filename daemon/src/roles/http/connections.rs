//! Taking connections, and bounding what each can cost.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{Method, StatusCode};
use axum::response::IntoResponse;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_rustls::TlsAcceptor;

use super::refusal::Refusal;
use super::strangers::{Connection, Strangers};
use super::{Site, mcp};

pub const HEALTH_PATH: &str = "/healthz";
const MAX_CONNECTIONS: usize = 4096;
const STRANGER_PATIENCE: Duration = Duration::from_secs(10);
/// For the request that a stranger has under way when its time is up.
const GRACE: Duration = Duration::from_secs(2);
/// Between requests. Longer than clients' pools keep a connection, so that they are the ones to close it.
const IDLE_PATIENCE: Duration = Duration::from_secs(120);
/// For a client that takes none of what is sent to it.
const UNREAD_PATIENCE: Duration = Duration::from_secs(30);
const MAX_HEADER_BYTES: usize = 32 << 10;
const BUFFER_BYTES: usize = 256 << 10;
const OUT_OF_DESCRIPTORS_PAUSE: Duration = Duration::from_millis(100);
const LOG_PAUSE: Duration = Duration::from_secs(10);
const TLS_HANDSHAKE: u8 = 0x16;
const SPEAK_TLS: &str = "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n\
                         This port speaks TLS: use https:// in place of http://.\n";

pub async fn accept(site: &'static Site, routes: Router, listener: TcpListener, tls: Option<TlsAcceptor>) {
    let strangers: &'static Strangers = Box::leak(Box::default());
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    for number in 0.. {
        let Ok(place) = places.clone().acquire_owned().await else { return };
        let Ok((socket, peer)) = listener.accept().await else {
            sleep(OUT_OF_DESCRIPTORS_PAUSE).await;
            continue;
        };
        strangers.admit(number, peer.ip(), place, |connection| {
            tokio::spawn(attend(site, routes.clone(), socket, tls.clone(), connection)).abort_handle()
        });
    }
}

async fn attend(
    site: &'static Site,
    routes: Router,
    mut socket: TcpStream,
    tls: Option<TlsAcceptor>,
    connection: Arc<Connection>,
) {
    let deadline = Instant::now() + STRANGER_PATIENCE;
    let _ = socket.set_nodelay(true);
    let _ = socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(UNREAD_PATIENCE));
    let Some(tls) = tls else { return converse(site, routes, socket, connection, deadline).await };
    let handshake = async {
        let mut first = [0; 1];
        socket.peek(&mut first).await.ok()?;
        if first == [TLS_HANDSHAKE] {
            return tls.accept(socket).await.ok();
        }
        // Closing with the request unread would reset the connection before the hint arrives.
        let _ = socket.read(&mut vec![0; MAX_HEADER_BYTES]).await;
        let _ = socket.write_all(SPEAK_TLS.as_bytes()).await;
        None
    };
    if let Ok(Some(stream)) = timeout_at(deadline, handshake).await {
        converse(site, routes, stream, connection, deadline).await;
    }
}

async fn converse(
    site: &'static Site,
    routes: Router,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    connection: Arc<Connection>,
    deadline: Instant,
) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(|request: hyper::Request<Incoming>| {
        let mut request = request.map(Body::new);
        request.extensions_mut().insert(connection.clone());
        // A container's health check may come under any name, and learns nothing.
        let checked = if request.uri().path() == HEALTH_PATH { Ok(()) } else { site.names.check(&request) };
        let (routes, peer) = (&routes, connection.peer);
        async move {
            let response = match checked {
                // Nearly every request is this one, which is spared the router.
                Ok(()) if request.method() == Method::POST && request.uri().path() == mcp::PATH => {
                    mcp::post(State(site), request).await.into_response()
                }
                Ok(()) => routes.call(request).await?,
                Err(problem) => Refusal::new(StatusCode::FORBIDDEN, problem).into_response(),
            };
            site.responses.count(response.status());
            if matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                log_refusal(response.status(), peer);
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_PATIENCE);
    http.max_header_size(MAX_HEADER_BYTES).max_buf_size(BUFFER_BYTES);
    let mut serving = pin!(http.serve_connection(TokioIo::new(stream), service));
    if timeout_at(deadline, &mut serving).await.is_ok() {
        return;
    }
    if connection.is_stranger() {
        serving.as_mut().graceful_shutdown();
        if timeout_at(deadline + GRACE, &mut serving).await.is_ok() || connection.is_stranger() {
            return;
        }
    }
    let _ = serving.await;
}

/// Now and then only, since anybody can cause one.
fn log_refusal(status: StatusCode, peer: IpAddr) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = LAST.lock();
    if last.is_none_or(|last| last.elapsed() >= LOG_PAUSE) {
        *last = Some(Instant::now());
        tracing::warn!("answered {status} to {peer}");
    }
}
