//! The Unix sockets of an instance. The supervisor binds and keeps them; core accepts on them.

use std::fs::{self, DirBuilder, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use nix::sys::stat::{Mode, umask};
use nix::unistd::Group;

use crate::channel::Caller;
use crate::config::Settings;
use crate::config::places::Places;
use crate::ipc::supervision::Order;

/// Its members may connect to the service.
const GROUP: &str = "hearthgate";

pub struct Sockets {
    clients: Option<Bound>,
    control: Option<Bound>,
}

struct Bound {
    listener: UnixListener,
    /// `None` for a socket that is systemd's to remove.
    path: Option<PathBuf>,
}

impl Sockets {
    pub fn bind(settings: &Settings) -> anyhow::Result<Self> {
        let control = bind_control(&settings.places).context("cannot make the control socket");
        if settings.mode.is_daemon() {
            let sockets = Self { control: Some(control?), clients: None };
            let clients = bind_clients(settings).inspect_err(|_| sockets.remove())?;
            return Ok(Self { clients: Some(clients), ..sockets });
        }
        // Held calls then go unanswered, which means no; the host tools must still work.
        let control = control.inspect_err(|error| tracing::warn!("{error:#}")).ok();
        Ok(Self { control, clients: None })
    }

    pub fn client_path(&self) -> Option<PathBuf> {
        self.clients.as_ref()?.listener.local_addr().ok()?.as_pathname().map(Path::to_path_buf)
    }

    pub fn hand_to(&self, core: &Caller<Order>) {
        for (socket, order) in [(&self.clients, Order::Listen), (&self.control, Order::Control)] {
            if let Some(listener) = socket.as_ref().and_then(|socket| socket.listener.try_clone().ok()) {
                drop(core.call_with(&order, vec![OwnedFd::from(listener)]));
            }
        }
    }

    pub fn remove(&self) {
        for path in [&self.clients, &self.control].into_iter().flatten().filter_map(|socket| socket.path.as_ref()) {
            let _ = fs::remove_file(path);
        }
    }
}

fn bind_control(places: &Places) -> anyhow::Result<Bound> {
    make_own_folder(&places.runtime_dir)?;
    bind(&places.runtime_dir.join(format!("{}{}.sock", places.control_prefix(), std::process::id())), 0o600, None)
}

fn bind_clients(settings: &Settings) -> anyhow::Result<Bound> {
    if let Some(listener) = hearthgate_sandbox::fds::from_systemd()?.pop() {
        let listener = UnixListener::from(listener);
        let address =
            listener.local_addr().context("the socket unit must listen on a path; TCP is set under [http]")?;
        if settings.config.socket.as_deref().is_some_and(|wanted| address.as_pathname() != Some(wanted)) {
            tracing::warn!("`socket` is ignored: the socket unit's ListenStream= says where to listen");
        }
        return Ok(Bound { listener, path: None });
    }
    let group = Group::from_name(GROUP)?.filter(|_| settings.places.system).map(|group| group.gid.as_raw());
    let (path, mode) = match &settings.config.socket {
        // The owner chose the folder, and with it who may connect.
        Some(path) => (path.clone(), 0o666),
        None => (hearthgate_shim::places::own_socket(), 0o600),
    };
    let folder = path.parent().context("the socket's path has no folder")?;
    match settings.config.socket {
        Some(_) => DirBuilder::new().recursive(true).mode(0o755).create(folder).map_err(Into::into),
        None => make_own_folder(folder),
    }
    .and_then(|()| bind(&path, if settings.places.system { 0o660 } else { mode }, group))
    .with_context(|| format!("cannot listen on {}", path.display()))
}

/// Others may pass through it, to a socket or to a role's folder that is theirs, but not list it.
fn make_own_folder(folder: &Path) -> anyhow::Result<()> {
    let _ = DirBuilder::new().mode(0o700).create(folder);
    let found = folder.symlink_metadata().with_context(|| format!("cannot make {}", folder.display()))?;
    if !found.is_dir() || found.uid() != nix::unistd::geteuid().as_raw() || found.mode() & 0o022 != 0 {
        bail!("{} is not a folder of this user's alone", folder.display());
    }
    Ok(fs::set_permissions(folder, Permissions::from_mode(0o711))?)
}

fn bind(path: &Path, mode: u32, group: Option<u32>) -> anyhow::Result<Bound> {
    if let Ok(found) = path.symlink_metadata() {
        if !found.file_type().is_socket() {
            bail!("it exists and is not a socket");
        } else if UnixStream::connect(path).is_ok() {
            bail!("another daemon listens there");
        }
        fs::remove_file(path)?;
    }
    // The socket is never open to more users than it should be, not even for a moment.
    let usual = umask(Mode::from_bits_truncate(!mode & 0o777));
    let listener = UnixListener::bind(path);
    umask(usual);
    let bound = Bound { listener: listener?, path: Some(path.into()) };
    if group.is_some() {
        std::os::unix::fs::lchown(path, None, group)?;
    }
    Ok(bound)
}

/// Tries a changed `http.listen` while the old address still serves.
pub fn check_new_listen(old: &Settings, new: &Settings) -> anyhow::Result<()> {
    let [old, new] = [old, new].map(|it| it.config.http.as_ref().filter(|_| it.mode.is_daemon()).map(|it| it.listen));
    let Some(new) = new.filter(|new| Some(*new) != old) else { return Ok(()) };
    match std::net::TcpListener::bind(new) {
        // By our own listener, which will make way.
        Err(error)
            if error.kind() == std::io::ErrorKind::AddrInUse && old.is_some_and(|old| old.port() == new.port()) =>
        {
            Ok(())
        }
        bound => bound.map(drop).with_context(|| format!("http.listen: cannot listen on {new}")),
    }
}
