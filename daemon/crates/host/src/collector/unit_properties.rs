//! From systemd's properties to the facts about a unit. Arguments and the environment stay behind.

use zbus::Variant;

use super::bus::{self, Properties};
use crate::clues::{self, Clue};
use crate::facts::{Run, Unit};
use crate::scrub::KnownSecrets;
use crate::text::seconds_between;

const STEPS: [&str; 7] =
    ["ExecCondition", "ExecStartPre", "ExecStart", "ExecStartPost", "ExecStop", "ExecMount", "ExecActivate"];
/// `si_code` of a child that exited, and was not killed.
const CLD_EXITED: u64 = 1;

/// One of a unit's `Exec…=` lines, and how it last ended.
pub struct Command<'a> {
    pub step: &'static str,
    pub program: &'a str,
    arguments: &'a [Variant<'static>],
    may_fail: bool,
    code: Option<u64>,
    status: Option<u64>,
}

impl Properties {
    pub fn commands(&self) -> impl Iterator<Item = Command<'_>> {
        let rows = STEPS.into_iter().flat_map(|step| self.rows(step).map(move |row| (step, row)));
        rows.filter_map(|(step, row)| {
            let [program, arguments, may_fail, .., code, status] = row else { return None };
            Some(Command {
                step,
                program: bus::text(program)?,
                arguments: bus::parts(arguments),
                may_fail: *may_fail == Variant::Bool(true),
                code: bus::number(code),
                status: bus::number(status),
            })
        })
    }

    fn arguments(&self) -> impl Iterator<Item = &str> {
        self.commands().flat_map(|command| command.arguments).filter_map(bus::text)
    }

    pub fn secrets(&self) -> KnownSecrets {
        KnownSecrets::of(self.texts("Environment"), self.arguments())
    }

    pub fn requirements(&self) -> impl Iterator<Item = &str> {
        let all = ["Requires", "Requisite", "BindsTo"].into_iter().flat_map(|key| self.texts(key));
        all.filter(|name| !name.ends_with(".slice") && *name != "sysinit.target" && *name != "-.mount")
    }

    pub fn facts(&self) -> Unit {
        let owned = |key| self.texts(key).map(str::to_owned).collect();
        let is_active = self.text("ActiveState").as_deref() == Some("active");
        let main = self.commands().find(|command| command.step == "ExecStart");
        Unit {
            name: self.text("Id").unwrap_or_default(),
            load_state: self.text("LoadState").unwrap_or_default(),
            active_state: self.text("ActiveState").unwrap_or_default(),
            sub_state: self.text("SubState").unwrap_or_default(),
            unit_file_state: self.text("UnitFileState"),
            file: self.text("SourcePath").or_else(|| self.text("FragmentPath")),
            load_error: self.texts("LoadError").last().map(str::to_owned),
            result: self.text("Result"),
            // A reload is a change of state too, and must not pass for a restart.
            since: self.time(if is_active { "ActiveEnterTimestamp" } else { "StateChangeTimestamp" }),
            service_type: main.as_ref().and_then(|_| self.text("Type")),
            program: main.map(|command| command.program.to_owned()),
            user: self.text("User"),
            main_pid: self.number("MainPID").map(|pid| pid as u32),
            restarts: self.number("NRestarts").map(|restarts| restarts as u32),
            memory_limit_bytes: self.number("MemoryMax").or_else(|| self.number("MemoryLimit")),
            needs_reload: self.flag("NeedDaemonReload"),
            reload_failed: self.text("ReloadResult").is_some_and(|result| result != "success"),
            waiting: self.parts("Job").first().and_then(bus::number).is_some(),
            failed_condition: self.failed_condition(),
            triggers: owned("Triggers"),
            triggered_by: owned("TriggeredBy"),
            last_fired: self.time("LastTriggerUSec"),
            possible_ports: self.possible_ports(),
            mentioned_paths: self.arguments().flat_map(clues::paths).map(str::to_owned).take(32).collect(),
            ..Unit::default()
        }
    }

    fn failed_condition(&self) -> Option<String> {
        self.rows("Asserts").chain(self.rows("Conditions")).find_map(|row| {
            let [kind, _, negated, parameter, Variant::I32(..0)] = row else { return None };
            let not = if *negated == Variant::Bool(true) { "!" } else { "" };
            Some(format!("{}={not}{}", bus::text(kind)?, bus::text(parameter)?))
        })
    }

    fn possible_ports(&self) -> Vec<u16> {
        let listens = self.rows("Listen").filter_map(|row| bus::text(row.get(1)?));
        clues::possible_ports(listens.chain(self.arguments()).chain(self.texts("Environment")))
    }

    /// The last run as far as systemd remembers it, which is all there is without the journal.
    pub fn last_run(&self) -> Option<Run> {
        let (started, exited) = (self.time("ExecMainStartTimestamp"), self.time("ExecMainExitTimestamp"));
        let result = self.text("Result").filter(|result| result != "success" || exited.is_some())?;
        // A failed ExecStart of a forking service, and every other step, leave ExecMainStatus at zero.
        let failed = self.commands().find(|command| command.status.is_some() && !command.may_fail);
        let (code, number) = match &failed {
            Some(command) => (command.code, command.status),
            None => (self.number("ExecMainCode"), self.number("ExecMainStatus")),
        };
        let number = code.map(|_| number.unwrap_or(0) as i32);
        Some(Run {
            ended: exited.or_else(|| self.time("StateChangeTimestamp")),
            ran_seconds: started.zip(exited).map(|(started, exited)| seconds_between(started, exited).max(0) as u64),
            start_limit_hit: result == "start-limit-hit",
            result,
            step: failed.map(|command| command.step.to_owned()).filter(|step| step != "ExecStart"),
            status: number.filter(|_| code == Some(CLD_EXITED)),
            signal: number.filter(|_| code != Some(CLD_EXITED)),
            ..Run::default()
        })
    }

    /// The setting that bears on how `run` ended.
    pub fn limit_behind(&self, run: &Run) -> Option<String> {
        let seconds = |setting, key| Some(format!("{setting}={}", self.number(key)? as f64 / 1e6));
        let number = |setting, key| Some(format!("{setting}={}", self.number(key)?));
        let remarked = |phrase| run.remarks.iter().any(|remark| remark.contains(phrase));
        let was_running = self.time("ActiveEnterTimestamp") >= self.time("InactiveExitTimestamp");
        let cause = run.last_words.as_ref().map_or("", |words| &words.cause);
        match (run.result.as_str(), Clue::of(cause)) {
            ("watchdog", _) => seconds("WatchdogSec", "WatchdogUSec"),
            ("timeout", _) if self.0.contains_key("TimeoutUSec") => seconds("TimeoutSec", "TimeoutUSec"),
            ("timeout", _) if remarked("runtime time limit") => seconds("RuntimeMaxSec", "RuntimeMaxUSec"),
            ("timeout", _) if remarked("start") || !was_running => seconds("TimeoutStartSec", "TimeoutStartUSec"),
            ("timeout", _) if remarked("stop") => seconds("TimeoutStopSec", "TimeoutStopUSec"),
            ("timeout", _) => {
                seconds("RuntimeMaxSec", "RuntimeMaxUSec").or_else(|| seconds("TimeoutStopSec", "TimeoutStopUSec"))
            }
            ("protocol", _) => Some(format!("PIDFile={}", self.text("PIDFile")?)),
            _ if run.signal == Some(24) => number("LimitCPU", "LimitCPUSoft"),
            _ if run.signal == Some(25) || cause.contains("File too large") => number("LimitFSIZE", "LimitFSIZESoft"),
            (_, Some(Clue::TooManyFiles)) => number("LimitNOFILE", "LimitNOFILESoft"),
            (_, Some(Clue::TooManyTasks)) => number("TasksMax", "TasksMax"),
            (_, Some(Clue::NoMemory)) => number("LimitAS", "LimitASSoft"),
            (_, Some(Clue::ReadOnly)) => {
                let sandbox = ["ProtectSystem", "ProtectHome"].into_iter();
                let mut sandbox = sandbox.filter_map(|key| Some((key, self.text(key).filter(|value| value != "no")?)));
                let listed = self.texts("ReadOnlyPaths").next().map(|path| ("ReadOnlyPaths", path.to_owned()));
                listed.or_else(|| sandbox.next()).map(|(key, value)| format!("{key}={value}"))
            }
            _ => None,
        }
    }
}
