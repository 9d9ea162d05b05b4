//! Which agents the owner has paused. It is kept in the state folder, so that a restart resumes nobody.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;

use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};

use crate::config::places::Places;

const FILE: &str = "paused.json";
const MAX_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pauses {
    pub all: bool,
    pub agents: BTreeSet<String>,
}

impl Pauses {
    /// A file that cannot be understood pauses everybody.
    pub fn load(places: &Places) -> Self {
        let flags = (OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits();
        match std::fs::File::options().read(true).custom_flags(flags).open(places.state_dir.join(FILE)) {
            Ok(file) => serde_json::from_reader(io::BufReader::new(file.take(MAX_BYTES)))
                .unwrap_or(Self { all: true, ..Self::default() }),
            Err(_) => Self::default(),
        }
    }

    pub fn save(&self, places: &Places) -> io::Result<()> {
        let path = places.state_dir.join(FILE);
        if *self == Self::default() {
            return std::fs::remove_file(path)
                .or_else(|it| if it.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(it) });
        }
        crate::files::make_folder(&places.state_dir, None)?;
        let mut draft = tempfile::NamedTempFile::new_in(&places.state_dir)?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.as_file().sync_data()?;
        Ok(draft.persist(path).map(drop)?)
    }

    /// `None` stands for all agents.
    pub fn pause(&mut self, agent: Option<&str>) {
        match agent {
            Some(agent) => drop(self.agents.insert(agent.into())),
            None => self.all = true,
        }
    }

    pub fn resume(&mut self, agent: Option<&str>) {
        match agent {
            Some(agent) => drop(self.agents.remove(agent)),
            None => *self = Self::default(),
        }
    }

    pub fn stops(&self, agent: &str) -> bool {
        self.all || self.agents.contains(agent)
    }
}
