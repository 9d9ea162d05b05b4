//! Backups, certificates, config files and advisories.

use std::path::Path;

use futures_util::future::join;

use super::{Depth, Inquiry};
use crate::Sources;
use crate::diagnose::is_backup_file;
use crate::facts::{
    Advisories, BackupsEvidence, CertificatesEvidence, ConfigFiles, Marker, Unit, Which, is_backup_name,
};
use crate::text::some_of;

const RENEWERS: [&str; 6] = ["certbot", "acme", "letsencrypt", "lego", "dehydrated", "renew"];
const BACKUPS_SHOWN: usize = 8;

impl<S: Sources> Inquiry<'_, S> {
    pub(super) async fn backups(&self) -> Result<BackupsEvidence, String> {
        let sources = self.sources;
        let which = Which::Jobs { disabled: self.depth == Depth::Thorough };
        let (markers, found) = join(ask!(sources.collector, Markers), self.optional_units("backup jobs", which)).await;
        let mut markers = markers?;
        let mut jobs = backup_jobs(found.units, &markers);
        if !jobs.is_empty() {
            self.note(found.gaps);
        }
        if markers.is_empty() {
            if jobs.is_empty() {
                return Err("host.backup_markers is empty, and no unit is named like a backup".into());
            }
            self.note(["host.backup_markers is empty, so the age of a backup is known only from its job".into()]);
            markers = self.folders_named_by(&jobs);
        }
        for marker in &mut markers {
            self.add_backups(marker).await;
            let age = |time| self.context.now.duration_since(time).as_secs_f64() / 3600.0;
            marker.age_hours = marker.modified.map(|time| (age(time) * 100.0).round() / 100.0 + 0.0);
            self.note(marker.error.as_ref().map(|error| format!("{} could not be read: {error}", marker.path)));
        }
        if self.context.config.backup_markers.is_empty() {
            markers.retain(|guess| !guess.backups.is_empty());
        }
        let only_job = jobs.iter().filter(|job| job.name.ends_with(".service")).count() == 1;
        for job in &mut jobs {
            let own = markers.iter().filter(|marker| writes(job, marker) || (only_job && markers.len() == 1));
            job.mentioned_paths = own.map(|marker| marker.path.clone()).collect();
            job.possible_ports.clear();
            job.failed_runs.drain(..job.failed_runs.len().saturating_sub(BACKUPS_SHOWN));
        }
        Ok(BackupsEvidence { markers, jobs })
    }

    /// With no marker configured, the backup folders in a failed job's command, where any disk may be listed.
    fn folders_named_by(&self, jobs: &[Unit]) -> Vec<Marker> {
        let failing = jobs.iter().filter(|job| job.is_failing_job() && self.context.config.allows_every_disk());
        let paths =
            failing.flat_map(|job| job.mentioned_paths.iter().filter(|path| job.program.as_ref() != Some(path)));
        let folders = paths.filter_map(|path| {
            let mut folders = Path::new(path).ancestors().filter(|folder| folder.extension().is_none());
            folders.find(|folder| is_backup_name(&folder.file_name().unwrap_or_default().to_string_lossy()))
        });
        let folders: std::collections::BTreeSet<&Path> = folders.collect();
        let marker = |folder: &Path| Marker {
            path: folder.display().to_string(),
            exists: true,
            folder: true,
            ..Marker::default()
        };
        folders.into_iter().take(3).map(marker).collect()
    }

    async fn add_backups(&self, marker: &mut Marker) {
        let (sources, config) = (self.sources, self.context.config);
        let path = Path::new(&marker.path);
        let folder = if marker.folder { path } else { path.parent().unwrap_or(path) }.display().to_string();
        if marker.unreadable {
            return;
        } else if !marker.folder && !config.allows_disk(&folder) {
            return self
                .note([format!("{folder} is not in host.disks, so the backups beside the marker are unchecked")]);
        }
        let listing = ask!(sources.probe, Newest { folder: folder.clone() }).await;
        let mut entries = match listing {
            Ok(entries) => entries,
            Err(error) if marker.folder && !config.backup_markers.is_empty() => {
                (marker.unreadable, marker.modified, marker.error) = (true, None, Some(error));
                return;
            }
            Err(error) if !marker.folder && marker.exists => {
                return self.note([format!("the backups beside the marker in {folder} are unchecked: {error}")]);
            }
            Err(_) => return,
        };
        // A repository of restic or borg has no archive among its entries, and counts as a whole.
        if !marker.folder || entries.iter().any(is_backup_file) {
            entries.retain(|entry| entry.path != marker.path && is_backup_file(entry));
        }
        entries.truncate(BACKUPS_SHOWN);
        if marker.folder {
            marker.modified = entries.first().map(|newest| newest.modified);
        }
        marker.backups = entries;
    }

    pub(super) async fn certificates(&self) -> Result<CertificatesEvidence, String> {
        let sources = self.sources;
        if self.context.config.certificates.is_empty() {
            return Err("host.certificates is empty; the owner can list certificate files or folders there".into());
        }
        let found = ask!(sources.collector, Certificates).await?;
        if found.certificates.is_empty() {
            return Err(found.gaps.join("; "));
        }
        self.note(found.gaps);
        let mut renewals = Vec::new();
        if self.depth == Depth::Thorough {
            renewals = self.optional_units("renewal jobs", Which::Troubled).await.units;
            renewals.retain(|unit| unit.is_failed() && RENEWERS.iter().any(|word| unit.name.contains(word)));
            renewals.iter_mut().for_each(|unit| (unit.possible_ports, unit.mentioned_paths) = Default::default());
        }
        Ok(CertificatesEvidence { certificates: found.certificates, renewals })
    }

    pub(super) async fn config_files(&self) -> Result<ConfigFiles, String> {
        let sources = self.sources;
        if self.context.config.config_files.is_empty() {
            return Err("host.config_files is empty".into());
        }
        let mut found = ask!(sources.collector, ConfigFiles).await?;
        self.note(found.gaps.drain(..));
        let untrusted = found.files.iter().filter(|file| file.sha256.is_some() && file.expected_sha256.is_none());
        let untrusted = Some(some_of(untrusted.map(|file| &file.path), 5)).filter(|paths| !paths.is_empty());
        self.note(untrusted.map(|paths| {
            format!("host.config_manifest gives no trusted hash for {paths}, so a change would go unseen")
        }));
        Ok(found)
    }

    pub(super) async fn advisories(&self) -> Result<Advisories, String> {
        let sources = self.sources;
        let mut found = ask!(sources.collector, Advisories).await?;
        self.note(found.gaps.drain(..));
        self.note(
            (!found.not_installed.is_empty())
                .then(|| format!("watched, but not installed: {}", some_of(&found.not_installed, 10))),
        );
        Ok(found)
    }
}

/// Whether the job's command names the marker or its folder, or the marker was written while the job was failing.
fn writes(job: &Unit, marker: &Marker) -> bool {
    let path = Path::new(&marker.path);
    let own_folder = path.parent().filter(|folder| is_backup_name(&folder.to_string_lossy()));
    let is_named = job.mentioned_paths.iter().any(|named| Path::new(named).starts_with(own_folder.unwrap_or(path)));
    let is_scheduled = !job.triggered_by.is_empty() || is_backup_name(&job.name);
    is_named || (is_scheduled && marker.modified.is_some_and(|time| job.was_failing_at(time)))
}

/// The services that make backups, and their timers.
fn backup_jobs(units: Vec<Unit>, markers: &[Marker]) -> Vec<Unit> {
    let is_job = |unit: &&Unit| {
        let is_named = is_backup_name(&unit.name) || unit.program.as_deref().is_some_and(is_backup_name);
        let is_system = unit.name.starts_with("dpkg-db-backup");
        unit.name.ends_with(".service") && !is_system && (is_named || markers.iter().any(|marker| writes(unit, marker)))
    };
    let services: Vec<String> = units.iter().filter(is_job).map(|unit| unit.name.clone()).collect();
    let belongs =
        |unit: &Unit| services.contains(&unit.name) || unit.triggers.iter().any(|started| services.contains(started));
    units.into_iter().filter(belongs).collect()
}
