//! Docker and Podman.

use crate::{ContainersFacts, ContainersQuery, HostConfig, Needs};

pub struct Containers {
    sockets: Vec<std::path::PathBuf>,
}

impl Containers {
    /// Call this before the sandbox closes. It needs no runtime.
    pub fn new(config: &HostConfig) -> Self {
        Self { sockets: config.container_sockets() }
    }

    pub fn needs(&self) -> Needs {
        let folders = self.sockets.iter().filter_map(|socket| socket.parent()).filter(|folder| folder.exists());
        Needs { sockets: folders.map(Into::into).collect(), ..Needs::default() }
    }

    pub async fn answer(&self, _query: ContainersQuery) -> ContainersFacts {
        ContainersFacts::List(Err("not implemented".into()))
    }
}

impl HostConfig {
    /// Where an engine may listen: the configured sockets, or else the usual places, rootless ones included.
    /// The containers role needs the group of each that exists.
    pub fn container_sockets(&self) -> Vec<std::path::PathBuf> {
        if !self.container_sockets.is_empty() {
            return self.container_sockets.clone();
        }
        let users = std::fs::read_dir("/run/user").into_iter().flatten().flatten().map(|entry| entry.path());
        let folders = std::iter::once("/run".into()).chain(users);
        folders.flat_map(|run: std::path::PathBuf| [run.join("docker.sock"), run.join("podman/podman.sock")]).collect()
    }
}
