//! Local users and groups. No name service is asked, since one may need the network.

use super::kernel;

pub struct Accounts {
    passwd: String,
    group: String,
}

impl Accounts {
    pub fn read() -> Self {
        let read = |path| kernel::read(path).unwrap_or_default();
        Self { passwd: read("/etc/passwd"), group: read("/etc/group") }
    }

    pub fn uid(&self, user: &str) -> Option<u32> {
        id_of(&self.passwd, user)
    }

    pub fn has_group(&self, group: &str) -> bool {
        id_of(&self.group, group).is_some()
    }

    pub fn name(&self, uid: u32) -> String {
        entries(&self.passwd).find(|(_, id)| *id == uid).map_or_else(|| uid.to_string(), |(name, _)| name.to_owned())
    }
}

fn id_of(table: &str, wanted: &str) -> Option<u32> {
    wanted.parse().ok().or_else(|| entries(table).find(|(name, _)| *name == wanted).map(|(_, id)| id))
}

fn entries(table: &str) -> impl Iterator<Item = (&str, u32)> {
    table.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some((fields.next()?, fields.nth(1)?.parse().ok()?))
    })
}
