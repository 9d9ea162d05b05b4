//! Hearing, with no timer, that a file in a folder was written and closed.

use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use hearthgate_sandbox::fds;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use tokio::io::Interest;
use tokio::sync::watch;

pub struct Touches(OwnedFd);

impl Touches {
    /// Needs no runtime, and so works before the sandbox closes.
    pub fn of(folder: &Path) -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?;
        inotify.add_watch(folder, AddWatchFlags::IN_CLOSE_WRITE | AddWatchFlags::IN_MOVED_TO)?;
        Ok(Self(inotify.into()))
    }

    /// Starts listening, for as long as that works.
    pub fn follow(self) -> watch::Receiver<()> {
        let (touched, touches) = watch::channel(());
        tokio::spawn(async move {
            let Ok(events) = fds::watch(self.0, Interest::READABLE) else { return };
            let read = |events: &OwnedFd| Ok(nix::unistd::read(events, &mut [0; 4096])?);
            while events.async_io(Interest::READABLE, read).await.is_ok() {
                touched.send_replace(());
            }
        });
        touches
    }
}
