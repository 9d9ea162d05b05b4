//! The fields that we take from an engine's replies, and the facts made of them.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::clues::{self, Clue};
use crate::facts::{Container, Health, Published};
use crate::scrub::KnownSecrets;

macro_rules! replies {
    ($($reply:item)*) => {$(
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        $reply
    )*};
}

// Go writes an empty list or map as null.
replies! {
    pub struct Summary {
        pub id: String,
        names: Option<Vec<String>>,
        image: String,
        state: String,
        labels: Option<HashMap<String, String>>,
        ports: Option<Vec<Port>>,
    }

    struct Port {
        #[serde(rename = "IP")]
        address: String,
        public_port: u16,
        private_port: u16,
        r#type: String,
    }

    pub struct Inspected {
        created: String,
        state: State,
        restart_count: u64,
        args: Option<Vec<String>>,
        config: Config,
        host_config: HostSettings,
        mounts: Option<Vec<Volume>>,
    }

    struct Volume {
        source: String,
        destination: String,
    }

    struct State {
        status: String,
        #[serde(rename = "OOMKilled")]
        oom_killed: bool,
        pid: u32,
        exit_code: i64,
        error: String,
        started_at: String,
        finished_at: String,
        health: Option<HealthState>,
        /// Podman 3's name for it.
        healthcheck: Option<HealthState>,
    }

    struct HealthState {
        status: String,
        failing_streak: u64,
        log: Option<Vec<Check>>,
    }

    struct Check {
        exit_code: i64,
        output: String,
    }

    struct Config {
        env: Option<Vec<String>>,
        exposed_ports: Option<BTreeMap<String, IgnoredAny>>,
        healthcheck: Option<Healthcheck>,
    }

    struct Healthcheck {
        test: Option<Vec<String>>,
    }

    struct HostSettings {
        memory: u64,
        network_mode: String,
        restart_policy: Option<RestartPolicy>,
    }

    struct RestartPolicy {
        name: String,
    }

    pub struct Event {
        action: String,
        actor: Actor,
    }

    struct Actor {
        #[serde(rename = "ID")]
        id: String,
        attributes: BTreeMap<String, String>,
    }
}

impl Summary {
    /// A linked container also has names such as `/web/db`.
    pub fn name(&self) -> &str {
        let mut names = self.names.iter().flatten().map(|name| name.trim_start_matches('/'));
        names.find(|name| !name.contains('/')).unwrap_or(&self.id[..12])
    }

    pub fn facts(&self) -> Container {
        let label = |key| self.labels.as_ref()?.get(key).cloned();
        let published = self.ports.iter().flatten().filter(|port| port.public_port != 0).map(|port| Published {
            address: port.address.clone(),
            port: port.public_port,
            to: format!("{}/{}", port.private_port, port.r#type),
        });
        let mut ports: Vec<Published> = published.collect();
        ports.sort_by(|a, b| (a.port, &a.to, &a.address).cmp(&(b.port, &b.to, &b.address)));
        ports.dedup_by(|v6, v4| (v6.port, &v6.to) == (v4.port, &v4.to) && v6.address == "::");
        Container {
            name: self.name().to_owned(),
            id: self.id[..12].to_owned(),
            image: self.image.clone(),
            state: self.state.clone(),
            project: label("com.docker.compose.project").or_else(|| label("io.podman.compose.project")),
            ports,
            ..Container::default()
        }
    }
}

impl Inspected {
    fn health_test(&self) -> &[String] {
        self.config.healthcheck.as_ref().and_then(|check| check.test.as_deref()).unwrap_or_default()
    }

    pub fn secrets(&self) -> KnownSecrets {
        let arguments = self.args.iter().flatten().chain(self.health_test());
        KnownSecrets::of(self.config.env.iter().flatten().map(String::as_str), arguments.map(String::as_str))
    }

    pub fn add_to(&self, container: &mut Container) {
        let state = &self.state;
        // An engine writes "never" as the year 1.
        let time = |text: &str| {
            Timestamp::from_millisecond(text.parse::<Timestamp>().ok()?.as_millisecond())
                .ok()
                .filter(|time| time.as_second() > 0)
        };
        let policy = self.host_config.restart_policy.as_ref().map(|policy| policy.name.clone());
        container.state = if state.status == "stopped" { "exited".into() } else { state.status.clone() };
        container.restart_count = self.restart_count;
        container.restart_policy = policy.filter(|name| !name.is_empty() && name != "no");
        container.created_at = time(&self.created).filter(|_| self.restart_count > 0);
        container.started_at = time(&state.started_at);
        container.finished_at = time(&state.finished_at);
        container.pid = Some(state.pid).filter(|pid| *pid != 0);
        container.exit_code = Some(state.exit_code).filter(|code| *code != 0 || container.state == "exited");
        container.oom_killed = state.oom_killed;
        container.memory_limit_bytes = Some(self.host_config.memory).filter(|limit| *limit != 0);
        container.host_network = self.host_config.network_mode == "host";
        if !state.error.is_empty() {
            container.error = self.secrets().lines(&state.error).into_iter().next();
        }
        let health = state.health.as_ref().or(state.healthcheck.as_ref()).filter(|health| !health.status.is_empty());
        container.health = health.filter(|_| container.is_running()).map(|health| self.health(health));
    }

    /// Adds the ports or volumes of the host that the container's last words may be about.
    pub fn add_leads(&self, container: &mut Container) {
        let Some(words) = &container.last_words else { return };
        match Clue::of(&words.cause) {
            Some(Clue::PortInUse) if container.host_network => {
                let exposed = self.config.exposed_ports.iter().flat_map(BTreeMap::keys);
                let settings = self.args.iter().flatten().chain(exposed).chain(self.config.env.iter().flatten());
                container.possible_ports = clues::possible_ports(settings.map(String::as_str));
            }
            Some(Clue::NoSpace) => {
                let holding = |path: &str| {
                    let above =
                        self.mounts.iter().flatten().filter(|volume| Path::new(path).starts_with(&volume.destination));
                    Some(above.max_by_key(|volume| volume.destination.len())?.source.clone())
                };
                container.full_volumes = clues::paths(&words.cause).filter_map(holding).collect();
            }
            _ => {}
        }
    }

    fn health(&self, state: &HealthState) -> Health {
        let health = Health { status: state.status.clone(), failing_streak: state.failing_streak, ..Health::default() };
        let Some(check) = state.log.iter().flatten().last().filter(|check| check.exit_code != 0) else { return health };
        let command = self.health_test().get(1..).unwrap_or_default().join(" ");
        let output = self.secrets().lines(&check.output);
        let output: Vec<_> = output.iter().map(|line| (Timestamp::UNIX_EPOCH, line.as_str())).collect();
        Health {
            exit_code: Some(check.exit_code),
            output: clues::last_words(&output, Timestamp::UNIX_EPOCH).map(|words| words.cause),
            program: command.split(' ').find(|word| !word.contains('=')).map(str::to_owned),
            port: local_port(&command),
            ..health
        }
    }
}

/// The port on the container's own address that a health check connects to.
fn local_port(command: &str) -> Option<u16> {
    let (before, after) =
        ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"].iter().find_map(|host| command.split_once(host))?;
    let digits = after.trim_start_matches([':', ' ']).split(|c: char| !c.is_ascii_digit()).next()?;
    let by_scheme = before.ends_with("http://").then_some(80).or(before.ends_with("https://").then_some(443));
    digits.parse().ok().or(by_scheme.filter(|_| !after.starts_with(':')))
}

/// Adds how the last run ended, which an engine forgets as soon as it restarts the container.
pub fn add_events(container: &mut Container, events: &[Event]) {
    let own: Vec<&Event> = events.iter().filter(|event| event.actor.id.starts_with(&container.id)).collect();
    let Some(death) = own.iter().rposition(|event| event.action == "die") else { return };
    let start = own[..death].iter().rposition(|event| event.action == "start");
    let run = &own[start.unwrap_or(0)..death];
    let attribute = |event: &Event, key: &str| event.actor.attributes.get(key)?.parse::<i64>().ok();
    container.exit_code = attribute(own[death], "exitCode").or(container.exit_code);
    container.oom_killed |= run.iter().any(|event| event.action == "oom");
    // SIGHUP, SIGUSR1 and SIGUSR2 ask for a reload.
    let stopped =
        run.iter().any(|event| event.action == "kill" && !matches!(attribute(event, "signal"), Some(1 | 10 | 12)));
    container.on_request = (stopped || start.is_some()).then_some(stopped);
}
