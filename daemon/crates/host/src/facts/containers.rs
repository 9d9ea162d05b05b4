//! Docker and Podman containers. An environment, arguments and labels are never among the facts.

use jiff::Timestamp;

use super::{Flag, LastWords};

records! {
    pub struct Fleet {
        /// The engines that answered.
        pub engines: Vec<String>,
        pub containers: Vec<Container>,
        /// Engines that are installed and did not answer, and containers that could not be read.
        pub gaps: Vec<String>,
    }

    pub struct Container {
        pub name: String,
        pub id: String,
        /// `docker` or `podman`.
        pub engine: String,
        /// The API socket, where it is not the engine's usual one.
        pub socket: Option<String>,
        pub image: String,
        pub state: String,
        pub project: Option<String>,
        pub ports: Vec<Published>,
        pub restart_count: u64,
        pub restart_policy: Option<String>,
        pub created_at: Option<Timestamp>,
        pub started_at: Option<Timestamp>,
        pub finished_at: Option<Timestamp>,
        pub pid: Option<u32>,
        /// Of its last finished run.
        pub exit_code: Option<i64>,
        pub oom_killed: Flag,
        /// Whether its last exit followed a stop or kill command. Unknown once the engine has forgotten.
        pub on_request: Option<bool>,
        pub memory_limit_bytes: Option<u64>,
        /// Why the engine could not start it.
        pub error: Option<String>,
        pub health: Option<Health>,
        /// It has no network of its own, so the ports in its errors are the host's.
        pub host_network: Flag,
        /// Numbers in its settings that could be ports. Only those that something holds reach a reply.
        pub possible_ports: Vec<u16>,
        /// The volumes, by their paths on the host, in which it found no space.
        pub full_volumes: Vec<String>,
        pub last_words: Option<LastWords>,
        pub log: Vec<String>,
    }

    pub struct Published {
        pub address: String,
        pub port: u16,
        /// Such as `80/tcp`.
        pub to: String,
    }

    pub struct Health {
        pub status: String,
        pub failing_streak: u64,
        pub exit_code: Option<i64>,
        pub output: Option<String>,
        pub program: Option<String>,
        /// The port in the container that the check connects to.
        pub port: Option<u16>,
        /// The TCP ports that are open in the container, where they could be read.
        pub listening: Option<Vec<u16>>,
    }
}

impl Container {
    pub fn is_running(&self) -> bool {
        self.state == "running"
    }

    pub fn is_unhealthy(&self) -> bool {
        self.is_running() && self.health.as_ref().is_some_and(|health| health.status == "unhealthy")
    }

    /// The engine is restarting it, or did so recently enough that it has not proved itself.
    pub fn is_looping(&self, now: Timestamp) -> bool {
        let since = |time: Option<Timestamp>| time.map_or(0, |time| crate::text::seconds_between(time, now));
        let mean_run = (since(self.created_at) - since(self.started_at)) / self.restart_count.clamp(1, 1 << 32) as i64;
        let probation = if self.restart_count >= 3 { 3600 } else { 600 };
        let probation = if self.created_at.is_some() { probation.min(5 * mean_run + 10) } else { probation };
        // Podman has no state for the moment between two runs.
        let between_runs = self.engine == "podman" && self.restart_policy.is_some() && since(self.finished_at) < 3;
        self.state == "restarting"
            || (self.restart_count > 0 && (self.is_running() || between_runs) && since(self.started_at) < probation)
    }

    /// On cgroup v1 Podman can miss an OOM kill.
    pub fn may_be_unnoticed_oom(&self) -> bool {
        self.engine == "podman" && self.exit_code == Some(137) && self.memory_limit_bytes.is_some() && !self.oom_killed
    }

    /// It ended in a way that is not a clean exit or a plain stop.
    pub fn has_crashed(&self) -> bool {
        let by_stop_signal = self.on_request.is_none() && matches!(self.exit_code, Some(130 | 137 | 143));
        let clean = matches!(self.exit_code, None | Some(0)) || self.on_request == Some(true) || by_stop_signal;
        !self.is_running() && self.state != "paused" && (!clean || (self.oom_killed && self.on_request != Some(true)))
    }
}
