//! Other people's MCP servers, as core sees them. Each is kept alive on its own, so that none can delay another.

mod attribution;
mod connection;
mod handshake;
mod keeper;
mod lists;
mod offer;
mod questions;
mod relay;
mod surroundings;
mod transport;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use crate::config::upstream::UpstreamSpec;
use crate::control::UpstreamStatus;
use crate::mcp::era::Client;
use connection::Connection;
pub use lists::{Listing, Lists, Tell};
pub use offer::{Item, Offer};
pub use relay::{Failure, Request};
pub use surroundings::{Gateway, Origin, Requester};

/// How long a client's list waits for an upstream's newest resources before it makes do with the known ones.
const REFRESH_PATIENCE: Duration = Duration::from_secs(3);

pub struct Upstream {
    pub name: String,
    pub spec: UpstreamSpec,
    gateway: &'static dyn Gateway,
    state: watch::Sender<State>,
    /// Kept while it is down, so that clients' lists stay as they are.
    offer: Mutex<Option<Arc<Offer>>>,
    /// The task that keeps it alive, and when that began.
    keeper: Mutex<Option<(AbortHandle, Instant)>>,
}

#[derive(Clone)]
enum State {
    Idle,
    /// Calls wait for it.
    Starting,
    Ready(Arc<Connection>),
    /// Its last start failed, so calls fail at once until one succeeds.
    Down(String),
}

impl Upstream {
    pub fn new(gateway: &'static dyn Gateway, name: &str, spec: UpstreamSpec) -> Arc<Self> {
        let state = watch::Sender::new(State::Idle);
        Arc::new(Self { name: name.into(), spec, gateway, state, offer: Mutex::default(), keeper: Mutex::default() })
    }

    /// Starts it, unless that was done before.
    pub fn wake(self: &Arc<Self>) {
        let idle = matches!(*self.state.borrow(), State::Idle);
        if idle {
            self.state.send_replace(State::Starting);
            *self.keeper.lock() = Some((tokio::spawn(keeper::keep(self.clone())).abort_handle(), Instant::now()));
        }
    }

    /// Ends it for good.
    pub fn retire(&self) {
        self.keeper.lock().iter().for_each(|(task, _)| task.abort());
        self.state.send_replace(State::Down(format!("the upstream {} was stopped", self.name)));
    }

    /// Starts it, and waits until it has answered or failed once, or has had `patience` to.
    pub async fn first_attempt(self: &Arc<Self>, patience: Duration) {
        self.wake();
        let began = self.keeper.lock().as_ref().map_or_else(Instant::now, |(_, began)| *began);
        let _ = tokio::time::timeout_at(began + patience, self.first_failure()).await;
    }

    /// Waits for its first start, and says why that failed if it did.
    pub async fn first_failure(&self) -> Option<String> {
        let mut changes = self.state.subscribe();
        let _ = changes.wait_for(|state| self.offer().is_some() || matches!(state, State::Down(_))).await;
        self.fault().filter(|_| self.offer().is_none())
    }

    pub fn offer(&self) -> Option<Arc<Offer>> {
        self.offer.lock().clone()
    }

    pub fn fault(&self) -> Option<String> {
        match &*self.state.borrow() {
            State::Down(reason) => Some(reason.clone()),
            _ => None,
        }
    }

    fn connection(&self) -> Option<Arc<Connection>> {
        match &*self.state.borrow() {
            State::Ready(connection) => Some(connection.clone()).filter(|connection| connection.is_open()),
            _ => None,
        }
    }

    /// The connection, after a wait if it is restarting.
    async fn ready(&self) -> Result<Arc<Connection>, String> {
        if let Some(connection) = self.connection() {
            return Ok(connection);
        }
        let mut changes = self.state.subscribe();
        let settled = changes.wait_for(|state| match state {
            State::Ready(connection) => connection.is_open(),
            other => matches!(other, State::Down(_)),
        });
        let _ = tokio::time::timeout(self.spec.config.timeout.0, settled).await;
        self.connection()
            .ok_or_else(|| self.fault().unwrap_or_else(|| format!("the upstream {} is still starting", self.name)))
    }

    /// Follows the links in `paths` as its program would.
    pub async fn resolve(&self, paths: Vec<PathBuf>) -> Result<Vec<Result<PathBuf, String>>, String> {
        self.ready().await?.carrier.resolve(paths).await
    }

    pub async fn refresh_resources(self: &Arc<Self>) {
        self.refresh(Lists::of(Listing::Resources), None).await;
    }

    pub async fn refresh_pins(self: &Arc<Self>) {
        self.refresh(Lists::of(Listing::Tools), Some(Tell::ThoseWhoListed)).await;
    }

    async fn refresh(self: &Arc<Self>, lists: Lists, tell: Option<Tell>) {
        if let Some(connection) = self.connection() {
            let _ = tokio::time::timeout(REFRESH_PATIENCE, keeper::relist(self, &connection, lists, tell)).await;
        }
    }

    pub fn want_logs(&self, client: &Client) {
        self.connection().iter().for_each(|connection| connection.want_logs(client));
    }

    pub fn roots_changed(&self) {
        if let Some(connection) = self.connection().filter(|connection| !connection.is_modern()) {
            connection.peer.notify("notifications/roots/list_changed", &crate::mcp::Object::new());
        }
    }

    pub fn subscribe_to(&self, uris: BTreeSet<String>) {
        self.connection().iter().for_each(|connection| connection.subscribe_to(&uris));
    }

    pub fn status(&self) -> UpstreamStatus {
        let (connection, offer) = (self.connection(), self.offer());
        let state = match *self.state.borrow() {
            State::Idle => "idle",
            State::Starting => "starting",
            State::Ready(_) => "ready",
            State::Down(_) => "down",
        };
        UpstreamStatus {
            name: self.name.clone(),
            state: state.into(),
            jailed: self.spec.jail_home.is_some() && connection.as_ref().is_none_or(|it| it.carrier.is_jailed()),
            protocol: connection.and_then(|connection| connection.server().map(|server| server.version.clone())),
            tools: 0,
            faults: self.fault().into_iter().chain(offer.iter().flat_map(|offer| offer.faults())).collect(),
        }
    }
}
