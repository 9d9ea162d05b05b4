//! Hands this process's stdin and stdout to the daemon, so that a call costs no hop here, and waits.
//!
//! The first line on the socket is a [`HELLO`] notification that carries stdin, stdout and the [`Notes`]. The daemon
//! answers [`TAKEN`], and later [`DONE`]; or [`NOT_TAKEN`] when the descriptors were lost on the way, as they are on a
//! forwarded socket, and then speaks MCP on the socket itself. A JSON-RPC error in place of either ends the session.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv};

use crate::Narrowing;
use crate::notes::{Notes, Page};

pub const HELLO: &str = "hearthgate/attach";
pub const TAKEN: &str = "taken\n";
pub const NOT_TAKEN: &str = "not taken\n";
pub const DONE: &str = "done\n";

const RESTART_PATIENCE: Duration = Duration::from_secs(60);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const LOST: &str =
    r#""error":{"code":-32603,"message":"Hearthgate restarted during this request, which may or may not have run"}"#;

/// Serves stdio through `daemon` until the client has finished, using `reconnect` whenever the daemon restarts.
pub fn serve_stdio(
    mut daemon: UnixStream,
    narrowing: &Narrowing,
    mut reconnect: impl FnMut() -> io::Result<UnixStream>,
) -> io::Result<()> {
    let stdio = Stdio::new()?;
    let notes = Notes::new()?;
    let hello = format!("{}\n", serde_json::json!({"jsonrpc": "2.0", "method": HELLO, "params": narrowing}));
    let mut give_up = Instant::now() + RESTART_PATIENCE;
    loop {
        let fds = [stdio.input.as_fd(), stdio.output.as_fd(), notes.as_fd()];
        let mut answers = BufReader::new(&daemon);
        // A daemon that refuses us may have closed the socket already, and its reason is still there to read.
        let _ = hearthgate_sandbox::fds::send(daemon.as_fd(), hello.as_bytes(), &fds);
        let mut answer = next_line(&mut answers);
        if answer == TAKEN {
            answer = next_line(&mut answers);
            give_up = Instant::now() + RESTART_PATIENCE;
        }
        match answer.as_str() {
            DONE => return stdio.finish(),
            NOT_TAKEN => return stdio.copy_through(daemon),
            "" => {}
            error => return stdio.finish().and(Err(io::Error::other(error_text(error)))),
        }
        fail_unanswered(&notes, &stdio.output)?;
        daemon = loop {
            thread::sleep(RETRY_PAUSE);
            if stdio.client_has_left() {
                return stdio.finish();
            }
            if Instant::now() > give_up {
                return Err(io::Error::other("the daemon stopped and did not come back within a minute"));
            }
            if let Ok(daemon) = reconnect() {
                break daemon;
            }
        };
    }
}

fn next_line(reader: &mut impl BufRead) -> String {
    let mut line = String::new();
    let _ = reader.read_line(&mut line);
    line
}

fn error_text(line: &str) -> String {
    let reply: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
    reply["error"]["message"].as_str().unwrap_or(line).to_owned()
}

fn fail_unanswered(notes: &Notes, mut output: &File) -> io::Result<()> {
    let mut replies = String::from(if notes.read(Page::MidLine).is_empty() { "" } else { "\n" });
    for id in notes.read(Page::Unanswered).lines() {
        replies += &format!("{{\"jsonrpc\":\"2.0\",\"id\":{id},{LOST}}}\n");
    }
    notes.write(Page::MidLine, "");
    notes.write(Page::Unanswered, "");
    let mut rest = replies.as_bytes();
    while !rest.is_empty() {
        // Before Linux 6.4 the daemon must make a pipe non-blocking, and it may have left it full.
        poll(&mut [PollFd::new(output.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE)?;
        rest = &rest[output.write(rest)?..];
    }
    Ok(())
}

/// Stdin and stdout as pipes or sockets. A terminal or a file is put behind a pipe and a copying thread.
struct Stdio {
    input: File,
    output: File,
    printer: Option<JoinHandle<io::Result<()>>>,
}

impl Stdio {
    fn new() -> io::Result<Self> {
        let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let mut printer = None;
        if !can_be_polled(&input)? {
            let (reader, writer) = io::pipe()?;
            let real = std::mem::replace(&mut input, OwnedFd::from(reader).into());
            thread::spawn(move || copy(real, writer));
        }
        if !can_be_polled(&output)? {
            let (reader, writer) = io::pipe()?;
            let real = std::mem::replace(&mut output, OwnedFd::from(writer).into());
            printer = Some(thread::spawn(move || copy(reader, real)));
        }
        Ok(Self { input, output, printer })
    }

    fn client_has_left(&self) -> bool {
        let mut watched = [PollFd::new(self.input.as_fd(), PollFlags::POLLIN)];
        let pipe_has_ended =
            poll(&mut watched, PollTimeout::ZERO).is_ok() && watched[0].revents() == Some(PollFlags::POLLHUP);
        // Node gives its children sockets, whose end counts as something to read.
        pipe_has_ended || recv(self.input.as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK | MsgFlags::MSG_DONTWAIT) == Ok(0)
    }

    fn copy_through(self, daemon: UnixStream) -> io::Result<()> {
        let (input, requests) = (self.input.try_clone()?, daemon.try_clone()?);
        thread::spawn(move || copy(input, &requests).and(requests.shutdown(Shutdown::Write)));
        copy(daemon, &self.output)?;
        self.finish()
    }

    fn finish(self) -> io::Result<()> {
        drop(self.output);
        self.printer.and_then(|printer| printer.join().ok()).unwrap_or(Ok(()))
    }
}

fn can_be_polled(file: &File) -> io::Result<bool> {
    let kind = file.metadata()?.file_type();
    Ok(kind.is_fifo() || kind.is_socket())
}

/// Not `io::copy`, whose `splice` holds a pipe's lock while it waits, and so stalls the pipe's other end.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            count => to.write_all(&buffer[..count])?,
        }
    }
}
