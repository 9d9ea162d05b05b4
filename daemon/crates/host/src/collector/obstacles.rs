//! Looks at the users, programs and folders that a failing unit is set up with. Only their metadata is read.

use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::accounts::Accounts;
use super::bus::{self, Properties};
use super::mount_table::MountTable;
use crate::clues::{self, Clue};
use crate::facts::{Obstacle, Run};

/// systemd's own exit statuses, for a process that it could not set up.
pub mod status {
    pub const CHDIR: i32 = 200;
    pub const EXEC: i32 = 203;
    pub const GROUP: i32 = 216;
    pub const USER: i32 = 217;
    pub const NAMESPACE: i32 = 226;
}

/// What could explain how a run ended.
#[derive(Default)]
pub struct Suspects {
    user: Option<String>,
    check_user: bool,
    groups: Vec<String>,
    /// Pairs of a setting and the path it names.
    paths: Vec<(String, String)>,
    denied: Vec<String>,
    /// The program's exec failed with ENOENT.
    not_found: bool,
}

impl Suspects {
    pub fn of(unit: &Properties, run: &Run) -> Self {
        let mut suspects = Self { user: unit.text("User"), ..Self::default() };
        let cause = run.last_words.as_ref().map_or("", |words| &words.cause);
        let named = |setting: &str, path: &str| (setting.to_owned(), path.to_owned());
        let step = run.step.as_deref().unwrap_or("ExecStart");
        match run.status {
            // Its paths lie in another tree.
            _ if unit.text("RootDirectory").or_else(|| unit.text("RootImage")).is_some() => {}
            Some(status::EXEC) => {
                let commands = unit.commands().filter(|command| command.step == step);
                suspects.paths = commands.map(|command| named(step, command.program)).collect();
                suspects.not_found = cause.contains("No such file");
            }
            Some(status::CHDIR) => {
                suspects.paths.extend(unit.text("WorkingDirectory").map(|path| named("WorkingDirectory", &path)));
            }
            Some(status::USER | status::GROUP) => {
                suspects.check_user = true;
                let extra = unit.texts("SupplementaryGroups").map(str::to_owned);
                suspects.groups = unit.text("Group").into_iter().chain(extra).collect();
            }
            Some(status::NAMESPACE) => {
                for key in ["ReadWritePaths", "ReadOnlyPaths", "InaccessiblePaths"] {
                    suspects.paths.extend(unit.texts(key).map(|path| named(key, path)));
                }
            }
            _ if run.result == "resources" => {
                let required = unit.rows("EnvironmentFiles").filter(|row| row.get(1) == Some(&false.into()));
                let paths = required.filter_map(|row| bus::text(row.first()?));
                suspects.paths = paths.map(|path| named("EnvironmentFile", path)).collect();
            }
            _ if Clue::of(cause) == Some(Clue::Denied) => {
                suspects.denied = clues::paths(cause).map(str::to_owned).take(3).collect();
            }
            _ => {}
        }
        suspects.paths.retain(|(_, path)| path.starts_with('/'));
        suspects
    }

    pub fn is_empty(&self) -> bool {
        !self.check_user && self.paths.is_empty() && self.denied.is_empty()
    }

    pub fn check(&self, mounts: &MountTable, accounts: &Accounts) -> Vec<Obstacle> {
        let mut found = Vec::new();
        if self.check_user {
            found.extend(self.user.clone().filter(|user| accounts.uid(user).is_none()).map(Obstacle::NoUser));
            found.extend(self.groups.iter().filter(|group| !accounts.has_group(group)).cloned().map(Obstacle::NoGroup));
        }
        let stat = |path: &Path| match mounts.resolve(path)? {
            real if mounts.hazard(&real).is_some() => Err(ErrorKind::TimedOut.into()),
            real => std::fs::metadata(real),
        };
        let uid = self.user.as_ref().and_then(|user| accounts.uid(user)).filter(|uid| *uid != 0);
        let forbidden = |path: &Path, metadata: &Metadata| Obstacle::Forbidden {
            path: path.display().to_string(),
            mode: mode(metadata),
            owner: accounts.name(metadata.uid()),
        };
        // The first folder on the way that is closed to other users, or else the last part of the path that exists.
        let barrier = |path: &str| {
            let uid = uid?;
            let mut existing: Vec<_> =
                Path::new(path).ancestors().filter_map(|part| Some((part, stat(part).ok()?))).collect();
            existing.reverse();
            let closed = existing.iter().find(|(_, m)| m.is_dir() && m.uid() != uid && m.mode() & 0o011 == 0);
            closed.or(existing.last()).map(|(part, metadata)| forbidden(part, metadata))
        };
        for (setting, path) in &self.paths {
            let is_program = setting.starts_with("Exec");
            found.extend(match stat(Path::new(path)) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    Some(Obstacle::Missing { setting: setting.clone(), path: path.clone() })
                }
                Ok(metadata) if is_program && (metadata.mode() & 0o111 == 0 || !metadata.is_file()) => {
                    Some(Obstacle::NotExecutable { path: path.clone(), mode: mode(&metadata) })
                }
                Ok(_) if self.not_found => Some(Obstacle::NoInterpreter(path.clone())),
                _ if is_program || setting == "WorkingDirectory" => barrier(path).filter(is_closed_to_others),
                _ => None,
            });
        }
        found.extend(self.denied.last().and_then(|path| barrier(path)));
        found
    }
}

fn is_closed_to_others(obstacle: &Obstacle) -> bool {
    matches!(obstacle, Obstacle::Forbidden { mode, .. } if mode.ends_with(['0', '2', '4', '6']))
}

fn mode(metadata: &Metadata) -> String {
    format!("{:04o}", metadata.mode() & 0o7777)
}
