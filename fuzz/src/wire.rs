//! The role channel's frames, and MCP's lines and messages.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use hearthgate_wire::lines::{Line, LineReader};
use hearthgate_wire::message::{self, Message};
use hearthgate_wire::{Outline, frame, json};
use serde_json::Value;

use crate::support::RUNTIME;

/// The first byte says how large the pieces are that the stream arrives in. The second can repeat the rest, to reach
/// past a reader's buffer. `read` gets the socket and the whole stream.
fn through_socket(data: &[u8], read: impl AsyncFnOnce(UnixStream, &[u8])) {
    let [piece, repeats, stream @ ..] = data else { return };
    let times = if *repeats == u8::MAX { 200 } else { 1 };
    let (stream, piece) = (stream.repeat(times), (usize::from(*piece) + 1) * times);
    let (mut sender, receiver) = UnixStream::pair().unwrap();
    let send = async {
        for piece in stream.chunks(piece) {
            // A reader may hang up on what it refuses.
            let _ = sender.write_all(piece);
            tokio::task::yield_now().await;
        }
        let _ = sender.shutdown(Shutdown::Write);
    };
    RUNTIME.block_on(async { tokio::join!(send, read(receiver, &stream)) });
}

/// Frames come out as a plain reading of the format cuts them, up to the first that is not one.
pub fn frames(data: &[u8]) {
    through_socket(data, async |socket, mut rest| {
        let (socket, mut reader) = (frame::watch(socket).unwrap(), frame::Reader::default());
        loop {
            let expected = rest.split_first_chunk().and_then(
                |(&[a, b, c, d, kind, fds, _, _, ref id @ ..], after): (&[u8; 16], _)| {
                    let (body, after) = after.split_at_checked(u32::from_le_bytes([a, b, c, d]) as usize)?;
                    rest = after;
                    (kind < 2 && fds == 0)
                        .then(|| (kind, u64::from_le_bytes(*id), serde_json::from_slice::<Value>(body).ok()))
                },
            );
            let found = reader.next(&socket).await.ok().map(|frame| (frame.kind as u8, frame.id, frame.decode().ok()));
            assert_eq!(found, expected);
            if found.is_none() {
                break;
            }
        }
    });
}

pub fn lines(data: &[u8]) {
    through_socket(data, async |socket, stream| {
        let mut reader = LineReader::new(socket.into(), Vec::new()).unwrap();
        for line in stream.split_inclusive(|byte| *byte == b'\n') {
            let expected = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
            assert!(matches!(reader.next_line().await, Some(Line::Whole(found)) if found == expected));
        }
        assert!(reader.next_line().await.is_none());
    });
}

/// What we read is what serde_json reads, and what we write of it reads back the same, on one line.
pub fn messages(data: &[u8]) {
    let mut outline = Outline::default();
    data.chunks(data.len() % 7 + 1).for_each(|piece| outline.feed(piece));
    let members = outline.members();
    match (json::parse(data), serde_json::from_slice::<Value>(data)) {
        (Ok(ours), theirs) => {
            assert_eq!(Some(&ours), theirs.as_ref().ok());
            assert!(!ours["id"].is_number() || members.get("id") == ours.get("id"), "the outline lost the id");
        }
        (Err(error), Ok(_)) => assert!(["limit", "reserved"].iter().any(|word| error.to_string().contains(word))),
        (Err(_), Err(_)) => {}
    }
    as_structured_content(data);
    let Ok(read) = message::parse(data).and_then(Message::try_from) else { return };
    let written = match &read {
        Message::Request { id, method, params } => message::request(Some(id), method, params),
        Message::Notification { method, params } => message::request(None, method, params),
        Message::Response { id, answer } => message::response(id, answer),
    };
    assert!(!written.contains(&b'\n') && !written.contains(&b'\r'));
    assert_eq!(message::parse(&written).and_then(Message::try_from), Ok(read));
}

/// Passed on as text, it is accepted and read just as its tree would be.
fn as_structured_content(data: &[u8]) {
    let line = [br#"{"jsonrpc":"2.0","id":1,"result":{"structuredContent":"#, data, b"}}"].concat();
    let read = |parse: fn(&[u8]) -> _| match Result::and_then(parse(&line), Message::try_from) {
        Ok(Message::Response { id, answer: Ok(mut result) }) => {
            json::filter_result(&mut result, |_, _| false, |_| ()).ok()?;
            Some(message::response(&id, &Ok(result)))
        }
        _ => None,
    };
    let Some(written) = read(message::parse_lazily) else { return assert_eq!(read(message::parse), None) };
    assert!(!written.contains(&b'\n') && !written.contains(&b'\r'));
    let read_back = json::parse(&written).unwrap();
    assert!(read(message::parse).is_none_or(|tree| json::parse(&tree).unwrap() == read_back));
}
