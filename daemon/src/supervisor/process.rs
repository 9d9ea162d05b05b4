//! One role's process, from its start to its end.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::pin::pin;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::channel::{self, Caller, Inbox, Incoming};
use crate::config::Settings;
use crate::drill::Drill;
use crate::files;
use crate::ipc::supervision::{Ask, Confinement, Launch, Order, RoleId};
use crate::roles::{Brief, Handout, Role, Starts, accounts, launch};

/// Which certificates the system trusts, and how much a panic prints.
const KEPT_VARIABLES: &[&str] = &["SSL_CERT_FILE", "SSL_CERT_DIR", "RUST_BACKTRACE"];
/// Left to itself, glibc gives a large message's memory back after each call, and faults it in again for the next. The
/// roles that relay messages keep it until the watchdog's next ping. Fast bins only slow the freeing of a large tree.
const RELAY_ALLOCATOR: &str =
    "glibc.malloc.mmap_threshold=4194304:glibc.malloc.trim_threshold=67108864:glibc.malloc.mxfast=0";
const START_PATIENCE: Duration = Duration::from_secs(15);
const STOP_PATIENCE: Duration = Duration::from_secs(5);

pub struct Process {
    pub pid: u32,
    pub orders: Caller<Order>,
    pub confinement: Confinement,
    frozen: Notify,
}

/// The parts of a process that only its keeper holds. Dropping them kills it.
pub struct Life {
    child: Child,
    asks: Inbox<Ask>,
    /// To exit with success is no death.
    ends_by_itself: bool,
}

/// Starts a role and waits until its sandbox is closed. `born` is told its pid as soon as it has one.
pub async fn start(
    role: &Role,
    id: &RoleId,
    brief: &Brief,
    settings: &Settings,
    drill: Option<Drill>,
    born: impl FnOnce(u32),
) -> anyhow::Result<(Arc<Process>, Life)> {
    let account = accounts::of_role(role, brief, settings)?;
    for folder in &brief.folders {
        let mut made = files::make_folder(folder, account.as_ref());
        if account.is_some() {
            made = made.and_then(|()| files::open_the_way(&settings.places.state_dir, folder));
        }
        // The role says what it cannot do without: on a full disk the ledger still has its spool.
        if let Err(error) = made {
            tracing::warn!("cannot make {}: {error}", folder.display());
        }
    }
    let handouts = open_handouts(&brief.handouts)?;
    let (ours, theirs) = UnixStream::pair()?;
    // Not our path on disk, which an upgrade may have given to another version.
    let child = Command::new("/proc/self/exe")
        .arg0("hearthgate")
        .args([launch::ARGUMENT, role.name, &id.instance].into_iter().filter(|word| !word.is_empty()))
        .env_clear()
        .envs(role.pinged.then_some(("GLIBC_TUNABLES", RELAY_ALLOCATOR)))
        .envs(KEPT_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let pid = child.id().context("it ended at once")?;
    born(pid);
    let launch = Launch {
        supervisor_pid: std::process::id(),
        account,
        unconfined: brief.unconfined,
        config: brief.config.clone(),
        log_level: super::log_level(settings),
        drill,
    };
    let starting = async {
        let (orders, mut asks) = channel::open(channel::send_first(ours, &launch, handouts).await?)?;
        let Some(Incoming { request: Ask::Started(outcome), .. }) = asks.next().await else {
            bail!("it ended at once")
        };
        let confinement = outcome.map_err(|reason| anyhow!(reason))?;
        let life = Life { child, asks, ends_by_itself: role.starts == Starts::PerChannel };
        Ok((Arc::new(Process { pid, orders, confinement, frozen: Notify::new() }), life))
    };
    timeout(START_PATIENCE, starting).await.context("it did not get ready in time")?
}

pub fn open_handouts(handouts: &[Handout]) -> anyhow::Result<Vec<OwnedFd>> {
    let open = |handout: &Handout| match handout {
        Handout::Read(path) => files::open_to_read(path).with_context(|| format!("cannot read {}", path.display())),
        Handout::Append(path) => {
            files::open_to_append(path).with_context(|| format!("cannot append to {}", path.display()))
        }
        Handout::Listen(at) => Ok(TcpListener::bind(at).with_context(|| format!("cannot listen on {at}"))?.into()),
    };
    handouts.iter().map(open).collect()
}

impl Process {
    /// Has the process killed unless it answers a ping in time.
    pub fn end_if_frozen(self: Arc<Self>, patience: Duration) {
        tokio::spawn(async move {
            if timeout(patience, self.orders.call(&Order::Ping)).await.is_err() {
                self.frozen.notify_one();
            }
        });
    }

    /// Whether a signal has stopped it since this was last asked.
    pub fn was_stopped(&self) -> bool {
        let news = waitid(Id::Pid(Pid::from_raw(self.pid.cast_signed())), WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG);
        matches!(news, Ok(WaitStatus::Stopped(..)))
    }
}

impl Life {
    /// Passes on what the role asks until it has ended. Says how it died, unless it ended as it should.
    pub async fn live(
        &mut self,
        process: &Process,
        retire: impl Future<Output = ()>,
        mut answer: impl FnMut(Incoming<Ask>),
    ) -> Option<String> {
        let mut retired = false;
        let death = {
            let mut overdue = pin!(async {
                retire.await;
                retired = true;
                let _ = process.orders.tell(&Order::Stop);
                tokio::time::sleep(STOP_PATIENCE).await;
            });
            loop {
                tokio::select! {
                    biased;
                    () = process.frozen.notified() => break Some("was frozen, and was killed".into()),
                    () = &mut overdue => break None,
                    Some(incoming) = self.asks.next() => answer(incoming),
                    status = self.child.wait() => break match status {
                        Ok(status) if status.success() && self.ends_by_itself => None,
                        Ok(status) => Some(format!("ended with {status}")),
                        Err(error) => Some(error.to_string()),
                    },
                }
            }
        };
        // A thread that sits on a dead mount can keep even a killed process from ending.
        let _ = timeout(Duration::from_secs(1), self.child.kill()).await;
        death.filter(|_| !retired)
    }
}
