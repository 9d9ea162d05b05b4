//! Which user each process becomes.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, bail};
use hearthgate_sandbox::privileges::Account;
use nix::unistd::{Gid, Group, Uid, User, getgrouplist};

use super::{Brief, ROLES, Role};
use crate::config::{Mode, Settings};

/// Uids that neither distributions nor systemd hand out, for upstreams that name no user.
const UPSTREAM_UIDS: Range<u32> = 60706..61184;

/// `None` keeps the caller's user.
pub fn of_role(role: &Role, brief: &Brief, settings: &Settings) -> anyhow::Result<Option<Account>> {
    match (&brief.account, role.user) {
        (Some(account), _) => Ok(Some(account.clone())),
        (None, Some(name)) if settings.places.system => {
            let user = User::from_name(name)?.with_context(|| {
                format!("there is no user {name}; install the sysusers file and run systemd-sysusers")
            })?;
            Ok(Some(Account { uid: user.uid.as_raw(), gid: user.gid.as_raw(), groups: brief.groups.clone() }))
        }
        _ => Ok(None),
    }
}

pub fn of_upstream(settings: &Settings, name: &str) -> anyhow::Result<Option<Account>> {
    let Some(spec) = settings.upstreams.get(name) else { return Ok(None) };
    match &spec.config.user {
        Some(user) => named(settings, user).with_context(|| format!("upstreams.{name}.user")),
        None if settings.places.system && spec.jail_home.is_some() && settings.mode != Mode::Wrap => {
            own_uid(settings, name).map(|uid| Some(Account { uid, gid: uid, groups: Vec::new() }))
        }
        None => Ok(None),
    }
}

fn named(settings: &Settings, name: &str) -> anyhow::Result<Option<Account>> {
    let found =
        name.trim().parse().map_or_else(|_| User::from_name(name.trim()), |uid| User::from_uid(Uid::from_raw(uid)));
    let user = found?.with_context(|| format!("this machine has no user {name:?}"))?;
    if ROLES.iter().any(|role| role.user == Some(&user.name)) {
        bail!("that user is a role's; name the user who owns its folders");
    }
    if user.uid.is_root() && settings.places.system {
        bail!("an upstream never runs as root; name the user who owns its folders");
    }
    if user.uid.as_raw() == settings.owner {
        return Ok(None);
    }
    if settings.owner != 0 {
        bail!("only root can start an upstream as another user");
    }
    let groups = getgrouplist(&CString::new(user.name)?, user.gid)?.iter().map(|group| group.as_raw()).collect();
    Ok(Some(Account { uid: user.uid.as_raw(), gid: user.gid.as_raw(), groups }))
}

/// An upstream keeps the uid that owns its home, so the files that it wrote stay its own. A new one gets a uid
/// that owns no home and names no account, and its home at once, which reserves that uid. The search starts from its
/// name, so that it gets the same uid again if the homes are wiped, and not another upstream's.
fn own_uid(settings: &Settings, name: &str) -> anyhow::Result<u32> {
    let home = settings.places.homes_dir.join(name);
    if let Some(home) = home.metadata().ok().filter(|home| UPSTREAM_UIDS.contains(&home.uid())) {
        return Ok(home.uid());
    }
    let homes = std::fs::read_dir(&settings.places.homes_dir).into_iter().flatten().flatten();
    let taken: BTreeSet<_> = homes.filter_map(|home| Some(home.metadata().ok()?.uid())).collect();
    let unnamed =
        |id| matches!((User::from_uid(Uid::from_raw(id)), Group::from_gid(Gid::from_raw(id))), (Ok(None), Ok(None)));
    let first = usize::from_str_radix(&crate::text::short_hash(name.as_bytes())[..4], 16)?;
    let mut uids = UPSTREAM_UIDS.cycle().skip(first).take(UPSTREAM_UIDS.len());
    let uid = uids.find(|uid| !taken.contains(uid) && unnamed(*uid)).context("no uid is left for it")?;
    let _ = crate::files::make_folder(&home, Some(&Account { uid, gid: uid, groups: Vec::new() }));
    Ok(uid)
}
