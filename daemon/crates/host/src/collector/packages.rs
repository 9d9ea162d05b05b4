//! The installed packages, and the advisory files that they are held against.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Instant;

use super::files::contents;
use super::{Collector, Opener, kernel, program};
use crate::advisories::{Distribution, Installed, Matcher, Scheme};
use crate::facts::{Advisories, Package};
use crate::text::{count, some_of};

const LARGEST_FILE: u64 = 512 << 20;
const MOST_MATCHES: usize = 5000;

impl<O: Opener> Collector<O> {
    pub(super) async fn advisories(&self) -> Result<Advisories, String> {
        let path = self.config.advisory_db.clone().ok_or("host.advisory_db is not set")?;
        let (scheme, mut installed) = self.installed().await?;
        let watched = &self.config.watch_packages;
        let is = |package: &Installed, name: &String| package.name == *name || package.source == *name;
        let not_installed =
            watched.iter().filter(|name| !installed.iter().any(|package| is(package, name))).cloned().collect();
        installed.retain(|package| watched.is_empty() || watched.iter().any(|name| is(package, name)));
        let deadline = Instant::now() + self.config.timeout().mul_f32(0.9);
        let (database, list_all) = (path.clone(), !watched.is_empty());
        let check = move |file: File| {
            let mut report = check(&file, &database, &installed, scheme, deadline)?;
            let listed = installed
                .into_iter()
                .filter(|package| list_all || report.matches.iter().any(|found| found.package == package.name));
            report.inventory = listed.map(|Installed { name, version, .. }| Package { name, version }).collect();
            Ok(report)
        };
        let report = self
            .with_file(&path, check)
            .await
            .map_err(|error| format!("advisory database {}: {error}", path.display()))?;
        Ok(Advisories { not_installed, ..report })
    }

    async fn installed(&self) -> Result<(Scheme, Vec<Installed>), String> {
        let status = self
            .lanes
            .run("dpkg", self.config.timeout(), || kernel::read("/var/lib/dpkg/status").map(|text| parse_dpkg(&text)))
            .await?;
        match status {
            Ok(installed) if !installed.is_empty() => return Ok((Scheme::Dpkg, installed)),
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(format!("cannot read dpkg's status: {error}"));
            }
            _ => {}
        }
        let format = "%{NAME} %{EPOCHNUM}:%{VERSION}-%{RELEASE} %{SOURCERPM}\\n";
        let listing =
            program::output("rpm", &["--query", "--all", "--queryformat", format], self.config.timeout()).await;
        match listing.map(|listing| parse_rpm(&listing)) {
            Ok(installed) if !installed.is_empty() => Ok((Scheme::Rpm, installed)),
            failure => Err(format!("dpkg lists no packages, and {}", failure.err().unwrap_or("nor does rpm".into()))),
        }
    }
}

fn check(
    file: &File,
    path: &Path,
    installed: &[Installed],
    scheme: Scheme,
    deadline: Instant,
) -> io::Result<Advisories> {
    let mut matcher = Matcher::new(installed, scheme, distribution());
    let mut gaps = Vec::new();
    if file.metadata()?.is_dir() {
        let (mut pending, mut unreadable) = (kernel::list(path), Vec::new());
        while let Some(entry) = pending.pop() {
            if Instant::now() > deadline {
                gaps.push(format!(
                    "{} left unread; raise host.command_timeout_seconds",
                    count(pending.len() as u64 + 1, "advisory file")
                ));
                break;
            }
            if entry.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
                pending.extend(kernel::list(&entry));
            } else if entry.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
                && entry.is_file()
            {
                let bytes = File::open(&entry).and_then(|file| contents(&file, LARGEST_FILE));
                if !bytes.is_ok_and(|bytes| matcher.read(&bytes).is_ok()) {
                    unreadable.push(kernel::file_name(&entry));
                }
            }
        }
        if !unreadable.is_empty() {
            gaps.push(format!("advisory files that are unreadable or not JSON: {}", some_of(unreadable, 3)));
        }
    } else {
        let bytes = contents(file, LARGEST_FILE)?;
        if bytes.starts_with(b"PK") {
            return Err(io::Error::other("a zip archive; unpack it and name the folder"));
        }
        matcher.read(&bytes).map_err(io::Error::other)?;
    }
    if matcher.usable == 0 {
        let others = count(matcher.for_other_systems, "record");
        return Err(io::Error::other(format!(
            "holds no usable advisory ({others} for other systems, {} malformed)",
            matcher.malformed
        )));
    }
    if matcher.malformed > 0 {
        gaps.push(format!("{} could not be understood", count(matcher.malformed, "advisory record")));
    }
    let mut matches = matcher.matches;
    matches.sort_by(|a, b| (a.fixed_in.is_none(), &a.package, &a.id).cmp(&(b.fixed_in.is_none(), &b.package, &b.id)));
    matches.dedup();
    if matches.len() > MOST_MATCHES {
        gaps.push(format!("only {MOST_MATCHES} of {} matches are kept", matches.len()));
        matches.truncate(MOST_MATCHES);
    }
    Ok(Advisories {
        matches,
        packages_checked: installed.len() as u64,
        advisories_read: matcher.usable,
        package_manager: if scheme == Scheme::Dpkg { "dpkg" } else { "rpm" }.into(),
        gaps,
        ..Advisories::default()
    })
}

fn distribution() -> Distribution {
    let release = kernel::read("/etc/os-release").or_else(|_| kernel::read("/usr/lib/os-release")).unwrap_or_default();
    let field = |key| {
        release.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default().trim_matches(['"', '\'']).to_owned()
    };
    Distribution { id: field("ID="), version: field("VERSION_ID=") }
}

fn parse_dpkg(status: &str) -> Vec<Installed> {
    let package = |stanza: &str| {
        let field = |key| stanza.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        field("Status:").filter(|status| !status.ends_with("config-files") && !status.ends_with("not-installed"))?;
        let (name, version) = (field("Package:")?, field("Version:")?);
        let source = field("Source:").unwrap_or(name);
        let (source, source_version) = source.split_once(" (").unwrap_or((source, version));
        let source_version = source_version.trim_end_matches(')').to_owned();
        Some(Installed { name: name.into(), version: version.into(), source: source.into(), source_version })
    };
    let mut installed: Vec<Installed> = status.split("\n\n").filter_map(package).collect();
    // A library may be installed for several architectures.
    installed.dedup();
    installed
}

fn parse_rpm(listing: &str) -> Vec<Installed> {
    let package = |line: &str| {
        let [name, version, source_file] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let version = version.strip_prefix("0:").unwrap_or(version);
        let source = source_file.rsplitn(3, '-').nth(2).unwrap_or(name);
        Some(Installed {
            name: name.into(),
            version: version.into(),
            source: source.into(),
            source_version: version.into(),
        })
    };
    listing.lines().filter_map(package).collect()
}
