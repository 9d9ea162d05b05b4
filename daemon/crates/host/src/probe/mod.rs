//! The probe: names and sizes across all users. It opens folders, and never a file.

use std::time::Duration;

use crate::facts::Capacity;
use crate::lanes::Lanes;
use crate::{HostConfig, ProbeFacts, ProbeQuery};

pub struct Probe {
    lanes: Lanes,
    timeout: Duration,
}

impl Probe {
    /// Call this before the sandbox closes. It needs no runtime. The probe runs without Landlock, so it has no needs.
    pub fn new(config: &HostConfig) -> Self {
        Self { lanes: Lanes::default(), timeout: config.timeout() }
    }

    pub async fn answer(&self, query: ProbeQuery) -> ProbeFacts {
        match query {
            ProbeQuery::Capacity { path } => {
                let lane = path.clone();
                let found = self.lanes.run(&lane, self.timeout, move || Capacity::of(path.as_ref())).await;
                ProbeFacts::Capacity(found.map_err(String::from).and_then(|r| r.map_err(|e| e.to_string())))
            }
        }
    }
}
