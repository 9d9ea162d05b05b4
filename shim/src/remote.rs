//! The way to a daemon on another machine. It builds for macOS and Windows too.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::Path;
use std::thread;
use std::time::Duration;

use hearthgate_remote::{Access, Certificates, Destination, Endpoint, Options, Outage, PIECE_BYTES, Settings, Token};
use tokio::sync::mpsc;

use crate::{Failure, RemoteOptions};

const TOKEN_VARIABLE: &str = "HEARTHGATE_TOKEN";
/// How long requests wait for a daemon that is restarting. Well within a client's own 60 s.
const RESTART_PATIENCE: Duration = Duration::from_secs(20);
const LAST_CALLS: Duration = Duration::from_secs(60);
/// Many clients show the error of their first request, and none of stderr.
const REFUSING: Duration = Duration::from_secs(1);
const READ_BYTES: usize = 64 << 10;

pub fn serve(url: &str, options: &RemoteOptions) -> Result<(), Failure> {
    let endpoint = open(url, options).map_err(Failure::Usage)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Failure::Daemon(error.to_string()))?;
    let ((pieces, input), (output, lines)) = (mpsc::channel(4), mpsc::channel(4));
    thread::spawn(move || read_stdin(&pieces));
    let printer = thread::spawn(move || print(lines));
    let outcome = runtime.block_on(async {
        let subject = "the daemon".to_owned();
        if let Err(fault) = endpoint.greet().await {
            let reason = format!("{subject} {fault}");
            if !io::stdin().is_terminal() {
                let _ = tokio::time::timeout(REFUSING, hearthgate_remote::refuse(&reason, input, output)).await;
            }
            return Err(reason);
        }
        let options = Options { subject, outage: Outage::Wait(RESTART_PATIENCE), last_calls: LAST_CALLS };
        hearthgate_remote::bridge(endpoint.into(), options, input, output).await.map_err(|fault| fault.to_string())
    });
    // Without waiting for a name look-up that may never end.
    runtime.shutdown_background();
    let _ = printer.join();
    outcome.map_err(Failure::Daemon)
}

fn open(url: &str, options: &RemoteOptions) -> Result<Endpoint, String> {
    let token = match (&options.token_file, std::env::var_os(TOKEN_VARIABLE).filter(|it| !it.is_empty())) {
        (Some(path), _) => Some(read("--token-file", path, Token::read)?),
        (None, Some(text)) => {
            Some(Token::read(text.as_encoded_bytes()).map_err(|it| format!("${TOKEN_VARIABLE}: {it}"))?)
        }
        (None, None) => None,
    };
    let settings = Settings {
        url,
        fingerprint: options.fingerprint.as_deref(),
        has_token: token.is_some(),
        has_ca: options.ca_file.is_some(),
        plain_http: options.plain_http,
        by_flags: true,
    };
    let destination = Destination::new(settings).map_err(|bad| bad.to_string())?.or_path("/mcp");
    let authorities = options.ca_file.as_ref().map(|path| read("--ca-file", path, Certificates::read)).transpose()?;
    Endpoint::new(destination, Access { token, authorities, use_proxy: options.use_proxy })
}

/// The error leaves the path out, which may be the token itself by mistake.
fn read<T>(flag: &str, path: &Path, parse: fn(File) -> Result<T, String>) -> Result<T, String> {
    // A desktop client starts us without a shell.
    let in_home = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let file = File::open(in_home.as_deref().unwrap_or(path)).map_err(|error| format!("cannot open it: {error}"));
    file.and_then(parse).map_err(|problem| format!("{flag}: {problem}"))
}

fn read_stdin(pieces: &mpsc::Sender<Vec<u8>>) {
    let (mut stdin, mut piece) = (BufReader::with_capacity(READ_BYTES, io::stdin().lock()), Vec::new());
    while let Ok(1..) = stdin.by_ref().take(PIECE_BYTES).read_until(b'\n', &mut piece)
        && pieces.blocking_send(std::mem::take(&mut piece)).is_ok()
    {}
}

fn print(mut lines: mpsc::Receiver<Vec<u8>>) {
    let mut stdout = io::stdout().lock();
    while let Some(line) = lines.blocking_recv()
        && stdout.write_all(&line).and_then(|()| stdout.flush()).is_ok()
    {}
}
