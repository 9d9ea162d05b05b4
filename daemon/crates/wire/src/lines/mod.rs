//! One message a line, on a pipe or a socket, with bounded memory both ways.

mod reader;
mod writer;

use std::io;
use std::os::fd::OwnedFd;

pub use reader::{Line, LineReader};
pub use writer::{LineWriter, Receipt};

/// Both directions of one socket.
pub fn split(socket: OwnedFd) -> io::Result<(LineReader, LineWriter)> {
    Ok((LineReader::new(socket.try_clone()?, Vec::new())?, LineWriter::new(socket)))
}
