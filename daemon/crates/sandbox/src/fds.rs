//! Descriptors: passing them between processes, and using ones that another process also holds.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

/// The kernel's own limit for one message. With room for that many, none is ever cut off and leaked.
const MOST_PER_MESSAGE: usize = 253;
const FIRST_AFTER_STDIO: RawFd = 3;

/// Closes every descriptor but the standard three. Call it first in a new process, before anything owns one.
pub fn close_strays() -> io::Result<()> {
    let open: Vec<RawFd> = std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for fd in open.into_iter().filter(|&fd| fd >= FIRST_AFTER_STDIO) {
        // SAFETY: nothing owns these yet. One was the listing's own, and closing it again only fails.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// The sockets that systemd bound for this process. Only the first call returns them.
pub fn from_systemd() -> io::Result<Vec<OwnedFd>> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    let number = |name| std::env::var(name).ok()?.parse::<RawFd>().ok();
    if number("LISTEN_PID") != RawFd::try_from(std::process::id()).ok() || TAKEN.swap(true, Ordering::Relaxed) {
        return Ok(Vec::new());
    }
    let take = |fd| {
        // SAFETY: systemd passed this descriptor to this very process, and it is taken once.
        let fd = unsafe { OwnedFd::from_raw_fd(fd) };
        fcntl(&fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        Ok(fd)
    };
    (FIRST_AFTER_STDIO..).take(number("LISTEN_FDS").unwrap_or(0).try_into().unwrap_or(0)).map(take).collect()
}

/// Has tokio watch a descriptor. The result must not be given another through `get_mut`.
#[cfg(feature = "tokio")]
pub fn watch(fd: OwnedFd, interest: tokio::io::Interest) -> io::Result<tokio::io::unix::AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same, until it is dropped with the result.
    Ok(unsafe { tokio::io::unix::AsyncFd::register_with_interest(fd, interest) }?)
}

/// Sends some of `bytes` on a Unix socket, with `fds` attached to the first of them.
pub fn send(socket: BorrowedFd, bytes: &[u8], fds: &[impl AsRawFd]) -> io::Result<usize> {
    let fds: Vec<RawFd> = fds.iter().map(AsRawFd::as_raw_fd).collect();
    let rights = [ControlMessage::ScmRights(&fds)];
    let control = if fds.is_empty() { &[][..] } else { &rights };
    Ok(sendmsg::<()>(socket.as_raw_fd(), &[IoSlice::new(bytes)], control, MsgFlags::MSG_NOSIGNAL, None)?)
}

/// Receives into `buffer`, and adds the descriptors that came along to `fds`.
pub fn receive(socket: BorrowedFd, buffer: &mut [u8], fds: &mut impl Extend<OwnedFd>) -> io::Result<usize> {
    let mut control = nix::cmsg_space!([RawFd; MOST_PER_MESSAGE]);
    let mut slices = [IoSliceMut::new(buffer)];
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut slices, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    for item in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(received) = item {
            // SAFETY: the kernel has just installed these descriptors, and nothing else knows them.
            fds.extend(received.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
        }
    }
    Ok(message.bytes)
}

/// Appends to `buffer`, up to its capacity, what a pipe or socket holds now.
pub fn read_now(fd: BorrowedFd, buffer: &mut Vec<u8>) -> io::Result<usize> {
    let spare = buffer.spare_capacity_mut();
    let slice = libc::iovec { iov_base: spare.as_mut_ptr().cast(), iov_len: spare.len() };
    // SAFETY: the kernel writes at most `iov_len` bytes into the spare capacity.
    let count = without_waiting(fd, |flags| unsafe { libc::preadv2(fd.as_raw_fd(), &slice, 1, -1, flags) })?;
    // SAFETY: the kernel has initialised `count` more bytes.
    unsafe { buffer.set_len(buffer.len() + count) };
    Ok(count)
}

/// Writes as much of `bytes` as a pipe or socket takes now.
pub fn write_now(fd: BorrowedFd, bytes: &[u8]) -> io::Result<usize> {
    let slice = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel only reads the slice.
    without_waiting(fd, |flags| unsafe { libc::pwritev2(fd.as_raw_fd(), &slice, 1, -1, flags) })
}

/// `O_NONBLOCK` is shared with whoever else holds the descriptor: they could clear it to stall us, or be surprised
/// by it. So it is only for what cannot take `RWF_NOWAIT`: named pipes, and all pipes before Linux 6.4.
fn without_waiting(fd: BorrowedFd, transfer: impl Fn(libc::c_int) -> isize) -> io::Result<usize> {
    let outcome = |count: isize| usize::try_from(count).map_err(|_| io::Error::last_os_error());
    match outcome(transfer(libc::RWF_NOWAIT)) {
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
            fcntl(fd, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            outcome(transfer(0))
        }
        other => other,
    }
}
