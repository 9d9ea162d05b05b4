//! Puts to the roles the questions that one kind of evidence needs, and joins their answers.

mod disk;
mod files;
mod load;
mod owners;
mod services;

use std::sync::Arc;

pub use load::CPU_SAMPLE_MS;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::diagnose::Context;
use crate::facts::{Activity, Evidence, Fleet, Kind, Units, Which};
use crate::{HostConfig, Sources};

/// What a question is about. Each is already checked against its allow list.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub path: Option<String>,
    pub service: Option<String>,
    pub container: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// For an overview: only what a sign of trouble calls for, and quickly.
    Glance,
    Thorough,
}

/// Why nothing of one kind could be checked.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unchecked {
    /// There are no units to check, which is an answer and no fault of the call's.
    #[error("this host does not run systemd")]
    NoSystemd,
    #[error("{0}")]
    Because(String),
}

impl From<String> for Unchecked {
    fn from(reason: String) -> Self {
        Self::Because(reason)
    }
}

/// One round of questions, and what they left unanswered.
pub struct Inquiry<'a, S> {
    sources: &'a S,
    context: Context<'a>,
    depth: Depth,
    gaps: Mutex<Vec<String>>,
    shared: Arc<Shared>,
}

/// Costly facts that several kinds need, asked for once in a call.
#[derive(Default)]
struct Shared {
    activity: OnceCell<Result<Activity, String>>,
    fleet: OnceCell<Result<Fleet, String>>,
}

impl<'a, S: Sources> Inquiry<'a, S> {
    pub fn new(sources: &'a S, config: &'a HostConfig, depth: Depth) -> Self {
        Self { sources, context: Context::now(config), depth, gaps: Mutex::default(), shared: Arc::default() }
    }

    /// Another inquiry in the same call, with gaps of its own.
    pub fn sibling(&self) -> Self {
        Self { gaps: Mutex::default(), shared: self.shared.clone(), ..*self }
    }

    pub async fn evidence(&self, kind: Kind, target: &Target) -> Result<Evidence, Unchecked> {
        let sources = self.sources;
        Ok(match kind {
            Kind::Disk => Evidence::Disk(self.disk(target.path.clone()).await?),
            Kind::Service => Evidence::Service(self.services(target.service.clone(), usize::MAX).await?),
            Kind::Containers => Evidence::Containers(self.containers(target.container.clone()).await?),
            Kind::Memory => Evidence::Memory(self.memory().await?.into()),
            Kind::Cpu => Evidence::Cpu(self.cpu().await?),
            Kind::Backups => Evidence::Backups(self.backups().await?),
            Kind::Certificates => Evidence::Certificates(self.certificates().await?),
            Kind::Config => Evidence::Config(self.config_files().await?),
            Kind::Deployment => Evidence::Deployment(ask!(sources.collector, Deployment).await?),
            Kind::Storage => {
                let mut storage =
                    ask!(sources.collector, Storage { kernel_log: self.depth == Depth::Thorough }).await?;
                self.note(storage.gaps.drain(..));
                let is_bare = storage == Default::default() && self.depth == Depth::Thorough;
                self.note(is_bare.then(|| "this host shows no array, pool, SMART data or temperature sensor".into()));
                Evidence::Storage(storage)
            }
            Kind::Vulnerabilities => Evidence::Vulnerabilities(self.advisories().await?),
        })
    }

    /// What could not be checked.
    pub fn gaps(self) -> Vec<String> {
        self.gaps.into_inner()
    }

    fn note(&self, gaps: impl IntoIterator<Item = String>) {
        let mut known = self.gaps.lock();
        for gap in gaps {
            if !known.contains(&gap) {
                known.push(gap);
            }
        }
    }

    /// Facts that the evidence can do without, provided that it says so.
    fn optional<T>(&self, what: &str, facts: Result<T, String>) -> Option<T> {
        facts.inspect_err(|why| self.note([format!("{what} could not be checked: {why}")])).ok()
    }

    /// Units that the evidence can do without. A host without systemd has none, and that is no gap.
    async fn optional_units(&self, what: &str, which: Which) -> Units {
        let sources = self.sources;
        self.optional(what, ask!(sources.collector, Units(which)).await).flatten().unwrap_or_default()
    }
}
