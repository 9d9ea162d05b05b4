//! Uptime, memory and pressure, from /proc.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};

use crate::facts::{Memory, Pressure, Uptime};
use crate::text::percent;

/// A text file of the kernel's. They report no size, so the buffer starts large enough for most.
pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(8192);
    std::fs::File::open(path)?.take(64 << 20).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// [`read`], with an error that names the file.
pub fn require(path: &str) -> Result<String, String> {
    read(path).map_err(|error| format!("cannot read {path}: {error}"))
}

/// The last number on the line that starts with the word `key`, in files such as meminfo and memory.stat.
pub fn value(text: &str, key: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix([' ', ':', '\t']))?;
    rest.split_ascii_whitespace().rev().find_map(|word| word.parse().ok())
}

fn numbers(text: &str) -> impl Iterator<Item = f64> {
    text.split(|c: char| c.is_ascii_whitespace() || c == '=').filter_map(|word| word.parse().ok())
}

pub fn uptime() -> Result<Uptime, String> {
    let uptime_seconds = numbers(&require("/proc/uptime")?).next().ok_or("/proc/uptime is empty")? as u64;
    let loads: Vec<f64> = numbers(&require("/proc/loadavg")?).collect();
    let [load_1m, load_5m, load_15m, ..] = loads[..] else { return Err("/proc/loadavg is malformed".into()) };
    let names = rustix::system::uname();
    let booted_at = Timestamp::now() - SignedDuration::from_secs(uptime_seconds as i64);
    Ok(Uptime {
        hostname: names.nodename().to_string_lossy().into(),
        kernel: names.release().to_string_lossy().into(),
        uptime_seconds,
        booted_at: time(booted_at.as_second()),
        cpus: cpus(),
        load_1m,
        load_5m,
        load_15m,
    })
}

pub fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap_or(if second < 0 { Timestamp::MIN } else { Timestamp::MAX })
}

/// The host's CPUs, whatever quota or affinity this process has.
pub fn cpus() -> u32 {
    let stat = read("/proc/stat").unwrap_or_default();
    stat.lines().filter(|line| line.starts_with("cpu") && !line.starts_with("cpu ")).count().max(1) as u32
}

pub fn oom_kills() -> u64 {
    value(&read("/proc/vmstat").unwrap_or_default(), "oom_kill").unwrap_or(0)
}

/// A file that holds one number.
pub fn number(path: impl AsRef<Path>) -> Option<u64> {
    read(path).ok()?.trim().parse().ok()
}

/// The paths in a folder, sorted. One that cannot be listed is empty.
pub fn list(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn memory() -> Result<Memory, String> {
    let arc = read("/proc/spl/kstat/zfs/arcstats").unwrap_or_default();
    let memory = parse_memory(&require("/proc/meminfo")?, &arc).ok_or("/proc/meminfo is malformed")?;
    Ok(Memory { pressure: pressure("memory"), ..memory })
}

fn parse_memory(meminfo: &str, arcstats: &str) -> Option<Memory> {
    let required = |key| value(meminfo, key).map(|kilobytes| kilobytes * 1024);
    let optional = |key| required(key).unwrap_or(0);
    let zfs_arc_bytes = value(arcstats, "size");
    let arc_spare = zfs_arc_bytes.unwrap_or(0).saturating_sub(value(arcstats, "c_min").unwrap_or(0));
    let total_bytes = required("MemTotal")?;
    let available_bytes = (required("MemAvailable")? + arc_spare).min(total_bytes);
    Some(Memory {
        total_bytes,
        used_bytes: total_bytes - available_bytes,
        available_bytes,
        used_percent: percent(total_bytes - available_bytes, total_bytes),
        free_bytes: optional("MemFree"),
        cache_bytes: optional("Buffers") + optional("Cached") + optional("SReclaimable"),
        shared_bytes: optional("Shmem"),
        kernel_bytes: optional("SUnreclaim") + optional("PageTables") + optional("KernelStack") + optional("Hugetlb"),
        zfs_arc_bytes,
        swap_total_bytes: optional("SwapTotal"),
        swap_used_bytes: optional("SwapTotal").saturating_sub(optional("SwapFree")),
        pressure: None,
    })
}

/// Pressure on `resource`. The root cgroup's is the host's own, and in a system container that container's alone.
pub fn pressure(resource: &str) -> Option<Pressure> {
    let text = read(format!("/sys/fs/cgroup/{resource}.pressure"))
        .or_else(|_| read(format!("/sys/fs/cgroup/unified/{resource}.pressure")))
        .or_else(|_| read(format!("/proc/pressure/{resource}")))
        .ok()?;
    let values: Vec<f64> = numbers(&text).collect();
    Some(Pressure {
        some_10s: *values.first()?,
        some_60s: *values.get(1)?,
        full_10s: values.get(4).copied().unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_zfs_cache_above_its_minimum_is_available_memory() {
        let meminfo = "MemTotal: 16777216 kB\nMemAvailable: 1048576 kB\nSwapCached: 7 kB\nCached: 1024 kB\n";
        let arc = format!("name type data\nc_min 4 {}\nsize 4 {}\n", 1u64 << 30, 8u64 << 30);
        let memory = parse_memory(meminfo, &arc).unwrap();
        assert_eq!((memory.available_bytes, memory.used_percent, memory.cache_bytes), (8 << 30, 50, 1 << 20));
        assert_eq!(parse_memory(meminfo, "").unwrap().used_percent, 94);
        assert_eq!(parse_memory("", ""), None);
    }
}
