//! Memory and CPU, by unit and container.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use futures_util::future::join;

use super::{Depth, Inquiry};
use crate::Sources;
use crate::diagnose::{is_cpu_strained, is_memory_short, is_runaway};
use crate::facts::{CpuEvidence, Filesystem, MemoryEvidence, Process, Usage, Workload};

const SHOWN: usize = 6;
pub const CPU_SAMPLE_MS: u64 = 300;
const GLANCE_SAMPLE_MS: u64 = 50;
const MANY_ZOMBIES: u64 = 10;

impl<S: Sources> Inquiry<'_, S> {
    pub(super) async fn memory(&self) -> Result<MemoryEvidence, String> {
        let sources = self.sources;
        let (memory, activity) = join(ask!(sources.collector, Memory), self.activity(0)).await;
        let mut evidence = MemoryEvidence { memory: memory?, ..MemoryEvidence::default() };
        if let Some(mut activity) = self.optional("processes", activity) {
            let size = |usage: &Usage| usage.memory_bytes + usage.swap_bytes.unwrap_or(0);
            let is_limited = |usage: &Usage| {
                usage.oom_kills.is_some()
                    || usage.exhausted_task_limit.is_some()
                    || usage.memory_limit_bytes.is_some_and(|limit| size(usage) > limit / 4 * 3)
            };
            activity.workloads.sort_by_key(|workload| Reverse(size(&workload.usage)));
            let workloads = activity
                .workloads
                .into_iter()
                .enumerate()
                .filter(|(rank, workload)| *rank < SHOWN || is_limited(&workload.usage));
            evidence.workloads = workloads.map(|(_, workload)| workload).collect();
            evidence.processes = top(activity.processes, |process| process.memory_bytes);
            evidence.enclosure = activity.enclosure;
            evidence.oom_kills_since_boot = activity.oom_kills_since_boot;
        }
        if (self.depth == Depth::Thorough || is_memory_short(&evidence)) && !self.context.config.disks.is_empty() {
            let used = |filesystem: &Filesystem| filesystem.usage.as_ref().map_or(0, |usage| usage.used_bytes);
            let filesystems = ask!(sources.collector, Filesystems { path: None }).await;
            let mut tmpfs = self.optional("tmpfs mounts", filesystems).unwrap_or_default();
            tmpfs.retain(|filesystem| filesystem.fs_type == "tmpfs" && used(filesystem) >= 16 << 20);
            tmpfs.sort_by_key(|filesystem| Reverse(used(filesystem)));
            tmpfs.truncate(3);
            let largest_workload = evidence.workloads.first().map_or(0, |workload| workload.usage.memory_bytes);
            if let Some(fullest) = tmpfs.first().filter(|fullest| used(fullest) > largest_workload / 2) {
                evidence.tmpfs_contents = Some(self.contents(fullest).await);
            }
            evidence.tmpfs =
                tmpfs.into_iter().map(|filesystem| Filesystem { submounts: Vec::new(), ..filesystem }).collect();
        }
        Ok(evidence)
    }

    pub(super) async fn cpu(&self) -> Result<CpuEvidence, String> {
        let sources = self.sources;
        let host = ask!(sources.collector, Uptime).await?;
        let mut evidence = CpuEvidence { load_1m: host.load_1m, ..CpuEvidence::default() };
        let mut activity = self.activity(if self.depth == Depth::Glance { 0 } else { CPU_SAMPLE_MS }).await?;
        // Measuring takes time, which an overview spends only on a sign of trouble.
        let is_strained = is_cpu_strained(activity.cpu.pressure.as_ref(), host.load_1m, host.cpus);
        if self.depth == Depth::Glance && (is_strained || activity.processes.iter().any(is_runaway)) {
            activity = self.activity(GLANCE_SAMPLE_MS).await?;
        }
        let mut zombies: BTreeMap<u32, u64> = BTreeMap::new();
        for zombie in activity.processes.iter().filter(|process| process.state == 'Z') {
            *zombies.entry(zombie.parent).or_default() += 1;
        }
        let neglectful = activity.processes.iter().filter_map(|process| {
            zombies
                .get(&process.pid)
                .filter(|zombies| **zombies >= MANY_ZOMBIES)
                .map(|zombies| (process.clone(), *zombies))
        });
        evidence.zombie_parents = neglectful.take(SHOWN).collect();
        evidence.blocked =
            activity.processes.iter().filter(|process| process.state == 'D').take(4 * SHOWN).cloned().collect();
        evidence.processes = top(activity.processes, |process| process.cpu_percent.unwrap_or(0));
        Ok(CpuEvidence { cpu: activity.cpu, workloads: busy_or_throttled(activity.workloads), ..evidence })
    }
}

/// Busiest first. A tight quota makes a workload look idle, so throttled ones have places of their own.
fn busy_or_throttled(mut workloads: Vec<Workload>) -> Vec<Workload> {
    workloads.sort_by_key(|workload| Reverse(workload.usage.cpu_percent));
    let busy = workloads.iter().take(SHOWN).take_while(|workload| workload.usage.cpu_percent > Some(0)).count();
    let rest = workloads.split_off(busy);
    workloads.extend(rest.into_iter().filter(|workload| workload.usage.throttled_percent.is_some()).take(SHOWN));
    workloads
}

fn top(mut processes: Vec<Process>, measure: impl Fn(&Process) -> u64) -> Vec<Process> {
    processes.sort_by_key(|process| Reverse(measure(process)));
    processes.into_iter().take_while(|process| measure(process) > 0).take(SHOWN).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_throttled_workload_is_kept_however_little_it_ran() {
        let workload = |cpu, throttled| {
            let mut workload = Workload::default();
            (workload.usage.cpu_percent, workload.usage.throttled_percent) = (Some(cpu), throttled);
            workload
        };
        let mut all = vec![workload(0, None), workload(0, Some(100))];
        all.extend((0..=SHOWN).map(|_| workload(5, None)));
        let kept: Vec<_> = busy_or_throttled(all).iter().map(|workload| workload.usage.throttled_percent).collect();
        assert_eq!(kept, [vec![None; SHOWN], vec![Some(100)]].concat());
    }
}
