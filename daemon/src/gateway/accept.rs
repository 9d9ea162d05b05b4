//! Taking local connections: learning who is there, and taking over a shim's stdio.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use hearthgate_sandbox::fds;
use hearthgate_shim::Narrowing;
use hearthgate_shim::handover::{DONE, HELLO, NOT_TAKEN, TAKEN};
use hearthgate_shim::notes::{Notes, Page};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{UnixListener, UnixStream};

use super::identity::{Identity, Who};
use super::seats::Seat;
use super::{Gateway, conversation, owner};
use crate::channel;
use crate::mcp::lines::{LineReader, LineWriter};
use crate::mcp::{ErrorData, message};

/// A shim's hello is one write, and fits.
const FIRST_READ_BYTES: usize = 32 << 10;
const OUT_OF_DESCRIPTORS_PAUSE: Duration = Duration::from_millis(100);

pub fn clients(gateway: &'static Gateway, listener: OwnedFd) -> anyhow::Result<()> {
    listen(listener, move |socket, uid| {
        drop(tokio::spawn(attend(gateway, socket, Identity::new(Who::User(uid), "socket"))))
    })
}

pub fn owners(gateway: &'static Gateway, listener: OwnedFd) -> anyhow::Result<()> {
    listen(listener, move |socket, uid| {
        let regime = gateway.regime();
        if let (true, Ok(socket)) = (uid == 0 || uid == regime.settings.owner, socket.into_std()) {
            let by = regime.settings.agent_of(uid).into_owned();
            tokio::spawn(channel::serve(socket, move |request| owner::answer(gateway, request, by.clone())));
        }
    })
}

pub fn private_client(gateway: &'static Gateway, socket: OwnedFd, agent: Option<String>) -> anyhow::Result<()> {
    let socket = std::os::unix::net::UnixStream::from(socket);
    socket.set_nonblocking(true)?;
    let who = agent.map_or(Who::User(gateway.regime().settings.owner), Who::Owner);
    tokio::spawn(attend(gateway, UnixStream::from_std(socket)?, Identity::new(who, "stdio")));
    Ok(())
}

fn listen(listener: OwnedFd, take: impl Fn(UnixStream, u32) + Send + 'static) -> anyhow::Result<()> {
    let listener = std::os::unix::net::UnixListener::from(listener);
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await.and_then(|(socket, _)| Ok((socket.peer_cred()?.uid(), socket))) {
                Ok((uid, socket)) => take(socket, uid),
                Err(_) => tokio::time::sleep(OUT_OF_DESCRIPTORS_PAUSE).await,
            }
        }
    });
    Ok(())
}

async fn attend(gateway: &'static Gateway, mut socket: UnixStream, identity: Identity) {
    let ending = match gateway.sessions.seat(&gateway.regime(), &identity) {
        Ok(seat) => converse(gateway, &mut socket, identity, seat).await,
        Err(problem) => Err(io::Error::other(problem)),
    };
    if let Err(problem) = ending {
        let error = Err(ErrorData::internal_error(problem.to_string(), None));
        let _ = socket.write_all(&[message::response(&Value::Null, &error), b"\n".into()].concat()).await;
    }
}

async fn converse(
    gateway: &'static Gateway,
    socket: &mut UnixStream,
    identity: Identity,
    seat: Seat,
) -> io::Result<()> {
    let (mut first, mut handed) = (vec![0; FIRST_READ_BYTES], Vec::new());
    let count = socket.async_io(Interest::READABLE, || fds::receive(socket.as_fd(), &mut first, &mut handed)).await?;
    first.truncate(count);
    let hello = take_hello(&mut first)?;
    let identity = identity.narrowed(hello.as_ref().unwrap_or(&Narrowing::default())).map_err(io::Error::other)?;

    let (Some(_), Ok([input, output, notes])) = (&hello, <[OwnedFd; 3]>::try_from(handed)) else {
        if hello.is_some() {
            socket.write_all(NOT_TAKEN.as_bytes()).await?;
        }
        let end = || socket.as_fd().try_clone_to_owned();
        let (reader, writer) = (LineReader::new(end()?, first)?, LineWriter::new(end()?));
        return conversation::serve(gateway, seat, identity, reader, writer, None).await.map_err(io::Error::other);
    };
    let notes = Arc::new(Notes::adopt(notes)?);
    let noting = notes.clone();
    let writer = LineWriter::watched(output, move |torn| noting.write(Page::MidLine, if torn { "yes" } else { "" }));
    let reader = LineReader::new(input, Vec::new())?;
    socket.write_all(TAKEN.as_bytes()).await?;
    tokio::select! {
        ending = conversation::serve(gateway, seat, identity, reader, writer, Some(notes)) => ending.map_err(io::Error::other)?,
        // The shim was killed, and its client expects the pipes to close.
        _ = socket.read_u8() => {}
    }
    socket.write_all(DONE.as_bytes()).await
}

/// Removes a shim's hello from the start of `bytes`, if it is there.
fn take_hello(bytes: &mut Vec<u8>) -> io::Result<Option<Narrowing>> {
    let Some(end) = memchr::memchr(b'\n', bytes) else { return Ok(None) };
    let Some(hello) = crate::mcp::json::parse(&bytes[..end]).ok().filter(|line| line["method"] == HELLO) else {
        return Ok(None);
    };
    bytes.drain(..=end);
    Ok(Some(Narrowing::deserialize(&hello["params"])?))
}
