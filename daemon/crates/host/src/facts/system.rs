//! The machine as a whole.

use jiff::Timestamp;

use super::Flag;

records! {
    pub struct Uptime {
        pub hostname: String,
        pub kernel: String,
        pub uptime_seconds: u64,
        pub booted_at: Timestamp,
        pub cpus: u32,
        pub load_1m: f64,
        pub load_5m: f64,
        pub load_15m: f64,
    }

    pub struct Memory {
        pub total_bytes: u64,
        /// Total less available.
        pub used_bytes: u64,
        /// What programs can still get: the kernel's estimate, and what ZFS's cache would give back.
        pub available_bytes: u64,
        pub used_percent: u8,
        pub free_bytes: u64,
        pub cache_bytes: u64,
        /// tmpfs files and shared memory.
        pub shared_bytes: u64,
        /// Kernel memory that cannot be reclaimed, with reserved huge pages.
        pub kernel_bytes: u64,
        pub zfs_arc_bytes: Option<u64>,
        pub swap_total_bytes: u64,
        pub swap_used_bytes: u64,
        pub pressure: Option<Pressure>,
    }

    /// The share of time in which tasks waited for a resource, in percent.
    pub struct Pressure {
        pub some_10s: f64,
        pub some_60s: f64,
        pub full_10s: f64,
    }

    pub struct Tail {
        pub lines: Vec<String>,
        pub file_bytes: u64,
        pub modified: Timestamp,
        /// Older lines were asked for, but lie further back than is read.
        pub cut_short: Flag,
    }
}
