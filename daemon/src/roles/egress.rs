//! The egress role: one for each HTTP upstream, and one for the webhook. Only it reads the upstream's token.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hearthgate_remote::{Access, Certificates, Destination, Endpoint, Fault, Options, Outage, PIECE_BYTES, Token};
use hearthgate_sandbox::landlock::{Grants, Ports};
use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{Semaphore, mpsc};

use super::{Brief, Briefs, Handout, Orders, Prepared};
use crate::channel::{self, Incoming, Nothing};
use crate::config::Settings;
use crate::config::upstream::UpstreamConfig;
use crate::ipc::egress::{Request, WEBHOOK};
use crate::jail::NETWORK_FILES;

const READ_BYTES: usize = 64 << 10;
const NOTICES_AT_ONCE: usize = 4;

#[derive(Serialize, Deserialize)]
enum Task {
    /// Its `token_file` and `ca_file` are the handouts, in that order.
    Upstream {
        name: String,
        config: Box<UpstreamConfig>,
        /// Of those files, so that a reload restarts the role when one has changed. Or why one cannot be read.
        stamps: Result<Vec<String>, String>,
    },
    Webhook(String),
}

pub fn briefs(settings: &Settings) -> Briefs {
    let mut briefs = Vec::new();
    for (name, spec) in settings.upstreams.iter().filter(|(_, spec)| spec.is_remote()) {
        let files = || spec.config.token_file.iter().chain(&spec.config.ca_file);
        let stamps: Result<_, _> = files().map(|path| stamp(path)).collect();
        let handouts = files().filter(|_| stamps.is_ok()).cloned().map(Handout::Read).collect();
        let task = Task::Upstream { name: name.clone(), config: spec.config.clone().into(), stamps };
        briefs.push((name.clone(), Brief { handouts, ..Brief::new(&task)? }));
    }
    if let Some(webhook) = &settings.config.approvals.webhook {
        briefs.push((WEBHOOK.into(), Brief::new(&Task::Webhook(webhook.0.clone()))?));
    }
    Ok(briefs)
}

fn stamp(path: &Path) -> Result<String, String> {
    let found = access(path, AccessFlags::R_OK).map_err(Into::into).and_then(|()| path.metadata());
    let file = found.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(format!("{} {} {}.{}", file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

/// With a bad setting the role still runs, and gives that as its answer: no restart would mend it.
pub fn prepare(orders: Orders) -> anyhow::Result<Prepared> {
    let task: Task = orders.config()?;
    let opened = task.open(orders.handouts);
    let ports = opened.as_ref().map_or(Ports::None, |(_, port)| Ports::Connect(vec![*port]));
    let grants = Grants { read: NETWORK_FILES.iter().map(PathBuf::from).collect(), ports, ..Grants::default() };
    let endpoint = opened.map(|(endpoint, _)| Arc::new(endpoint));
    let egress = Arc::new(Egress { task, endpoint, notices: Semaphore::new(NOTICES_AT_ONCE) });
    Ok(Prepared::new(Some(grants), async move |mut context| {
        while let Ok(link) = context.next_link().await {
            tokio::spawn(egress.clone().serve(link));
        }
        Ok(())
    }))
}

impl Task {
    /// The endpoint, and its port.
    fn open(&self, handouts: Vec<OwnedFd>) -> Result<(Endpoint, u16), String> {
        let (destination, access) = match self {
            Self::Webhook(url) => (Destination::webhook(url)?, Access::default()),
            Self::Upstream { config, stamps, .. } => {
                stamps.as_ref()?;
                let mut files = handouts.into_iter().map(File::from);
                let token = read(config.token_file.as_deref(), &mut files, Token::read)?;
                let authorities = read(config.ca_file.as_deref(), &mut files, Certificates::read)?;
                (config.destination().map_err(|bad| bad.to_string())?, Access { token, authorities, use_proxy: false })
            }
        };
        let port = destination.port();
        Ok((Endpoint::new(destination, access)?, port))
    }
}

fn read<T>(
    path: Option<&Path>,
    files: &mut impl Iterator<Item = File>,
    parse: fn(File) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let Some(path) = path else { return Ok(None) };
    let parsed = files.next().map_or(Err("it was not handed over".into()), parse);
    parsed.map(Some).map_err(|problem| format!("cannot use {}: {problem}", path.display()))
}

struct Egress {
    task: Task,
    endpoint: Result<Arc<Endpoint>, String>,
    notices: Semaphore,
}

impl Egress {
    async fn serve(self: Arc<Self>, link: OwnedFd) {
        let Ok((_, mut inbox)) = channel::open::<Nothing, Request>(link) else { return };
        // When core ends a bridge it has a reason of its own, which an answer from here would hide.
        let mut unanswered = None;
        while let Some(Incoming { request, mut fds, responder }) = inbox.next().await {
            match (request, &self.task, fds.pop()) {
                (Request::Bridge, Task::Upstream { name, .. }, Some(socket)) => match self.bridge(name, socket).await {
                    Some(reason) => responder.reply(Ok(reason)),
                    None => drop(unanswered.replace(responder)),
                },
                (Request::Notify { title, text }, Task::Webhook(_), _) => {
                    let egress = self.clone();
                    tokio::spawn(async move { responder.reply(egress.notify(&title, &text).await) });
                }
                _ => responder.reply(Err("this egress is not for that".into())),
            }
        }
    }

    /// Why the upstream cannot be had, in words that go on from its name.
    async fn bridge(&self, name: &str, socket: OwnedFd) -> Option<String> {
        let endpoint = match &self.endpoint {
            Ok(endpoint) => endpoint.clone(),
            Err(problem) => return Some(format!("has a bad setting: {problem}. Mend it, then reload")),
        };
        let socket = std::os::unix::net::UnixStream::from(socket);
        let options =
            Options { subject: format!("the upstream {name}"), outage: Outage::End, last_calls: Duration::ZERO };
        match socket.set_nonblocking(true).and_then(|()| UnixStream::from_std(socket)) {
            Ok(socket) => carry(endpoint, options, socket).await.err().map(|fault| fault.to_string()),
            Err(error) => Some(format!("got no bridge: {error}")),
        }
    }

    async fn notify(&self, title: &str, text: &str) -> Result<String, String> {
        let endpoint = self.endpoint.as_ref().map_err(|problem| format!("approvals.webhook: {problem}"))?;
        let _turn = self.notices.acquire().await;
        endpoint.notify(title, text).await.map_err(|fault| format!("it {fault}"))?;
        Ok(String::new())
    }
}

async fn carry(endpoint: Arc<Endpoint>, options: Options, socket: UnixStream) -> Result<(), Fault> {
    let (reader, mut writer) = socket.into_split();
    let ((pieces, input), (output, mut lines)) = (mpsc::channel(1), mpsc::channel::<Vec<u8>>(1));
    let reading = tokio::spawn(async move {
        let (mut reader, mut piece) = (BufReader::with_capacity(READ_BYTES, reader), Vec::new());
        while let Ok(1..) = (&mut reader).take(PIECE_BYTES).read_until(b'\n', &mut piece).await
            && pieces.send(std::mem::take(&mut piece)).await.is_ok()
        {}
    });
    let writing = async move {
        while let Some(line) = lines.recv().await
            && writer.write_all(&line).await.is_ok()
        {}
    };
    let (ended, ()) = tokio::join!(hearthgate_remote::bridge(endpoint, options, input, output), writing);
    reading.abort();
    ended
}
