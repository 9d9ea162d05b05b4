//! Arrays, pools, drives and temperatures.

use super::Flag;

records! {
    pub struct Storage {
        pub arrays: Vec<Array>,
        pub drives: Vec<Drive>,
        pub temperatures: Vec<Temperature>,
        pub gaps: Vec<String>,
    }

    /// An mdraid array, a ZFS pool, a btrfs or ext4 filesystem, or a disk that has had errors.
    pub struct Array {
        pub kind: String,
        pub name: String,
        pub state: String,
        /// It has lost redundancy, or cannot be used at all.
        pub degraded: Flag,
        pub failed_members: Vec<String>,
        /// Error counters that are not zero.
        pub errors: Vec<String>,
        /// A rebuild or scrub in progress.
        pub activity: Option<String>,
    }

    /// SMART data that a daemon has already read, so that no disk is woken for it.
    pub struct Drive {
        pub name: String,
        pub read_by: String,
        pub failing: Flag,
        pub bad_sectors: u64,
        pub warnings: Vec<String>,
    }

    pub struct Temperature {
        pub sensor: String,
        pub celsius: i64,
        pub limit_celsius: Option<i64>,
    }
}
