//! Giving up users, groups and capabilities for good.

use caps::{CapSet, CapsHashSet};
use nix::sys::prctl;
use nix::unistd::{Gid, Uid, setgroups, setresgid, setresuid, setuid};
use serde::{Deserialize, Serialize};

use crate::{Error, failed};

pub use caps::Capability;

/// The user that a process becomes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// Becomes `account`, if one is given, and keeps only those capabilities of `keep` that the process holds.
/// Neither can be regained, also not by executing a program.
pub fn drop_to(account: Option<&Account>, keep: &[Capability]) -> Result<(), Error> {
    let held = caps::read(None, CapSet::Permitted)?;
    let kept: CapsHashSet = keep.iter().copied().filter(|capability| held.contains(capability)).collect();
    if held.contains(&Capability::CAP_SETPCAP) {
        for capability in caps::read(None, CapSet::Bounding)? {
            caps::drop(None, CapSet::Bounding, capability)?;
        }
    }
    if let Some(account) = account {
        prctl::set_keepcaps(true).map_err(failed("keep capabilities"))?;
        switch_user(account)?;
    }
    caps::clear(None, CapSet::Inheritable)?;
    caps::clear(None, CapSet::Effective)?;
    caps::set(None, CapSet::Permitted, &kept)?;
    caps::set(None, CapSet::Effective, &kept)?;
    if account.is_some_and(|account| account.uid != 0) && setuid(Uid::from_raw(0)).is_ok() {
        return Err(Error::DropDidNotHold);
    }
    prctl::set_dumpable(false).map_err(failed("forbid memory dumps"))?;
    prctl::set_no_new_privs().map_err(failed("set no_new_privs"))
}

fn switch_user(account: &Account) -> Result<(), Error> {
    let groups: Vec<Gid> = account.groups.iter().copied().map(Gid::from_raw).collect();
    let (uid, gid) = (Uid::from_raw(account.uid), Gid::from_raw(account.gid));
    setgroups(&groups).map_err(failed("set groups"))?;
    setresgid(gid, gid, gid).map_err(failed("change group"))?;
    setresuid(uid, uid, uid).map_err(failed("change user"))
}
