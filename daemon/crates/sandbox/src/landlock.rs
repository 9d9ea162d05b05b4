//! Which files, sockets and ports a process may reach.

use std::path::PathBuf;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, NetPort, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetStatus, Scope, make_bitflags,
};
use serde::{Deserialize, Serialize};

use crate::Error;

/// The first ABI that governs `truncate`.
pub const ABI_TRUNCATE: u8 = 3;
/// The first ABI that governs connecting to a Unix socket by its path.
pub const ABI_UNIX_SOCKETS: u8 = 9;
const ABI_NEWEST: u8 = 10;
const DNS_PORT: u16 = 53;

/// Everything a process may reach. A grant on a folder covers all beneath it; a path that is missing grants nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grants {
    /// Names only.
    pub list: Vec<PathBuf>,
    pub read: Vec<PathBuf>,
    /// Read and run.
    pub execute: Vec<PathBuf>,
    /// Read, create, change and remove files and folders, but make no symlink.
    pub write: Vec<PathBuf>,
    /// Everything but device nodes: a private home or temp folder.
    pub own: Vec<PathBuf>,
    /// Device files to read and to send `ioctl`s to.
    pub devices: Vec<PathBuf>,
    /// Unix sockets to connect to.
    pub sockets: Vec<PathBuf>,
    pub ports: Ports,
}

/// Landlock misses some ways onto the network, so "none at all" is seccomp's to enforce.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ports {
    #[default]
    None,
    /// Connect to these TCP ports and to DNS; listen on none.
    Connect(Vec<u16>),
    Any,
}

/// The newest Landlock ABI that both the kernel and this build know, or 0 without Landlock.
pub fn kernel_abi() -> u8 {
    const ASK_VERSION: libc::c_uint = 1;
    // SAFETY: with a null attribute and this flag the call only returns a number.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, ASK_VERSION) };
    u8::try_from(version.min(ABI_NEWEST.into())).unwrap_or(0)
}

/// Confines this thread and all that it starts to `grants`, with the rights that `abi` knows. ABI 0 does nothing.
pub fn restrict(grants: &Grants, abi: u8) -> Result<(), Error> {
    prepare(grants, abi)?.map_or(Ok(()), enforce)
}

pub(crate) fn enforce(rules: RulesetCreated) -> Result<(), Error> {
    match rules.restrict_self()?.ruleset {
        RulesetStatus::NotEnforced => Err(Error::LandlockNotEnforced),
        RulesetStatus::FullyEnforced | RulesetStatus::PartiallyEnforced => Ok(()),
    }
}

pub(crate) fn prepare(grants: &Grants, abi: u8) -> Result<Option<RulesetCreated>, Error> {
    if abi == 0 {
        return Ok(None);
    }
    let abi = ABI::from(i32::from(abi));
    let network = if grants.ports == Ports::Any { BitFlags::EMPTY } else { AccessNet::from_all(abi) };
    let scopes = Scope::from_all(abi);
    let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi))?;
    if !network.is_empty() {
        ruleset = ruleset.handle_access(network)?;
    }
    if !scopes.is_empty() {
        ruleset = ruleset.scope(scopes)?;
    }
    let mut rules = ruleset.create()?;
    for (paths, access) in file_rights(grants) {
        for path in paths {
            let Ok(handle) = PathFd::new(path) else { continue };
            let access = access & if path.is_dir() { AccessFs::from_all(abi) } else { AccessFs::from_file(abi) };
            if !access.is_empty() {
                rules = rules.add_rule(PathBeneath::new(handle, access))?;
            }
        }
    }
    if let Ports::Connect(ports) = &grants.ports {
        let tcp = ports.iter().chain(&[DNS_PORT]).map(|&port| (port, AccessNet::ConnectTcp));
        // Port 0 is the ephemeral port that a DNS query is sent from.
        for (port, access) in tcp.chain([(DNS_PORT, AccessNet::ConnectSendUdp), (0, AccessNet::BindUdp)]) {
            if network.contains(access) {
                rules = rules.add_rule(NetPort::new(port, access))?;
            }
        }
    }
    Ok(Some(rules))
}

fn file_rights(grants: &Grants) -> [(&[PathBuf], BitFlags<AccessFs>); 7] {
    let read = make_bitflags!(AccessFs::{ReadFile | ReadDir});
    let write =
        read | make_bitflags!(AccessFs::{WriteFile | Truncate | MakeReg | MakeDir | RemoveFile | RemoveDir | Refer});
    let own = write | make_bitflags!(AccessFs::{Execute | MakeSym | MakeSock | MakeFifo | ResolveUnix});
    [
        (&grants.list, AccessFs::ReadDir.into()),
        (&grants.read, read),
        (&grants.execute, read | AccessFs::Execute),
        (&grants.write, write),
        (&grants.own, own),
        (&grants.devices, read | AccessFs::IoctlDev),
        (&grants.sockets, AccessFs::ResolveUnix.into()),
    ]
}
