//! Chooses the units that a question is about, and gathers what explains their state.

use std::collections::BTreeSet;

use futures_util::future::{join, join_all};
use jiff::{SignedDuration, Timestamp};

use super::accounts::Accounts;
use super::bus::{Listed, Properties};
use super::journal::{self, Entry};
use super::mount_table::MountTable;
use super::obstacles::Suspects;
use super::{Collector, Opener, cgroups, history, kernel, processes};
use crate::allow::{Names, is_unit_name};
use crate::facts::{Oom, Run, Unit, Units, Which, is_backup_name};
use crate::text::{count, seconds_between};

const MOST_UNITS: usize = 60;
const HISTORY_LINES: usize = 60;
const DEEPEST_DEPENDENCY: usize = 6;

struct Examined {
    properties: Properties,
    unit: Unit,
}

impl<O: Opener> Collector<O> {
    pub(super) async fn units(&self, which: Which) -> Result<Units, String> {
        let allowed = Names::new(&self.config.services);
        let mut report = Units::default();
        let (mut names, healthy_lines) = match &which {
            Which::Named { name, .. } if !is_unit_name(name) || !allowed.has_unit(name) => {
                return Err("not in host.services".into());
            }
            Which::Named { name, log_lines } => {
                let searchable = Names::new(&self.config.journals).has_unit(name);
                let most = if searchable { self.config.max_log_lines } else { self.config.healthy_log_lines };
                (vec![name.clone()], most.min(*log_lines))
            }
            Which::Troubled => (self.troubled(&allowed, &mut report).await?, 0),
            Which::Sockets => {
                let listed = self.listed(&allowed).await?.into_iter().filter(|unit| unit.active_state == "active");
                (listed.map(|unit| unit.name).filter(|name| name.ends_with(".socket")).collect(), 0)
            }
            Which::Jobs { disabled } => (self.jobs(&allowed, *disabled).await?, 0),
        };
        if names.len() > MOST_UNITS {
            let rest = names.split_off(MOST_UNITS);
            report.gaps.push(format!("{} not examined", count(rest.len() as u64, "more suspect unit")));
        }
        let mut examined = self.with_relatives(names, &allowed, !matches!(which, Which::Troubled)).await?;
        // Only its history tells whether a unit that was restarted had been killed, and the two logs are read together.
        let may_be_killed = |unit: &Unit| {
            unit.restarts.is_some()
                || unit.last_run.as_ref().is_some_and(|run| run.signal == Some(9) || run.was_killed())
        };
        let may_be_oom = examined.iter().any(|examined| may_be_killed(&examined.unit)) && kernel::oom_kills() > 0;
        let kernel_log = async { if may_be_oom { journal::kernel(6, self.config.timeout()).await.ok() } else { None } };
        let histories = self.add_histories(&mut examined, healthy_lines, matches!(which, Which::Jobs { .. }));
        let (histories, kernel_log) = join(histories, kernel_log).await;
        report.gaps.extend(histories.err().map(|gap| format!("the units' logs could not be read: {gap}")));
        self.add_circumstances(&mut examined, &kernel_log.unwrap_or_default()).await;
        report.gaps.dedup_by(|later, earlier| later.rsplit(": ").next() == earlier.rsplit(": ").next());
        report.units = examined.into_iter().map(|examined| examined.unit).collect();
        Ok(report)
    }

    async fn listed(&self, allowed: &Names) -> Result<Vec<Listed>, String> {
        let mut listed = self.bus.list_units().await?;
        listed.retain(|unit| allowed.has_unit(&unit.name));
        Ok(listed)
    }

    async fn troubled(&self, allowed: &Names, report: &mut Units) -> Result<Vec<String>, String> {
        let by_state = async {
            let listed = self.listed(allowed).await?;
            let suspect = join_all(listed.iter().map(|unit| self.is_suspect(unit))).await;
            let checked = listed.len();
            let suspects = listed.into_iter().zip(suspect).filter(|(_, suspect)| *suspect);
            Ok::<_, String>((suspects.map(|(unit, _)| unit).collect::<Vec<_>>(), checked))
        };
        let (by_state, abandoned) = join(by_state, journal::abandoned_starts(self.config.timeout())).await;
        let (suspects, checked) = by_state?;
        let mut names: BTreeSet<String> = suspects.iter().map(|unit| unit.name.clone()).collect();
        report.checked = checked as u64;
        match abandoned {
            Ok(units) => names.extend(units.into_iter().filter(|unit| is_unit_name(unit) && allowed.has_unit(unit))),
            Err(gap) => {
                report.gaps.push(format!("units' logs, and starts that a dependency stopped, are unknown: {gap}"))
            }
        }
        let mut names: Vec<String> = names.into_iter().collect();
        if names.len() > MOST_UNITS {
            // Not all can be examined, and one that restarted long ago must not take the place of one that is down.
            names.sort_by_cached_key(|name| {
                !suspects.iter().any(|unit| unit.name == *name && unit.active_state != "active")
            });
        }
        Ok(names)
    }

    async fn is_suspect(&self, unit: &Listed) -> bool {
        match (unit.active_state.as_str(), unit.load_state.as_str()) {
            ("failed" | "activating" | "deactivating", _) | (_, "bad-setting" | "error") => true,
            ("active", _) if unit.sub_state == "elapsed" => true,
            ("active", _) if unit.name.ends_with(".service") && unit.sub_state == "running" => {
                let number =
                    async |key| Ok::<_, String>(self.bus.unit_property(&unit.name, "Service", key).await?.number(key));
                match join(number("NRestarts"), number("MainPID")).await {
                    (Ok(None), Ok(pid)) => pid.is_some_and(|pid| processes::state(pid as u32) == Some('T')),
                    _ => true,
                }
            }
            _ => false,
        }
    }

    async fn jobs(&self, allowed: &Names, disabled: bool) -> Result<Vec<String>, String> {
        let is_job = |unit: &Listed| {
            let is_service = unit.name.ends_with(".service") && unit.load_state == "loaded";
            unit.name.ends_with(".timer")
                || (is_service && (unit.active_state == "failed" || is_backup_name(&unit.name)))
        };
        let mut names: Vec<_> = self.listed(allowed).await?.into_iter().filter(is_job).map(|unit| unit.name).collect();
        // systemd unloads a timer that is stopped and disabled.
        let files = if disabled { self.bus.timer_files().await? } else { Vec::new() };
        names.extend(files.into_iter().filter(|timer| is_backup_name(timer) && allowed.has_unit(timer)));
        names.sort_by_key(|name| (!is_backup_name(name), name.clone()));
        names.dedup();
        Ok(names)
    }

    /// The named units, then the inactive units they require and, if asked, the units that their timers start.
    async fn with_relatives(
        &self,
        mut names: Vec<String>,
        allowed: &Names,
        triggered: bool,
    ) -> Result<Vec<Examined>, String> {
        let mut seen: BTreeSet<String> = names.iter().cloned().collect();
        let mut all = Vec::new();
        for _ in 0..DEEPEST_DEPENDENCY {
            let round = join_all(names.iter().map(|name| self.examine(name))).await;
            names.clear();
            for examined in round {
                let examined = examined?;
                let unit = &examined.unit;
                let triggers = unit.triggers.iter().filter(|_| triggered && unit.name.ends_with(".timer"));
                let relatives = unit.inactive_requirements.iter().chain(triggers);
                names.extend(relatives.filter(|name| allowed.has_unit(name) && seen.insert((*name).clone())).cloned());
                all.push(examined);
            }
            names.truncate((2 * MOST_UNITS).saturating_sub(all.len()));
        }
        Ok(all)
    }

    async fn examine(&self, name: &str) -> Result<Examined, String> {
        let properties = self.bus.unit(name).await?;
        let mut unit = properties.facts();
        if !unit.is_active() {
            for required in properties.requirements().take(32) {
                let state = self.bus.unit_property(required, "Unit", "ActiveState").await?;
                if state.text("ActiveState").as_deref() != Some("active") {
                    unit.inactive_requirements.push(required.to_owned());
                }
            }
            unit.last_run = properties.last_run();
        }
        Ok(Examined { properties, unit })
    }

    async fn add_histories(
        &self,
        examined: &mut [Examined],
        healthy_lines: usize,
        of_jobs: bool,
    ) -> Result<(), String> {
        let is_about_backups =
            |path: &String| is_backup_name(path) || self.config.backup_markers.contains(&path.into());
        let has_history = |unit: &Unit| match of_jobs {
            true => unit.is_failed() || is_backup_name(&unit.name) || unit.mentioned_paths.iter().any(is_about_backups),
            false => !unit.is_active() || unit.restarts.is_some() || unit.reload_failed || healthy_lines > 0,
        };
        // What a restarted unit has written since says nothing of why it ended.
        let until = |unit: &Unit| {
            let since = unit.since.filter(|_| unit.is_active() && unit.restarts.is_some())?;
            since.checked_add(SignedDuration::from_millis(5)).ok()
        };
        let wanted = examined.iter().map(|examined| &examined.unit).filter(|unit| has_history(unit));
        let wanted: Vec<_> = wanted.map(|unit| (unit.name.as_str(), until(unit))).collect();
        let lines = if of_jobs { 4 * HISTORY_LINES } else { HISTORY_LINES.max(healthy_lines) };
        let logs = journal::recent(&wanted, lines, self.config.timeout()).await?;
        for (position, Examined { properties, unit }) in examined.iter_mut().enumerate() {
            if let Some(log) = logs.get(&unit.name) {
                history::add_to(unit, properties, log, if position == 0 { healthy_lines } else { 0 }, of_jobs);
                if of_jobs {
                    unit.failed_runs = history::failed_runs(log);
                }
            }
        }
        Ok(())
    }

    async fn add_circumstances(&self, examined: &mut [Examined], kernel_log: &[Entry]) {
        let mut suspects = Vec::new();
        for (position, Examined { properties, unit }) in examined.iter_mut().enumerate() {
            if let Some(pid) = unit.main_pid {
                unit.main_process_state = processes::state(pid).filter(|state| matches!(state, 'T' | 'D'));
                unit.usage = cgroups::Membership::of(pid).usage();
            }
            let Some(mut run) = unit.last_run.take() else { continue };
            run.limit = properties.limit_behind(&run);
            run.oom = run.was_killed().then(|| oom(unit, properties, &run, kernel_log));
            suspects.push((position, Suspects::of(properties, &run)));
            unit.last_run = Some(run);
        }
        suspects.retain(|(_, suspects)| !suspects.is_empty());
        if suspects.is_empty() {
            return;
        }
        let check = move || {
            let (mounts, accounts) = (MountTable::read().ok()?, Accounts::read());
            Some(suspects.iter().map(|(position, of)| (*position, of.check(&mounts, &accounts))).collect::<Vec<_>>())
        };
        let found = self.lanes.run("unit paths", self.config.timeout(), check).await;
        for (position, obstacles) in found.ok().flatten().unwrap_or_default() {
            examined[position].unit.obstacles = obstacles;
        }
    }
}

/// On cgroup v1 systemd cannot tell the OOM killer's SIGKILL from another.
fn oom(unit: &Unit, properties: &Properties, run: &Run, kernel_log: &[Entry]) -> Oom {
    let near = |time: Timestamp| run.ended.is_some_and(|ended| seconds_between(time, ended).abs() < 30);
    let names_unit = |entry: &&Entry| {
        let victim = entry.message.split_once("task_memcg=").and_then(|(_, rest)| rest.split(',').next());
        near(entry.time) && victim.is_some_and(|cgroup| cgroup.split('/').any(|part| part == unit.name))
    };
    let peak = properties.number("MemoryPeak").or_else(|| cgroups::slice_peak(&properties.text("Slice")?));
    let never_near_limit = peak.zip(unit.memory_limit_bytes).is_some_and(|(peak, limit)| peak < limit / 10 * 9);
    // A chatty firewall soon pushes the kill out of the entries that were read.
    let log_reaches_back = kernel_log.last().zip(run.ended).is_some_and(|(oldest, ended)| oldest.time < ended);
    match kernel_log.iter().find(names_unit) {
        Some(entry) if entry.message.contains("CONSTRAINT_MEMCG") => Oom::AtOwnLimit,
        Some(_) => Oom::HostWide,
        None if run.result == "oom-kill" => Oom::Possible,
        None if kernel::oom_kills() == 0 || log_reaches_back || never_near_limit => Oom::RuledOut,
        None => Oom::Possible,
    }
}
