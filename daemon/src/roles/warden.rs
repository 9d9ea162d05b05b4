//! The warden role: one for each run of an upstream program, as its user and inside its jail.

use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::prctl;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep_until};

use super::{Brief, Briefs, Context, Orders, Prepared, accounts};
use crate::channel::{self, Incoming, Nothing};
use crate::config::Settings;
use crate::ipc::warden::{Reply, Request};
use crate::jail::{self, Plan};
use crate::orphans;

/// For the program to end by itself once its stdin is closed, and then again after SIGTERM.
const GRACE: Duration = Duration::from_millis(700);
/// A program that a signal stops for this long is killed, so that core starts another.
const STOPPED_PATIENCE: Duration = Duration::from_secs(3);
/// A path on a dead mount keeps its thread for ever, so there are only so many.
const RESOLVER_THREADS: usize = 8;
/// Fewer wake-ups for a large message.
const PIPE_BYTES: i32 = 1 << 20;

pub fn briefs(settings: &Settings) -> Briefs {
    let local = settings.upstreams.iter().filter(|(_, spec)| !spec.is_remote());
    let brief = |(name, spec): (&String, &crate::config::upstream::UpstreamSpec)| {
        let brief = Brief {
            account: accounts::of_upstream(settings, name)?,
            folders: spec.jail_home.iter().cloned().collect(),
            unconfined: spec.jail_home.is_none(),
            ..Brief::new(&(spec, jail::search_path(), settings.mode == crate::config::Mode::Wrap))?
        };
        Ok((name.clone(), brief))
    };
    local.map(brief).collect()
}

pub fn prepare(orders: Orders) -> anyhow::Result<Prepared> {
    let (spec, search_path, by_flags): (_, String, _) = orders.config()?;
    let plan = Plan::new(spec, &search_path, by_flags, orders.landlock_abi)?;
    prctl::set_child_subreaper(true)?;
    Ok(Prepared::new(plan.grants.clone(), async move |context| keep(plan, orders.landlock_abi, context).await))
}

async fn keep(plan: Plan, abi: u8, mut context: Context) -> anyhow::Result<()> {
    let mut deaths = signal(SignalKind::child())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let Ok(link) = context.next_link().await else { return Ok(()) };
    let (_, mut requests) = channel::open::<Nothing, Request>(link)?;
    let resolvers = Arc::new(Semaphore::new(RESOLVER_THREADS));
    let mut program = Program::default();
    loop {
        tokio::select! {
            _ = deaths.recv() => program.reap(),
            () = sleep_until(program.kill_at.unwrap_or_else(Instant::now)), if program.kill_at.is_some() => {
                program.signal(Signal::SIGKILL);
                program.end("was frozen, and was killed".into());
            }
            _ = terminate.recv() => break,
            // A second channel is for a second warden, and is refused by being dropped.
            order = context.next() => if order.is_err() { break },
            incoming = requests.next() => {
                let Some(Incoming { request, responder, .. }) = incoming else { break };
                match request {
                    Request::Start if program.pid.is_none() => {
                        let started = start(&plan, abi).map_err(|error| format!("{error:#}"));
                        program.pid = started.as_ref().ok().map(|(pid, _)| Pid::from_raw(pid.cast_signed()));
                        responder.reply_with(started.map(|(_, pipes)| (Reply::Started { jailed: plan.grants.is_some() && abi > 0 }, pipes)));
                    }
                    Request::Start => responder.reply(Err("it was started already".into())),
                    Request::Wait => {
                        let mut ended = program.ended.subscribe();
                        tokio::spawn(async move {
                            let how = ended.wait_for(Option::is_some).await.ok().and_then(|how| how.clone());
                            responder.reply(Ok(Reply::Text(how.unwrap_or_default())));
                        });
                    }
                    Request::Resolve(paths) => {
                        let resolvers = resolvers.clone();
                        tokio::spawn(async move { responder.reply(resolve(paths, resolvers).await) });
                    }
                    Request::Advise { stderr } => responder.reply(Ok(Reply::Text(plan.advise(&stderr)))),
                }
            }
        }
    }
    drop(requests);
    for next_step in [Signal::SIGTERM, Signal::SIGKILL] {
        let waiting = async {
            while program.pid.is_some() && program.ended.borrow().is_none() {
                deaths.recv().await;
                program.reap();
            }
        };
        if tokio::time::timeout(GRACE, waiting).await.is_err() {
            program.signal(next_step);
        }
    }
    orphans::end_all_but(Vec::new).await;
    Ok(())
}

fn start(plan: &Plan, abi: u8) -> anyhow::Result<(u32, Vec<OwnedFd>)> {
    let mut command = plan.command();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    hearthgate_sandbox::child::tether(&mut command, plan.grants.as_ref().map(|grants| (grants, abi)))?;
    let mut child = command.spawn().with_context(|| format!("cannot start {}", plan.program.display()))?;
    let pipes =
        [child.stdin.take().map(Into::into), child.stdout.take().map(Into::into), child.stderr.take().map(Into::into)];
    let pipes: Vec<OwnedFd> = pipes.into_iter().flatten().collect();
    for pipe in pipes.iter().take(2) {
        let _ = fcntl(pipe, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES));
    }
    Ok((child.id(), pipes))
}

#[derive(Default)]
struct Program {
    /// Also of its process group.
    pid: Option<Pid>,
    /// How, once it has.
    ended: watch::Sender<Option<String>>,
    /// Set while a signal has it stopped.
    kill_at: Option<Instant>,
}

impl Program {
    /// Collects every child that has ended, adopted ones too, and follows the program's stops.
    fn reap(&mut self) {
        let flags = WaitPidFlag::WNOHANG | WaitPidFlag::WUNTRACED | WaitPidFlag::WCONTINUED;
        while let Ok(news) = waitpid(None, Some(flags)) {
            match news {
                WaitStatus::StillAlive => break,
                _ if news.pid() != self.pid => {}
                WaitStatus::Exited(_, code) => self.end(format!("exited with status {code}")),
                WaitStatus::Signaled(_, signal, _) => self.end(format!("was killed by {signal}")),
                WaitStatus::Stopped(..) => self.kill_at = Some(Instant::now() + STOPPED_PATIENCE),
                _ => self.kill_at = None,
            }
        }
    }

    /// The first cause stands.
    fn end(&mut self, how: String) {
        self.kill_at = None;
        self.ended.send_modify(|ended| *ended = ended.take().or(Some(how)));
    }

    fn signal(&self, signal: Signal) {
        let _ = self.pid.map(|group| killpg(group, signal));
    }
}

async fn resolve(paths: Vec<PathBuf>, resolvers: Arc<Semaphore>) -> Result<Reply, String> {
    const PATIENCE: Duration = Duration::from_secs(5);
    let resolving = async {
        let thread = resolvers.acquire_owned().await.ok()?;
        let work = move || {
            let _thread = thread;
            paths.iter().map(|path| crate::resolve::real_path(path).map_err(|error| error.to_string())).collect()
        };
        tokio::task::spawn_blocking(work).await.ok()
    };
    let resolved = tokio::time::timeout(PATIENCE, resolving).await.ok().flatten();
    resolved.map(Reply::Resolved).ok_or_else(|| "the file system does not answer".into())
}
