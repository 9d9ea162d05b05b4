//! Blocking work with a deadline, and a bound on the threads it can strand.
//!
//! A system call on a dead mount may never return, and its thread cannot be cancelled. So work runs in named lanes,
//! one job at a time in each: a dead mount costs one thread however often it is asked about.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

#[derive(Default)]
pub struct Lanes(Mutex<HashMap<String, Arc<Lane>>>);

#[derive(Default)]
struct Lane {
    turn: Arc<tokio::sync::Mutex<()>>,
    overdue: AtomicBool,
}

/// The job, or the one before it in its lane, did not end in time.
#[derive(Debug, PartialEq, Eq)]
pub struct Stalled;

impl From<Stalled> for String {
    fn from(_: Stalled) -> Self {
        "no answer in time, as from a hung mount or a failing disk".into()
    }
}

impl Lanes {
    /// Waits up to `limit` for the lane, then up to `limit` for `job`. A lane with an overdue job refuses at once.
    pub async fn run<T: Send + 'static>(
        &self,
        lane: &str,
        limit: Duration,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Stalled> {
        let lane = self.lane(lane);
        let turn = match lane.turn.clone().try_lock_owned() {
            Ok(turn) => turn,
            Err(_) if lane.overdue.load(Relaxed) => return Err(Stalled),
            Err(_) => timeout(limit, lane.turn.clone().lock_owned()).await.map_err(|_| Stalled)?,
        };
        lane.overdue.store(false, Relaxed);
        let held = (turn, lane.clone());
        let running = tokio::task::spawn_blocking(move || {
            let _held = held;
            job()
        });
        let finished = timeout(limit, running).await.inspect_err(|_| lane.overdue.store(true, Relaxed));
        finished.map_err(|_| Stalled)?.map_err(|_| Stalled)
    }

    fn lane(&self, name: &str) -> Arc<Lane> {
        let mut lanes = self.0.lock();
        lanes.retain(|_, lane| Arc::strong_count(lane) > 1);
        lanes.entry(name.to_owned()).or_default().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_stuck_lane_takes_no_more_jobs_until_it_frees_and_others_go_on() {
        let (lanes, limit) = (Lanes::default(), Duration::from_millis(20));
        let (release, stuck) = std::sync::mpsc::channel::<()>();
        assert_eq!(lanes.run("nas", limit, move || stuck.recv().is_ok()).await, Err(Stalled));
        let patient = Duration::from_secs(60);
        assert_eq!(lanes.run("nas", patient, || 1).await, Err(Stalled));
        assert_eq!(lanes.run("local", patient, || 2).await, Ok(2));
        release.send(()).unwrap();
        while lanes.run("nas", patient, || 3).await != Ok(3) {
            tokio::time::sleep(limit).await;
        }
    }
}
