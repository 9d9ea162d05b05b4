//! Processes, and their use of memory and CPU by unit and container.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::time::ClockId;

use super::accounts::Accounts;
use super::cgroups::{CpuCounters, Membership};
use super::kernel::{self, value};
use crate::allow::Names;
use crate::facts::{Activity, Cpu, Holder, Owner, Process, Usage, Workload};
use crate::text::percent;

/// /proc counts time in these, on every architecture.
const TICKS_PER_SECOND: u64 = 100;
const PF_KTHREAD: u64 = 0x0020_0000;
const INTERPRETERS: [&str; 10] = ["python", "node", "ruby", "perl", "php", "java", "dotnet", "mono", "bash", "sh"];
const SCRIPTS: [&str; 10] = [".py", ".js", ".mjs", ".rb", ".pl", ".php", ".jar", ".dll", ".exe", ".sh"];

#[derive(Debug, PartialEq)]
struct Stat {
    name: String,
    state: char,
    parent: u32,
    is_kernel: bool,
    ticks: u64,
    threads: u64,
    started_ticks: u64,
}

fn stat(pid: u32) -> Option<Stat> {
    parse_stat(&kernel::read(format!("/proc/{pid}/stat")).ok()?)
}

fn parse_stat(text: &str) -> Option<Stat> {
    // The name may hold spaces and brackets.
    let (name, rest) = text.split_once('(')?.1.rsplit_once(") ")?;
    let fields: Vec<&str> = rest.split(' ').collect();
    let number = |position: usize| fields.get(position - 3)?.parse::<u64>().ok();
    Some(Stat {
        name: name.to_owned(),
        state: rest.chars().next()?,
        parent: number(4)? as u32,
        is_kernel: number(9)? & PF_KTHREAD != 0,
        ticks: number(14)? + number(15)?,
        threads: number(20)?,
        started_ticks: number(22)?,
    })
}

pub fn state(pid: u32) -> Option<char> {
    stat(pid).map(|stat| stat.state)
}

/// The program's name, and for an interpreter the script, if that is its first operand.
fn program(pid: u32, stat: &Stat) -> String {
    let stem = stat.name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    // Reading a command line waits for the process's memory, which one that is stuck in I/O may have locked.
    if !INTERPRETERS.contains(&stem) || stat.state == 'D' {
        return stat.name.clone();
    }
    let line = kernel::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let operand = line.split('\0').skip(1).find(|word| !word.starts_with('-'));
    let is_script =
        |word: &&str| !word.contains([' ', '=', ':']) && SCRIPTS.iter().any(|ending| word.ends_with(ending));
    operand.filter(is_script).map_or_else(|| stat.name.clone(), |script| format!("{} {script}", stat.name))
}

/// Containers are judged by name, which only the containers role knows.
pub fn is_listed(owner: &Owner, services: &Names) -> bool {
    services.has_everything()
        || owner.container.is_some()
        || owner.unit.as_ref().is_some_and(|unit| services.has_unit(unit))
}

pub fn holder(pid: u32, services: &Names) -> Holder {
    match Membership::of(pid).owner {
        owner if is_listed(&owner, services) => {
            Holder { pid: Some(pid), program: stat(pid).map(|stat| program(pid, &stat)), owner }
        }
        _ => Holder { pid: Some(pid), program: None, owner: Owner::unlisted() },
    }
}

struct Group {
    membership: Membership,
    /// Positions in the list of processes.
    members: Vec<usize>,
}

pub fn activity(sample: Duration, services: &Names) -> Result<Activity, String> {
    let accounts = Accounts::read();
    // Not /proc/uptime: in an LXC guest that counts from the guest's start, and a process's start from the host's.
    let now = Duration::from(ClockId::CLOCK_BOOTTIME.now().map_err(|error| error.to_string())?).as_secs();
    let pids = kernel::list("/proc").into_iter().filter_map(|path| kernel::file_name(&path).parse::<u32>().ok());
    let mut processes = Vec::new();
    let mut groups: HashMap<(Owner, String), Group> = HashMap::new();
    for (pid, stat) in pids.filter_map(|pid| Some((pid, stat(pid)?))) {
        let details = |name| if stat.is_kernel { None } else { kernel::read(format!("/proc/{pid}/{name}")).ok() };
        let status = details("status").unwrap_or_default();
        let membership = if stat.is_kernel { Membership::default() } else { Membership::of(pid) };
        let uid = status.lines().find_map(|line| line.strip_prefix("Uid:")?.split_whitespace().next()?.parse().ok());
        let age_seconds = now.saturating_sub(stat.started_ticks / TICKS_PER_SECOND);
        let process = Process {
            pid,
            parent: stat.parent,
            program: if stat.is_kernel { format!("[{}]", stat.name) } else { program(pid, &stat) },
            user: accounts.name(uid.unwrap_or(0)),
            state: stat.state,
            threads: stat.threads,
            memory_bytes: value(&status, "VmRSS").unwrap_or(0) * 1024,
            cpu_percent: None,
            average_cpu_percent: (stat.ticks * 100 / TICKS_PER_SECOND / age_seconds.max(1)).min(100 * stat.threads),
            runnable_percent: (stat.state == 'R')
                .then(|| runnable_percent(&details("schedstat")?, age_seconds))
                .flatten(),
            age_seconds,
            owner: membership.owner.clone(),
        };
        let loose = if process.owner == Owner::default() { process.program.clone() } else { String::new() };
        let group = groups.entry((process.owner.clone(), loose)).or_insert(Group { membership, members: Vec::new() });
        group.members.push(processes.len());
        processes.push(process);
    }
    let groups: Vec<Group> = groups.into_values().collect();
    let mut workloads: Vec<Workload> = groups.iter().map(|group| workload(group, &processes)).collect();
    let mut cpu = Cpu {
        cpus: kernel::cpus(),
        pressure: kernel::pressure("cpu"),
        io_pressure: kernel::pressure("io"),
        ..Cpu::default()
    };
    if !sample.is_zero() {
        add_cpu(sample, &groups, &mut workloads, &mut processes, &mut cpu);
    }
    let partial = !processes.iter().any(|process| process.pid == 1);
    processes.retain(|process| is_listed(&process.owner, services));
    for workload in workloads.iter_mut().filter(|workload| !is_listed(&workload.owner, services)) {
        workload.withhold();
    }
    let enclosure = Membership::root().usage().filter(|usage| usage.memory_limit_bytes.is_some());
    Ok(Activity { processes, workloads, cpu, enclosure, oom_kills_since_boot: kernel::oom_kills(), partial })
}

/// schedstat starts with the nanoseconds spent on a CPU and spent waiting for one.
fn runnable_percent(schedstat: &str, age_seconds: u64) -> Option<u8> {
    let nanoseconds: Option<u64> = schedstat.split(' ').take(2).map(|field| field.parse::<u64>().ok()).sum();
    Some(percent(nanoseconds? / 1_000_000, age_seconds * 1000))
}

fn workload(group: &Group, processes: &[Process]) -> Workload {
    let members = || group.members.iter().map(|position| &processes[*position]);
    let mut by_program: HashMap<&str, u64> = HashMap::new();
    for process in members() {
        *by_program.entry(&process.program).or_default() += process.memory_bytes;
    }
    let resident = || Usage { memory_bytes: by_program.values().sum(), ..Usage::default() };
    Workload {
        owner: group.membership.owner.clone(),
        program: by_program.iter().max_by_key(|(name, size)| (**size, **name)).map_or("", |(name, _)| name).to_owned(),
        processes: group.members.len() as u64,
        usage: group.membership.usage().unwrap_or_else(resident),
    }
}

/// The first line of /proc/stat: user, nice, system, idle, iowait, irq, softirq and steal.
fn host_ticks() -> Vec<u64> {
    let stat = kernel::read("/proc/stat").unwrap_or_default();
    stat.split_ascii_whitespace().skip(1).take(8).filter_map(|ticks| ticks.parse().ok()).collect()
}

/// The roles that are busy with this very diagnosis, and their helpers, are no finding.
fn is_ours(process: &Process) -> bool {
    let is_sibling = process.parent == std::os::unix::process::parent_id() && process.program.starts_with("hearthgate");
    is_sibling || process.parent == std::process::id()
}

fn add_cpu(sample: Duration, groups: &[Group], workloads: &mut [Workload], processes: &mut [Process], cpu: &mut Cpu) {
    let read = || {
        let of_groups: Vec<CpuCounters> = groups.iter().map(|group| group.membership.cpu()).collect();
        let of_processes: Vec<_> = processes.iter().map(|process| stat(process.pid).map(|stat| stat.ticks)).collect();
        (Instant::now(), host_ticks(), of_groups, of_processes)
    };
    let (started, host_before, groups_before, ticks_before) = read();
    std::thread::sleep(sample);
    let (ended, host_after, groups_after, ticks_after) = read();
    let elapsed = (ended - started).as_micros().max(1) as u64;
    let grown = |before: Option<u64>, after: Option<u64>| Some(after?.saturating_sub(before?));

    for (process, (before, after)) in processes.iter_mut().zip(ticks_before.into_iter().zip(ticks_after)) {
        let percent = grown(before, after).map(|ticks| ticks * (100_000_000 / TICKS_PER_SECOND) / elapsed);
        process.cpu_percent = percent.map(|percent| percent.min(100 * process.threads));
    }
    for ((group, workload), (before, after)) in groups.iter().zip(workloads).zip(groups_before.iter().zip(groups_after))
    {
        // The cgroup's own counter includes processes too short-lived to be seen.
        let members = || group.members.iter().map(|position| &processes[*position]);
        let of_others =
            || members().filter(|process| !is_ours(process)).filter_map(|process| process.cpu_percent).sum();
        let whole = grown(before.microseconds, after.microseconds).filter(|_| !members().any(is_ours));
        workload.usage.cpu_percent = Some(whole.map_or_else(of_others, |used| used * 100 / elapsed));
        let throttled = after.throttled_periods.saturating_sub(before.throttled_periods);
        let periods = after.periods.saturating_sub(before.periods);
        workload.usage.throttled_percent = (throttled > 0).then(|| percent(throttled, periods));
    }
    let spent: Vec<u64> =
        host_before.iter().zip(host_after).map(|(before, after)| after.saturating_sub(*before)).collect();
    if let [_, _, _, idle, iowait, _, _, stolen] = spent[..] {
        let total: u64 = spent.iter().sum();
        cpu.busy_percent = Some(percent(total - idle - iowait - stolen, total));
        cpu.iowait_percent = Some(percent(iowait, total));
        cpu.stolen_percent = Some(percent(stolen, total));
    }
}
