//! The system service, where it is installed: whether it runs, and whether this user may use it.

use std::path::Path;

use hearthgate_shim::places::SERVICE_RUNTIME_DIR;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, Group, Uid, User, access};

use super::Check;
use crate::config::Settings;

pub fn check(settings: &Settings, daemon_runs: bool) -> Option<Check> {
    if settings.places.system {
        let fix = "`systemctl start hearthgate`; if that fails, `journalctl -u hearthgate` says why";
        return (!daemon_runs).then(|| Check::warn("service.down", "the service is installed, and does not run", fix));
    }
    if Uid::effective().is_root() || daemon_runs {
        return None;
    }
    // Not by connecting, which would start it.
    match access(&Path::new(SERVICE_RUNTIME_DIR).join("mcp.sock"), AccessFlags::W_OK) {
        Ok(()) => {
            Some(Check::ok("service.access", "you may use the service; `sudo hearthgate doctor` checks its set-up"))
        }
        Err(Errno::EACCES) => {
            let (login, group) = (User::from_uid(Uid::effective()).ok()??.name, Group::from_name("hearthgate").ok()??);
            let fix = match group.mem.contains(&login) {
                true => "log in again, and restart the client: this session began before you joined its group".into(),
                false => format!("`sudo usermod -aG hearthgate {login}`, then log in again"),
            };
            Some(Check::warn("service.access", "you may not connect to the service", fix))
        }
        Err(_) => None,
    }
}
