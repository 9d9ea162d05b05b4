//! Docker and Podman. A caller names a container at most, and never a path of the API.

mod api;
mod engine;

use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::{join, join_all};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::Instant;

use self::api::{Event, Summary};
use self::engine::Engine;
use crate::allow::Names;
use crate::facts::{Container, Fleet, Log, LogEntry, Search};
use crate::scrub::{self, KnownSecrets};
use crate::{ContainersFacts, ContainersQuery, HostConfig, Needs, clues};

const USUAL_SOCKETS: [&str; 2] = ["docker.sock", "podman/podman.sock"];
/// An engine that is alive answers a ping at once, however busy it is.
const PING_TIMEOUT: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 8;
const HISTORY_LINES: usize = 100;
const SEARCHED_LINES: usize = 20_000;

pub struct Containers {
    config: HostConfig,
    sockets: Vec<PathBuf>,
}

impl HostConfig {
    /// Where an engine may listen: the configured sockets, or else the usual places, rootless ones included.
    /// The containers role needs the group of each that exists.
    pub fn container_sockets(&self) -> Vec<PathBuf> {
        if !self.container_sockets.is_empty() {
            return self.container_sockets.clone();
        }
        let users = std::fs::read_dir("/run/user").into_iter().flatten().flatten().map(|entry| entry.path());
        let rootless =
            users.flat_map(|run| USUAL_SOCKETS.map(|socket| run.join(socket))).filter(|socket| socket.exists());
        USUAL_SOCKETS.iter().map(|socket| Path::new("/run").join(socket)).chain(rootless).collect()
    }
}

impl Containers {
    /// Call this before the sandbox closes. It needs no runtime.
    pub fn new(config: &HostConfig) -> Self {
        Self::at(config, config.container_sockets())
    }

    /// With [`HostConfig::container_sockets`] as a more privileged process found them.
    pub fn at(config: &HostConfig, found: Vec<PathBuf>) -> Self {
        let mut sockets = Vec::new();
        // podman-docker links Docker's socket to Podman's.
        for socket in found.into_iter().map(|socket| socket.canonicalize().unwrap_or(socket)) {
            if !sockets.contains(&socket) {
                sockets.push(socket);
            }
        }
        Self { config: config.clone(), sockets }
    }

    pub fn needs(&self) -> Needs {
        let folders = self.sockets.iter().filter_map(|socket| socket.parent()).filter(|folder| folder.exists());
        Needs { sockets: folders.map(Into::into).collect(), ..Needs::default() }
    }

    pub async fn answer(&self, query: ContainersQuery) -> ContainersFacts {
        match query {
            ContainersQuery::List { name, inspect } => {
                ContainersFacts::List(Ok(self.fleet(name.as_deref(), inspect).await))
            }
            ContainersQuery::Logs(search) => {
                ContainersFacts::Logs(within(self.config.timeout(), self.logs(&search)).await)
            }
        }
    }

    /// Each engine that answers, with its containers, and why any other that should be there does not.
    async fn engines(&self) -> (Vec<(Engine, Vec<Summary>)>, Vec<String>) {
        let (mut engines, mut gaps) = (Vec::new(), Vec::new());
        for (socket, found) in
            self.sockets.iter().zip(join_all(self.sockets.iter().map(|socket| self.engine(socket))).await)
        {
            match found {
                Ok(Some(engine)) => engines.push(engine),
                Ok(None) if self.config.container_sockets.is_empty() => {}
                Ok(None) => gaps.push(format!("{} does not exist", socket.display())),
                Err(reason) => gaps.push(format!("{}: {reason}", socket.display())),
            }
        }
        let is_missed = |name: &str, program: &str| {
            let heard_of =
                engines.iter().any(|(engine, _)| engine.name == name) || gaps.iter().any(|gap| gap.contains(name));
            self.config.container_sockets.is_empty() && !heard_of && Path::new("/usr/bin").join(program).exists()
        };
        let docker = is_missed("docker", "dockerd") || is_missed("docker", "../sbin/dockerd");
        let podman = is_missed("podman", "podman");
        gaps.extend(
            docker.then(|| "Docker is installed and has no socket, so it is stopped or another user's".to_owned()),
        );
        gaps.extend(podman.then(|| "Podman is installed, and has no API socket (podman.socket)".to_owned()));
        (engines, gaps)
    }

    async fn engine(&self, socket: &Path) -> Result<Option<(Engine, Vec<Summary>)>, String> {
        let Some(engine) = within(PING_TIMEOUT, Engine::connect(socket)).await? else { return Ok(None) };
        let containers = within(self.config.timeout(), engine.list()).await?;
        Ok(Some((engine, containers)))
    }

    async fn fleet(&self, name: Option<&str>, inspect: bool) -> Fleet {
        let allowed = Names::new(&self.config.containers);
        let (engines, gaps) = self.engines().await;
        let mut fleet = Fleet { gaps, ..Fleet::default() };
        let deadline = Instant::now() + self.config.timeout();
        for (engine, mut summaries) in engines {
            summaries.retain(|summary| allowed.has(summary.name()) && name.is_none_or(|name| is_called(summary, name)));
            let mut containers: Vec<Container> = summaries.iter().map(Summary::facts).collect();
            if inspect && !containers.is_empty() {
                let events = tokio::time::timeout(PING_TIMEOUT, engine.events()).await.unwrap_or_default();
                let work: Vec<_> = summaries
                    .iter()
                    .zip(&mut containers)
                    .map(|(summary, container)| {
                        join(async { summary.name() }, by(deadline, examine(&engine, summary, &events, container)))
                    })
                    .collect();
                let results: Vec<_> = stream::iter(work).buffered(AT_ONCE).collect().await;
                // A container that was removed since the listing is no gap.
                let failures = results.into_iter().filter_map(|(name, result)| Some((name, result.err()?)));
                fleet.gaps.extend(
                    failures
                        .filter(|(_, why)| !why.starts_with("HTTP 404"))
                        .take(3)
                        .map(|(name, why)| format!("container {name}: {why}")),
                );
            }
            let is_usual = USUAL_SOCKETS.iter().any(|usual| engine.socket == Path::new("/run").join(usual));
            for container in &mut containers {
                container.engine = engine.name.to_owned();
                container.socket = (!is_usual).then(|| engine.socket.display().to_string());
            }
            fleet.engines.push(format!("{} at {}", engine.name, engine.socket.display()));
            fleet.containers.extend(containers);
        }
        fleet.containers.sort_by(|a, b| (&a.project, &a.name).cmp(&(&b.project, &b.name)));
        fleet
    }

    async fn logs(&self, search: &Search) -> Result<Log, String> {
        let name = search
            .source
            .as_deref()
            .filter(|name| Names::new(&self.config.journals).has(name))
            .ok_or("not in host.journals")?;
        let (engines, gaps) = self.engines().await;
        let found =
            engines.iter().find_map(|(engine, all)| Some((engine, all.iter().find(|summary| summary.name() == name)?)));
        let (engine, summary) = found.ok_or_else(|| {
            [format!("no container named {name} was found")].into_iter().chain(gaps).collect::<Vec<_>>().join("; ")
        })?;
        let wanted = search.lines.min(self.config.max_log_lines);
        let depth = if search.text.is_empty() && search.until.is_none() { wanted + 1 } else { SEARCHED_LINES };
        let raw = engine.logs(summary, depth, search.since).await?;
        let mut lines = scrubbed(&raw, &engine.inspect(summary).await?.secrets());
        lines
            .retain(|(time, line)| search.until.is_none_or(|until| *time <= until) && scrub::shows(line, &search.text));
        let left_out = match lines.len() > wanted {
            true => Some("there are older lines; set `until` to page back".into()),
            false => {
                (raw.len() >= SEARCHED_LINES).then(|| format!("only the last {SEARCHED_LINES} lines were searched"))
            }
        };
        let newest = lines.drain(lines.len().saturating_sub(wanted)..);
        Ok(Log {
            entries: newest.map(|(time, text)| LogEntry { time, text, ..LogEntry::default() }).collect(),
            left_out,
        })
    }
}

fn is_called(summary: &Summary, name: &str) -> bool {
    summary.name() == name || (name.len() >= 12 && summary.id.starts_with(name))
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    by(Instant::now() + limit, work).await
}

async fn by<T>(deadline: Instant, work: impl Future<Output = Result<T, String>>) -> Result<T, String> {
    tokio::time::timeout_at(deadline, work).await.unwrap_or_else(|_| Err("the engine did not answer in time".into()))
}

fn scrubbed(raw: &[(Timestamp, String)], secrets: &KnownSecrets) -> Vec<(Timestamp, String)> {
    secrets.timed_lines(raw.iter().map(|(time, text)| (*time, text.as_str())))
}

/// Adds the container's state in depth and, if it is failing, its last few lines.
async fn examine(
    engine: &Engine,
    summary: &Summary,
    events: &[Event],
    container: &mut Container,
) -> Result<(), String> {
    let inspected = engine.inspect(summary).await?;
    inspected.add_to(container);
    container.engine = engine.name.to_owned();
    if !container.is_running() || container.restart_count > 0 {
        api::add_events(container, events);
    }
    let now = Timestamp::now();
    let has_ended = container.is_looping(now) || container.has_crashed();
    if container.started_at.is_none() || !(has_ended || container.is_unhealthy()) {
        return Ok(());
    }
    let mut lines = scrubbed(&engine.logs(summary, HISTORY_LINES, None).await?, &inspected.secrets());
    let ended = container.finished_at.filter(|_| has_ended);
    // Leave out the run that has begun since, unless it is all there is.
    if let Some(next) = container.started_at.filter(|started| ended.is_some_and(|ended| *started >= ended))
        && lines.first().is_some_and(|(time, _)| *time < next)
    {
        lines.retain(|(time, _)| *time < next);
    }
    let (last_words, last_few) = clues::digest(lines, ended.unwrap_or(now));
    (container.last_words, container.log) = (last_words.filter(|_| has_ended), last_few);
    inspected.add_leads(container);
    Ok(())
}
