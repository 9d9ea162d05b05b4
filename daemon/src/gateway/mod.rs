//! The gateway, which runs in the core role. Every call takes the one path in [`call`].

pub mod accept;
mod brakes;
mod call;
mod catalog;
mod conversation;
mod decide;
mod exchange;
mod holds;
mod host;
pub mod http;
mod identify;
pub mod identity;
mod methods;
mod notices;
mod outbox;
pub mod owner;
mod parking;
mod ran;
mod recorder;
mod refusal;
pub mod seats;
mod session;
mod surroundings;
mod ziti;

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;

use hearthgate_ledger::EventKind;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use crate::config::regime::Regime;
use crate::config::{Mode, Settings};
use crate::control::pauses::Pauses;
use crate::upstream::{Lists, Tell, Upstream};
use catalog::Catalog;
pub use decide::decide_with;
pub use refusal::{REFUSAL_KEY, refusal};
pub use ziti::subject as ziti_subject;

/// One for the life of the process.
pub struct Gateway {
    regime: Mutex<Arc<Regime>>,
    upstreams: Mutex<BTreeMap<String, Arc<Upstream>>>,
    catalog: Mutex<Arc<Catalog>>,
    sessions: seats::Sessions,
    pub ledger: recorder::Recorder,
    holds: holds::Holds,
    brakes: Mutex<brakes::Brakes>,
    parked: parking::Parked,
    host: host::HostTools,
    ziti: ziti::ZitiTools,
    front: http::Front,
    started: Timestamp,
}

impl Gateway {
    pub fn start(settings: Settings, pauses: Pauses, audit_log: Option<File>) -> anyhow::Result<&'static Self> {
        let gateway: &'static Self = Box::leak(Box::new(Self {
            brakes: Mutex::new(brakes::Brakes::new(pauses)),
            regime: Mutex::new(Arc::new(Regime::new(settings)?)),
            upstreams: Mutex::default(),
            catalog: Mutex::default(),
            sessions: seats::Sessions::default(),
            ledger: recorder::Recorder::default(),
            holds: holds::Holds::default(),
            parked: parking::Parked::default(),
            host: host::HostTools::default(),
            ziti: ziti::ZitiTools::default(),
            front: http::Front::default(),
            started: Timestamp::now(),
        }));
        gateway.follow_regime(audit_log);
        Ok(gateway)
    }

    /// Calls under way finish under the settings that they began with.
    pub fn reconfigure(&'static self, settings: Settings, audit_log: Option<File>) -> anyhow::Result<()> {
        let regime = Arc::new(Regime::new(settings)?);
        self.ledger.note(EventKind::Reload, json!({"policy_hash": regime.hash}));
        let old = std::mem::replace(&mut *self.regime.lock(), regime.clone());
        if old.settings.config.limits.rate != regime.settings.config.limits.rate {
            self.brakes.lock().forget_rates();
        }
        self.follow_regime(audit_log);
        notices::lists_changed(self, Lists::ALL, Tell::ThoseWhoListed);
        Ok(())
    }

    /// Keeps the upstreams whose settings are the same, and replaces the others.
    fn follow_regime(&'static self, audit_log: Option<File>) {
        let regime = self.regime();
        let settings = &regime.settings;
        self.host.set_audit_log(audit_log);
        self.ziti.configure(settings);
        let mut upstreams = self.upstreams.lock();
        upstreams.retain(|name, upstream| {
            let unchanged = settings.upstreams.get(name) == Some(&upstream.spec);
            if !unchanged {
                upstream.retire();
            }
            unchanged
        });
        for (name, spec) in &settings.upstreams {
            let upstream = upstreams.entry(name.clone()).or_insert_with(|| Upstream::new(self, name, spec.clone()));
            // A private instance starts its upstreams only once its client shows an interest in them.
            if settings.mode.is_daemon() || settings.mode == Mode::Wrap {
                upstream.wake();
            }
        }
        drop(upstreams);
        self.rebuild_catalog();
    }

    pub async fn stop(&'static self) {
        self.sessions.end_all();
        self.parked.cancel(|_| true);
        self.upstreams().iter().for_each(|upstream| upstream.retire());
        // The cancelled calls record their outcomes as their tasks are dropped.
        tokio::task::yield_now().await;
        self.ledger.flush().await;
    }

    pub fn regime(&self) -> Arc<Regime> {
        self.regime.lock().clone()
    }

    fn upstreams(&self) -> Vec<Arc<Upstream>> {
        self.upstreams.lock().values().cloned().collect()
    }

    fn catalog(&self) -> Arc<Catalog> {
        self.catalog.lock().clone()
    }

    /// Whether this client may use anything of that upstream's.
    fn shows(&self, upstream: &Arc<Upstream>, session: &session::Session) -> bool {
        self.catalog().shows_any_of(upstream, &self.regime(), &session.identity)
    }

    fn rebuild_catalog(&self) {
        let regime = self.regime();
        let is_ours = |name: &str| host::serves(&regime, name) || self.ziti.serves(name);
        let catalog = Arc::new(Catalog::new(&self.upstreams(), is_ours));
        let old = std::mem::replace(&mut *self.catalog.lock(), catalog.clone());
        for clash in catalog.clashes.iter().filter(|clash| !old.clashes.contains(clash)) {
            tracing::error!("{}", clash.1);
        }
    }
}
