//! The Docker API, which Podman speaks too. Every request is a GET that is built here, from a fixed set.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::api::{Event, Inspected, Summary};

const LARGEST_REPLY: u64 = 32 << 20;

pub struct Engine {
    pub socket: PathBuf,
    /// `docker` or `podman`.
    pub name: &'static str,
    /// The engine's own API version, as a path prefix: an old one refuses a newer, and a new one an older.
    version: String,
}

impl Engine {
    /// `None` when nothing is there.
    pub async fn connect(socket: &Path) -> Result<Option<Self>, String> {
        if would_start_docker(socket) {
            return Err("Docker is stopped".into());
        }
        let head = match request(socket, "/_ping").await {
            Ok((head, _)) => head.to_ascii_lowercase(),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => return Err("the engine is stopped".into()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return Err(match socket.starts_with("/run/user") {
                    true => "a rootless engine, which only a Hearthgate run by its own user can ask".into(),
                    false => "this user is not in the socket's group".into(),
                });
            }
            Err(error) => return Err(error.to_string()),
        };
        let version = head.lines().find_map(|line| line.strip_prefix("api-version:")).map(str::trim);
        let version = version.filter(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'));
        Ok(Some(Self {
            socket: socket.to_owned(),
            name: if head.contains("libpod") { "podman" } else { "docker" },
            version: version.map(|version| format!("/v{version}")).unwrap_or_default(),
        }))
    }

    async fn get(&self, path: &str) -> Result<Vec<u8>, String> {
        let reply = request(&self.socket, &format!("{}{path}", self.version)).await;
        reply.map(|(_, body)| body).map_err(|error| error.to_string())
    }

    async fn json<T: DeserializeOwned>(&self, path: &str) -> Result<T, String> {
        // serde's message could quote a value, and that could be from an environment.
        serde_json::from_slice(&self.get(path).await?)
            .map_err(|error| format!("unexpected reply, at byte {}", error.column()))
    }

    pub async fn list(&self) -> Result<Vec<Summary>, String> {
        let mut all: Vec<Summary> = self.json("/containers/json?all=1").await?;
        all.retain(|container| container.id.len() >= 12 && container.id.bytes().all(|byte| byte.is_ascii_hexdigit()));
        Ok(all)
    }

    pub async fn inspect(&self, container: &Summary) -> Result<Inspected, String> {
        self.json(&format!("/containers/{}/json", container.id)).await
    }

    /// The events that Docker still remembers, oldest first. Podman would search its whole journal for them.
    pub async fn events(&self) -> Vec<Event> {
        if self.name != "docker" {
            return Vec::new();
        }
        let filter = "%7B%22event%22%3A%5B%22start%22%2C%22die%22%2C%22kill%22%2C%22oom%22%5D%7D";
        let now = Timestamp::now();
        let path = format!("/events?since=1&until={}.{:09}&filters={filter}", now.as_second(), now.subsec_nanosecond());
        let body = self.get(&path).await.unwrap_or_default();
        serde_json::Deserializer::from_slice(&body).into_iter().map_while(Result::ok).collect()
    }

    /// The last `lines` of both streams, oldest first, each with its time.
    pub async fn logs(
        &self,
        container: &Summary,
        lines: usize,
        since: Option<Timestamp>,
    ) -> Result<Vec<(Timestamp, String)>, String> {
        let since = since.map(|time| format!("&since={}", time.as_second().max(0))).unwrap_or_default();
        let path = format!("/containers/{}/logs?stdout=1&stderr=1&timestamps=1&tail={lines}{since}", container.id);
        Ok(log_lines(&self.get(&path).await?))
    }
}

/// With docker.service stopped and docker.socket listening, a connection would start it.
fn would_start_docker(socket: &Path) -> bool {
    let exists = |path: &str| Path::new(path).symlink_metadata().is_ok();
    let is_running = exists("/run/systemd/units/invocation:docker.service") || exists("/run/docker.pid");
    let has_socket_unit = ["/lib", "/etc"].iter().any(|base| exists(&format!("{base}/systemd/system/docker.socket")));
    socket == Path::new("/run/docker.sock") && exists("/run/systemd/units") && has_socket_unit && !is_running
}

/// HTTP/1.0, so that the reply is never chunked and ends with the connection.
async fn request(socket: &Path, path: &str) -> std::io::Result<(String, Vec<u8>)> {
    let mut stream = UnixStream::connect(socket).await?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: engine\r\n\r\n").as_bytes()).await?;
    let mut reply = Vec::new();
    if stream.take(LARGEST_REPLY).read_to_end(&mut reply).await? as u64 == LARGEST_REPLY {
        return Err(std::io::Error::other("the reply is over 32 MiB"));
    }
    let end =
        memchr::memmem::find(&reply, b"\r\n\r\n").ok_or_else(|| std::io::Error::other("the reply is not HTTP"))?;
    let body = reply.split_off(end + 4);
    let head = String::from_utf8_lossy(&reply).into_owned();
    match head.split(' ').nth(1) {
        Some("200") => Ok((head, body)),
        status => Err(std::io::Error::other(format!(
            "HTTP {}: {}",
            status.unwrap_or("?"),
            crate::scrub::line(body.trim_ascii())
        ))),
    }
}

/// Without a TTY each message is in a frame, whose first byte no timestamp starts with.
fn log_lines(mut body: &[u8]) -> Vec<(Timestamp, String)> {
    let mut messages = Vec::new();
    while let [0..=3, 0, 0, 0, a, b, c, d, rest @ ..] = body {
        let (message, after) = rest.split_at(rest.len().min(u32::from_be_bytes([*a, *b, *c, *d]) as usize));
        messages.extend(message.split_inclusive(|byte| *byte == b'\n'));
        body = after;
    }
    messages.extend(body.split_inclusive(|byte| *byte == b'\n'));
    let mut lines: Vec<(Timestamp, String)> = Vec::new();
    for message in messages {
        let message = String::from_utf8_lossy(message);
        let stamped = message.split_once(' ').and_then(|(time, text)| Some((time.parse::<Timestamp>().ok()?, text)));
        match (lines.last_mut(), stamped) {
            // The engine stores a long line in pieces, and a secret could span two of them.
            (Some((_, unfinished)), _) if !unfinished.ends_with('\n') => {
                unfinished.push_str(stamped.map_or(&*message, |(_, text)| text))
            }
            (_, Some((time, text))) => {
                lines.push((time.round(jiff::Unit::Millisecond).unwrap_or(time), text.to_owned()))
            }
            (previous, None) => {
                let time = previous.map(|(time, _)| *time).unwrap_or_default();
                lines.push((time, message.into_owned()));
            }
        }
    }
    lines
}
