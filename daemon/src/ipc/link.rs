//! A role's channel to a peer, opened when it is first used and again after the peer restarts.

use std::os::fd::OwnedFd;
use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;

use super::supervision::{Ask, RoleId, supervisor};
use crate::channel::{self, Caller, Nothing, Request};

/// After each such wait for an answer, the supervisor makes sure that the peer is not frozen.
const SUSPICIOUS: Duration = Duration::from_secs(3);
/// Longer than any question may rightly take.
const GIVE_UP: Duration = Duration::from_secs(660);

/// A request that one role takes.
pub trait Peer: Request + Sync {
    const ROLE: &str;
}

pub struct Link<Out> {
    peer: RoleId,
    current: Mutex<Option<Caller<Out>>>,
    connecting: tokio::sync::Mutex<()>,
}

impl<Out: Peer> Default for Link<Out> {
    fn default() -> Self {
        Self::to("")
    }
}

impl<Out: Peer> Link<Out> {
    /// For a role that has several instances.
    pub fn to(instance: &str) -> Self {
        Self {
            peer: RoleId::new(Out::ROLE, instance),
            current: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
        }
    }

    /// The channel, if one is open now.
    pub fn open(&self) -> Option<Caller<Out>> {
        self.current.lock().clone().filter(|caller| !caller.is_closed())
    }

    pub async fn connect(&self) -> Result<Caller<Out>, String> {
        if let Some(caller) = self.open() {
            return Ok(caller);
        }
        let connecting = async {
            let _alone = self.connecting.lock().await;
            if let Some(caller) = self.open() {
                return Ok(caller);
            }
            let (_, mut fds) = supervisor()?.call_with(&Ask::Connect(self.peer.clone()), Vec::new()).await?;
            let socket = fds.pop().ok_or(channel::Error::Closed)?;
            let (caller, _) =
                channel::open::<Out, Nothing>(socket).map_err(|it| channel::Error::Failed(it.to_string()))?;
            Ok(self.current.lock().insert(caller).clone())
        };
        // Bounded, or callers who queue behind failing attempts would each wait for all before them.
        let connected = tokio::time::timeout(SUSPICIOUS * 3, connecting).await;
        connected.unwrap_or(Err(channel::Error::Closed)).map_err(|error| self.explain(error))
    }

    pub async fn call(&self, request: &Out) -> Result<Out::Reply, String> {
        Ok(self.call_with(request, Vec::new()).await?.0)
    }

    pub async fn call_with(&self, request: &Out, fds: Vec<OwnedFd>) -> Result<(Out::Reply, Vec<OwnedFd>), String> {
        let reply = self.connect().await?.call_with(request, fds);
        self.watch(reply).await
    }

    /// Waits for the reply to a call on this link, and never for ever.
    pub async fn watch<T>(&self, reply: impl Future<Output = Result<T, channel::Error>>) -> Result<T, String> {
        let mut reply = pin!(reply);
        for _ in 0..GIVE_UP.as_secs() / SUSPICIOUS.as_secs() {
            match tokio::time::timeout(SUSPICIOUS, &mut reply).await {
                Ok(reply) => return reply.map_err(|error| self.explain(error)),
                Err(_) => drop(supervisor().map(|supervisor| supervisor.tell(&Ask::Check(self.peer.clone())))),
            }
        }
        Err(format!("the {} role did not answer", self.peer))
    }

    fn explain(&self, error: channel::Error) -> String {
        match error {
            channel::Error::Failed(reason) => reason,
            error => format!("the {} role is not available: {error}", self.peer),
        }
    }
}
