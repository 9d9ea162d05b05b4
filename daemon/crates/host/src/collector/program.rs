//! Runs one of a fixed set of programs: by absolute path, with no shell, no environment and a deadline.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::Semaphore;

const FOLDERS: [&str; 6] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin", "/usr/local/sbin", "/run/current-system/sw/bin"];
const LONGEST_LINE: u64 = 1 << 20;
static RUNNING: Semaphore = Semaphore::const_new(4);

pub fn find(name: &str) -> Option<PathBuf> {
    FOLDERS.iter().map(|folder| Path::new(folder).join(name)).find(|path| path.is_file())
}

/// How a program's output ended.
#[derive(Debug, PartialEq, Eq)]
pub enum End {
    Complete,
    /// The reader had enough.
    Stopped,
    TimedOut,
}

/// Hands each line of output to `read`, which bounds what is kept. The program is killed once it is not needed.
pub async fn run(
    name: &str,
    arguments: &[String],
    limit: Duration,
    mut read: impl FnMut(&[u8]) -> ControlFlow<()>,
) -> Result<End, String> {
    let path = find(name).ok_or_else(|| format!("{name} is not installed"))?;
    let work = async {
        let _turn = RUNNING.acquire().await;
        let mut command = tokio::process::Command::new(path);
        command.args(arguments).env_clear().kill_on_drop(true);
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).ok_or(std::io::ErrorKind::BrokenPipe)?;
        let (mut stdout, mut line) = (BufReader::with_capacity(64 << 10, stdout), Vec::new());
        while (&mut stdout).take(LONGEST_LINE).read_until(b'\n', &mut line).await? > 0 {
            if read(&line).is_break() {
                return Ok(End::Stopped);
            }
            line.clear();
        }
        stderr.take(4096).read_to_end(&mut line).await?;
        let status = child.wait().await?;
        // As grep does, journalctl exits 1 in silence when nothing matches.
        if status.success() || (status.code() == Some(1) && line.is_empty()) {
            return Ok(End::Complete);
        }
        Err(std::io::Error::other(format!("{status}: {}", crate::scrub::line(line.trim_ascii()))))
    };
    let finished = tokio::time::timeout(limit, work).await.unwrap_or(Ok(End::TimedOut));
    finished.map_err(|error| format!("{name} failed: {error}"))
}

/// All of a program's output, up to 16 MiB.
pub async fn output(name: &str, arguments: &[&str], limit: Duration) -> Result<String, String> {
    let arguments: Vec<String> = arguments.iter().map(ToString::to_string).collect();
    let mut text = String::new();
    let keep = |line: &[u8]| {
        text.push_str(&String::from_utf8_lossy(line));
        if text.len() < 16 << 20 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    match run(name, &arguments, limit, keep).await? {
        End::Complete => Ok(text),
        End::Stopped => Err(format!("{name} wrote more than 16 MiB")),
        End::TimedOut => Err(format!("{name} did not finish in {} s", limit.as_secs())),
    }
}
