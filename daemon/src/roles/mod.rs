//! The processes that the supervisor starts. [`table`] says what each may do.

pub mod accounts;
mod collector;
mod containers;
pub mod core;
mod egress;
pub mod http;
pub mod launch;
pub mod ledger;
mod probe;
mod table;
mod touches;
mod warden;
mod ziti;

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use hearthgate_sandbox::landlock::Grants;
use hearthgate_sandbox::privileges::Account;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use table::*;

use crate::channel::{self, Inbox, Incoming, Request};
use crate::ipc::supervision::Order;

/// What the supervisor tells and hands a role. A reload restarts the roles whose brief has changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Brief {
    /// The role's own part of the settings, as JSON.
    pub config: String,
    /// Opened for each start, and passed in this order.
    pub handouts: Vec<Handout>,
    /// Files that it may ask for later, by their index.
    pub on_request: Vec<PathBuf>,
    /// Made if they are missing; under the service, given to the role's user.
    pub folders: Vec<PathBuf>,
    /// In place of the table's user.
    pub account: Option<Account>,
    /// Further groups under the service.
    pub groups: Vec<u32>,
    /// Only for the server of a `wrap` that declares no jail.
    pub unconfined: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Handout {
    Read(PathBuf),
    Append(PathBuf),
    Listen(SocketAddr),
}

impl Brief {
    pub fn new(config: &impl Serialize) -> anyhow::Result<Self> {
        Ok(Self { config: serde_json::to_string(config)?, ..Self::default() })
    }

    /// The briefs of a role that has one instance.
    pub fn alone(self) -> Briefs {
        Ok(vec![(String::new(), self)])
    }
}

/// A [`Brief`] as it reaches the role.
pub struct Orders {
    config: String,
    pub handouts: Vec<OwnedFd>,
    /// The Landlock ABI that will be in force; 0 for none.
    pub landlock_abi: u8,
}

impl Orders {
    pub fn config<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(&self.config)
    }
}

/// A role that is ready for its sandbox.
pub struct Prepared {
    /// `None` for no Landlock.
    grants: Option<Grants>,
    run: Box<dyn FnOnce(Context) -> LocalBoxFuture<'static, anyhow::Result<()>>>,
}

impl Prepared {
    /// `run` is called inside the sandbox and the runtime. The process ends when it returns.
    pub fn new(grants: Option<Grants>, run: impl AsyncFnOnce(Context) -> anyhow::Result<()> + 'static) -> Self {
        Self { grants, run: Box::new(|context| Box::pin(async move { run(context).await })) }
    }

    /// A role that does nothing but answer its peers, from one `state`.
    pub fn answering<State: Send + Sync + 'static, In: Request, Answer>(
        grants: Option<Grants>,
        state: State,
        answer: fn(Arc<State>, In) -> Answer,
    ) -> Self
    where
        Answer: Future<Output = In::Reply> + Send + 'static,
    {
        let state = Arc::new(state);
        Self::new(grants, async move |mut context| {
            while let Ok(link) = context.next_link().await {
                let state = state.clone();
                tokio::spawn(channel::serve(link, move |request| answer(state.clone(), request).map(Ok)));
            }
            Ok(())
        })
    }
}

/// The supervisor's orders to a running role.
pub struct Context(Inbox<Order>);

#[derive(PartialEq, Eq)]
pub enum Ending {
    Stopped,
    /// The supervisor is gone.
    Orphaned,
}

impl Context {
    /// The next order that is the role's own to handle. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Result<Incoming<Order>, Ending> {
        loop {
            let incoming = self.0.next().await.ok_or(Ending::Orphaned)?;
            match incoming.request {
                Order::Ping => {
                    incoming.responder.reply(Ok(()));
                    hearthgate_sandbox::memory::trim();
                }
                Order::Stop => return Err(Ending::Stopped),
                _ => return Ok(incoming),
            }
        }
    }

    /// The next channel that a peer opens.
    pub async fn next_link(&mut self) -> Result<OwnedFd, Ending> {
        loop {
            let Incoming { request, mut fds, responder } = self.next().await?;
            if let (Order::Link, Some(link)) = (request, fds.pop()) {
                responder.reply(Ok(()));
                return Ok(link);
            }
        }
    }
}
