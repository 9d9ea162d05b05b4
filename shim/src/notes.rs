//! What must outlive the daemon's side of a session.
//!
//! Once stdio is handed over, the shim sees no message. So the daemon keeps notes in a memory file that both hold:
//! the shim reads there which requests to fail when the daemon dies, and the next daemon reads the handshake.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

const PAGE_BYTES: usize = 1 << 18;

#[derive(Clone, Copy)]
pub enum Page {
    /// The daemon's own record of the client's handshake.
    Handshake,
    /// The JSON text of each unanswered request's id, one a line.
    Unanswered,
    /// Not empty while a line is only partly written to the client.
    MidLine,
}

#[derive(Debug)]
pub struct Notes(File);

impl Notes {
    pub fn new() -> io::Result<Self> {
        Ok(Self(memfd_create("hearthgate-session", MFdFlags::MFD_CLOEXEC)?.into()))
    }

    /// Takes only a file in memory: any other could stall the daemon.
    pub fn adopt(fd: OwnedFd) -> io::Result<Self> {
        fcntl(&fd, FcntlArg::F_GET_SEALS)?;
        Ok(Self(fd.into()))
    }

    /// Text too long for a page leaves it empty. Notes are a help in recovery, so no failure here fails a call.
    pub fn write(&self, page: Page, text: &str) {
        let text = if text.len() < PAGE_BYTES { text } else { "" };
        let _ = self.0.write_all_at(&[text.as_bytes(), b"\0"].concat(), page.offset());
    }

    pub fn read(&self, page: Page) -> String {
        let mut bytes = vec![0; PAGE_BYTES];
        let _ = self.0.read_at(&mut bytes, page.offset());
        String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
    }
}

impl Page {
    fn offset(self) -> u64 {
        self as u64 * PAGE_BYTES as u64
    }
}

impl AsFd for Notes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
