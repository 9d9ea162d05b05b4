//! Opening files and making folders as root, on paths that may lead through other users' folders.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hearthgate_sandbox::privileges::Account;
use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, readlinkat};
use nix::sys::stat::Mode;
use parking_lot::Mutex;

const MAX_LINKS: usize = 40;
const OPEN_PATIENCE: Duration = Duration::from_secs(5);

/// Opens off the main thread, one thread a path at most: on a dead mount that thread never returns.
pub async fn open_on_request(path: PathBuf) -> io::Result<OwnedFd> {
    static TURNS: Mutex<BTreeMap<PathBuf, Arc<tokio::sync::Mutex<()>>>> = Mutex::new(BTreeMap::new());
    let turn = TURNS.lock().entry(path.clone()).or_default().clone();
    let opening = async {
        let turn = turn.lock_owned().await;
        tokio::task::spawn_blocking(move || (open_to_read(&path), turn).0).await?
    };
    tokio::time::timeout(OPEN_PATIENCE, opening)
        .await
        .map_err(|_| io::Error::other("its file system does not answer"))?
}

pub fn open_to_read(path: &Path) -> io::Result<OwnedFd> {
    let found = locate(path)?;
    let kind = found.metadata()?.file_type();
    if !kind.is_file() && !kind.is_dir() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(reopening(&found))?.into())
}

pub fn open_to_append(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_NONBLOCK | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    match (locate(path), path.parent().zip(path.file_name())) {
        (Ok(found), _) => Ok(nix::fcntl::open(&reopening(&found), flags, Mode::empty())?),
        (Err(error), Some((folder, name))) if error.kind() == io::ErrorKind::NotFound => Ok(openat(
            locate(folder)?,
            name,
            flags | OFlag::O_CREAT | OFlag::O_NOFOLLOW,
            Mode::S_IRUSR | Mode::S_IWUSR,
        )?),
        (Err(error), _) => Err(error),
    }
}

/// Makes a private folder. With an `owner`, it and the files in it become theirs.
pub fn make_folder(path: &Path, owner: Option<&Account>) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    fs::DirBuilder::new().recursive(true).mode(if owner.is_some() { 0o711 } else { 0o700 }).create(parent)?;
    let parent = locate(parent)?;
    match nix::sys::stat::mkdirat(&parent, name, Mode::S_IRWXU) {
        Ok(()) | Err(Errno::EEXIST) => {}
        Err(errno) => return Err(errno.into()),
    }
    let Some(owner) = owner else { return Ok(()) };
    let folder = walk(parent, Path::new(name), &mut 0)?;
    let give = |file: &File| std::os::unix::fs::chown(reopening(file), Some(owner.uid), Some(owner.gid));
    // Only files that root's own commands left there: one with a second name might be any file of root's.
    for entry in fs::read_dir(reopening(&folder))?.flatten() {
        let file = step(&folder, Path::new(&entry.file_name()))?;
        if file.metadata().is_ok_and(|file| file.is_file() && file.uid() == 0 && file.nlink() == 1) {
            give(&file)?;
        }
    }
    if folder.metadata()?.uid() != owner.uid {
        give(&folder)?;
    }
    Ok(())
}

/// Lets others pass from `top` down to `path`, without letting them list any folder on the way.
pub fn open_the_way(top: &Path, path: &Path) -> io::Result<()> {
    for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(top)) {
        let folder = locate(folder)?;
        fs::set_permissions(reopening(&folder), fs::Permissions::from_mode(folder.metadata()?.mode() | 0o011))?;
    }
    Ok(())
}

fn reopening(found: &File) -> PathBuf {
    format!("/proc/self/fd/{}", found.as_raw_fd()).into()
}

/// Finds a file without opening it, following only links that root or this user made.
fn locate(path: &Path) -> io::Result<File> {
    walk(File::open("/")?, path, &mut 0)
}

fn walk(mut at: File, path: &Path, links: &mut usize) -> io::Result<File> {
    let is_ours = |uid| uid == 0 || uid == nix::unistd::geteuid().as_raw();
    let planted = || io::Error::other("it leads through a link that another user could have planted");
    for component in path.components().filter(|component| *component != Component::CurDir) {
        let next = step(&at, component.as_ref())?;
        let file = next.metadata()?;
        let is_a_strangers = |folder_owner| !is_ours(folder_owner) && file.uid() != folder_owner;
        if file.is_symlink() {
            *links += 1;
            if !is_ours(file.uid()) {
                return Err(planted());
            } else if *links > MAX_LINKS {
                return Err(Errno::ELOOP.into());
            }
            at = walk(at, Path::new(&readlinkat(&next, "")?), links)?;
        } else if file.is_file() && file.nlink() > 1 && is_a_strangers(at.metadata()?.uid()) {
            return Err(planted());
        } else {
            at = next;
        }
    }
    Ok(at)
}

fn step(from: &File, name: &Path) -> io::Result<File> {
    Ok(openat(from, name, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?.into())
}
