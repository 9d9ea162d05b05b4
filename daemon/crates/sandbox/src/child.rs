//! Starting another program.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::prctl;
use nix::sys::signal::Signal;

use crate::Error;
use crate::landlock::{self, Grants};

/// Has the child of `command` killed when the calling thread ends. With a `jail`, the child also enters a Landlock
/// domain of its own, from which it can neither signal nor inspect its parent.
pub fn tether(command: &mut Command, jail: Option<(&Grants, u8)>) -> Result<(), Error> {
    let mut rules = jail.map(|(grants, abi)| landlock::prepare(grants, abi)).transpose()?.flatten();
    let enter = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        rules.take().map_or(Ok(()), landlock::enforce).map_err(|_| io::Error::from(io::ErrorKind::PermissionDenied))
    };
    // SAFETY: the closure only makes system calls; the rule set was built before the fork.
    unsafe { command.pre_exec(enter) };
    Ok(())
}
