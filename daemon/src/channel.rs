//! The one channel between roles: typed requests and replies, with descriptors, over a Unix stream socket.
//!
//! Both ends may ask and answer. A frame that is too large or does not parse ends the channel, and every call that
//! is waiting on a channel fails when it ends.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};

use hearthgate_wire::frame::{self, Frame, Kind};
pub use hearthgate_wire::frame::{receive_first, send_first};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

/// Requests read but not yet taken; past this the sender waits.
const INBOX_SIZE: usize = 256;
/// Bytes queued for an end that does not read; past this, sending fails.
const BACKLOG_BYTES: usize = 64 << 20;
/// The id of a request that wants no reply.
const UNNUMBERED: u64 = 0;

/// What one end may ask of the other.
pub trait Request: Serialize + DeserializeOwned + Send + 'static {
    type Reply: Serialize + DeserializeOwned + Send + 'static;
}

/// For an end that asks nothing.
#[derive(Serialize, Deserialize)]
pub enum Nothing {}

impl Request for Nothing {
    type Reply = ();
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it stopped before it answered")]
    Closed,
    #[error("it is too far behind to take more")]
    Backlog,
    /// The other end's own words, or why the message could not be sent or read.
    #[error("{0}")]
    Failed(String),
}

/// Starts a channel. It ends when the other end closes it, or when both halves and all responders are dropped.
pub fn open<Out: Request, In: Request>(socket: impl Into<UnixStream>) -> std::io::Result<(Caller<Out>, Inbox<In>)> {
    let socket = Arc::new(frame::watch(socket.into())?);
    let (outgoing, queued) = mpsc::unbounded_channel();
    let (incoming, inbox) = mpsc::channel(INBOX_SIZE);
    let shared = Arc::new(Mutex::new(Shared { socket: Arc::downgrade(&socket), ..Shared::default() }));
    tokio::spawn(write_frames(socket.clone(), queued, shared.clone()));
    tokio::spawn(read_frames(socket, incoming, shared.clone()));
    let sender = Sender { outgoing, shared };
    Ok((Caller { sender: sender.clone(), request: PhantomData }, Inbox { inbox, sender, request: PhantomData }))
}

/// Answers the requests on `socket` until it closes. `answer` is called in their order; its futures run at once.
pub async fn serve<In: Request, Answer>(socket: impl Into<UnixStream>, mut answer: impl FnMut(In) -> Answer)
where
    Answer: Future<Output = Result<In::Reply, String>> + Send + 'static,
{
    let Ok((_, mut inbox)) = open::<Nothing, In>(socket) else { return };
    while let Some(Incoming { request, responder, .. }) = inbox.next().await {
        let reply = answer(request);
        tokio::spawn(async move { responder.reply(reply.await) });
    }
}

#[derive(Default)]
struct Shared {
    socket: Weak<frame::Socket>,
    last_id: u64,
    waiting: HashMap<u64, oneshot::Sender<Frame>>,
    backlog: usize,
    closed: bool,
}

#[derive(Clone)]
struct Sender {
    outgoing: mpsc::UnboundedSender<Frame>,
    shared: Arc<Mutex<Shared>>,
}

impl Sender {
    fn send(&self, kind: Kind, id: u64, body: &impl Serialize, fds: Vec<OwnedFd>) -> Result<(), Error> {
        let frame = Frame::encode(kind, id, body, fds).map_err(|error| Error::Failed(error.to_string()))?;
        let mut shared = self.shared.lock();
        if shared.closed {
            return Err(Error::Closed);
        }
        if shared.backlog > BACKLOG_BYTES {
            return Err(Error::Backlog);
        }
        shared.backlog += frame.size();
        self.outgoing.send(frame).map_err(|_| Error::Closed)
    }
}

/// The asking half.
pub struct Caller<Out> {
    sender: Sender,
    request: PhantomData<fn(Out)>,
}

impl<Out> Clone for Caller<Out> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), request: PhantomData }
    }
}

impl<Out: Request> Caller<Out> {
    /// Sends `request` now, whether or not the future is polled.
    pub fn call(&self, request: &Out) -> impl Future<Output = Result<Out::Reply, Error>> + Send + use<Out> {
        let reply = self.call_with(request, Vec::new());
        async move { Ok(reply.await?.0) }
    }

    /// As [`Self::call`], with descriptors both ways.
    pub fn call_with(
        &self,
        request: &Out,
        fds: Vec<OwnedFd>,
    ) -> impl Future<Output = Result<(Out::Reply, Vec<OwnedFd>), Error>> + Send + use<Out> {
        let (answer, answered) = oneshot::channel();
        let id = {
            let mut shared = self.sender.shared.lock();
            shared.last_id += 1;
            let id = shared.last_id;
            shared.waiting.insert(id, answer);
            id
        };
        let sent = self.sender.send(Kind::Request, id, request, fds);
        if sent.is_err() {
            self.sender.shared.lock().waiting.remove(&id);
        }
        async move {
            sent?;
            let frame = answered.await.map_err(|_| Error::Closed)?;
            let reply: Result<Out::Reply, String> = frame.decode().map_err(|error| Error::Failed(error.to_string()))?;
            Ok((reply.map_err(Error::Failed)?, frame.fds))
        }
    }

    /// Sends a request that gets no reply.
    pub fn tell(&self, request: &Out) -> Result<(), Error> {
        self.sender.send(Kind::Request, UNNUMBERED, request, Vec::new())
    }

    /// Ends the channel for every clone.
    pub fn close(&self) {
        let socket = self.sender.shared.lock().socket.upgrade();
        socket.iter().for_each(|socket| frame::hang_up(socket));
    }

    pub fn is_closed(&self) -> bool {
        self.sender.shared.lock().closed
    }
}

/// The answering half.
pub struct Inbox<In> {
    inbox: mpsc::Receiver<Frame>,
    sender: Sender,
    request: PhantomData<fn() -> In>,
}

pub struct Incoming<In: Request> {
    pub request: In,
    pub fds: Vec<OwnedFd>,
    pub responder: Responder<In::Reply>,
}

impl<In: Request> Inbox<In> {
    /// `None` once the channel has ended. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Option<Incoming<In>> {
        loop {
            let frame = self.inbox.recv().await?;
            let responder = Responder { id: frame.id, sender: self.sender.clone(), reply: PhantomData };
            match frame.decode() {
                Ok(request) => return Some(Incoming { request, fds: frame.fds, responder }),
                Err(error) => responder.reply(Err(error.to_string())),
            }
        }
    }
}

/// Dropped without a reply, it answers with an error, so that no caller hangs.
pub struct Responder<Reply: Serialize> {
    id: u64,
    sender: Sender,
    reply: PhantomData<fn(Reply)>,
}

impl<Reply: Serialize> Responder<Reply> {
    pub fn reply(self, reply: Result<Reply, String>) {
        self.reply_with(reply.map(|reply| (reply, Vec::new())));
    }

    pub fn reply_with(mut self, reply: Result<(Reply, Vec<OwnedFd>), String>) {
        let (reply, fds) = match reply {
            Ok((reply, fds)) => (Ok(reply), fds),
            Err(problem) => (Err(problem), Vec::new()),
        };
        self.send(&reply, fds);
    }

    fn send(&mut self, reply: &Result<Reply, String>, fds: Vec<OwnedFd>) {
        let id = std::mem::replace(&mut self.id, UNNUMBERED);
        if id != UNNUMBERED
            && let Err(error) = self.sender.send(Kind::Reply, id, reply, fds)
        {
            // Past the backlog check, which the few bytes of an error cannot make worse.
            if let Ok(frame) = Frame::encode(Kind::Reply, id, &Err::<(), _>(error.to_string()), Vec::new()) {
                self.sender.shared.lock().backlog += frame.size();
                let _ = self.sender.outgoing.send(frame);
            }
        }
    }
}

impl<Reply: Serialize> Drop for Responder<Reply> {
    fn drop(&mut self) {
        if self.id != UNNUMBERED {
            self.send(&Err("the request was dropped".into()), Vec::new());
        }
    }
}

async fn write_frames(
    socket: Arc<frame::Socket>,
    mut queued: mpsc::UnboundedReceiver<Frame>,
    shared: Arc<Mutex<Shared>>,
) {
    let mut frames = Vec::new();
    while queued.recv_many(&mut frames, INBOX_SIZE).await > 0 {
        let bytes: usize = frames.iter().map(Frame::size).sum();
        if frame::write_all(&socket, frames.drain(..)).await.is_err() {
            break;
        }
        shared.lock().backlog -= bytes;
    }
    frame::hang_up(&socket);
}

async fn read_frames(socket: Arc<frame::Socket>, incoming: mpsc::Sender<Frame>, shared: Arc<Mutex<Shared>>) {
    let mut reader = frame::Reader::default();
    while let Ok(frame) = reader.next(&socket).await {
        match frame.kind {
            Kind::Request => drop(incoming.send(frame).await),
            Kind::Reply => drop(shared.lock().waiting.remove(&frame.id).map(|caller| caller.send(frame))),
        }
    }
    frame::hang_up(&socket);
    let mut shared = shared.lock();
    shared.closed = true;
    shared.waiting.clear();
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[derive(Serialize, Deserialize)]
    struct Echo(String);

    impl Request for Echo {
        type Reply = String;
    }

    fn connected() -> (Caller<Echo>, UnixStream) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        (open::<Echo, Nothing>(ours).unwrap().0, theirs)
    }

    #[tokio::test]
    async fn each_caller_gets_its_own_reply_whatever_the_size() {
        let (caller, theirs) = connected();
        tokio::spawn(serve(theirs, |Echo(text)| async { Ok(text) }));
        let texts = [0, 1, 70_000, 3 << 20, 5].map(|size| "é".repeat(size));
        let calls: Vec<_> = texts.iter().map(|text| caller.call(&Echo(text.clone()))).collect();
        for (call, text) in calls.into_iter().zip(&texts).rev() {
            assert!(call.await.unwrap() == *text);
        }
    }

    #[tokio::test]
    async fn a_message_past_the_cap_fails_alone() {
        let (caller, theirs) = connected();
        tokio::spawn(serve(theirs, |Echo(text)| async move { Ok(text.repeat(1 << 20)) }));
        for size in [20 << 20, 20] {
            let error = caller.call(&Echo("x".repeat(size))).await.unwrap_err();
            assert!(error.to_string().contains("limit"), "{error}");
        }
        assert_eq!(caller.call(&Echo(String::new())).await.unwrap(), "");
    }

    #[tokio::test]
    async fn descriptors_arrive_with_their_own_request() {
        let (caller, theirs) = connected();
        let (_, mut inbox) = open::<Nothing, Echo>(theirs).unwrap();
        let (mut reader, writer) = std::io::pipe().unwrap();
        caller.tell(&Echo("none".into())).unwrap();
        drop(caller.call_with(&Echo("one".into()), vec![writer.into()]));
        assert!(inbox.next().await.unwrap().fds.is_empty());
        let fd = inbox.next().await.unwrap().fds.remove(0);
        std::fs::File::from(fd).write_all(b"hi").unwrap();
        let mut text = [0; 2];
        reader.read_exact(&mut text).unwrap();
        assert_eq!(&text, b"hi");
    }

    #[tokio::test]
    async fn a_call_fails_when_the_other_end_dies_or_talks_nonsense() {
        for last_words in [&[][..], &[0xff; 64]] {
            let (caller, mut theirs) = connected();
            let call = caller.call(&Echo("anyone?".into()));
            theirs.write_all(last_words).unwrap();
            let _kept_open = (!last_words.is_empty()).then_some(theirs);
            assert_eq!(call.await, Err(Error::Closed));
            assert_eq!(caller.call(&Echo("now?".into())).await, Err(Error::Closed));
        }
    }
}
