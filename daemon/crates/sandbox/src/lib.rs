//! Landlock, seccomp, capabilities and descriptor passing.
//!
//! This is the one crate that may hold unsafe code. A process confines itself in this order, before it starts any
//! thread: [`fds::close_strays`], [`privileges::drop_to`], [`landlock::restrict`], then one filter from [`seccomp`].
#![allow(unsafe_code)]

pub mod child;
pub mod fds;
pub mod landlock;
pub mod memory;
pub mod privileges;
pub mod seccomp;
pub mod syscalls;

/// Why a process could not confine itself. It must not go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {0}: {1}")]
    System(&'static str, #[source] nix::Error),
    #[error("cannot change capabilities: {0}")]
    Capabilities(#[from] caps::errors::CapsError),
    #[error("root could be regained after it was dropped")]
    DropDidNotHold,
    #[error("cannot apply Landlock: {0}")]
    Landlock(#[from] ::landlock::RulesetError),
    #[error("the kernel offers Landlock but did not enforce it")]
    LandlockNotEnforced,
    #[error("cannot apply seccomp: {0}")]
    Seccomp(#[from] seccompiler::Error),
    #[error("cannot build the seccomp filter: {0}")]
    Filter(#[from] seccompiler::BackendError),
}

fn failed(what: &'static str) -> impl FnOnce(nix::Error) -> Error {
    move |errno| Error::System(what, errno)
}
