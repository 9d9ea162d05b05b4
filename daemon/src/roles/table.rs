//! Every role, and all that it may do. `docs/architecture.md` says how to add one.

use hearthgate_sandbox::privileges::Capability::{self, CAP_DAC_READ_SEARCH, CAP_SYS_PTRACE};
use hearthgate_sandbox::syscalls::{
    ACCEPT, BASE, CONNECT_INTERNET, CONNECT_UNIX, Call, LIST_FILES, READ_FILES, WRITE_FILES,
};

use super::{Brief, Orders, Prepared, collector, containers, core, egress, http, ledger, probe, warden, ziti};
use crate::config::Settings;

pub struct Role {
    pub name: &'static str,
    /// Its user under the service. Started by hand, a role keeps the caller's.
    pub user: Option<&'static str>,
    /// Kept if the supervisor has them; all others are dropped.
    pub capabilities: &'static [Capability],
    pub syscalls: Syscalls,
    /// The roles that it may ask for a channel to.
    pub peers: &'static [&'static str],
    pub starts: Starts,
    /// By the watchdog, since its work does not come through a `Link`, which would report it frozen.
    pub pinged: bool,
    /// Runs in the supervisor: the instances that the settings call for (`""` for a role that has one), and what each
    /// is told and handed.
    pub briefs: fn(&Settings) -> Briefs,
    /// Runs in the role before its sandbox closes, and says which files, sockets and ports Landlock leaves it.
    pub prepare: fn(Orders) -> anyhow::Result<Prepared>,
}

pub type Briefs = anyhow::Result<Vec<(String, Brief)>>;

pub enum Syscalls {
    Only(&'static [&'static [Call]]),
    /// The deny list for other people's programs.
    Jail,
}

#[derive(PartialEq, Eq)]
pub enum Starts {
    /// With the instance, and again whenever it dies.
    AtOnce,
    /// When a peer first asks for it, and again whenever it dies.
    WhenNeeded,
    /// For one channel, and ends with it.
    PerChannel,
}

pub static ROLES: &[&Role] = &[&CORE, &LEDGER, &COLLECTOR, &PROBE, &CONTAINERS, &WARDEN, &HTTP, &EGRESS, &ZITI];

/// MCP, policy, contracts and holds, on descriptors that it is given. No file, no network.
pub static CORE: Role = Role {
    name: "core",
    user: Some(crate::config::places::CORE_USER),
    capabilities: &[],
    syscalls: Syscalls::Only(&[BASE, ACCEPT]),
    peers: &["ledger", "collector", "probe", "containers", "warden", "egress", "ziti"],
    starts: Starts::AtOnce,
    pinged: true,
    briefs: core::briefs,
    prepare: core::prepare,
};

/// Its state folder and the spool, and nothing else.
pub static LEDGER: Role = Role {
    name: "ledger",
    user: Some("hearthgate-ledger"),
    capabilities: &[],
    syscalls: Syscalls::Only(&[BASE, LIST_FILES, WRITE_FILES, ledger::SYSCALLS]),
    peers: &[],
    starts: Starts::AtOnce,
    pinged: false,
    briefs: ledger::briefs,
    prepare: ledger::prepare,
};

/// Reads /proc, /sys, D-Bus, the journal and the files that `[host]` lists.
pub static COLLECTOR: Role = Role {
    name: "collector",
    user: Some("hearthgate-collector"),
    capabilities: &[],
    syscalls: Syscalls::Only(&[BASE, LIST_FILES, READ_FILES, CONNECT_UNIX, collector::SYSCALLS]),
    peers: &[],
    starts: Starts::WhenNeeded,
    pinged: false,
    briefs: collector::briefs,
    prepare: collector::prepare,
};

/// Names and sizes everywhere, contents nowhere. Landlock would hide other processes' descriptors, so it has none.
pub static PROBE: Role = Role {
    name: "probe",
    user: Some("hearthgate-probe"),
    capabilities: &[CAP_DAC_READ_SEARCH, CAP_SYS_PTRACE],
    syscalls: Syscalls::Only(&[BASE, LIST_FILES]),
    peers: &[],
    starts: Starts::WhenNeeded,
    pinged: false,
    briefs: probe::briefs,
    prepare: probe::prepare,
};

/// Puts a fixed set of questions to Docker or Podman.
pub static CONTAINERS: Role = Role {
    name: "containers",
    user: Some("hearthgate-containers"),
    capabilities: &[],
    syscalls: Syscalls::Only(&[BASE, LIST_FILES, CONNECT_UNIX]),
    peers: &[],
    starts: Starts::WhenNeeded,
    pinged: false,
    briefs: containers::briefs,
    prepare: containers::prepare,
};

/// One for each upstream program, inside its jail and as its user: starts it, resolves paths as it would, and ends
/// all that it leaves behind.
pub static WARDEN: Role = Role {
    name: "warden",
    user: None,
    capabilities: &[],
    syscalls: Syscalls::Jail,
    peers: &[],
    starts: Starts::PerChannel,
    pinged: false,
    briefs: warden::briefs,
    prepare: warden::prepare,
};

/// TLS and HTTP on a listener that it is given. No file, and no connection out.
pub static HTTP: Role = Role {
    name: "http",
    user: Some("hearthgate-http"),
    capabilities: &[],
    syscalls: Syscalls::Only(&[BASE, ACCEPT]),
    peers: &["core"],
    starts: Starts::AtOnce,
    pinged: true,
    briefs: http::briefs,
    prepare: http::prepare,
};

/// One for each HTTP upstream and for the webhook: one destination, one credential.
pub static EGRESS: Role = Role {
    name: "egress",
    user: Some("hearthgate-egress"),
    capabilities: &[],
    syscalls: Syscalls::Only(&[BASE, LIST_FILES, READ_FILES, CONNECT_INTERNET]),
    peers: &[],
    starts: Starts::WhenNeeded,
    pinged: true,
    briefs: egress::briefs,
    prepare: egress::prepare,
};

/// The egress for one OpenZiti network: its controller, its identity provider and its own profile.
pub static ZITI: Role = Role {
    name: "ziti",
    user: Some("hearthgate-ziti"),
    capabilities: &[],
    syscalls: Syscalls::Only(&[BASE, LIST_FILES, WRITE_FILES, CONNECT_INTERNET]),
    peers: &[],
    starts: Starts::WhenNeeded,
    pinged: false,
    briefs: ziti::briefs,
    prepare: ziti::prepare,
};

pub fn named(name: &str) -> Option<&'static Role> {
    ROLES.iter().copied().find(|role| role.name == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_role_is_wired_up() {
        let users = include_str!("../../../contrib/systemd/hearthgate.sysusers");
        for role in ROLES {
            let name = role.name;
            assert!(role.user.is_none_or(|user| users.contains(&format!("u {user} "))), "{name} is not in sysusers");
            assert!(role.peers.iter().all(|peer| named(peer).is_some()), "a peer of {name} is not in ROLES");
            let is_called = ROLES.iter().any(|caller| caller.peers.contains(&name));
            assert!(is_called || role.starts == Starts::AtOnce, "{name} is nobody's peer, so it never starts");
        }
    }
}
