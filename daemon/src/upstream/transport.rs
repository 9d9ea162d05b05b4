//! Getting a stream of lines to an upstream: a program's pipes from its warden, or a socket from its egress.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::Upstream;
use crate::channel::Caller;
use crate::ipc::Link;
use crate::ipc::egress;
use crate::ipc::warden::{Reply, Request};
use crate::mcp::lines::{self, Line, LineReader, LineWriter};

const KEPT_LINES: usize = 12;
/// Lines of stderr that reach the log in a second; the rest are only drained.
const LOGGED_PER_SECOND: usize = 200;
/// Lines that come this close together are redacted together, since a private key spans many.
const BURST_GAP: Duration = Duration::from_millis(5);
const BURST_BYTES: usize = 256 << 10;
/// For the last words of a program that has ended.
const LAST_WORDS_PATIENCE: Duration = Duration::from_millis(300);

/// What carries one run of an upstream.
pub struct Carrier {
    /// How the run ended, once it has.
    pub ended: Shared<BoxFuture<'static, String>>,
    program: Option<Program>,
}

struct Program {
    link: Link<Request>,
    warden: Caller<Request>,
    jailed: bool,
    stderr: Arc<Mutex<VecDeque<String>>>,
    draining: Mutex<Option<JoinHandle<()>>>,
}

pub async fn open(upstream: &Arc<Upstream>) -> Result<(Carrier, LineReader, LineWriter), String> {
    let failed = |error: std::io::Error| error.to_string();
    if upstream.spec.is_remote() {
        let (ours, theirs) = UnixStream::pair().map_err(failed)?;
        let egress = Link::to(&upstream.name).connect().await?;
        let bridging = egress.call_with(&egress::Request::Bridge, vec![theirs.into()]);
        let ended = async move {
            (bridging.await.map_or_else(|error| format!("lost its egress: {error}"), |it| it.0), egress).0
        };
        let (reader, writer) = lines::split(ours.into()).map_err(failed)?;
        return Ok((Carrier { ended: ended.boxed().shared(), program: None }, reader, writer));
    }
    let link = Link::to(&upstream.name);
    let warden = link.connect().await?;
    let (reply, pipes) = link.watch(warden.call_with(&Request::Start, Vec::new())).await?;
    let (Reply::Started { jailed }, Ok([stdin, stdout, stderr])) = (reply, <[OwnedFd; 3]>::try_from(pipes)) else {
        return Err("its warden did not hand over its pipes".into());
    };
    let ended = warden.call(&Request::Wait).map(|reply| match reply {
        Ok(Reply::Text(how)) => how,
        _ => "lost its warden".into(),
    });
    let kept = Arc::default();
    let stderr = LineReader::new(stderr, Vec::new()).map_err(failed)?;
    let draining = Some(tokio::spawn(drain(upstream.clone(), stderr, Arc::clone(&kept)))).into();
    let program = Some(Program { link, warden, jailed, stderr: kept, draining });
    let reader = LineReader::new(stdout, Vec::new()).map_err(failed)?;
    Ok((Carrier { ended: ended.boxed().shared(), program }, reader, LineWriter::new(stdin)))
}

impl Carrier {
    pub fn is_jailed(&self) -> bool {
        self.program.as_ref().is_some_and(|program| program.jailed)
    }

    pub async fn resolve(&self, paths: Vec<PathBuf>) -> Result<Vec<Result<PathBuf, String>>, String> {
        let program = self.program.as_ref().ok_or("it is on another machine")?;
        match program.link.watch(program.warden.call(&Request::Resolve(paths))).await? {
            Reply::Resolved(found) => Ok(found),
            _ => Err("its warden answered another question".into()),
        }
    }

    /// How the run ended, with the program's last words and the grant that it seems to have lacked.
    pub async fn post_mortem(&self, symptom: &str) -> String {
        let mut report = timeout(LAST_WORDS_PATIENCE, self.ended.clone()).await.unwrap_or_else(|_| symptom.into());
        let Some(program) = &self.program else { return report };
        let draining = program.draining.lock().take();
        if let Some(draining) = draining {
            let _ = timeout(LAST_WORDS_PATIENCE, draining).await;
        }
        let lines = Vec::from(program.stderr.lock().clone());
        let advising = program.warden.call(&Request::Advise { stderr: lines.join("\n") });
        if let Ok(Ok(Reply::Text(advice))) = timeout(LAST_WORDS_PATIENCE, advising).await
            && !advice.is_empty()
        {
            report += &format!(". {}", advice.trim_end_matches('.'));
        }
        if !lines.is_empty() {
            report +=
                &format!(". Its last lines on stderr:\n{}", lines[lines.len().saturating_sub(KEPT_LINES)..].join("\n"));
        }
        report
    }

    /// Has the warden end the program and all that it started.
    pub fn close(&self) {
        self.program.iter().for_each(|program| program.warden.close());
    }
}

async fn drain(upstream: Arc<Upstream>, mut stderr: LineReader, kept: Arc<Mutex<VecDeque<String>>>) {
    let (mut second, mut logged) = (Instant::now(), 0);
    while let Some(burst) = next_burst(&mut stderr).await {
        let regime = upstream.gateway.regime();
        for line in regime.redactor.text_strict(&burst).lines().filter(|line| !line.is_empty()) {
            if second.elapsed() > Duration::from_secs(1) {
                (second, logged) = (Instant::now(), 0);
            }
            logged += 1;
            let line = crate::text::clip(line, 1000);
            if logged <= LOGGED_PER_SECOND {
                tracing::info!("{}: {line}", upstream.name);
            }
            let mut kept = kept.lock();
            // More than is shown, since a stack trace pushes the line that names the cause far up.
            if kept.len() == KEPT_LINES * 4 {
                kept.pop_front();
            }
            kept.push_back(line.into_owned());
        }
    }
}

async fn next_burst(stderr: &mut LineReader) -> Option<String> {
    let text = |line: Line| match line {
        Line::Whole(bytes) => String::from_utf8_lossy(bytes).into_owned(),
        Line::TooLong(_) => "[a line too long to keep]".into(),
    };
    let mut burst = text(stderr.next_line().await?);
    while burst.len() < BURST_BYTES
        && let Ok(Some(line)) = timeout(BURST_GAP, stderr.next_line()).await
    {
        burst.push('\n');
        burst += &text(line);
    }
    Some(burst)
}
