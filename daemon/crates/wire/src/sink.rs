//! Writing to a pipe or socket that may be full.

use std::io;
use std::os::fd::OwnedFd;

use hearthgate_sandbox::fds;
use tokio::io::Interest;

/// Watches for room only while there is none: a socket that is always watched wakes us each time its peer reads.
pub async fn write_when_ready(sink: &OwnedFd, mut write: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    match write() {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            fds::watch(sink.try_clone()?, Interest::WRITABLE)?.async_io(Interest::WRITABLE, |_| write()).await
        }
        written => written,
    }
}
