//! Keeping each role alive, and answering what it asks.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::Supervisor;
use super::process::{self, Process};
use crate::backoff::Backoff;
use crate::channel::Incoming;
use crate::ipc::supervision::{Ask, Granted, Order, RoleId, RoleStatus};
use crate::roles::{self, Brief, CORE, Role, Starts};
use crate::{files, orphans};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long a call waits for a role that is starting or restarting.
const CONNECT_PATIENCE: Duration = Duration::from_secs(8);
pub const PING_PATIENCE: Duration = Duration::from_secs(3);

/// One instance of a role, through all its restarts.
pub struct Slot {
    pub role: &'static Role,
    id: RoleId,
    state: watch::Sender<State>,
    /// The brief of the process that runs or starts.
    brief: Mutex<Option<Brief>>,
    /// Ends the current process in good order.
    retire: Notify,
    restarts: AtomicU32,
}

#[derive(Clone)]
enum State {
    Starting,
    Running(Arc<Process>),
    /// It died, and will be started again.
    Died(String),
    /// It could not start, and will be tried again.
    Failed(String),
    /// Nothing keeps this slot any more; with the reason, if it never ran.
    Gone(Option<String>),
}

impl Slot {
    pub fn running(&self) -> Option<Arc<Process>> {
        match &*self.state.borrow() {
            State::Running(process) => Some(process.clone()),
            _ => None,
        }
    }

    /// Waits through any restart.
    pub async fn next_running(&self) -> Option<Arc<Process>> {
        let _ = self.state.subscribe().wait_for(|state| matches!(state, State::Running(_) | State::Gone(_))).await;
        self.running()
    }

    pub async fn first_start(&self) -> Result<(), String> {
        match self.state.subscribe().wait_for(|state| !matches!(state, State::Starting)).await.as_deref() {
            Ok(State::Failed(reason) | State::Gone(Some(reason))) => Err(reason.clone()),
            _ => Ok(()),
        }
    }

    pub fn restart_unless_briefed(&self, wanted: Option<&Brief>) {
        if self.brief.lock().as_ref().is_some_and(|brief| Some(brief) != wanted) {
            // At once, so that no new channel reaches the old process.
            self.state.send_replace(State::Starting);
            self.retire.notify_one();
        }
    }

    pub async fn stop(&self) {
        self.retire.notify_one();
        let _ = self.state.subscribe().wait_for(|state| matches!(state, State::Gone(_))).await;
    }

    fn failed(&self, error: &anyhow::Error) -> State {
        State::Failed(match self.role.starts {
            Starts::PerChannel => format!("{error:#}"),
            _ => format!("the {} role cannot start: {error:#}", self.id),
        })
    }

    fn status(&self) -> RoleStatus {
        let process = self.running();
        RoleStatus {
            name: self.id.to_string(),
            pid: process.as_ref().map(|process| process.pid),
            sandbox: process.map(|process| process.confinement.clone()).unwrap_or_default(),
            restarts: self.restarts.load(Ordering::Relaxed),
            fault: match &*self.state.borrow() {
                State::Died(reason) | State::Failed(reason) => Some(reason.clone()),
                _ => None,
            },
        }
    }
}

impl Supervisor {
    /// The slot of this instance, which is started if nothing keeps it yet.
    pub(super) fn slot(self: &Arc<Self>, role: &'static Role, instance: &str) -> Arc<Slot> {
        let id = RoleId::new(role.name, instance);
        let mut slots = self.slots.lock();
        let slot = slots.entry(id.clone()).or_insert_with(|| {
            let (state, brief, retire, restarts) =
                (watch::Sender::new(State::Starting), None.into(), Notify::new(), 0.into());
            let slot = Arc::new(Slot { role, id, state, brief, retire, restarts });
            tokio::spawn(self.clone().keep(slot.clone()));
            slot
        });
        slot.clone()
    }

    async fn keep(self: Arc<Self>, slot: Arc<Slot>) {
        let role = slot.role;
        let mut backoff = Backoff::up_to(LONGEST_PAUSE);
        let last_words = loop {
            if self.stopping.load(Ordering::Relaxed) {
                break Some("Hearthgate is stopping".into());
            }
            let started = Instant::now();
            let state = match (role.briefs)(&self.settings()) {
                Ok(briefs) => match briefs.into_iter().find(|(instance, _)| *instance == slot.id.instance) {
                    Some((_, brief)) => self.run_once(&slot, brief).await,
                    None => break Some(format!("{} is not in the config", slot.id)),
                },
                Err(error) => slot.failed(&error),
            };
            *slot.brief.lock() = None;
            orphans::end_all_but(|| self.children.lock().clone()).await;
            match &state {
                State::Failed(reason) if role.starts == Starts::PerChannel => break Some(reason.clone()),
                State::Died(reason) | State::Failed(reason) => {
                    if !matches!(&*slot.state.borrow(), State::Failed(last) if last == reason) {
                        self.report(&slot.id, reason);
                    }
                    if role.starts == Starts::PerChannel {
                        break None;
                    }
                    slot.restarts.fetch_add(1, Ordering::Relaxed);
                    slot.state.send_replace(state);
                    let _ = tokio::time::timeout(backoff.after(started.elapsed()), slot.retire.notified()).await;
                }
                _ if role.starts == Starts::PerChannel => break None,
                _ => {}
            }
        };
        self.slots.lock().remove(&slot.id);
        slot.state.send_replace(State::Gone(last_words));
    }

    /// To the log, and through core to the ledger. Of core's own death the next core is told.
    fn report(self: &Arc<Self>, role: &RoleId, reason: &str) {
        tracing::error!("{reason}");
        let (supervisor, order) = (self.clone(), Order::Restarted { role: role.clone(), reason: reason.into() });
        tokio::spawn(async move { supervisor.order_core(&order, Vec::new()).await });
    }

    /// One process's life, and the state that it leaves the slot in.
    async fn run_once(self: &Arc<Self>, slot: &Slot, brief: Brief) -> State {
        let role = slot.role;
        *slot.brief.lock() = Some(brief.clone());
        let mut pid = 0;
        let born = |new| {
            pid = new;
            self.children.lock().push(new);
        };
        let state = match process::start(role, &slot.id, &brief, &self.settings(), None, born).await {
            Err(error) => slot.failed(&error),
            Ok((process, mut life)) => {
                if role.name == CORE.name {
                    self.sockets.hand_to(&process.orders);
                }
                slot.state.send_replace(State::Running(process.clone()));
                let answer = |incoming| self.answer(role, &slot.id, &brief, incoming);
                let retire = async {
                    slot.retire.notified().await;
                    slot.state.send_replace(State::Starting);
                };
                life.live(&process, retire, answer)
                    .await
                    .map_or(State::Starting, |how| State::Died(format!("the {} role {how}", slot.id)))
            }
        };
        self.children.lock().retain(|child| *child != pid);
        state
    }

    /// Sends `order` to a role with one end of a new socket pair, and returns the other.
    pub(super) async fn connect(self: &Arc<Self>, id: &RoleId, order: &Order) -> Result<UnixStream, String> {
        let role = roles::named(&id.role).ok_or("there is no such role")?;
        let connecting = async {
            loop {
                let mut changes = self.slot(role, &id.instance).state.subscribe();
                loop {
                    let state = changes.borrow_and_update().clone();
                    match state {
                        State::Running(process) => {
                            let (ours, theirs) = UnixStream::pair().map_err(|error| error.to_string())?;
                            let taken = process.orders.call_with(order, vec![theirs.into()]);
                            match tokio::time::timeout(PING_PATIENCE, taken).await {
                                Ok(Ok(_)) => return Ok(ours),
                                // It is ending: wait for the next.
                                Ok(Err(_)) => {}
                                Err(_) => {
                                    process.end_if_frozen(PING_PATIENCE);
                                    continue;
                                }
                            }
                        }
                        State::Starting | State::Died(_) => {}
                        State::Failed(reason) | State::Gone(Some(reason)) => return Err(reason),
                        State::Gone(None) => break,
                    }
                    let _ = changes.changed().await;
                }
            }
        };
        let late = |_| Err(format!("the {id} role did not start in time"));
        tokio::time::timeout(CONNECT_PATIENCE, connecting).await.unwrap_or_else(late)
    }

    fn answer(self: &Arc<Self>, role: &'static Role, id: &RoleId, brief: &Brief, incoming: Incoming<Ask>) {
        let Incoming { request, responder, .. } = incoming;
        let supervisor = self.clone();
        let with_fd = |fd: OwnedFd| (Granted::Done, vec![fd]);
        match request {
            Ask::Log(line) => crate::logging::relay(&id.to_string(), &line),
            Ask::Connect(peer) if role.peers.contains(&peer.role.as_str()) => drop(tokio::spawn(async move {
                responder
                    .reply_with(supervisor.connect(&peer, &Order::Link).await.map(|socket| with_fd(socket.into())));
            })),
            Ask::Check(peer) if role.peers.contains(&peer.role.as_str()) => {
                if let Some(peer) = self.slots.lock().get(&peer).and_then(|slot| slot.running()) {
                    peer.end_if_frozen(PING_PATIENCE);
                }
            }
            Ask::Open(index) if index < brief.on_request.len() => {
                let opening = files::open_on_request(brief.on_request[index].clone());
                tokio::spawn(async move {
                    responder.reply_with(opening.await.map(with_fd).or_else(|error| match error.raw_os_error() {
                        Some(errno) => Ok((Granted::Errno(errno), Vec::new())),
                        None => Err(error.to_string()),
                    }));
                });
            }
            Ask::Roles if role.name == CORE.name => {
                responder.reply(Ok(Granted::Roles(self.slots.lock().values().map(|slot| slot.status()).collect())));
            }
            Ask::Reload if role.name == CORE.name => {
                tokio::spawn(async move { responder.reply(supervisor.reload().await.map(|()| Granted::Done)) });
            }
            _ => responder.reply(Err(format!("the {id} role may not ask for that"))),
        }
    }
}
