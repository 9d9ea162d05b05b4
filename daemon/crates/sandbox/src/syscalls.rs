//! Groups of system calls, from which each role's allow list is made.

use libc::*;

/// A system call, whole or only with certain arguments.
#[derive(Clone, Copy, Debug)]
pub enum Call {
    Any(c_long),
    /// Only when every condition holds. Several entries for one call are alternatives.
    When(c_long, &'static [Arg]),
}

/// A condition on the low 32 bits of the argument with this index.
#[derive(Clone, Copy, Debug)]
pub enum Arg {
    Is(u8, c_int),
    IsNot(u8, c_int),
    /// The argument, masked with the second value, equals the third.
    Masked(u8, c_int, c_int),
}

use Arg::{Is, Masked};
use Call::{Any, When};

/// Leaves out `SOCK_CLOEXEC` and `SOCK_NONBLOCK`.
pub(crate) const SOCKET_TYPE: c_int = 0xf;
const STREAM: Arg = Masked(1, SOCKET_TYPE, SOCK_STREAM);
const DATAGRAM: Arg = Masked(1, SOCKET_TYPE, SOCK_DGRAM);
const OPEN_WRITES: c_int = O_ACCMODE | O_CREAT | O_TRUNC;

/// What any Rust program on tokio needs to compute and to use the descriptors it holds.
pub const BASE: &[Call] = &[
    Any(SYS_brk),
    When(SYS_mmap, &[Masked(2, PROT_EXEC, 0)]),
    When(SYS_mprotect, &[Masked(2, PROT_EXEC, 0)]),
    Any(SYS_mremap),
    Any(SYS_munmap),
    Any(SYS_madvise),
    // Threads, not processes.
    When(SYS_clone, &[Masked(0, CLONE_THREAD, CLONE_THREAD)]),
    Any(SYS_futex),
    Any(SYS_rseq),
    Any(SYS_set_robust_list),
    Any(SYS_sched_yield),
    Any(SYS_sched_getaffinity),
    When(SYS_prctl, &[Is(0, PR_SET_NAME)]),
    Any(SYS_rt_sigaction),
    Any(SYS_rt_sigprocmask),
    Any(SYS_rt_sigreturn),
    Any(SYS_sigaltstack),
    Any(SYS_restart_syscall),
    Any(SYS_exit),
    Any(SYS_exit_group),
    Any(SYS_getpid),
    Any(SYS_gettid),
    Any(SYS_getuid),
    Any(SYS_geteuid),
    Any(SYS_getgid),
    Any(SYS_getegid),
    Any(SYS_getrandom),
    Any(SYS_clock_gettime),
    Any(SYS_clock_nanosleep),
    Any(SYS_gettimeofday),
    Any(SYS_nanosleep),
    Any(SYS_read),
    Any(SYS_readv),
    Any(SYS_pread64),
    Any(SYS_preadv2),
    Any(SYS_write),
    Any(SYS_writev),
    Any(SYS_pwrite64),
    Any(SYS_pwritev2),
    Any(SYS_lseek),
    Any(SYS_close),
    When(SYS_fcntl, &[Is(1, F_DUPFD_CLOEXEC)]),
    When(SYS_fcntl, &[Is(1, F_GETFD)]),
    When(SYS_fcntl, &[Is(1, F_SETFD)]),
    When(SYS_fcntl, &[Is(1, F_GETFL)]),
    // Not O_ASYNC, which sends signals.
    When(SYS_fcntl, &[Is(1, F_SETFL), Masked(2, O_ASYNC, 0)]),
    When(SYS_fcntl, &[Is(1, F_GET_SEALS)]),
    When(SYS_ioctl, &[Is(1, FIONBIO as c_int)]),
    Any(SYS_eventfd2),
    Any(SYS_epoll_create1),
    Any(SYS_epoll_ctl),
    Any(SYS_epoll_pwait),
    Any(SYS_ppoll),
    // A datagram pair could send to any socket that has a path.
    When(SYS_socketpair, &[Is(0, AF_UNIX), STREAM]),
    Any(SYS_sendmsg),
    Any(SYS_sendto),
    Any(SYS_recvmsg),
    Any(SYS_recvfrom),
    Any(SYS_getsockopt),
    Any(SYS_getsockname),
    Any(SYS_getpeername),
    Any(SYS_shutdown),
    #[cfg(target_arch = "x86_64")]
    Any(SYS_epoll_wait),
    #[cfg(target_arch = "x86_64")]
    Any(SYS_poll),
];

/// Takes connections on a listener that was handed over.
pub const ACCEPT: &[Call] = &[Any(SYS_accept4), Any(SYS_setsockopt)];

/// Names, sizes and links, but no file's contents.
pub const LIST_FILES: &[Call] = &[
    // O_TMPFILE includes the O_DIRECTORY bit, but needs write access.
    When(SYS_openat, &[Masked(2, O_DIRECTORY | OPEN_WRITES, O_DIRECTORY)]),
    Any(SYS_getdents64),
    Any(SYS_fstat),
    Any(SYS_newfstatat),
    Any(SYS_statx),
    Any(SYS_statfs),
    Any(SYS_fstatfs),
    Any(SYS_readlinkat),
    Any(SYS_faccessat),
    Any(SYS_faccessat2),
    Any(SYS_getcwd),
    #[cfg(target_arch = "x86_64")]
    Any(SYS_stat),
    #[cfg(target_arch = "x86_64")]
    Any(SYS_lstat),
    #[cfg(target_arch = "x86_64")]
    Any(SYS_readlink),
    #[cfg(target_arch = "x86_64")]
    Any(SYS_access),
];

/// With [`LIST_FILES`]: opens files, to read only.
pub const READ_FILES: &[Call] = &[When(SYS_openat, &[Masked(2, OPEN_WRITES, O_RDONLY)]), Any(SYS_fadvise64)];

/// With [`LIST_FILES`]: creates, changes, locks, syncs and removes files, but changes no mode, owner or time, which
/// Landlock would not confine.
pub const WRITE_FILES: &[Call] = &[
    Any(SYS_openat),
    Any(SYS_mkdirat),
    Any(SYS_unlinkat),
    Any(SYS_renameat2),
    Any(SYS_linkat),
    Any(SYS_ftruncate),
    Any(SYS_fallocate),
    Any(SYS_fsync),
    Any(SYS_fdatasync),
    Any(SYS_flock),
    When(SYS_fcntl, &[Is(1, F_GETLK)]),
    When(SYS_fcntl, &[Is(1, F_SETLK)]),
    When(SYS_fcntl, &[Is(1, F_SETLKW)]),
    Any(SYS_RENAMEAT),
    #[cfg(target_arch = "x86_64")]
    Any(SYS_mkdir),
    #[cfg(target_arch = "x86_64")]
    Any(SYS_rmdir),
    #[cfg(target_arch = "x86_64")]
    Any(SYS_unlink),
    #[cfg(target_arch = "x86_64")]
    Any(SYS_rename),
    #[cfg(target_arch = "x86_64")]
    Any(SYS_link),
];

/// The libc crate lacks this number on aarch64.
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// Connects to Unix stream sockets.
pub const CONNECT_UNIX: &[Call] = &[When(SYS_socket, &[Is(0, AF_UNIX), STREAM]), Any(SYS_connect), Any(SYS_setsockopt)];

/// Connects over TCP and looks names up. The protocol is named to keep MPTCP and SCTP out, which Landlock misses.
pub const CONNECT_INTERNET: &[Call] = &[
    When(SYS_socket, &[Is(0, AF_INET), STREAM, Is(2, 0)]),
    When(SYS_socket, &[Is(0, AF_INET), STREAM, Is(2, IPPROTO_TCP)]),
    When(SYS_socket, &[Is(0, AF_INET), DATAGRAM]),
    When(SYS_socket, &[Is(0, AF_INET6), STREAM, Is(2, 0)]),
    When(SYS_socket, &[Is(0, AF_INET6), STREAM, Is(2, IPPROTO_TCP)]),
    When(SYS_socket, &[Is(0, AF_INET6), DATAGRAM]),
    Any(SYS_connect),
    Any(SYS_setsockopt),
    Any(SYS_sendmmsg),
    Any(SYS_uname),
    When(SYS_ioctl, &[Is(1, FIONREAD as c_int)]),
    // The C library loads name services, such as mDNS, as shared objects.
    Any(SYS_mmap),
];
