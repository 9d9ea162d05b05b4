//! How a new process becomes a role: it reads its orders, confines itself, and only then starts a runtime.

use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context as _, bail};
use hearthgate_sandbox::{fds, landlock, privileges, seccomp};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd;

use super::{Context, Orders, Prepared, Role, Starts, Syscalls};
use crate::channel;
use crate::ipc::supervision::{Ask, Confinement, Launch, SUPERVISOR, supervisor};

/// The hidden first argument under which the binary runs a role. Its channel to the supervisor is stdin.
pub const ARGUMENT: &str = "--role";
/// Enough for the deepest message and the parsers, in a debug build too.
const THREAD_STACK_BYTES: usize = 8 << 20;

pub fn main(name: &str) -> ! {
    let outcome = super::named(name).context("there is no such role").and_then(run);
    if let Err(error) = &outcome {
        eprintln!("hearthgate {name}: {error:#}");
    }
    // Not by dropping the runtime, which would wait for a thread that sits on a dead mount.
    std::process::exit(outcome.is_err().into())
}

fn run(role: &'static Role) -> anyhow::Result<()> {
    fds::close_strays()?;
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    let (launch, handouts): (Launch, _) =
        channel::receive_first(&socket).context("only the supervisor starts a role")?;
    let log_level = launch.log_level;
    let confined = confine(role, launch, handouts);

    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = Box::leak(Box::new(runtime.enable_all().thread_stack_size(THREAD_STACK_BYTES).build()?));
    runtime.block_on(async {
        let (channel, orders) = channel::open(socket)?;
        let channel = SUPERVISOR.get_or_init(|| channel);
        let report =
            confined.as_ref().map(|(_, confinement)| confinement.clone()).map_err(|error| format!("{error:#}"));
        let heard = channel.call(&Ask::Started(report));
        crate::logging::start_in_role(log_level, |line| drop(supervisor().map(|it| it.tell(&Ask::Log(line)))));
        match confined {
            Ok((prepared, confinement)) if confinement.drill.is_empty() => (prepared.run)(Context(orders)).await?,
            _ => drop(heard.await),
        }
        // Lets the channel write the last log lines.
        tokio::task::yield_now().await;
        Ok(())
    })
}

fn confine(role: &Role, launch: Launch, handouts: Vec<OwnedFd>) -> anyhow::Result<(Prepared, Confinement)> {
    prctl::set_name(&CString::new(format!("hearthgate-{}", role.name))?)?;
    // Away from the terminal and its signals: the supervisor says when to stop.
    unistd::setsid()?;
    unistd::chdir("/")?;
    if !launch.unconfined {
        privileges::drop_to(launch.account.as_ref(), role.capabilities)?;
    }
    // After the change of user, which clears it. A warden is woken, not killed: it has a process tree to end first.
    prctl::set_pdeathsig(if role.starts == Starts::PerChannel { Signal::SIGCONT } else { Signal::SIGKILL })?;
    if std::os::unix::process::parent_id() != launch.supervisor_pid {
        bail!("the supervisor is gone");
    }

    let landlock_abi = landlock::kernel_abi();
    let prepared = (role.prepare)(Orders { config: launch.config, handouts, landlock_abi })?;
    let mut confinement = Confinement { uid: unistd::geteuid().as_raw(), ..Confinement::default() };
    if launch.unconfined {
        return Ok((prepared, confinement));
    }
    if let Some(grants) = &prepared.grants {
        landlock::restrict(grants, landlock_abi)?;
        confinement.landlock_abi = Some(landlock_abi).filter(|&abi| abi > 0);
    }
    match role.syscalls {
        Syscalls::Only(groups) => seccomp::allow_only(groups)?,
        Syscalls::Jail => seccomp::seal_jail(prepared.grants.as_ref().context("a jail needs grants")?, landlock_abi)?,
    }
    confinement.seccomp = true;
    confinement.drill = launch.drill.map(|drill| drill.attempt(prepared.grants.as_ref())).unwrap_or_default();
    Ok((prepared, confinement))
}
