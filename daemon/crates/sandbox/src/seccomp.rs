//! System-call filters: an allow list for our own roles, a deny list for other people's servers.
//!
//! A refused call returns an error and kills nothing, since C libraries probe for calls that they can do without.

use std::collections::{BTreeMap, BTreeSet};

use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::Error;
use crate::landlock::{ABI_TRUNCATE, ABI_UNIX_SOCKETS, Grants, Ports};
use crate::syscalls::Arg::{self, Is, IsNot, Masked};
use crate::syscalls::Call::{self, Any, When};
use crate::syscalls::SOCKET_TYPE;

/// A filter cannot see these calls' flags. Told that they do not exist, C libraries use the older forms.
const OPAQUE: &[Call] = &[Any(SYS_clone3), Any(SYS_openat2)];

/// Ways to look into other processes, change the view of the file system, or act where no filter sees it.
const ESCAPES: &[Call] = &[
    Any(SYS_ptrace),
    Any(SYS_process_vm_readv),
    Any(SYS_process_vm_writev),
    Any(SYS_pidfd_getfd),
    Any(SYS_io_uring_setup),
    Any(SYS_io_uring_enter),
    Any(SYS_io_uring_register),
    Any(SYS_open_by_handle_at),
    Any(SYS_bpf),
    Any(SYS_perf_event_open),
    Any(SYS_userfaultfd),
    Any(SYS_keyctl),
    Any(SYS_add_key),
    Any(SYS_request_key),
    Any(SYS_setns),
    Any(SYS_unshare),
    When(SYS_clone, &[Masked(0, CLONE_NEWUSER, CLONE_NEWUSER)]),
    When(SYS_ioctl, &[Is(1, TIOCSTI as c_int)]),
    // A datagram pair, which SOCK_RAW also makes, could send to any socket that has a path.
    When(SYS_socketpair, &[Masked(1, SOCKET_TYPE, SOCK_DGRAM)]),
    When(SYS_socketpair, &[Masked(1, SOCKET_TYPE, SOCK_RAW)]),
];

const NO_NETWORK: &[Call] = &[When(SYS_socket, &[IsNot(0, AF_UNIX)])];
const ONLY_INTERNET: &[Call] =
    &[When(SYS_socket, &[IsNot(0, AF_UNIX), IsNot(0, AF_INET), IsNot(0, AF_INET6), IsNot(0, AF_NETLINK)])];
const NO_UNIX_SOCKETS: &[Call] = &[When(SYS_socket, &[Is(0, AF_UNIX)])];

/// Opening for reading with `O_TRUNC` also empties a file.
const NO_TRUNCATE: &[Call] = &[
    Any(SYS_truncate),
    When(SYS_openat, &[Masked(2, O_ACCMODE | O_TRUNC, O_RDONLY | O_TRUNC)]),
    When(SYS_openat, &[Masked(2, O_ACCMODE | O_TRUNC, O_ACCMODE | O_TRUNC)]),
    #[cfg(target_arch = "x86_64")]
    When(SYS_open, &[Masked(1, O_ACCMODE | O_TRUNC, O_RDONLY | O_TRUNC)]),
    #[cfg(target_arch = "x86_64")]
    When(SYS_open, &[Masked(1, O_ACCMODE | O_TRUNC, O_ACCMODE | O_TRUNC)]),
];

/// Refuses every call that is in none of `groups`.
pub fn allow_only(groups: &[&[Call]]) -> Result<(), Error> {
    deny(&[OPAQUE], ENOSYS)?;
    let mut allowed = rules(groups.iter().copied().chain([OPAQUE]))?;
    // For `abort`, which would otherwise end in a fault that hides its cause.
    let to_itself = condition(&Is(0, std::process::id().cast_signed()))?;
    allowed.insert(SYS_tgkill, vec![SeccompRule::new(vec![to_itself])?]);
    apply(allowed, SeccompAction::Allow, refusal(EPERM))
}

/// Refuses the ways out of a jail with these `grants` that Landlock at `abi` leaves open.
pub fn seal_jail(grants: &Grants, abi: u8) -> Result<(), Error> {
    let mut denied = vec![ESCAPES, if grants.ports == Ports::None { NO_NETWORK } else { ONLY_INTERNET }];
    if abi < ABI_UNIX_SOCKETS && grants.sockets.is_empty() {
        denied.push(NO_UNIX_SOCKETS);
    }
    if (1..ABI_TRUNCATE).contains(&abi) {
        denied.push(NO_TRUNCATE);
    }
    deny(&[OPAQUE], ENOSYS)?;
    deny(&denied, EPERM)?;
    #[cfg(target_arch = "x86_64")]
    deny_x32()?;
    Ok(())
}

/// The x32 ABI reaches the same calls under other numbers, which a deny list would miss.
#[cfg(target_arch = "x86_64")]
fn deny_x32() -> Result<(), Error> {
    const X32_BIT: u32 = 0x4000_0000;
    let step = |code: u32, jt, jf, k| seccompiler::sock_filter { code: code as u16, jt, jf, k };
    Ok(seccompiler::apply_filter(&[
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        step(BPF_JMP | BPF_JGE | BPF_K, 0, 1, X32_BIT),
        step(BPF_RET | BPF_K, 0, 0, refusal(ENOSYS).into()),
        step(BPF_RET | BPF_K, 0, 0, SeccompAction::Allow.into()),
    ])?)
}

fn deny(groups: &[&[Call]], errno: c_int) -> Result<(), Error> {
    apply(rules(groups.iter().copied())?, refusal(errno), SeccompAction::Allow)
}

fn refusal(errno: c_int) -> SeccompAction {
    SeccompAction::Errno(errno.unsigned_abs())
}

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

fn apply(rules: Rules, listed: SeccompAction, unlisted: SeccompAction) -> Result<(), Error> {
    let filter = SeccompFilter::new(rules, unlisted, listed, std::env::consts::ARCH.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

fn rules<'a>(groups: impl Iterator<Item = &'a [Call]>) -> Result<Rules, Error> {
    let mut rules = Rules::new();
    let mut whole = BTreeSet::new();
    for call in groups.flatten() {
        match *call {
            Any(number) => drop(whole.insert(number)),
            When(number, args) => {
                let conditions = args.iter().map(condition).collect::<Result<_, _>>()?;
                rules.entry(number).or_default().push(SeccompRule::new(conditions)?);
            }
        }
    }
    // No rule at all means every use of the call.
    rules.extend(whole.into_iter().map(|number| (number, Vec::new())));
    Ok(rules)
}

fn condition(arg: &Arg) -> Result<SeccompCondition, seccompiler::BackendError> {
    let wide = |value: c_int| u64::from(value.cast_unsigned());
    let (index, operator, value) = match *arg {
        Is(index, value) => (index, SeccompCmpOp::Eq, value),
        IsNot(index, value) => (index, SeccompCmpOp::Ne, value),
        Masked(index, mask, value) => (index, SeccompCmpOp::MaskedEq(wide(mask)), value),
    };
    SeccompCondition::new(index, SeccompCmpArgLen::Dword, operator, wide(value))
}
