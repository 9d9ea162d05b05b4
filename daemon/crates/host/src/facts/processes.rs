//! Processes, the units and containers that they make up, and their ports.

use super::{Flag, Pressure};

records! {
    /// What a process belongs to.
    #[derive(Eq, Hash)]
    pub struct Owner {
        pub unit: Option<String>,
        /// A unit of the user's own manager, which is `unit`.
        pub user_unit: Option<String>,
        /// Its id from the collector, and its name in a reply.
        pub container: Option<String>,
        pub engine: Option<String>,
        /// Outside the allow lists, so nothing is said about it.
        pub unlisted: Flag,
    }

    /// A process that has a file or a port.
    pub struct Holder {
        pub pid: Option<u32>,
        pub program: Option<String>,
        pub owner: Owner,
    }

    pub struct Process {
        pub pid: u32,
        pub parent: u32,
        /// With the script, for an interpreter. Never its other arguments, which may hold secrets.
        pub program: String,
        pub user: String,
        pub state: char,
        pub threads: u64,
        pub memory_bytes: u64,
        /// Of one CPU.
        pub cpu_percent: Option<u64>,
        /// The same, over its whole life.
        pub average_cpu_percent: u64,
        /// For one that is running: how much of its life it has run, or waited for a CPU.
        pub runnable_percent: Option<u8>,
        pub age_seconds: u64,
        pub owner: Owner,
    }

    /// A unit or a container, or the processes of one program that belong to neither.
    pub struct Workload {
        pub owner: Owner,
        /// The program that takes most of its memory.
        pub program: String,
        pub processes: u64,
        pub usage: Usage,
    }

    pub struct Usage {
        /// Without the page cache, which the kernel takes back when it needs to.
        pub memory_bytes: u64,
        /// The part of it in shared memory and in tmpfs files that it wrote, where that is most.
        pub shared_bytes: Option<u64>,
        pub memory_limit_bytes: Option<u64>,
        pub swap_bytes: Option<u64>,
        pub oom_kills: Option<u64>,
        /// Of one CPU.
        pub cpu_percent: Option<u64>,
        /// The share of scheduling periods in which its CPU quota ran out.
        pub throttled_percent: Option<u8>,
        /// Set once the kernel has refused it a process or thread, while it is still near that limit.
        pub exhausted_task_limit: Option<u64>,
    }

    pub struct Activity {
        pub processes: Vec<Process>,
        pub workloads: Vec<Workload>,
        pub cpu: Cpu,
        /// Where this host is a container with a memory limit, which /proc/meminfo need not show.
        pub enclosure: Option<Usage>,
        pub oom_kills_since_boot: u64,
        /// /proc hides other users' processes from us.
        pub partial: Flag,
    }

    pub struct Cpu {
        pub cpus: u32,
        /// These three are shares of all CPUs together.
        pub busy_percent: Option<u8>,
        pub iowait_percent: Option<u8>,
        pub stolen_percent: Option<u8>,
        pub pressure: Option<Pressure>,
        pub io_pressure: Option<Pressure>,
    }

    pub struct Listener {
        pub protocol: String,
        pub address: String,
        pub port: u16,
        pub holder: Holder,
        /// Dropped before a reply.
        pub inode: Option<u64>,
    }
}

impl Owner {
    pub fn unlisted() -> Self {
        Self { unlisted: true, ..Self::default() }
    }

    /// `nginx.service`, `container db`, or `None` for a process that belongs to neither.
    pub fn name(&self) -> Option<String> {
        match self {
            Self { unlisted: true, .. } => Some("a unit or container outside the allow lists".into()),
            Self { container: Some(guest), engine: Some(engine), .. } if engine == "lxc" => {
                Some(format!("LXC container {guest}"))
            }
            Self { container: Some(container), .. } => Some(format!("container {container}")),
            Self { user_unit: Some(own), unit: Some(manager), .. } => Some(format!("{own} (under {manager})")),
            Self { unit, .. } => unit.clone(),
        }
    }
}

impl Holder {
    /// `logger.service (sleep, pid 160)`.
    pub fn name(&self) -> String {
        let details: Vec<String> =
            self.program.iter().cloned().chain(self.pid.map(|pid| format!("pid {pid}"))).collect();
        match self.owner.name() {
            Some(owner) if details.is_empty() => owner,
            Some(owner) => format!("{owner} ({})", details.join(", ")),
            None if details.is_empty() => "a process that we may not identify".into(),
            None => format!("process {}", details.join(", ")),
        }
    }
}

impl Workload {
    /// Leaves only how much it takes, which is a fact about the host.
    pub fn withhold(&mut self) {
        let Usage { memory_bytes, cpu_percent, .. } = self.usage;
        let usage = Usage { memory_bytes, cpu_percent, ..Usage::default() };
        *self = Self { owner: Owner::unlisted(), program: String::new(), processes: self.processes, usage };
    }

    pub fn name(&self) -> String {
        self.owner.name().unwrap_or_else(|| format!("program {}", self.program))
    }
}
