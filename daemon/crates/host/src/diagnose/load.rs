//! What takes the memory and the CPU, by unit and container.

use super::{Confidence, Diagnosis, Finding, Severity, control};
use crate::facts::{CpuEvidence, MemoryEvidence, Owner, Pressure, Process, Usage, Workload};
use crate::text::{bytes, count, percent, some_of, span};

/// Less than this is not worth naming on a host with memory to spare.
const NOTABLE_BYTES: u64 = 64 << 20;
/// Of one CPU.
const NOTABLE_CPU_PERCENT: u64 = 15;

/// How much memory is used and how much there is, by the tighter of the machine and the container that we are in.
fn memory_room(evidence: &MemoryEvidence) -> (u64, u64) {
    let machine = (evidence.memory.used_bytes, evidence.memory.total_bytes);
    let enclosure = evidence.enclosure.as_ref().and_then(|usage| Some((usage.memory_bytes, usage.memory_limit_bytes?)));
    enclosure.filter(|(used, limit)| percent(*used, *limit) > evidence.memory.used_percent.max(50)).unwrap_or(machine)
}

pub fn is_memory_short(evidence: &MemoryEvidence) -> bool {
    let (used, total) = memory_room(evidence);
    // Pressure alone proves nothing about the host: one unit at its own limit raises it too.
    let is_stalling = evidence.memory.pressure.as_ref().is_some_and(|pressure| pressure.full_10s >= 10.0);
    percent(used, total) >= if is_stalling { 70 } else { 90 }
}

/// Whether tasks have been kept waiting for a CPU for a while, and not just in a burst.
pub fn is_cpu_strained(pressure: Option<&Pressure>, load: f64, cpus: u32) -> bool {
    pressure.map_or(load > 1.5 * f64::from(cpus), |pressure| pressure.some_10s >= 50.0)
}

/// Whether a service or container has kept a CPU busy for all its life. A person's own session may do as it likes.
pub fn is_runaway(process: &Process) -> bool {
    let Owner { unit, user_unit, container, .. } = &process.owner;
    let is_service = user_unit.as_ref().or(unit.as_ref()).is_some_and(|unit| unit.ends_with(".service"));
    // On a crowded host it gets less than it asks for.
    let is_busy = process.average_cpu_percent >= 60 || process.runnable_percent >= Some(80);
    (is_service || container.is_some()) && process.age_seconds >= 5 && is_busy
}

/// A unit or container that is up against a limit of its own.
pub fn at_limit(owner: &Owner, usage: &Usage) -> Option<Finding> {
    let name = owner.name()?;
    let subject = owner.container.as_ref().or(owner.unit.as_ref())?;
    let say = |text: String| Finding::new(Severity::Warning, subject, format!("{name} {text}"));
    let limit = usage.memory_limit_bytes;
    if let Some(tasks) = usage.exhausted_task_limit {
        let finding =
            say(format!("has hit its limit of {tasks} tasks (TasksMax), so it cannot start processes or threads"));
        return Some(finding.step("Raise its task limit, or find why it starts so many."));
    }
    let finding = match usage.oom_kills {
        Some(kills) => {
            let place = limit.map_or("as the host ran out of memory".into(), |limit| {
                format!("at its memory limit of {}", bytes(limit))
            });
            say(format!("is running, but the OOM killer has ended {} in it {place}", count(kills, "process")))
        }
        None => {
            let limit = limit.filter(|limit| percent(usage.memory_bytes, *limit) >= 90)?;
            say(format!(
                "uses {} of its memory limit of {}, and will be killed if it grows",
                bytes(usage.memory_bytes),
                bytes(limit)
            ))
        }
    };
    Some(finding.step(format!("Raise the memory limit of {name}, or find why it needs so much.")))
}

fn members(workload: &Workload) -> String {
    let is_named = workload.program.is_empty() || workload.owner.name().is_none();
    let program = if is_named { String::new() } else { format!(" ({})", workload.program) };
    format!("{}{program}", count(workload.processes, "process"))
}

fn footprint(workload: &Workload) -> u64 {
    workload.usage.memory_bytes.saturating_add(workload.usage.swap_bytes.unwrap_or(0))
}

pub fn memory(evidence: &MemoryEvidence) -> Diagnosis {
    let memory = &evidence.memory;
    let (used, total) = memory_room(evidence);
    let severity = match percent(used, total) {
        97.. => Severity::Critical,
        _ if is_memory_short(evidence) => Severity::Warning,
        _ => Severity::Notice,
    };
    let state = format!(
        "Memory is {}short ({} of {} available)",
        if severity == Severity::Notice { "not " } else { "" },
        bytes(total.saturating_sub(used)),
        bytes(total)
    );
    let mut users: Vec<(u64, Finding)> = Vec::new();
    if let Some(workload) = evidence.workloads.iter().max_by_key(|workload| footprint(workload)) {
        let swap = workload.usage.swap_bytes.map(|swap| format!(" and {} of swap", bytes(swap))).unwrap_or_default();
        let shared = workload
            .usage
            .shared_bytes
            .map(|shared| format!(", {} of it in tmpfs files or shared memory", bytes(shared)))
            .unwrap_or_default();
        let text = format!(
            "{}, with {}{swap} in {}{shared}",
            workload.name(),
            bytes(workload.usage.memory_bytes),
            members(workload)
        );
        let finding = Finding::new(severity, &workload.name(), text)
            .step(format!("If {} should not need that much, restart it and give it a memory limit.", workload.name()));
        users.push((footprint(workload), finding.propose(control("restart", &workload.owner))));
    }
    if let Some((tmpfs, usage)) = evidence.tmpfs.first().and_then(|tmpfs| Some((tmpfs, tmpfs.usage.as_ref()?))) {
        let contents = evidence.tmpfs_contents.as_ref();
        let on_disk =
            contents.and_then(|contents| contents.walk.as_ref()?.files.first()).map(|file| (file.bytes, &file.path));
        let open = contents.and_then(|contents| contents.open_files.first()).map(|file| (file.bytes, &file.path));
        let largest = on_disk
            .max(open)
            .map(|(size, path)| format!(", the largest being {path} ({})", bytes(size)))
            .unwrap_or_default();
        let text = format!("the tmpfs {}, whose files take {} of RAM{largest}", tmpfs.mount, bytes(usage.used_bytes));
        let finding = Finding::new(severity, &tmpfs.mount, text)
            .step(format!("Delete the files in {}, or move them to a disk.", tmpfs.mount));
        // Whoever wrote the files is charged for them too, and restarting it would free nothing.
        users.push((usage.used_bytes.saturating_add(usage.used_bytes / 8), finding));
    }
    if memory.kernel_bytes > memory.total_bytes / 4 {
        let text = format!("the kernel, with {} in slabs, page tables and huge pages", bytes(memory.kernel_bytes));
        users.push((memory.kernel_bytes, Finding::new(severity, "kernel", text).run("slabtop --once --sort=c", &[])));
    }
    let largest = users.into_iter().max_by_key(|(size, _)| *size);
    let summary = largest
        .as_ref()
        .map_or_else(|| state.clone(), |(_, finding)| format!("{state}; the largest user is {}", finding.hypothesis));
    let mut findings: Vec<Finding> =
        evidence.workloads.iter().filter_map(|workload| at_limit(&workload.owner, &workload.usage)).collect();
    match largest {
        Some((size, finding)) if severity != Severity::Notice || size >= NOTABLE_BYTES => {
            let explains = severity == Severity::Notice || size > used / 5;
            findings.push(Finding { hypothesis: summary.clone(), ..finding }.sure(if explains {
                Confidence::High
            } else {
                Confidence::Medium
            }));
        }
        None if severity != Severity::Notice => {
            findings.push(Finding::new(severity, "memory", state).sure(Confidence::Low))
        }
        _ => {}
    }
    Diagnosis { findings, summary }
}

pub fn cpu(evidence: &CpuEvidence) -> Diagnosis {
    let cpu = &evidence.cpu;
    let used = |workload: &Workload| workload.usage.cpu_percent.unwrap_or(0);
    let busy = cpu.busy_percent.map(|busy| format!("{busy}% busy, ")).unwrap_or_default();
    let summary = format!("{} {busy}load {:.2}", count(cpu.cpus.into(), "CPU") + ":", evidence.load_1m);
    let strained = is_cpu_strained(cpu.pressure.as_ref(), evidence.load_1m, cpu.cpus);
    let most = evidence.workloads.iter().map(used).max().unwrap_or(0);
    let mut findings = Vec::new();
    for workload in &evidence.workloads {
        let name = workload.name();
        let runaway = evidence.processes.iter().find(|process| process.owner == workload.owner && is_runaway(process));
        if let Some(throttled) = workload.usage.throttled_percent.filter(|throttled| *throttled >= 50) {
            let text = format!(
                "{name} is throttled: its CPU quota ran out in {throttled}% of periods, holding it to {}% of one CPU",
                used(workload)
            );
            findings.push(
                Finding::new(Severity::Warning, &name, text)
                    .step(format!("Raise the CPU quota of {name}, or find why it needs so much.")),
            );
        } else if (runaway.is_some() || used(workload) >= NOTABLE_CPU_PERCENT) && used(workload) > most / 3 * 2 {
            let waits = if strained { "; tasks are waiting for a CPU" } else { "" };
            let since = runaway
                .map(|process| {
                    format!("; pid {} has been busy for all its {}", process.pid, span(process.age_seconds as i64))
                })
                .unwrap_or_default();
            let text = format!("{name} uses {}% of one CPU in {}{since}{waits}", used(workload), members(workload));
            let finding = Finding::new(
                if (strained && used(workload) >= 50) || runaway.is_some() {
                    Severity::Warning
                } else {
                    Severity::Notice
                },
                &name,
                text,
            );
            findings.push(
                finding
                    .step(format!("If {name} should be idle, restart it; otherwise give it a CPU quota."))
                    .propose(control("restart", &workload.owner)),
            );
        }
    }
    findings.sort_by_key(|finding| evidence.workloads.iter().position(|workload| workload.name() == finding.subject));
    let named = |process: &Process| {
        let owner = process.owner.name().map(|owner| format!(" of {owner}")).unwrap_or_default();
        format!("{} (pid {}){owner}", process.program, process.pid)
    };
    let waits_on_io = cpu.io_pressure.as_ref().is_some_and(|pressure| pressure.some_10s >= 30.0);
    if !evidence.blocked.is_empty() && (waits_on_io || evidence.blocked.len() > cpu.cpus as usize) {
        let text = format!(
            "The load comes from waiting on a disk or a mount, in {}",
            some_of(evidence.blocked.iter().map(named), 3)
        );
        findings.push(
            Finding::new(Severity::Warning, "io", text)
                .sure(Confidence::Medium)
                .step("Look for a hung mount or a failing disk: incident_report with kind disk, then storage."),
        );
    }
    if let Some(stolen) = cpu.stolen_percent.filter(|stolen| *stolen >= 25 && strained) {
        findings.push(Finding::new(
            Severity::Warning,
            "hypervisor",
            format!("The hypervisor takes {stolen}% of this machine's CPU time"),
        ));
    }
    for (parent, zombies) in &evidence.zombie_parents {
        let text = format!("{} has {} that it does not reap", named(parent), count(*zombies, "zombie process"));
        findings
            .push(Finding::new(Severity::Warning, &parent.program, text).propose(control("restart", &parent.owner)));
    }
    Diagnosis { findings, summary }
}
