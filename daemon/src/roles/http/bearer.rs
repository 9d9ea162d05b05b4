//! The tokens in use, each with its sessions and its own share of everything, so that none can slow another.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use futures_util::TryFutureExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::Site;
use super::line::Line;
use super::refusal::Refusal;
use super::strangers::Connection;
use super::unsent::Unsent;
use super::upload::Room;
use crate::gateway::http::protocol::{Answer, Ask, HeaderParams};
use crate::gateway::seats::Full;

/// How long core's word on a token spares a busy client the question. Core itself ends a lapsed token's sessions.
const ADMITTED_FOR: Duration = Duration::from_millis(50);
const MAX_TOKEN_BYTES: usize = 256;
const MAX_CONNECTIONS: usize = 512;
/// Unknown tokens are looked up this many at a time, and so cost core little.
const MAX_LOOKUPS: usize = 4;
const MAX_SPARE_LINES: usize = 64;
const SPARE_LINE_LASTS: Duration = Duration::from_secs(300);
const IDLE_SESSION_LASTS: Duration = Duration::from_secs(24 * 3600);
/// When sessions run out, one that has been idle for this long makes way even for another token.
const ABANDONED_AFTER: Duration = Duration::from_secs(300);
const SWEEP_EVERY: Duration = Duration::from_secs(10);

pub struct Bearers {
    by_token: Mutex<HashMap<String, Arc<Bearer>>>,
    lookups: Semaphore,
    swept: Mutex<Instant>,
}

pub struct Bearer {
    token: String,
    admitted: Mutex<(Instant, Arc<HeaderParams>)>,
    /// Legacy sessions, by their `Mcp-Session-Id`.
    pub sessions: Mutex<HashMap<String, Arc<Line>>>,
    /// For modern requests; the one used last is last.
    spare: Mutex<Vec<Arc<Line>>>,
    connections: Arc<Semaphore>,
    pub uploads: Room,
    unsent: Unsent,
}

/// A line that serves one modern request. If that is unanswered when this is dropped, it is cancelled.
pub struct Lease {
    bearer: Arc<Bearer>,
    pub line: Arc<Line>,
}

impl Default for Bearers {
    fn default() -> Self {
        Self { by_token: Mutex::default(), lookups: Semaphore::new(MAX_LOOKUPS), swept: Instant::now().into() }
    }
}

/// The bearer of the request's token, if core knows it.
pub async fn admit(site: &Site, request: &Parts) -> Result<Arc<Bearer>, Refusal> {
    let mut given = request.headers.get_all(AUTHORIZATION).iter();
    let given = given.next().filter(|_| given.next().is_none()).and_then(|it| it.to_str().ok()?.split_once(' '));
    let token = match given {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") && token.len() <= MAX_TOKEN_BYTES => {
            token.trim()
        }
        _ => return Err(Refusal::no_token()),
    };
    let known = site.bearers.by_token.lock().get(token).cloned();
    let bearer = match known {
        Some(bearer) if bearer.admitted.lock().0.elapsed() < ADMITTED_FOR => bearer,
        Some(_) => site.bearers.ask_core(site, token).await?,
        None => {
            let _turn = site.bearers.lookups.acquire().await;
            site.bearers.ask_core(site, token).await?
        }
    };
    request.extensions.get::<Arc<Connection>>().map_or(Ok(()), |it| it.known_by(&bearer.connections))?;
    Ok(bearer)
}

/// The first try may be what finds that core or the ledger role has died; the second waits for its restart.
async fn ask_twice(site: &Site, ask: &Ask) -> Result<(Answer, Vec<OwnedFd>), String> {
    let ask = || site.core.call_with(ask, Vec::new());
    ask().or_else(|_| ask()).await
}

impl Bearers {
    async fn ask_core(&self, site: &Site, token: &str) -> Result<Arc<Bearer>, Refusal> {
        self.sweep();
        let asked = Instant::now();
        let (Answer::Admitted(params), _) = ask_twice(site, &Ask::Admit { token: token.into() }).await? else {
            self.by_token.lock().remove(token);
            return Err(Refusal::bad_token());
        };
        let mut by_token = self.by_token.lock();
        let bearer = by_token.entry(token.into()).or_insert_with(|| Arc::new(Bearer::new(token)));
        *bearer.admitted.lock() = (asked, Arc::new(params));
        Ok(bearer.clone())
    }

    /// Gives up the idle session that is least likely to be missed, and says whether there was one.
    fn make_room(&self, for_bearer: &Bearer, full: &Full) -> bool {
        for_bearer.shed(Duration::ZERO)
            || !full.is_own && self.by_token.lock().values().any(|other| other.shed(ABANDONED_AFTER))
    }

    /// Done as requests come, so that a server at rest needs no timer.
    fn sweep(&self) {
        if self.swept.lock().elapsed() < SWEEP_EVERY {
            return;
        }
        *self.swept.lock() = Instant::now();
        let keeps =
            |line: &Line, lasts| line.is_open() && line.idle_since().is_none_or(|since| since.elapsed() < lasts);
        self.by_token.lock().retain(|_, bearer| {
            let (mut sessions, mut spare) = (bearer.sessions.lock(), bearer.spare.lock());
            sessions.retain(|_, line| keeps(line, IDLE_SESSION_LASTS));
            spare.retain(|line| keeps(line, SPARE_LINE_LASTS));
            let is_connected = bearer.connections.available_permits() < MAX_CONNECTIONS;
            is_connected || Arc::strong_count(bearer) > 1 || !sessions.is_empty() || !spare.is_empty()
        });
    }
}

impl Bearer {
    fn new(token: &str) -> Self {
        Self {
            token: token.into(),
            admitted: Mutex::new((Instant::now(), Arc::default())),
            sessions: Mutex::default(),
            spare: Mutex::default(),
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            uploads: Room::default(),
            unsent: Unsent::default(),
        }
    }

    pub fn token(&self) -> String {
        self.token.clone()
    }

    pub fn header_params(&self) -> Arc<HeaderParams> {
        self.admitted.lock().1.clone()
    }

    pub async fn open_line(&self, site: &Site) -> Result<Line, Refusal> {
        loop {
            match ask_twice(site, &Ask::Session { token: self.token() }).await? {
                (Answer::Full(full), _) if site.bearers.make_room(self, &full) => {}
                (Answer::Full(full), _) => return Err(Refusal::busy(full.limit)),
                (_, mut sockets) => {
                    let socket = sockets.pop().ok_or_else(Refusal::bad_token)?;
                    return Ok(Line::new(socket, self.unsent.clone()).map_err(|error| error.to_string())?);
                }
            }
        }
    }

    pub async fn lease(self: &Arc<Self>, site: &Site) -> Result<Lease, Refusal> {
        let spare = std::iter::from_fn(|| self.spare.lock().pop()).find(|line| line.is_open());
        let line = if let Some(line) = spare { line } else { Arc::new(self.open_line(site).await?) };
        Ok(Lease { bearer: self.clone(), line })
    }

    /// Another token's session is as unknown as one that never was.
    pub async fn session(&self, site: &Site, id: &str) -> Result<Arc<Line>, Refusal> {
        let found = self.sessions.lock().get(id).cloned();
        if let Some(line) = found.filter(|line| line.is_open()) {
            return Ok(line);
        }
        site.bearers.ask_core(site, &self.token).await?;
        Err(Refusal::new(
            axum::http::StatusCode::NOT_FOUND,
            "there is no such session; send `initialize` for a new one",
        ))
    }

    /// Ends a spare line, or else the session that has been idle longest, if for `at_least`.
    fn shed(&self, at_least: Duration) -> bool {
        if self.spare.lock().pop().is_some() {
            return true;
        }
        let mut sessions = self.sessions.lock();
        let idle = sessions.iter().filter_map(|(id, line)| Some((line.idle_since()?, id)));
        let stalest = idle.min().filter(|(since, _)| since.elapsed() >= at_least).map(|(_, id)| id.clone());
        stalest.is_some_and(|id| sessions.remove(&id).is_some())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut spare = self.bearer.spare.lock();
        if spare.len() < MAX_SPARE_LINES && self.line.idle_since().is_some() {
            spare.push(self.line.clone());
        }
    }
}
