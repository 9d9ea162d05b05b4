//! What roles say to each other: a 16-byte header, then JSON. Descriptors travel with a frame's first byte.
//!
//! The header is the body's length (4 bytes), the kind (1), the number of descriptors (1), two spare bytes and the
//! request's id (8), all little-endian.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use hearthgate_sandbox::fds;
use nix::sys::socket::{Shutdown, shutdown};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Room for the largest MCP message and its wrapping.
const MAX_BODY_BYTES: usize = crate::MAX_MESSAGE_BYTES + (1 << 20);
const MAX_FDS: usize = 16;
const HEADER_BYTES: usize = 16;
const READ_BYTES: usize = 16 << 10;

pub type Socket = AsyncFd<OwnedFd>;

pub fn watch(socket: UnixStream) -> io::Result<Socket> {
    socket.set_nonblocking(true)?;
    fds::watch(socket.into(), Interest::READABLE)
}

/// Ends the stream for both ends, whoever else holds it.
pub fn hang_up(socket: &Socket) {
    let _ = shutdown(socket.as_raw_fd(), Shutdown::Both);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request,
    Reply,
}

pub struct Frame {
    pub kind: Kind,
    pub id: u64,
    pub fds: Vec<OwnedFd>,
    /// Header and body.
    bytes: Vec<u8>,
}

impl Frame {
    pub fn encode(kind: Kind, id: u64, body: &impl Serialize, fds: Vec<OwnedFd>) -> io::Result<Self> {
        let mut bytes = Vec::with_capacity(512);
        bytes.resize(HEADER_BYTES, 0);
        serde_json::to_writer(&mut bytes, body)?;
        let length = bytes.len() - HEADER_BYTES;
        check_limits(length, fds.len())?;
        bytes[..4].copy_from_slice(&(length as u32).to_le_bytes());
        (bytes[4], bytes[5]) = (kind as u8, fds.len() as u8);
        bytes[8..HEADER_BYTES].copy_from_slice(&id.to_le_bytes());
        Ok(Self { kind, id, fds, bytes })
    }

    pub fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_slice(&self.bytes[HEADER_BYTES..])
    }

    /// With its header.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }
}

fn check_limits(body_bytes: usize, fds: usize) -> io::Result<()> {
    if body_bytes > MAX_BODY_BYTES || fds > MAX_FDS {
        let problem = format!("a message of {body_bytes} bytes is past the limit of {MAX_BODY_BYTES} between roles");
        return Err(io::Error::other(problem));
    }
    Ok(())
}

/// Writes `frames` in as few system calls as their descriptors allow.
pub async fn write_all(socket: &Socket, frames: impl Iterator<Item = Frame>) -> io::Result<()> {
    let mut frames = frames.peekable();
    while let Some(Frame { mut bytes, mut fds, .. }) = frames.next() {
        while let Some(next) = frames.next_if(|next| next.fds.is_empty() && bytes.len() < READ_BYTES * 4) {
            bytes.extend_from_slice(&next.bytes);
        }
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            let send = || fds::send(socket.as_fd(), rest, &fds);
            rest = &rest[crate::sink::write_when_ready(socket.get_ref(), send).await?..];
            fds.clear();
        }
    }
    Ok(())
}

#[derive(Default)]
pub struct Reader {
    /// `buffer[start..end]` is read and not yet taken.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    fds: VecDeque<OwnedFd>,
}

impl Reader {
    pub async fn next(&mut self, socket: &Socket) -> io::Result<Frame> {
        loop {
            if let Some(frame) = self.take()? {
                return Ok(frame);
            }
            let mut ready = socket.readable().await?;
            if let Ok(drained) = ready.try_io(|socket| self.fill(socket.get_ref(), usize::MAX))
                && drained?
            {
                ready.clear_ready();
            }
        }
    }

    /// Reads once, `most` bytes at most, and says whether the socket is sure to be empty now.
    fn fill(&mut self, socket: &impl AsFd, most: usize) -> io::Result<bool> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if self.end == 0 || self.end == self.buffer.len() {
            self.buffer.resize(READ_BYTES.max(self.end * 2), 0);
            self.buffer.shrink_to_fit();
        }
        let room = most.min(self.buffer.len() - self.end);
        let fds_before = self.fds.len();
        let count = fds::receive(socket.as_fd(), &mut self.buffer[self.end..][..room], &mut self.fds)?;
        self.end += count;
        check_limits(0, self.fds.len() / 2)?;
        match count {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            // A read also stops short where descriptors came.
            _ => Ok(count < room && self.fds.len() == fds_before),
        }
    }

    fn header(&self) -> io::Result<Option<(usize, Kind, usize, u64)>> {
        let Some(&[l0, l1, l2, l3, kind, fds, _, _, ref id @ ..]) =
            self.buffer[self.start..self.end].first_chunk::<HEADER_BYTES>()
        else {
            return Ok(None);
        };
        let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
        check_limits(length, fds.into())?;
        let kind = match kind {
            0 => Kind::Request,
            1 => Kind::Reply,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        Ok(Some((HEADER_BYTES + length, kind, fds.into(), u64::from_le_bytes(*id))))
    }

    fn take(&mut self) -> io::Result<Option<Frame>> {
        let Some((length, kind, fds, id)) = self.header()? else { return Ok(None) };
        let Some(bytes) = self.buffer[self.start..self.end].get(..length) else { return Ok(None) };
        if fds > self.fds.len() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.start += length;
        Ok(Some(Frame { kind, id, fds: self.fds.drain(..fds).collect(), bytes: bytes.to_vec() }))
    }
}

/// Sends a new role its orders, which it reads with [`receive_first`].
pub async fn send_first(socket: UnixStream, body: &impl Serialize, fds: Vec<OwnedFd>) -> io::Result<UnixStream> {
    let socket = watch(socket)?;
    write_all(&socket, [Frame::encode(Kind::Request, 0, body, fds)?].into_iter()).await?;
    Ok(socket.into_inner().into())
}

/// Reads exactly one frame, blocking: a role must know its orders before it may start a runtime.
pub fn receive_first<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut reader = Reader::default();
    loop {
        if let Some(frame) = reader.take()? {
            return Ok((frame.decode()?, frame.fds));
        }
        let wanted = reader.header()?.map_or(HEADER_BYTES, |(length, ..)| length);
        reader.fill(socket, wanted - reader.end)?;
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    fn frames_in(stream: &[u8], chunk: usize) -> io::Result<Vec<(u64, Option<String>)>> {
        let (mut ours, theirs) = UnixStream::pair()?;
        let (mut reader, mut frames) = (Reader::default(), Vec::new());
        for piece in stream.chunks(chunk) {
            ours.write_all(piece)?;
            reader.fill(&theirs, usize::MAX)?;
            while let Some(frame) = reader.take()? {
                frames.push((frame.id, frame.decode().ok()));
            }
        }
        Ok(frames)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(128))]

        #[test]
        fn frames_survive_any_split(texts in prop::collection::vec((any::<u64>(), ".{0,40}"), 0..8), chunk in 1..70usize) {
            let encode = |(id, text): &(u64, String)| Frame::encode(Kind::Reply, *id, text, Vec::new()).unwrap().bytes;
            let stream: Vec<u8> = texts.iter().flat_map(encode).collect();
            let expected: Vec<_> = texts.into_iter().map(|(id, text)| (id, Some(text))).collect();
            prop_assert_eq!(frames_in(&stream, chunk).unwrap(), expected);
        }

        #[test]
        fn noise_yields_no_more_frames_than_it_has_headers(noise in prop::collection::vec(0..3u8, 0..200)) {
            prop_assert!(frames_in(&noise, 7).map_or(0, |frames| frames.len()) <= noise.len() / HEADER_BYTES);
        }
    }
}
