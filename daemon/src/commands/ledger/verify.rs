//! `ledger verify`.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use hearthgate_ledger::{
    Checkpoint, Depth, PublicKey, Report, Trust, compare_mirror, printable, verify_export, verify_folder,
};

use super::progress::Progress;
use super::say;
use crate::commands::output::{self, BAD, GOOD};
use crate::commands::{Common, Outcome};
use crate::config::ConfigError;
use crate::config::places::PlaceFlags;

#[derive(Debug, clap::Args)]
pub struct Verify {
    /// Hold the ledger to the checkpoints in this file, kept elsewhere
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
    /// The key that must have signed them, or a file that holds it
    #[arg(long, value_name = "KEY")]
    public_key: Option<String>,
    /// Verify this file from `export --format chain` instead of the state folder
    #[arg(long, value_name = "FILE", conflicts_with_all = ["mirror", "deep"])]
    export: Option<PathBuf>,
    /// Also compare this file from `wrap --ledger` with the ledger
    #[arg(long, value_name = "FILE")]
    mirror: Option<PathBuf>,
    /// Check SQLite's indexes too, however large the ledger
    #[arg(long)]
    deep: bool,
}

fn unusable(path: &Path, problem: impl std::fmt::Display) -> ConfigError {
    ConfigError(format!("{}: {problem}", path.display()))
}

fn read(path: &Path) -> Result<String, ConfigError> {
    std::fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into()).map_err(|error| unusable(path, error))
}

impl Verify {
    pub async fn run(self, common: &Common) -> Outcome {
        let report = self.report(&common.places, self.trust()?).await?;
        let printed = if common.json { say(serde_json::to_string(&report)?) } else { describe(&report) };
        // A reader that went away must not turn a failed check into a success.
        if !report.is_intact() {
            return Ok(false);
        }
        Ok(printed.map(|()| true)?)
    }

    fn trust(&self) -> Result<Trust, ConfigError> {
        let mut trust = Trust::default();
        for path in &self.checkpoint {
            trust.checkpoints.extend(Checkpoint::find_all(&read(path)?).map_err(|problem| unusable(path, problem))?);
        }
        if let Some(key) = &self.public_key {
            let in_file = |_| read(key.as_ref())?.parse().map_err(|problem| unusable(key.as_ref(), problem));
            trust.public_key = Some(key.parse::<PublicKey>().or_else(in_file)?);
        }
        Ok(trust)
    }

    async fn report(&self, places: &PlaceFlags, trust: Trust) -> anyhow::Result<Report> {
        let mut progress = Progress::new();
        if let Some(path) = &self.export {
            let file = File::open(path).map_err(|error| unusable(path, error))?;
            let size = file.metadata()?.len();
            let report = verify_export(BufReader::with_capacity(1 << 16, file), trust, |done| progress.set(done, size));
            return Ok(report.map_err(|error| unusable(path, error))?);
        }
        let (state_dir, depth) = (places.resolve(false)?.state_dir, if self.deep { Depth::Deep } else { Depth::Usual });
        let report = verify_folder(&state_dir, trust, depth, |done, total| progress.set(done, total)).await?;
        match self.mirror.as_ref().filter(|_| report.is_intact()) {
            Some(mirror) => Ok(compare_mirror(&state_dir, mirror).await?.unwrap_or(report)),
            None => Ok(report),
        }
    }
}

fn describe(report: &Report) -> io::Result<()> {
    output::print(if report.is_intact() { GOOD } else { BAD }, &printable(&report.to_string()))?;
    let mut lines = Vec::new();
    for anchor in &report.anchors {
        let (whose, Checkpoint { time, size, .. }) =
            (if anchor.local { "the state folder's" } else { "your" }, &anchor.checkpoint);
        lines.push(format!("Anchored to {whose} checkpoint of {time}, which covers rows 1 to {size}."));
    }
    if let Some(last) = report.pruned_to {
        lines.push(format!("Rows 2 to {last} were pruned, by a signed record."));
    }
    if report.unanchored_rows > 0 {
        lines.push(format!("Rows newer than any checkpoint: {}.", report.unanchored_rows));
    }
    if report.indexes_unchecked {
        lines.push("The indexes, which lists and exports of calls go by, were not checked; --deep does that.".into());
    }
    if report.is_intact() && report.anchors.iter().all(|anchor| anchor.local) {
        lines.push(
            "Against root, keep `hearthgate ledger checkpoint` on another machine and pass it with --checkpoint."
                .into(),
        );
    }
    lines.iter().try_for_each(say)
}
