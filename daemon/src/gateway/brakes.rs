//! What stops an agent apart from the policy: the owner's pause, its breaker and its rate limits.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use hearthgate_policy::Decision;

use super::refusal::refusal;
use crate::config::LimitsConfig;
use crate::config::regime::Regime;
use crate::control::pauses::Pauses;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Brakes {
    pub pauses: Pauses,
    blocked: HashMap<String, Window>,
    /// When each open breaker closes.
    tripped: HashMap<String, Instant>,
    /// By the limit's place in the config, and the agent.
    rates: HashMap<(usize, String), Window>,
}

/// The times of recent events, oldest first.
#[derive(Default)]
struct Window(VecDeque<Instant>);

impl Window {
    fn within(&mut self, span: Duration, now: Instant) -> usize {
        while self.0.pop_front_if(|event| now.duration_since(*event) >= span).is_some() {}
        self.0.len()
    }
}

impl Brakes {
    pub fn new(pauses: Pauses) -> Self {
        Self { pauses, ..Self::default() }
    }

    pub fn stops(&self, agent: &str, read_only: bool, now: Instant) -> Option<Decision> {
        if self.pauses.stops(agent) {
            let command =
                if self.pauses.all { "hearthgate resume".into() } else { format!("hearthgate resume {agent}") };
            return Some(refusal("agent.paused", format!("the owner has paused {agent}"), format!("run `{command}`")));
        }
        let closes = self.tripped.get(agent).filter(|closes| !read_only && **closes > now)?;
        let seconds = closes.duration_since(now).as_secs() + 1;
        let reason = format!(
            "so many calls of {agent} were blocked that its breaker is open: it may change nothing for a cool-down of {seconds} s"
        );
        Some(refusal("agent.breaker", reason, format!("run `hearthgate resume {agent}`")))
    }

    /// Says whether this block opened the agent's breaker.
    pub fn count_block(&mut self, limits: &LimitsConfig, agent: &str, now: Instant) -> bool {
        if limits.blocked_per_minute == 0 || self.tripped.get(agent).is_some_and(|closes| *closes > now) {
            return false;
        }
        let window = self.blocked.entry(agent.into()).or_default();
        window.0.push_back(now);
        let trips = window.within(MINUTE, now) >= limits.blocked_per_minute;
        if trips {
            window.0.clear();
            self.tripped.insert(agent.into(), now + limits.cool_down.0);
        }
        trips
    }

    /// Counts a call against every limit that it falls under, unless one of them is used up.
    pub fn over_rate(&mut self, regime: &Regime, agent: &str, tool: &str, now: Instant) -> Option<Decision> {
        let limits = regime
            .globs
            .rates
            .iter()
            .enumerate()
            .filter(|(_, it)| it.agents.contains(agent) && it.tools.contains(tool));
        for (index, rate) in limits.clone() {
            let (calls, per) = (rate.config.calls, rate.config.per.0);
            let window = self.rates.entry((index, agent.into())).or_default();
            if window.within(per, now) >= calls.get() as usize {
                let wait = window.0.front().map_or(0, |oldest| (*oldest + per).duration_since(now).as_secs() + 1);
                let reason =
                    format!("{agent} has reached its rate limit of {calls} calls in {per:?}; try again in {wait} s");
                return Some(refusal(
                    "limits.rate",
                    reason,
                    format!("raise `calls` in entry {} of [[limits.rate]]", index + 1),
                ));
            }
        }
        limits.for_each(|(index, _)| self.rates.entry((index, agent.into())).or_default().0.push_back(now));
        None
    }

    pub fn forget_rates(&mut self) {
        self.rates.clear();
    }

    /// `None` stands for all agents.
    pub fn resume(&mut self, agent: Option<&str>) {
        self.pauses.resume(agent);
        let stays = |name: &String| agent.is_some_and(|agent| agent != name);
        self.tripped.retain(|name, _| stays(name));
        self.blocked.retain(|name, _| stays(name));
    }

    pub fn tripped(&self, now: Instant) -> Vec<String> {
        self.tripped.iter().filter(|(_, closes)| **closes > now).map(|(agent, _)| agent.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_breaker_opens_at_twenty_blocks_in_a_minute_for_changes_only() {
        let (mut brakes, limits, start) = (Brakes::default(), LimitsConfig::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        assert!(!(0..100).any(|block| brakes.count_block(&limits, "slow", at(block * 4))));
        let opened: Vec<_> = (0..25).filter(|_| brakes.count_block(&limits, "fast", start)).collect();
        assert_eq!(opened, [19]);
        assert!(brakes.stops("fast", false, at(299)).is_some());
        assert!(brakes.stops("fast", true, at(1)).is_none() && brakes.stops("slow", false, at(1)).is_none());
        assert!(brakes.stops("fast", false, at(300)).is_none());
        brakes.resume(Some("fast"));
        assert!(brakes.stops("fast", false, at(1)).is_none());
    }
}
