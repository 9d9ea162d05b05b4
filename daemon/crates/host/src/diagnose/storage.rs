//! Degraded arrays, failing drives and overheating.

use super::{Diagnosis, Finding, Severity};
use crate::facts::{Array, Drive, Storage, Temperature};
use crate::text::{count, some_of};

pub fn diagnose(storage: &Storage) -> Diagnosis {
    let arrays = storage.arrays.iter().filter_map(array);
    let findings = arrays
        .chain(storage.drives.iter().filter_map(drive))
        .chain(storage.temperatures.iter().filter_map(heat))
        .collect();
    let [arrays, drives, sensors] =
        [storage.arrays.len(), storage.drives.len(), storage.temperatures.len()].map(|n| n as u64);
    let summary = format!(
        "{}, SMART of {}, and {} checked",
        count(arrays, "array"),
        count(drives, "drive"),
        count(sensors, "temperature")
    );
    Diagnosis { findings, summary }
}

fn array(array: &Array) -> Option<Finding> {
    let Array { kind, name, state, .. } = array;
    let (severity, problem) = match (array.degraded, array.failed_members.is_empty()) {
        (true, true) => (Severity::Critical, format!("is degraded ({state})")),
        (true, false) => {
            (Severity::Critical, format!("is degraded ({state}): it has lost {}", some_of(&array.failed_members, 4)))
        }
        (false, false) => {
            (Severity::Warning, format!("is whole, but has the failed member {}", some_of(&array.failed_members, 4)))
        }
        (false, true) if array.errors.is_empty() => return None,
        (false, true) => (Severity::Warning, format!("has errors: {}", some_of(&array.errors, 3))),
    };
    let activity = array.activity.as_ref().map(|activity| format!("; {activity}")).unwrap_or_default();
    let finding =
        Finding::new(severity, name, format!("{kind} {name} {problem}{activity}")).because(array.errors.clone());
    let finding = finding.step(format!(
        "Make sure that {name} is backed up, then check the device and its cable, and replace it if it is failing."
    ));
    Some(match kind.as_str() {
        "mdraid" => finding.run("mdadm --detail", &[&format!("/dev/{name}")]),
        "zfs" => finding.run("zpool status -v", &[name]),
        "btrfs" => finding.run("btrfs filesystem show", &[name]),
        "disk" => finding.run("smartctl --all", &[&format!("/dev/{name}")]),
        _ => finding.run("e2fsck -n", &[&format!("/dev/{name}")]),
    })
}

fn drive(drive: &Drive) -> Option<Finding> {
    let failing = drive.failing.then(|| "a failed health check".to_owned());
    let sectors = (drive.bad_sectors > 0).then(|| count(drive.bad_sectors, "bad sector"));
    let signs: Vec<String> = failing.into_iter().chain(sectors).chain(drive.warnings.clone()).collect();
    let severity = if drive.failing { Severity::Critical } else { Severity::Warning };
    let finding =
        Finding::new(severity, &drive.name, format!("SMART reports {} for the drive {}", signs.join(", "), drive.name));
    (!signs.is_empty()).then(|| finding.step(format!("Back up what is on {}, and plan to replace it.", drive.name)))
}

fn heat(temperature: &Temperature) -> Option<Finding> {
    let Temperature { sensor, celsius, limit_celsius } = temperature;
    // Chips on a motherboard report defaults as low as 0 for limits that nobody has set.
    let limit = limit_celsius.filter(|limit| *limit >= 50 && celsius >= limit)?;
    let finding =
        Finding::new(Severity::Warning, sensor, format!("{sensor} is at {celsius} °C, with a limit of {limit} °C"));
    Some(finding.step("Check the fans, the dust and the airflow."))
}
