//! Keeping one upstream alive, and its lists current.

use std::sync::Arc;
use std::time::Duration;

use hearthgate_ledger::EventKind;
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::connection::Connection;
use super::handshake::{self, Probe};
use super::lists::{Lists, Tell};
use super::offer::Offer;
use super::{State, Upstream, transport};
use crate::backoff::Backoff;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A server on another machine costs nothing to try, and should be back soon after it is.
const LONGEST_REMOTE_PAUSE: Duration = Duration::from_secs(3);
/// Calls wait out a pause this short; with a longer one they fail at once.
const SHORT_PAUSE: Duration = Duration::from_secs(1);
/// A first `npx` or `uvx` has a package to fetch.
const START_PATIENCE: Duration = Duration::from_secs(180);
/// Between two fetches of its lists, however often it says that they changed.
const RELIST_GAP: Duration = Duration::from_millis(20);

pub async fn keep(upstream: Arc<Upstream>) {
    let (name, gateway) = (&upstream.name, upstream.gateway);
    let mut backoff = Backoff::up_to(if upstream.spec.is_remote() { LONGEST_REMOTE_PAUSE } else { LONGEST_PAUSE });
    let mut probe = Probe::First;
    loop {
        let mut ready_since = None;
        let how = run_once(&upstream, &mut probe, &mut ready_since).await;
        if probe == Probe::Suspected {
            probe = Probe::Never;
            continue;
        }
        if ready_since.is_none() && probe == Probe::Never {
            // It fails without the probe too, so the probe was not to blame.
            probe = Probe::First;
        }
        let reason = format!("the upstream {name} {}", gateway.regime().redactor.text_strict(&how));
        if upstream.fault().as_ref() != Some(&reason) {
            gateway.note(EventKind::Upstream, json!({"upstream": name, "state": "down", "reason": reason}));
            // `wrap` ends with this as its error.
            if upstream.offer().is_some() || gateway.regime().settings.mode != crate::config::Mode::Wrap {
                tracing::error!("{reason}");
            }
        }
        let pause = backoff.after(ready_since.map_or(Duration::ZERO, |since: Instant| since.elapsed()));
        let soon_back = ready_since.is_some() && pause < SHORT_PAUSE;
        upstream.state.send_replace(if soon_back { State::Starting } else { State::Down(reason) });
        tokio::time::sleep(pause).await;
    }
}

/// One run, from its start to the words for how it ended.
async fn run_once(upstream: &Arc<Upstream>, probe: &mut Probe, ready_since: &mut Option<Instant>) -> String {
    let (carrier, reader, writer) = match transport::open(upstream).await {
        Ok(opened) => opened,
        Err(reason) => return format!("cannot start: {reason}"),
    };
    let connection = Connection::new(carrier, writer);
    let _closing = Closing(connection.clone());
    let serving = async {
        let starting = async {
            handshake::shake(upstream, &connection, *probe).await?;
            relist(upstream, &connection, Lists::ALL, None).await
        };
        match timeout(START_PATIENCE, starting).await {
            Ok(Ok(changed)) => upstream.gateway.lists_changed(changed, Tell::ThoseWhoListed),
            Ok(Err(problem)) => return problem,
            Err(_) => return format!("did not get ready in {START_PATIENCE:?}"),
        }
        *ready_since = Some(Instant::now());
        upstream.state.send_replace(State::Ready(connection.clone()));
        connection.listen();
        upstream.gateway.became_ready();
        loop {
            let lists = connection.changed_lists().await;
            let relisting = relist(upstream, &connection, lists, Some(Tell::Everybody));
            if let Err(problem) =
                timeout(upstream.spec.config.timeout.0, relisting).await.unwrap_or(Err("no answer".into()))
            {
                tracing::warn!("the lists of the upstream {} are out of date: {problem}", upstream.name);
            }
            tokio::time::sleep(RELIST_GAP).await;
        }
    };
    let symptom = tokio::select! {
        biased;
        symptom = connection.read(upstream, reader) => symptom,
        symptom = serving => symptom,
    };
    connection.end();
    if connection.server().is_none() && *probe == Probe::First && !upstream.spec.is_remote() {
        // Servers on some older libraries die, or hang, when asked anything before `initialize`.
        *probe = Probe::Suspected;
        return symptom;
    }
    let how = connection.carrier.post_mortem(&symptom).await;
    if ready_since.is_some() { how } else { format!("did not start: it {how}") }
}

/// Fetches `lists` anew, holds the tools to their pins, and publishes the result. Gives the lists that differ.
pub async fn relist(
    upstream: &Arc<Upstream>,
    connection: &Connection,
    lists: Lists,
    tell: Option<Tell>,
) -> Result<Lists, String> {
    let _one_at_a_time = connection.relisting.lock().await;
    let old = upstream.offer();
    let new = Offer::fetch(upstream, connection, lists, old.as_deref()).await?;
    let changed = new.differs_from(old.as_deref());
    let known: Vec<_> = old.iter().flat_map(|old| old.faults()).collect();
    for fault in new.faults().filter(|fault| !known.contains(fault)) {
        tracing::warn!("{}: {fault}", upstream.name);
    }
    *upstream.offer.lock() = Some(Arc::new(new));
    upstream.gateway.offer_changed();
    tell.into_iter().for_each(|tell| upstream.gateway.lists_changed(lists, tell));
    Ok(changed)
}

/// Ends the run even when its task is aborted.
struct Closing(Arc<Connection>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.end();
        self.0.carrier.close();
    }
}
