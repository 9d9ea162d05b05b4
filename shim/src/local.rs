//! The way to a daemon on this machine.

use std::path::PathBuf;

use hearthgate_shim::Narrowing;

#[cfg(target_os = "linux")]
pub fn serve(socket: Option<PathBuf>, narrowing: &Narrowing) -> Result<(), String> {
    use hearthgate_shim::{handover, places};

    let (path, daemon) = places::connect(socket)?;
    handover::serve_stdio(daemon, narrowing, || std::os::unix::net::UnixStream::connect(&path))
        .map_err(|error| format!("{}: {error}", path.display()))
}

#[cfg(not(target_os = "linux"))]
pub fn serve(_: Option<PathBuf>, _: &Narrowing) -> Result<(), String> {
    Err("the daemon runs on Linux only: reach it with --url".into())
}
