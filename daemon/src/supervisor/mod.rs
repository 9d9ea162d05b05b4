//! The supervisor: reads the config, binds the sockets, and starts and restarts the roles.
//!
//! It is the only process that keeps its privileges. It parses no MCP, and takes no command, path or user from a role.

mod keeper;
pub mod process;
mod sockets;
mod systemd;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use parking_lot::Mutex;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, timeout};

use crate::config::{LogLevel, Mode, Settings, Sources};
use crate::ipc::supervision::{Order, RoleId};
use crate::roles::{self, Brief, CORE, Starts};
use crate::{channel, orphans};
use keeper::{PING_PATIENCE, Slot};
use sockets::Sockets;

/// How often the roles that nobody waits on are pinged, unless systemd's watchdog wants it more often.
const WATCHDOG_TICK: Duration = Duration::from_secs(15);

pub struct Supervisor {
    sources: Sources,
    settings: Mutex<Arc<Settings>>,
    slots: Mutex<BTreeMap<RoleId, Arc<Slot>>>,
    sockets: Sockets,
    /// The processes that are not orphans: roles, and children that this process had before it became a supervisor.
    children: Mutex<Vec<u32>>,
    stopping: AtomicBool,
}

/// Runs an instance until `work` ends or a signal stops it, which gives `None`.
pub fn run<T>(sources: Sources, work: impl AsyncFnOnce(Arc<Supervisor>) -> T) -> anyhow::Result<Option<T>> {
    let settings = sources.load()?;
    crate::logging::start(log_level(&settings), settings.mode.is_daemon());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let mut hangup = signal(SignalKind::hangup())?;
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let child_news = signal(SignalKind::child())?;
        let supervisor = Supervisor::new(sources, settings)?;
        let serving = async {
            supervisor.start().await?;
            tokio::spawn(supervisor.clone().watch(child_news));
            Ok(Some(work(supervisor.clone()).await))
        };
        let signalled = async {
            loop {
                tokio::select! {
                    _ = hangup.recv() => drop(supervisor.reload().await),
                    _ = terminate.recv() => break,
                    _ = interrupt.recv() => break,
                }
            }
        };
        let outcome = tokio::select! {
            outcome = serving => outcome,
            () = signalled => Ok(None),
        };
        supervisor.stop().await;
        outcome
    });
    // A thread may sit on a dead mount, or on the client's stdin.
    runtime.shutdown_background();
    crate::logging::flush();
    outcome
}

pub fn log_level(settings: &Settings) -> LogLevel {
    // ziti-mcp-server's switch, which its users' client entries still set.
    if std::env::var("OPENZITI_MCP_DEBUG").is_ok_and(|it| !matches!(it.to_lowercase().as_str(), "" | "0" | "false")) {
        return LogLevel::Debug;
    }
    settings.config.log_level.unwrap_or(if settings.mode == Mode::Call { LogLevel::Warn } else { LogLevel::Info })
}

impl Supervisor {
    fn new(sources: Sources, settings: Settings) -> anyhow::Result<Arc<Self>> {
        nix::sys::prctl::set_child_subreaper(true)?;
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most.min(1 << 16), most);
        settings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if hearthgate_sandbox::landlock::kernel_abi() == 0 {
            tracing::warn!("this kernel has no Landlock: the roles run under seccomp alone");
        }
        Ok(Arc::new(Self {
            sockets: Sockets::bind(&settings)?,
            settings: Mutex::new(Arc::new(settings)),
            sources,
            slots: Mutex::default(),
            children: Mutex::new(orphans::children()),
            stopping: AtomicBool::new(false),
        }))
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    async fn start(self: &Arc<Self>) -> anyhow::Result<()> {
        for slot in self.start_wanted(&self.settings())? {
            slot.first_start().await.map_err(|reason| anyhow!(reason))?;
        }
        if let Some(socket) = self.sockets.client_path() {
            tracing::info!("listening on {}", socket.display());
        }
        systemd::notify("READY=1");
        Ok(())
    }

    fn start_wanted(self: &Arc<Self>, settings: &Settings) -> anyhow::Result<Vec<Arc<Slot>>> {
        let mut slots = Vec::new();
        for role in roles::ROLES.iter().filter(|role| role.starts == Starts::AtOnce) {
            let instances = (role.briefs)(settings)?;
            slots.extend(instances.iter().map(|(instance, _)| self.slot(role, instance)));
        }
        Ok(slots)
    }

    /// A connection to core, for the one client of a private instance.
    pub async fn connect_client(self: &Arc<Self>, agent: Option<String>) -> Result<UnixStream, String> {
        self.connect(&RoleId::new(CORE.name, ""), &Order::Client { agent }).await
    }

    /// A bad config leaves the old one in force.
    async fn reload(self: &Arc<Self>) -> Result<(), String> {
        systemd::notify_reloading();
        let outcome = self.try_reload().await.map_err(|error| format!("{error:#}"));
        match &outcome {
            Ok(()) => tracing::info!("reloaded the config"),
            Err(problem) => tracing::error!("the config was not reloaded, and the old one stays in force: {problem}"),
        }
        systemd::notify("READY=1");
        outcome
    }

    async fn try_reload(self: &Arc<Self>) -> anyhow::Result<()> {
        let settings = Arc::new(self.sources.load()?);
        let mut briefs = all_briefs(&settings)?;
        let core = briefs.remove(&RoleId::new(CORE.name, "")).context("core has no brief")?;
        let handouts = process::open_handouts(&core.handouts)?;
        sockets::check_new_listen(&self.settings(), &settings)?;
        if settings.config.socket != self.settings().config.socket {
            tracing::warn!("a changed `socket` takes a restart");
        }
        *self.settings.lock() = settings.clone();
        for (id, slot) in self.slots.lock().iter().filter(|(id, _)| id.role != CORE.name) {
            slot.restart_unless_briefed(briefs.get(id));
        }
        self.start_wanted(&settings)?;
        self.order_core(&Order::Rebrief { config: core.config }, handouts).await
    }

    /// Waits for a core that is starting, whose brief may be older than the order. Only its refusal is an error: one
    /// that dies or freezes instead is followed by a core with the settings of that moment.
    async fn order_core(self: &Arc<Self>, order: &Order, fds: Vec<OwnedFd>) -> anyhow::Result<()> {
        let ordering = async { Some(self.slot(&CORE, "").next_running().await?.orders.call_with(order, fds).await) };
        match timeout(WATCHDOG_TICK, ordering).await {
            Ok(Some(Err(channel::Error::Failed(reason)))) => Err(anyhow!(reason)),
            _ => Ok(()),
        }
    }

    /// Finds the frozen roles that no caller would report: any that a signal stopped, and those that are `pinged`.
    async fn watch(self: Arc<Self>, mut child_news: Signal) {
        let tick = systemd::watchdog_period().map_or(WATCHDOG_TICK, |period| WATCHDOG_TICK.min(period / 3));
        let mut due = Instant::now() + tick;
        loop {
            let is_tick = tokio::time::timeout_at(due, child_news.recv()).await.is_err();
            if is_tick {
                due = Instant::now() + tick;
                systemd::notify("WATCHDOG=1");
            }
            for slot in self.slots.lock().values() {
                match slot.running() {
                    Some(process) if process.was_stopped() => process.end_if_frozen(PING_PATIENCE),
                    Some(process) if is_tick && slot.role.pinged => process.end_if_frozen(WATCHDOG_TICK),
                    _ => {}
                }
            }
        }
    }

    /// Core goes first, so that its last rows reach the ledger.
    async fn stop(&self) {
        systemd::notify("STOPPING=1");
        self.stopping.store(true, Ordering::Relaxed);
        self.sockets.remove();
        let slots = self.slots.lock().clone();
        let (core, others): (Vec<_>, Vec<_>) = slots.iter().partition(|(id, _)| id.role == CORE.name);
        for group in [core, others] {
            join_all(group.into_iter().map(|(_, slot)| slot.stop())).await;
        }
        orphans::end_all_but(|| self.children.lock().clone()).await;
    }
}

pub fn all_briefs(settings: &Settings) -> anyhow::Result<BTreeMap<RoleId, Brief>> {
    let mut briefs = BTreeMap::new();
    for role in roles::ROLES {
        briefs.extend(
            (role.briefs)(settings)?.into_iter().map(|(instance, brief)| (RoleId::new(role.name, &instance), brief)),
        );
    }
    Ok(briefs)
}
