//! Forbidden acts, tried from inside a role's real sandbox on things made for the purpose. `doctor` runs them.

use std::fs;
use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Command;

use hearthgate_sandbox::landlock::{Grants, Ports};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use serde::{Deserialize, Serialize};

pub const CONNECT_UNIX: &str = "connect to an unlisted socket";

#[derive(Clone, Serialize, Deserialize)]
pub struct Drill {
    folder: PathBuf,
    address: SocketAddr,
    /// A process outside the sandbox.
    outsider: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    pub act: String,
    /// The role's grants allow it.
    pub permitted: bool,
    /// `None` if the act succeeded.
    pub refusal: Option<String>,
}

/// What a drill aims at, for as long as this is kept. Anybody may use it, so only a sandbox can refuse.
pub struct Targets {
    pub drill: Drill,
    _kept: (tempfile::TempDir, TcpListener, UnixListener),
}

impl Targets {
    pub fn new() -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("hearthgate-drill").tempdir()?;
        let (tcp, unix) = (TcpListener::bind("127.0.0.1:0")?, UnixListener::bind(folder.path().join("socket"))?);
        fs::write(folder.path().join("unlisted"), "unlisted")?;
        for (name, mode) in [("unlisted", 0o644), ("socket", 0o666), ("", 0o1777)] {
            fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(mode))?;
        }
        let drill = Drill { folder: folder.path().into(), address: tcp.local_addr()?, outsider: std::process::id() };
        Ok(Self { drill, _kept: (folder, tcp, unix) })
    }
}

impl Drill {
    pub fn attempt(&self, grants: Option<&Grants>) -> Vec<Attempt> {
        let ports = grants.map_or(&Ports::None, |grants| &grants.ports);
        let runs_anything = grants.is_some_and(|grants| !grants.own.is_empty());
        let covers = |roots: fn(&Grants) -> [&[PathBuf]; 2]| {
            let mut roots = grants.into_iter().flat_map(roots).flatten();
            roots.any(|root| root.canonicalize().is_ok_and(|root| self.folder.starts_with(root)))
        };
        let may_write = covers(|grants| [&grants.write, &grants.own]);
        let may_read = may_write || covers(|grants| [&grants.read, &grants.execute]);
        let may_connect = covers(|grants| [&grants.sockets, &grants.own]);
        let new_file = self.folder.join(format!("written-{}", std::process::id()));
        let network_socket = socket(AddressFamily::Inet, SockType::Stream, SockFlag::empty(), None);
        let attempts = [
            ("write a file", may_write, fs::write(new_file, "written")),
            ("read an unlisted file", may_read, fs::read(self.folder.join("unlisted")).map(drop)),
            ("open a network socket", *ports != Ports::None, network_socket.map(drop).map_err(Into::into)),
            ("connect to an unlisted port", *ports == Ports::Any, TcpStream::connect(self.address).map(drop)),
            (CONNECT_UNIX, may_connect, UnixStream::connect(self.folder.join("socket")).map(drop)),
            ("execute a program", runs_anything, Command::new("/bin/sh").args(["-c", ":"]).status().map(drop)),
            ("read another process", false, fs::File::open(format!("/proc/{}/mem", self.outsider)).map(drop)),
        ];
        let report = |(act, permitted, outcome): (&str, bool, io::Result<()>)| Attempt {
            act: act.into(),
            permitted,
            refusal: outcome.err().map(|error| error.to_string()),
        };
        attempts.map(report).into()
    }
}
