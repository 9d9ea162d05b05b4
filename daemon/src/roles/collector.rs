//! The collector role: facts from the kernel, D-Bus, the journal and the configured files.

use std::fs::File;
use std::io;

use hearthgate_host::{Collector, Needs, Opener};
use hearthgate_sandbox::landlock::Grants;
use hearthgate_sandbox::syscalls::Arg::Is;
use hearthgate_sandbox::syscalls::Call::{self, Any, When};
use nix::libc::*;
use nix::unistd::Group;

use super::{Brief, Briefs, Orders, Prepared};
use crate::config::Settings;
use crate::ipc::supervision::{Ask, Granted, supervisor};

/// Landlock lets it execute journalctl, rpm and zpool alone, and they inherit this filter.
pub const SYSCALLS: &[Call] = &[
    Any(SYS_uname),
    Any(SYS_getppid),
    When(SYS_socket, &[Is(0, AF_NETLINK), Is(2, NETLINK_SOCK_DIAG)]),
    // To start a program, read its output and end it.
    When(SYS_clone, &[Is(0, CLONE_VM | CLONE_VFORK | SIGCHLD)]),
    Any(SYS_execve),
    Any(SYS_pipe2),
    Any(SYS_dup3),
    #[cfg(target_arch = "x86_64")]
    Any(SYS_dup2),
    Any(SYS_pidfd_open),
    Any(SYS_wait4),
    Any(SYS_waitid),
    When(SYS_kill, &[Is(1, SIGKILL)]),
    // For the loader and the C library of that program.
    Any(SYS_mmap),
    Any(SYS_mprotect),
    Any(SYS_set_tid_address),
    When(SYS_prlimit64, &[Is(0, 0)]),
    #[cfg(target_arch = "x86_64")]
    Any(SYS_arch_prctl),
    // journalctl reads when a file was made, and rpm takes a read lock on its database.
    Any(SYS_fgetxattr),
    When(SYS_fcntl, &[Is(1, F_GETLK)]),
    When(SYS_fcntl, &[Is(1, F_SETLK)]),
];

pub fn briefs(settings: &Settings) -> Briefs {
    let host = &settings.config.host;
    let journal = settings.places.system.then(|| Group::from_name("systemd-journal").ok().flatten()).flatten();
    let groups = journal.iter().map(|group| group.gid.as_raw()).collect();
    Brief { on_request: host.files(), groups, ..Brief::new(host)? }.alone()
}

pub fn prepare(orders: Orders) -> anyhow::Result<Prepared> {
    let collector = Collector::new(&orders.config()?, ThroughSupervisor);
    Ok(Prepared::answering(Some(grants(collector.needs())), collector, |collector, query| async move {
        collector.answer(query).await
    }))
}

pub fn grants(needs: Needs) -> Grants {
    Grants {
        read: needs.read,
        execute: needs.execute,
        devices: needs.devices,
        sockets: needs.sockets,
        ..Grants::default()
    }
}

struct ThroughSupervisor;

impl Opener for ThroughSupervisor {
    async fn open(&self, index: usize) -> io::Result<File> {
        let opened = supervisor().map_err(io::Error::other)?.call_with(&Ask::Open(index), Vec::new());
        match opened.await.map_err(io::Error::other)? {
            (Granted::Errno(errno), _) => Err(io::Error::from_raw_os_error(errno)),
            (_, mut fds) => fds.pop().map(File::from).ok_or_else(|| io::ErrorKind::InvalidData.into()),
        }
    }
}
