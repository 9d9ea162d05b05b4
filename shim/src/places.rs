//! Where sockets are found when nobody names one.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::unistd::Uid;

pub const SERVICE_RUNTIME_DIR: &str = "/run/hearthgate";
const SOCKET_NAME: &str = "mcp.sock";

/// This user's folder in memory. Desktop clients strip `XDG_RUNTIME_DIR`, so the environment has no say in it.
pub fn runtime_dir() -> PathBuf {
    let uid = Uid::effective();
    let login = PathBuf::from(format!("/run/user/{uid}"));
    if uid.is_root() && nix::unistd::access("/run", nix::unistd::AccessFlags::W_OK).is_ok() {
        SERVICE_RUNTIME_DIR.into()
    } else if login.is_dir() {
        login.join("hearthgate")
    } else {
        format!("/dev/shm/hearthgate-{uid}").into()
    }
}

/// Where `hearthgate serve` listens when this user starts it with no `socket` set.
pub fn own_socket() -> PathBuf {
    let session = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from).filter(|dir| dir.is_absolute());
    session.map_or_else(runtime_dir, |dir| dir.join("hearthgate")).join(SOCKET_NAME)
}

/// Connects to `socket`, or else to the first daemon found. The error says what was tried and what to do.
pub fn connect(socket: Option<PathBuf>) -> Result<(PathBuf, UnixStream), String> {
    let sockets = match socket {
        Some(socket) => vec![socket],
        None => default_sockets().into_iter().filter(|socket| is_trusted(socket)).collect(),
    };
    let mut tried = String::new();
    let mut advice = "Start one with `hearthgate serve` or `systemctl start hearthgate`, \
                      or use `hearthgate run`, which needs no daemon.";
    for socket in sockets {
        match UnixStream::connect(&socket) {
            Ok(daemon) => return Ok((socket, daemon)),
            Err(error) => {
                tried += &format!("  {}: {error}\n", socket.display());
                if error.kind() == ErrorKind::PermissionDenied {
                    advice = "Join the daemon's group with `sudo usermod -aG hearthgate $USER`, then log in again.";
                }
            }
        }
    }
    Err(format!("cannot reach a Hearthgate daemon. Tried:\n{tried}{advice}"))
}

/// The sockets to try, in order: this user's own daemon, then the service.
fn default_sockets() -> Vec<PathBuf> {
    let mut sockets =
        vec![own_socket(), runtime_dir().join(SOCKET_NAME), Path::new(SERVICE_RUNTIME_DIR).join(SOCKET_NAME)];
    sockets.dedup();
    sockets
}

/// Whether the socket's folder is root's or this user's: anybody can make a folder in `/dev/shm`.
fn is_trusted(socket: &Path) -> bool {
    let folder = socket.parent().and_then(|folder| folder.symlink_metadata().ok());
    folder.is_none_or(|folder| folder.uid() == 0 || folder.uid() == Uid::effective().as_raw())
}
