//! Mounts that are hung, broken, missing or read-only.

use super::{Finding, Severity};
use crate::facts::{Filesystem, ReadOnly, Unreadable};

pub fn unreachable(filesystem: &Filesystem) -> Option<Finding> {
    let Filesystem { mount, source, fs_type, .. } = filesystem;
    let finding = |severity, problem: &str| {
        Finding::new(severity, mount, format!("{mount} ({fs_type}, from {source}) {problem}"))
    };
    let dead = |problem: &str| {
        let finding = finding(Severity::Critical, problem)
            .step(format!("Check that {source} is up and reachable, then mount {mount} again."));
        finding.run("umount --force --lazy", &[mount]).run("mount", &[mount])
    };
    match filesystem.unreadable.as_ref()? {
        Unreadable::Hung => Some(dead("is hung: it does not answer, so whatever touches it blocks")),
        Unreadable::Broken(error) if source.is_empty() => {
            Some(Finding::new(Severity::Warning, mount, format!("A listed disk is unusable: {error}")))
        }
        Unreadable::Broken(error) => Some(dead(&format!("is broken: {error}"))),
        Unreadable::NotMounted => {
            let problem = "is in /etc/fstab and is not mounted, so whatever is written there fills the disk beneath";
            Some(
                finding(Severity::Warning, problem)
                    .step(format!("Check that {source} is present, then mount it."))
                    .run("mount", &[mount]),
            )
        }
        Unreadable::Idle | Unreadable::Denied | Unreadable::HiddenFromUs => None,
    }
}

pub fn read_only(filesystem: &Filesystem, targeted: bool) -> Option<Finding> {
    let Filesystem { mount, source, .. } = filesystem;
    let (severity, problem) = match filesystem.read_only? {
        ReadOnly::AfterErrors => (
            Severity::Critical,
            "has turned read-only while mounted for writing, as the kernel makes it do after I/O or filesystem errors",
        ),
        ReadOnly::AgainstFstab => (Severity::Critical, "is mounted read-only, although /etc/fstab has it writable"),
        ReadOnly::Unexplained => (Severity::Warning, "was remounted read-only, and /etc/fstab does not ask for that"),
        ReadOnly::ByDesign if targeted => {
            return Some(Finding::new(
                Severity::Notice,
                mount,
                format!("{mount} is mounted read-only, so every write to it fails"),
            ));
        }
        ReadOnly::ByDesign => return None,
    };
    let finding = Finding::new(severity, mount, format!("{mount} {problem}; every write to it fails"));
    let finding = finding.step(format!(
        "Look for errors on {source} in the kernel's log; with any, unmount and check it before remounting."
    ));
    Some(finding.run("journalctl --dmesg --priority=warning --lines=50", &[]).run("mount -o remount,rw", &[mount]))
}
