//! Runs one of a fixed set of programs: by absolute path, with no shell and no environment.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::{Semaphore, SemaphorePermit};

const FOLDERS: [&str; 6] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin", "/usr/local/sbin", "/run/current-system/sw/bin"];
const LONGEST_LINE: u64 = 1 << 20;
const LARGEST_OUTPUT: usize = 64 << 20;
static RUNNING: Semaphore = Semaphore::const_new(4);

pub fn find(name: &str) -> Option<PathBuf> {
    FOLDERS.iter().map(|folder| Path::new(folder).join(name)).find(|path| path.is_file())
}

/// A running program. It is killed when this is dropped, as at a caller's deadline.
pub struct Program {
    name: &'static str,
    child: Child,
    stdout: BufReader<ChildStdout>,
    line: Vec<u8>,
    _turn: Option<SemaphorePermit<'static>>,
}

impl Program {
    pub async fn start(name: &'static str, arguments: &[impl AsRef<OsStr>]) -> Result<Self, String> {
        let mut command = Command::new(find(name).ok_or_else(|| format!("{name} is not installed"))?);
        command.args(arguments).env_clear().kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let _turn = RUNNING.acquire().await.ok();
        let mut child = command.spawn().map_err(|error| format!("{name} failed: {error}"))?;
        let stdout = BufReader::with_capacity(64 << 10, child.stdout.take().ok_or("no pipe")?);
        Ok(Self { name, child, stdout, line: Vec::new(), _turn })
    }

    /// `None` once the program has ended well.
    pub async fn next_line(&mut self) -> Result<Option<&[u8]>, String> {
        match self.read_line().await {
            Ok(more) => Ok(more.then_some(&self.line)),
            Err(error) => Err(format!("{} failed: {error}", self.name)),
        }
    }

    async fn read_line(&mut self) -> io::Result<bool> {
        self.line.clear();
        if (&mut self.stdout).take(LONGEST_LINE).read_until(b'\n', &mut self.line).await? > 0 {
            return Ok(true);
        }
        if let Some(stderr) = self.child.stderr.take() {
            stderr.take(4096).read_to_end(&mut self.line).await?;
        }
        let status = self.child.wait().await?;
        // As grep does, journalctl exits 1 in silence when nothing matches.
        if status.success() || (status.code() == Some(1) && self.line.is_empty()) {
            return Ok(false);
        }
        Err(io::Error::other(format!("{status}: {}", crate::scrub::line(self.line.trim_ascii()))))
    }
}

/// Hands `keep` each line of a program that must end within `limit` and write at most 64 MiB.
pub async fn each_line(
    name: &'static str,
    arguments: &[impl AsRef<OsStr>],
    limit: Duration,
    mut keep: impl FnMut(&[u8]),
) -> Result<(), String> {
    let read = async {
        let (mut program, mut room) = (Program::start(name, arguments).await?, LARGEST_OUTPUT);
        while let Some(line) = program.next_line().await? {
            room = room.checked_sub(line.len()).ok_or_else(|| format!("{name} wrote more than 64 MiB"))?;
            keep(line);
        }
        Ok(())
    };
    let late = |_| Err(format!("{name} did not finish in {} s", limit.as_secs()));
    tokio::time::timeout(limit, read).await.unwrap_or_else(late)
}

pub async fn output(name: &'static str, arguments: &[&str], limit: Duration) -> Result<String, String> {
    let mut text = String::new();
    each_line(name, arguments, limit, |line| text.push_str(&String::from_utf8_lossy(line))).await?;
    Ok(text)
}
