//! SMART data that udisks2 or smartd has already read. Both leave a sleeping disk asleep, and so do we.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use zbus::{OwnedObjectPath, OwnedVariant};

use super::bus::{Bus, Properties, decode};
use super::kernel::{self, file_name, list};
use crate::facts::Drive;

pub const SMARTD_STATE: &str = "/var/lib/smartmontools";
const UDISKS: &str = "org.freedesktop.UDisks2";

/// How many of the disks in `folder` (/sys/block) should have SMART data. A hypervisor's and a USB stick have none.
pub fn physical_disks(folder: &Path) -> usize {
    const VIRTUAL: [&str; 8] = ["qemu", "vmware", "vbox", "virtual", "amazon", "google", "nvme_card", "blockvolume"];
    let is_physical = |disk: &&PathBuf| {
        let maker = ["device/vendor", "device/model"].map(|file| kernel::read(disk.join(file)).unwrap_or_default());
        let maker = maker.concat().to_lowercase();
        !VIRTUAL.iter().any(|word| maker.contains(word)) && kernel::number(disk.join("removable")) != Some(1)
    };
    // An NVMe drive has one set of data for all its namespaces.
    let is_drive = |name: String| name.starts_with("sd") || (name.starts_with("nvme") && name.ends_with("n1"));
    list(folder).iter().filter(|disk| is_drive(file_name(disk))).filter(is_physical).count()
}

/// `None` unless udisks2 is already running.
pub async fn from_udisks(bus: &Bus) -> Option<Vec<Drive>> {
    type Objects = HashMap<OwnedObjectPath, HashMap<String, HashMap<String, OwnedVariant>>>;
    let owner = ["org.freedesktop.DBus", "/org/freedesktop/DBus", "org.freedesktop.DBus", "GetNameOwner"];
    let owner: String = decode(&bus.call(owner, &(UDISKS,)).await.ok()?).ok()?;
    let objects = [&owner, "/org/freedesktop/UDisks2", "org.freedesktop.DBus.ObjectManager", "GetManagedObjects"];
    let objects: Objects = decode(&bus.call(objects, &()).await.ok()?).ok()?;
    let drives = objects.into_iter().filter_map(|(path, mut interfaces)| {
        let mut take = |interface| interfaces.remove(&format!("{UDISKS}.{interface}")).map(Properties);
        let smart = take("Drive.Ata").or_else(|| take("NVMe.Controller"))?;
        smart.number("SmartUpdated")?;
        let mut warnings: Vec<String> =
            smart.texts("SmartCriticalWarning").map(|warning| format!("critical warning: {warning}")).collect();
        warnings.extend(
            smart
                .number("SmartNumAttributesFailing")
                .map(|failing| format!("{failing} attributes past their threshold")),
        );
        warnings.extend(
            smart
                .text("SmartSelftestStatus")
                .filter(|status| status.contains("error") || status == "fatal")
                .map(|status| format!("self-test: {status}")),
        );
        Some(Drive {
            name: path.as_str().rsplit('/').next()?.replace("_2d", "-"),
            read_by: "udisks2".into(),
            failing: smart.flag("SmartFailing"),
            bad_sectors: smart.number("SmartNumBadSectors").unwrap_or(0),
            warnings,
        })
    });
    Some(drives.collect())
}

/// From files such as `smartd.MODEL-SERIAL.ata.state`.
pub fn from_smartd(folder: &Path) -> Vec<Drive> {
    const REALLOCATED: u64 = 5;
    const PENDING: u64 = 197;
    let drive = |path: &Path| {
        let name = file_name(path).strip_prefix("smartd.")?.strip_suffix(".state")?.rsplit_once('.')?.0.to_owned();
        // smartd keeps the file of a disk that was taken out, and rewrites the others as their counters change.
        path.metadata().ok()?.modified().ok()?.elapsed().ok().filter(|age| age.as_secs() < 30 * 86400)?;
        let state = kernel::read(path).ok()?;
        let value = |key: &str| kernel::value(&state, key).filter(|value| *value > 0);
        let attribute = |id| {
            let slot = (0..30).find(|slot| value(&format!("ata-smart-attribute.{slot}.id")) == Some(id))?;
            value(&format!("ata-smart-attribute.{slot}.raw")).map(|raw| raw & 0xffff_ffff)
        };
        Some(Drive {
            name,
            read_by: "smartd".into(),
            // Warning 1 is smartd's for a failed health check.
            failing: value("mail.1.count").is_some(),
            bad_sectors: attribute(REALLOCATED).unwrap_or(0) + attribute(PENDING).unwrap_or(0),
            warnings: value("self-test-errors")
                .map(|failed| format!("{failed} failed self-tests"))
                .into_iter()
                .collect(),
        })
    };
    list(folder).iter().filter_map(|path| drive(path)).collect()
}
