//! mdraid, ZFS, btrfs, ext4 and temperatures. Nothing here sends a command to a disk.

use std::collections::BTreeMap;
use std::path::Path;

use super::kernel::{self, file_name, list};
use super::{Collector, Opener, journal, program, smart};
use crate::facts::{Array, Storage, Temperature};

impl<O: Opener> Collector<O> {
    pub(super) async fn storage(&self, kernel_log: bool) -> Result<Storage, String> {
        let mut storage = self.lanes.run("storage", self.config.timeout(), || survey(Path::new("/"))).await?;
        if storage.arrays.iter().any(|array| array.kind == "zfs") {
            match program::output("zpool", &["status", "-p"], self.config.timeout()).await {
                Ok(status) => {
                    storage.arrays.retain(|array| array.kind != "zfs");
                    storage.arrays.extend(parse_zpool(&status));
                }
                Err(gap) => storage.gaps.push(format!("ZFS devices and error counts are unknown: {gap}")),
            }
        }
        if kernel_log {
            match journal::kernel(3, self.config.timeout()).await {
                Ok(log) => storage.arrays.extend(io_errors(log.iter().map(|entry| entry.message.as_str()))),
                Err(gap) => storage.gaps.push(format!("the kernel's I/O errors are unknown: {gap}")),
            }
        }
        if let Some(drives) = smart::from_udisks(&self.bus).await.filter(|drives| drives.len() >= storage.drives.len())
        {
            storage.drives = drives;
        }
        let unread = smart::physical_disks(Path::new("/sys/block")).saturating_sub(storage.drives.len());
        storage.gaps.extend((unread > 0).then(|| {
            let disks = crate::text::count(unread as u64, "disk");
            format!(
                "SMART is unknown for {disks}: neither udisks2 nor smartd has read it, and asking could wake a disk"
            )
        }));
        Ok(storage)
    }
}

/// Reads /proc, /sys and smartd's state under `root`.
fn survey(root: &Path) -> Storage {
    let mut arrays = parse_mdstat(&kernel::read(root.join("proc/mdstat")).unwrap_or_default());
    arrays.extend(list(root.join("proc/spl/kstat/zfs")).iter().filter_map(|pool| {
        let state = kernel::read(pool.join("state")).ok()?.trim().to_owned();
        Some(Array {
            kind: "zfs".into(),
            name: file_name(pool),
            degraded: state != "ONLINE",
            state,
            ..Array::default()
        })
    }));
    arrays.extend(list(root.join("sys/fs/btrfs")).iter().filter_map(|filesystem| btrfs(filesystem)));
    arrays.extend(list(root.join("sys/fs/ext4")).iter().filter_map(|filesystem| {
        let errors = kernel::number(filesystem.join("errors_count")).filter(|errors| *errors > 0)?;
        let errors = vec![format!("{errors} filesystem errors since the last fsck")];
        Some(Array {
            kind: "ext4".into(),
            name: file_name(filesystem),
            state: "mounted".into(),
            errors,
            ..Array::default()
        })
    }));
    Storage {
        arrays,
        drives: smart::from_smartd(&root.join(&smart::SMARTD_STATE[1..])),
        temperatures: list(root.join("sys/class/hwmon")).iter().filter_map(|chip| hottest(chip)).collect(),
        gaps: Vec::new(),
    }
}

/// Disks in messages such as `critical medium error, dev sda, sector 8`. Empty drives of other kinds fail by nature.
fn io_errors<'a>(messages: impl Iterator<Item = &'a str>) -> Vec<Array> {
    let mut errors: BTreeMap<&str, u64> = BTreeMap::new();
    let devices = messages.filter_map(|message| message.split_once(" error, dev ")?.1.split(',').next());
    for device in devices.filter(|device| ["sd", "nvme", "vd", "mmcblk"].iter().any(|kind| device.starts_with(kind))) {
        *errors.entry(device).or_default() += 1;
    }
    let disk = |(name, errors): (&str, u64)| {
        let errors = vec![format!("{} in the kernel's log since boot", crate::text::count(errors, "I/O error"))];
        Array { kind: "disk".into(), name: name.into(), errors, ..Array::default() }
    };
    errors.into_iter().map(disk).collect()
}

fn parse_mdstat(mdstat: &str) -> Vec<Array> {
    let mut arrays: Vec<Array> = Vec::new();
    for line in mdstat.lines() {
        if let Some((name, rest)) = line.split_once(" : ").filter(|(name, _)| name.starts_with("md")) {
            let (members, state): (Vec<&str>, Vec<&str>) = rest.split(' ').partition(|word| word.contains('['));
            let failed =
                members.iter().filter(|member| member.contains("(F)")).filter_map(|member| member.split('[').next());
            arrays.push(Array {
                kind: "mdraid".into(),
                name: name.trim().into(),
                state: state.join(" "),
                degraded: rest.starts_with("inactive") || rest.starts_with("broken"),
                failed_members: failed.map(str::to_owned).collect(),
                ..Array::default()
            });
        } else if let Some(array) = arrays.last_mut().filter(|_| line.starts_with([' ', '\t'])) {
            let is_map = |word: &&str| word.len() > 2 && word.trim_matches(['[', ']', 'U', '_']).is_empty();
            if let Some(map) = line.split(' ').find(is_map) {
                array.degraded |= map.contains('_');
                array.state = format!("{} {map}", array.state);
            }
            // A firmware RAID's container is always inactive.
            if line.contains("super external:imsm") || line.contains("super external:ddf") {
                array.degraded = false;
            }
            if let Some(start) = ["recovery", "resync", "reshape", "check"].iter().find_map(|word| line.find(word)) {
                array.activity = Some(line[start..].split(" (").next().unwrap_or_default().trim().to_owned());
            }
        }
    }
    arrays
}

fn parse_zpool(status: &str) -> Vec<Array> {
    let mut pools: Vec<Array> = Vec::new();
    for line in status.lines().map(str::trim) {
        if let Some(name) = line.strip_prefix("pool: ") {
            pools.push(Array { kind: "zfs".into(), name: name.into(), ..Array::default() });
        }
        let Some(pool) = pools.last_mut() else { continue };
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["state:", state] => (pool.state, pool.degraded) = (state.into(), state != "ONLINE"),
            ["scan:", what, "in", "progress", ..] => pool.activity = Some(format!("{what} in progress")),
            ["errors:", first, ..] if first != "No" => pool.errors.push(line["errors:".len()..].trim().into()),
            [device, state, read, write, checksum, ..]
                if [read, write, checksum].iter().all(|n| n.parse::<u64>().is_ok()) =>
            {
                let groups = ["mirror-", "raidz", "draid", "replacing-", "spare-"];
                if device == pool.name || groups.iter().any(|group| device.starts_with(group)) {
                    continue;
                }
                if state != "ONLINE" {
                    let was = line.split_once(" was ").map(|(_, path)| path);
                    pool.failed_members.push(format!("{} ({state})", was.unwrap_or(device)));
                }
                if [read, write, checksum] != ["0"; 3] {
                    pool.errors.push(format!("{device}: {read} read, {write} write and {checksum} checksum errors"));
                }
            }
            _ => {}
        }
    }
    pools
}

fn btrfs(filesystem: &Path) -> Option<Array> {
    let label = kernel::read(filesystem.join("label")).ok()?.trim().to_owned();
    let name = if label.is_empty() { file_name(filesystem) } else { label };
    let mut array = Array { kind: "btrfs".into(), name, state: "mounted".into(), ..Array::default() };
    for device in list(filesystem.join("devinfo")) {
        if kernel::number(device.join("missing")) == Some(1) {
            array.degraded = true;
            array.failed_members.push(format!("devid {} (missing)", file_name(&device)));
        }
        let counters = kernel::read(device.join("error_stats")).unwrap_or_default();
        let counters = counters.lines().filter(|counter| !counter.ends_with(" 0"));
        array.errors.extend(counters.map(|counter| format!("devid {}: {counter}", file_name(&device))));
    }
    Some(array)
}

/// A chip's sensor that is nearest its limit.
fn hottest(chip: &Path) -> Option<Temperature> {
    // Reading drivetemp resets the spin-down timer of some disks.
    let name = kernel::read(chip.join("name")).ok().filter(|name| name.trim() != "drivetemp")?;
    let sensors = list(chip).into_iter().filter_map(|input| {
        let file = file_name(&input);
        let sensor = file.strip_suffix("_input").filter(|sensor| sensor.starts_with("temp"))?;
        // Unconnected sensors and unset limits read as absurd values.
        let degrees = |suffix| {
            let value = kernel::number(chip.join(format!("{sensor}_{suffix}")))? as i64 / 1000;
            (1..126).contains(&value).then_some(value)
        };
        let label = kernel::read(chip.join(format!("{sensor}_label"))).unwrap_or_else(|_| sensor.to_owned());
        Some(Temperature {
            sensor: format!("{} {}", name.trim(), label.trim()),
            celsius: degrees("input")?,
            limit_celsius: degrees("max").or_else(|| degrees("crit")),
        })
    });
    sensors.max_by_key(|sensor| sensor.celsius - sensor.limit_celsius.unwrap_or(200))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::HostConfig;
    use crate::diagnose::{Context, diagnose};
    use crate::facts::Evidence;

    fn hypotheses(storage: Storage) -> Vec<String> {
        let config = HostConfig::default();
        diagnose(&Evidence::Storage(storage), Context::now(&config))
            .findings
            .into_iter()
            .map(|finding| finding.hypothesis)
            .collect()
    }

    #[test]
    fn faults_are_read_from_the_kernel_and_smartd_and_healthy_parts_are_left_alone() {
        let mdstat = "Personalities : [raid1]
md0 : active raid1 sdb1[1](F) sda1[0] sde1[2]
      976630464 blocks super 1.2 [2/1] [U_]
      [==>......]  recovery = 12.6% (1/9) finish=127.5min
md1 : active (auto-read-only) raid1 sdc1[0] sdd1[1]
      1048512 blocks super 1.2 [2/2] [UU]
      bitmap: 0/8 pages [0KB], 65536KB chunk
md127 : inactive sdf[0](S)
      5928 blocks super external:imsm
";
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("proc/mdstat", mdstat),
            ("proc/spl/kstat/zfs/tank/state", "SUSPENDED\n"),
            ("proc/spl/kstat/zfs/good/state", "ONLINE\n"),
            ("sys/fs/btrfs/1234/label", "pool\n"),
            ("sys/fs/btrfs/1234/devinfo/2/error_stats", "write_errs 0\ncorruption_errs 10\n"),
            ("sys/fs/ext4/sda1/errors_count", "0\n"),
            ("sys/class/hwmon/hwmon0/name", "nvme\n"),
            ("sys/class/hwmon/hwmon0/temp1_input", "84850\n"),
            ("sys/class/hwmon/hwmon0/temp1_max", "81850\n"),
            ("sys/class/hwmon/hwmon0/temp2_input", "127000\n"),
            ("sys/class/hwmon/hwmon1/name", "drivetemp\n"),
            ("sys/class/hwmon/hwmon1/temp1_input", "99000\n"),
            ("sys/class/hwmon/hwmon1/temp1_max", "60000\n"),
            (
                "var/lib/smartmontools/smartd.WD-1.ata.state",
                "ata-smart-attribute.3.id = 5\nata-smart-attribute.3.raw = 8\n",
            ),
        ] {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let expected = [
            "mdraid md0 is degraded (active raid1 [U_]): it has lost sdb1; recovery = 12.6%",
            "zfs tank is degraded (SUSPENDED)",
            "btrfs pool has errors: devid 2: corruption_errs 10",
            "SMART reports 8 bad sectors for the drive WD-1",
            "nvme temp1 is at 84 °C, with a limit of 81 °C",
        ];
        assert_eq!(hypotheses(survey(root.path())), expected);
    }

    #[test]
    fn io_errors_are_counted_by_disk() {
        let log = [
            "I/O error, dev sdb, sector 8",
            "I/O error, dev sr0, sector 0",
            "critical medium error, dev sdb, sector 9",
        ];
        let storage = Storage { arrays: io_errors(log.into_iter()), ..Storage::default() };
        assert_eq!(hypotheses(storage), ["disk sdb has errors: 2 I/O errors in the kernel's log since boot"]);
    }

    #[test]
    fn zpool_status_names_the_device() {
        let status = "  pool: tank\n state: DEGRADED\n  scan: resilver in progress since Sun\nconfig:
\tNAME        STATE     READ WRITE CKSUM
\ttank        DEGRADED     0     0     0
\t  mirror-0  DEGRADED     0     0     0
\t    sda     ONLINE       0     0     0
\t    9173    UNAVAIL      0     0     0  was /dev/sdb1
errors: No known data errors
  pool: fast\n state: ONLINE
\tfast        ONLINE       0     0     0
\t  nvme0n1   ONLINE       0     0     7
";
        let expected = [
            "zfs tank is degraded (DEGRADED): it has lost /dev/sdb1 (UNAVAIL); resilver in progress",
            "zfs fast has errors: nvme0n1: 0 read, 0 write and 7 checksum errors",
        ];
        assert_eq!(hypotheses(Storage { arrays: parse_zpool(status), ..Storage::default() }), expected);
    }

    #[test]
    fn smart_is_not_expected_of_a_virtual_disk_or_a_stick() {
        let folder = tempfile::tempdir().unwrap();
        for (disk, model, removable) in [
            ("sda", "QEMU HARDDISK", "0"),
            ("sdb", "WDC WD40EFRX", "0"),
            ("sdc", "Cruzer", "1"),
            ("nvme0n1", "Samsung SSD 980", "0"),
            ("nvme1n1", "Amazon Elastic Block Store", "0"),
            ("loop0", "", "0"),
        ] {
            let disk = folder.path().join(disk);
            std::fs::create_dir_all(disk.join("device")).unwrap();
            std::fs::write(disk.join("device/model"), model).unwrap();
            std::fs::write(disk.join("removable"), removable).unwrap();
        }
        assert_eq!(smart::physical_disks(folder.path()), 2);
    }
}
