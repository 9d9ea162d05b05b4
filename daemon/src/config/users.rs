//! Which agent each local user is.

use std::collections::BTreeMap;

use nix::unistd::{Uid, User};

use super::Config;

/// Login names, and over them the agents that claim a user. Core can look nothing up for itself.
pub fn agents(config: &Config, is_daemon: bool) -> Result<BTreeMap<u32, String>, String> {
    let passwd = if is_daemon { std::fs::read_to_string("/etc/passwd").unwrap_or_default() } else { String::new() };
    let entry = |line: &str| {
        let mut fields = line.split(':');
        let name = fields.next()?.to_owned();
        Some((fields.nth(1)?.parse().ok()?, name))
    };
    let owner = User::from_uid(Uid::effective()).ok().flatten().map(|user| (user.uid.as_raw(), user.name));
    let mut logins: BTreeMap<u32, String> = passwd.lines().filter_map(entry).chain(owner).collect();
    // An entry that names its users is not for another user who happens to have its name.
    logins.retain(|_, name| config.agents.get(name).is_none_or(|agent| agent.user.is_none()));
    let mut claimed = BTreeMap::new();
    for (name, agent) in &config.agents {
        for user in agent.user.iter().flat_map(|users| &users.0) {
            let uid = user.parse().ok().or_else(|| Some(User::from_name(user.trim()).ok()??.uid.as_raw()));
            let uid = uid.ok_or_else(|| format!("agents.{name}.user: this machine has no user {user:?}"))?;
            if let Some(other) = claimed.insert(uid, name.clone()).filter(|other| other != name) {
                return Err(format!("agents.{name}.user: {user:?} is already agents.{other}; a user is one agent"));
            }
        }
    }
    logins.extend(claimed);
    Ok(logins)
}
