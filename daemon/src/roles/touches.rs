//! Hearing, with no timer, that a file in a folder was written and closed.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use hearthgate_sandbox::fds;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::Interest;

pub struct Touches(OwnedFd);

impl Touches {
    /// Needs no runtime, and so works before the sandbox closes.
    pub fn of(folder: &Path) -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        inotify.add_watch(folder, AddWatchFlags::IN_CLOSE_WRITE | AddWatchFlags::IN_MOVED_TO)?;
        Ok(Self(inotify.into()))
    }

    /// Returns at once if there was one since the last call.
    pub async fn next(&self) -> io::Result<()> {
        let events = fds::watch(self.0.try_clone()?, Interest::READABLE)?;
        events.async_io(Interest::READABLE, |events| Ok(nix::unistd::read(events, &mut [0; 4096])?)).await.map(drop)
    }
}
