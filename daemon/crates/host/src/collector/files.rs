//! Backup markers, config files and the two manifests.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use futures_util::future::join_all;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{Collector, Opener, kernel};
use crate::facts::{ConfigFile, ConfigFiles, Deployment, Marker};
use crate::scrub;

const LARGEST_DEPLOYMENT_MANIFEST: u64 = 64 << 10;
const LARGEST_CONFIG_MANIFEST: u64 = 16 << 20;

/// The contents of a regular file of at most `most` bytes, less a byte order mark.
pub fn contents(file: &File, most: u64) -> io::Result<Vec<u8>> {
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    let mut bytes = Vec::new();
    if file.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        return Err(io::Error::other(format!("larger than {}", crate::text::bytes(most))));
    }
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    Ok(bytes)
}

fn json_object(file: &File, most: u64) -> io::Result<Map<String, Value>> {
    match serde_json::from_slice(&contents(file, most)?) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(_) => Err(io::Error::other("not a JSON object")),
        Err(error) => Err(io::Error::other(format!("not JSON in UTF-8: {error}"))),
    }
}

impl<O: Opener> Collector<O> {
    pub(super) async fn markers(&self) -> Vec<Marker> {
        let read = async |path: &Path| {
            let marker = Marker { path: path.display().to_string(), exists: true, ..Marker::default() };
            match self.with_file(path, |file| file.metadata()).await {
                Ok(metadata) => Marker {
                    modified: jiff::Timestamp::from_millisecond(
                        metadata.mtime().saturating_mul(1000) + metadata.mtime_nsec() / 1_000_000,
                    )
                    .ok(),
                    bytes: metadata.is_file().then_some(metadata.len()),
                    folder: metadata.is_dir(),
                    ..marker
                },
                Err(error) if error.kind() == ErrorKind::NotFound => Marker { exists: false, ..marker },
                Err(error) => Marker { unreadable: true, error: Some(error.to_string()), ..marker },
            }
        };
        let mut reads = Vec::new();
        for path in &self.config.backup_markers {
            reads.push(read(path));
        }
        join_all(reads).await
    }

    pub(super) async fn config_files(&self) -> ConfigFiles {
        let mut report = ConfigFiles::default();
        let mut manifest = Map::new();
        if let Some(path) = &self.config.config_manifest {
            match self.with_file(path, |file| json_object(&file, LARGEST_CONFIG_MANIFEST)).await {
                Ok(hashes) => manifest = hashes,
                Err(error) => {
                    report.gaps.push(format!("trusted manifest unavailable or invalid: {}: {error}", path.display()))
                }
            }
        }
        let expected = |path: &str| Some(manifest.get(path)?.as_str()?.trim().to_ascii_lowercase());
        let hashed = join_all(self.config.config_files.iter().map(|path| self.with_file(path, hash))).await;
        for (path, hashed) in self.config.config_files.iter().zip(hashed) {
            let path = path.display().to_string();
            let file = ConfigFile { expected_sha256: expected(&path), path, ..ConfigFile::default() };
            report.files.push(match hashed {
                Ok(read) => ConfigFile {
                    expected_sha256: file.expected_sha256.or_else(|| expected(&read.path)),
                    path: file.path,
                    ..read
                },
                Err(error) if error.kind() == ErrorKind::NotFound => ConfigFile { status: "missing".into(), ..file },
                Err(error) => {
                    report.gaps.push(format!("{} cannot be read: {error}", file.path));
                    ConfigFile { status: "unreadable".into(), ..file }
                }
            });
        }
        report
    }

    pub(super) async fn deployment(&self) -> Result<Deployment, String> {
        let path = self.config.deployment_manifest.as_ref().ok_or("host.deployment_manifest is not set")?;
        let read = self.with_file(path, |file| deployment(json_object(&file, LARGEST_DEPLOYMENT_MANIFEST)?)).await;
        read.map_err(|error| format!("deployment manifest {}: {error}", path.display()))
    }
}

/// The file under its canonical path, by which a manifest may list it.
fn hash(mut file: File) -> io::Result<ConfigFile> {
    let modified = kernel::time(file.metadata()?.mtime());
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 << 10]);
    while let length @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(ConfigFile {
        path: std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))
            .unwrap_or_default()
            .display()
            .to_string(),
        expected_sha256: None,
        status: "ok".into(),
        sha256: Some(hex::encode(hasher.finalize())),
        modified: Some(modified),
    })
}

fn deployment(manifest: Map<String, Value>) -> io::Result<Deployment> {
    let side = |key| {
        manifest
            .get(key)
            .and_then(Value::as_object)
            .ok_or_else(|| io::Error::other(format!("`{key}` must be an object")))
    };
    let (before, after) = (side("before")?, side("after")?);
    if manifest.get("last_deploy").and_then(Value::as_str).is_none_or(|when| when.trim().is_empty()) {
        return Err(io::Error::other("`last_deploy` must be a string that is not blank"));
    }
    let differs = |key: &&String| before.get(*key).unwrap_or(&Value::Null) != after.get(*key).unwrap_or(&Value::Null);
    let mut changed_keys: Vec<String> = before.keys().chain(after.keys()).filter(differs).cloned().collect();
    changed_keys.sort();
    changed_keys.dedup();
    let mut manifest = Value::Object(manifest);
    mask(&mut manifest, false);
    Ok(Deployment { manifest, changed_keys })
}

/// Masks every value under a secret's name or in an environment, whose variables may be named anything.
fn mask(value: &mut Value, secret: bool) {
    match value {
        Value::Object(fields) => {
            for (key, value) in fields {
                let is_environment =
                    ["env", "environment"].contains(&key.to_lowercase().as_str()) && !value.is_string();
                mask(value, secret || is_environment || hearthgate_policy::is_secret_name(key));
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| mask(item, secret)),
        Value::String(_) | Value::Number(_) if secret => *value = scrub::MASK.into(),
        _ => {}
    }
}
