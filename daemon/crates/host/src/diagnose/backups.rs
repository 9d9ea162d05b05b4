//! Whether there is a recent backup that worked. A fresh marker alone does not show that.

use jiff::Timestamp;

use super::run::{explain, said};
use super::{Confidence, Context, Diagnosis, Finding, Severity};
use crate::facts::{BackupsEvidence, Entry, Marker, Unit};
use crate::text::{ago, bytes, count, seconds_between, span};

const ARCHIVES: [&str; 17] = [
    "tar", "tgz", "gz", "xz", "zst", "bz2", "lz4", "zip", "7z", "sql", "dump", "bak", "img", "vma", "gpg", "age", "db",
];

/// Whether an entry beside a marker could be a backup.
pub fn is_backup_file(entry: &Entry) -> bool {
    let name = entry.path.rsplit('/').next().unwrap_or_default();
    let is_dated =
        name.split(|c: char| !c.is_ascii_digit() && c != '-').any(|run| run.len() >= 8 && run.starts_with("20"));
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    // Debian rotates these into /var/backups, whatever the owner's own backup does.
    let is_debians = ["dpkg.", "apt.extended_states", "alternatives.tar"].iter().any(|own| name.starts_with(own));
    !is_debians && (ARCHIVES.contains(&extension) || (is_dated && extension != "log"))
}

impl Unit {
    /// Whether `time` falls in a run of this unit that failed. A file's clock may lag by a tick.
    pub(crate) fn was_failing_at(&self, time: Timestamp) -> bool {
        let last = self
            .last_run
            .as_ref()
            .filter(|run| self.is_failing_job() && (run.result == "success" || self.failed_runs.is_empty()));
        let lead = |run: &crate::facts::Run| 1000 * (run.ran_seconds.unwrap_or(0).min(1 << 32) as i64 + 1);
        let last = last.and_then(|run| Some((run.ended?.as_millisecond() - lead(run), run.ended?.as_millisecond())));
        let runs = self.failed_runs.iter().map(|(start, end)| (start.as_millisecond(), end.as_millisecond()));
        runs.chain(last).any(|(start, end)| (start - 20..=end).contains(&time.as_millisecond()))
    }

    /// Whether its last run failed, never began, or wrote an error and exited 0 all the same.
    pub(crate) fn is_failing_job(&self) -> bool {
        let last_failed = self.last_run.as_ref().is_some_and(|run| {
            !matches!(&*run.result, "success" | "exec-condition")
                || run.last_words.as_ref().is_some_and(|words| words.is_error)
        });
        self.name.ends_with(".service") && (self.is_failed() || last_failed)
    }
}

pub fn diagnose(evidence: &BackupsEvidence, context: Context) -> Diagnosis {
    let failing: Vec<&Unit> = evidence.jobs.iter().filter(|job| job.is_failing_job()).collect();
    let mut findings: Vec<Finding> = failing.iter().map(|job| failed_job(job, evidence, context)).collect();
    let has_failing_job = |marker: &&Marker| failing.iter().any(|job| job.mentioned_paths.contains(&marker.path));
    findings.extend(
        evidence
            .markers
            .iter()
            .filter(|marker| !has_failing_job(marker))
            .filter_map(|marker| by_marker(marker, context)),
    );
    for timer in evidence.jobs.iter().filter(|job| job.name.ends_with(".timer")) {
        let is_wanted = timer.unit_file_state.as_deref() == Some("enabled") || !findings.is_empty();
        let state = match (timer.is_active(), timer.sub_state.as_str()) {
            (false, _) if is_wanted => "is not running",
            (true, "elapsed") if !findings.is_empty() => "has elapsed and will not fire again",
            _ => continue,
        };
        let finding =
            Finding::new(Severity::Warning, &timer.name, format!("{} {state}, so no backup is scheduled", timer.name));
        findings.push(
            finding
                .step(format!("Start {}, and have it start at boot.", timer.name))
                .run("systemctl enable --now", &[&timer.name]),
        );
    }
    let jobs = evidence.jobs.iter().filter(|job| job.name.ends_with(".service")).count();
    let summary = format!(
        "{} and {} checked",
        count(evidence.markers.len() as u64, "backup marker"),
        count(jobs as u64, "backup job")
    );
    Diagnosis { findings, summary }
}

fn failed_job(job: &Unit, evidence: &BackupsEvidence, context: Context) -> Finding {
    let ended = job
        .last_run
        .as_ref()
        .and_then(|run| run.ended)
        .map(|ended| format!(" {}", ago(ended, context.now)))
        .unwrap_or_default();
    let clause = |text: String| Finding::new(Severity::Critical, &job.name, text);
    let mut finding = match job.last_run.as_ref().map(|run| (run.result.as_str(), &run.last_words)) {
        Some(("dependency", _)) => {
            clause(format!("a unit that it requires did not start ({})", job.inactive_requirements.join(", ")))
        }
        Some(("success", Some(words))) => clause(format!("it exited with status 0, but only after {}", said(words)))
            .because(job.log.clone())
            .sure(Confidence::Medium)
            .step(format!("Fix what {} reports, and make its script stop at an error (set -eo pipefail).", job.name)),
        _ => explain(job, None),
    };
    finding = finding.led_by(&format!("The backup job {} failed{ended}: ", job.name));
    for marker in evidence.markers.iter().filter(|marker| job.mentioned_paths.contains(&marker.path)) {
        let path = &marker.path;
        let touched = marker.modified.is_some_and(|time| job.was_failing_at(time));
        match marker.modified {
            _ if marker.folder => {}
            Some(_) if touched => {
                finding.hypothesis += &format!("; the marker {path} is fresh only because the failed run touched it")
            }
            Some(time) => {
                finding.hypothesis += &format!("; the marker {path} was last written {}", ago(time, context.now))
            }
            None => finding.hypothesis += &format!("; the marker {path} is missing or unreadable"),
        }
        if touched && !marker.folder {
            finding = finding.step(format!("Have the job touch {path} only after the backup has succeeded."));
        }
        let is_good = |backup: &&Entry| (backup.folder || backup.bytes > 0) && !job.was_failing_at(backup.modified);
        if let Some(good) = marker.backups.iter().find(is_good) {
            finding.hypothesis += &format!(
                "; the last good backup is {}, {} old",
                good.path,
                span(seconds_between(good.modified, context.now))
            );
        }
    }
    finding.run("systemctl start", &[&job.name])
}

fn by_marker(marker: &Marker, context: Context) -> Option<Finding> {
    let (path, limit) = (&marker.path, context.config.backup_max_age_hours);
    let say = |severity, text: String| {
        Finding::new(severity, path, text).step(format!("Run the backup that writes {path}, and watch it finish."))
    };
    let age = |time| seconds_between(time, context.now);
    let is_stale = |seconds: i64| seconds > limit as i64 * 3600;
    let seconds = marker.modified.map(age).or(marker.age_hours.map(|hours| (hours * 3600.0) as i64));
    let Some(seconds) = seconds.filter(|_| marker.exists) else {
        return Some(match marker.error.as_deref() {
            _ if marker.unreadable => Finding::new(
                Severity::Warning,
                path,
                format!("The backup marker {path} cannot be read, so the backup's age is unknown"),
            )
            .sure(Confidence::Unknown),
            _ if marker.exists => say(Severity::Critical, format!("The backup folder {path} is empty")),
            _ => say(Severity::Critical, format!("The backup marker {path} is missing")),
        });
    };
    let mut files = marker.backups.iter().filter(|backup| !backup.folder);
    let newest = marker.backups.first();
    // Sizes say something only within one series of backups, whose names differ in their digits alone.
    let series = |entry: &Entry| entry.path.replace(|c: char| c.is_ascii_digit(), "");
    let previous =
        newest.and_then(|newest| files.find(|older| older.path != newest.path && series(older) == series(newest)));
    Some(match newest {
        _ if seconds < -300 => say(
            Severity::Warning,
            format!("The backup marker {path} is dated {} in the future, so it proves nothing", span(seconds)),
        ),
        _ if is_stale(seconds) => {
            let what = newest
                .filter(|_| marker.folder)
                .map_or(format!("The backup marker {path}"), |newest| format!("The newest backup, {},", newest.path));
            say(
                Severity::Critical,
                format!("{what} is {} old, over the limit of {}", span(seconds), count(limit, "hour")),
            )
        }
        _ if marker.bytes == Some(0) && is_backup_file(&Entry { path: path.clone(), ..Entry::default() }) => {
            say(Severity::Critical, format!("The backup {path} is empty"))
        }
        Some(newest) if is_stale(age(newest.modified)) && marker.bytes.is_none_or(|size| size < 4096) => {
            let text = format!(
                "The marker {path} is fresh, but the newest backup beside it, {}, is {} old",
                newest.path,
                span(age(newest.modified))
            );
            say(Severity::Warning, text).sure(Confidence::Medium)
        }
        Some(newest)
            if !newest.folder
                && is_backup_file(newest)
                && (newest.bytes == 0 || previous.is_some_and(|previous| newest.bytes < previous.bytes / 20)) =>
        {
            let before = previous
                .map(|previous| format!(", where {} has {}", previous.path, bytes(previous.bytes)))
                .unwrap_or_default();
            say(
                Severity::Warning,
                format!("The newest backup, {}, has only {}{before}", newest.path, bytes(newest.bytes)),
            )
            .sure(Confidence::Medium)
        }
        _ => return None,
    })
}
