//! The http role: TLS and HTTP on a listener that it is given. It decides nothing; core checks every credential.

mod agreement;
mod bearer;
mod connections;
mod console;
mod envelope;
mod line;
mod mcp;
mod metrics;
mod names;
mod pick;
mod refusal;
mod reply;
mod strangers;
mod tls;
mod unsent;
mod upload;

use std::fs::File;
use std::net::TcpListener;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use hearthgate_sandbox::landlock::Grants;
use serde::{Deserialize, Serialize};

use super::{Brief, Briefs, Handout, Orders, Prepared};
use crate::config::http::HttpConfig;
use crate::config::{ConfigError, Settings};
use crate::gateway::http::protocol::{Answer, Ask, Listening};
use crate::ipc::Link;
use names::Names;

const RECONNECT_PAUSE: Duration = Duration::from_millis(50);
/// Strangers can make the ledger role work this often and no more.
const HEALTH_LASTS: Duration = Duration::from_millis(250);
const HEALTH_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Setup {
    config: HttpConfig,
    tls: Option<tls::Source>,
}

/// One for the life of the process.
struct Site {
    core: Link<Ask>,
    names: Names,
    /// In PEM.
    certificate: Option<String>,
    bearers: bearer::Bearers,
    responses: metrics::Responses,
    console: console::Console,
    /// The last answer, and when it came.
    health: tokio::sync::Mutex<Option<(Instant, bool)>>,
}

pub fn briefs(settings: &Settings) -> Briefs {
    let Some(config) = settings.config.http.clone().filter(|_| settings.mode.is_daemon()) else {
        return Ok(Vec::new());
    };
    let tls = tls::Source::choose(&config, &settings.places)
        .map_err(|problem| ConfigError(format!("{}: {problem:#}", settings.places.config_file.display())))?;
    let files = tls.iter().flat_map(tls::Source::handouts);
    Brief {
        handouts: std::iter::once(Handout::Listen(config.listen)).chain(files).collect(),
        folders: tls.iter().filter_map(tls::Source::own_folder).collect(),
        ..Brief::new(&Setup { config, tls })?
    }
    .alone()
}

pub fn prepare(orders: Orders) -> anyhow::Result<Prepared> {
    let Setup { config, tls: source } = orders.config()?;
    let mut handouts = orders.handouts.into_iter();
    let listener = TcpListener::from(handouts.next().context("the listener is missing")?);
    let address = listener.local_addr()?;
    let mut names = Names::new(&config, &nix::unistd::gethostname()?.to_string_lossy());
    let tls = source.as_ref().map(|source| source.open(handouts.map(File::from).collect(), &names)).transpose()?;
    names.certificate = tls.as_ref().map(|tls| tls.certificate.clone());
    let exposed = tls.is_none() && !address.ip().to_canonical().is_loopback();
    let listening = Listening {
        origin: names.origin(address),
        fingerprint: tls.as_ref().map(tls::Tls::fingerprint),
        warning: (source.and_then(|source| source.shortcoming(&names)))
            .or(exposed.then(|| "http.tls is off: tokens cross the network in the clear".into())),
    };
    Ok(Prepared::new(Some(Grants::default()), async move |mut context| {
        let site: &'static Site = Box::leak(Box::new(Site {
            core: Link::default(),
            names,
            certificate: tls.as_ref().map(tls::Tls::pem),
            bearers: bearer::Bearers::default(),
            responses: metrics::Responses::default(),
            console: console::Console::default(),
            health: None.into(),
        }));
        listener.set_nonblocking(true)?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        let routes = if config.console { routes().merge(console::routes()) } else { routes() };
        tokio::spawn(connections::accept(site, routes.with_state(site), listener, tls.map(|tls| tls.acceptor)));
        tokio::spawn(announce(site, listening));
        while context.next().await.is_ok() {}
        Ok(())
    }))
}

fn routes() -> Router<&'static Site> {
    let endpoint = post(mcp::post).get(mcp::listen).delete(mcp::delete);
    Router::new()
        .route(mcp::PATH, endpoint.clone())
        .route(&format!("{}/", mcp::PATH), endpoint)
        .route(connections::HEALTH_PATH, get(health))
        .route("/metrics", get(metrics::serve))
        .route(
            "/certificate.pem",
            get(async |State(site): State<&'static Site>| site.certificate.clone().ok_or(StatusCode::NOT_FOUND)),
        )
        .fallback(async || (StatusCode::NOT_FOUND, "There is nothing here. MCP is at /mcp.\n"))
}

/// Tells core where we listen, and each later core again.
async fn announce(site: &Site, listening: Listening) {
    tracing::info!("serving {}/mcp", listening.origin);
    listening.warning.iter().for_each(|warning| tracing::warn!("{warning}"));
    loop {
        if let Ok(core) = site.core.connect().await {
            let _ended = core.call(&Ask::Announce(listening.clone())).await;
        }
        tokio::time::sleep(RECONNECT_PAUSE).await;
    }
}

/// Anybody may ask, so it says no more than whether core and the ledger answer.
async fn health(State(site): State<&'static Site>) -> (StatusCode, &'static str) {
    let asking = async {
        let mut last = site.health.lock().await;
        if last.is_none_or(|(when, _)| when.elapsed() > HEALTH_LASTS) {
            let is_well = matches!(site.core.call(&Ask::Health).await, Ok(Answer::Done));
            *last = Some((Instant::now(), is_well));
        }
        last.is_some_and(|(_, is_well)| is_well)
    };
    match tokio::time::timeout(HEALTH_PATIENCE, asking).await {
        Ok(true) => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "unavailable\n"),
    }
}
