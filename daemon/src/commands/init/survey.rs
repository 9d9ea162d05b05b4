//! Looking at what the host runs.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use hearthgate_host::{Containers, ContainersFacts, ContainersQuery, HostConfig};
use serde::Serialize;

use crate::commands::unless_hung;

const PATIENCE: Duration = Duration::from_secs(5);
/// The system's own units, and those whose logs tell who signed in and from where.
const PLUMBING: &[&str] = &[
    "apparmor",
    "atd",
    "auditd",
    "console-",
    "containerd",
    "dbus",
    "getty",
    "hearthgate",
    "irqbalance",
    "polkit",
    "rsyslog",
    "serial-getty",
    "ssh",
    "sssd",
    "systemd-",
    "user@",
    "user-runtime-dir@",
];
const LOGS: &[&str] = &[
    "/var/log/apache2/error.log",
    "/var/log/httpd/error_log",
    "/var/log/mysql/error.log",
    "/var/log/nginx/error.log",
    "/var/log/pihole/FTL.log",
    "/var/log/samba/log.smbd",
    "/var/log/unattended-upgrades/unattended-upgrades.log",
];
const CERTIFICATES: &[&str] = &["/etc/pve/local/pve-ssl.pem", "/etc/pve/local/pveproxy-ssl.pem"];
const CERTBOT: &str = "/etc/letsencrypt/live";
/// Folders of web servers' settings, and the word before a certificate's path in them.
const WEB_SERVERS: &[(&str, &str)] = &[
    ("/etc/nginx/sites-enabled", "ssl_certificate"),
    ("/etc/nginx/conf.d", "ssl_certificate"),
    ("/etc/apache2/sites-enabled", "SSLCertificateFile"),
    ("/etc/httpd/conf.d", "SSLCertificateFile"),
];
const BACKUPS: &[&str] = &["/backup", "/backups", "/srv/backup", "/srv/backups", "/var/lib/vz/dump"];

#[derive(Default, Serialize)]
pub struct Survey {
    pub services: BTreeSet<String>,
    pub containers: BTreeSet<String>,
    pub logs: BTreeSet<String>,
    pub certificates: BTreeSet<String>,
    pub backups: BTreeSet<String>,
    /// Folders that Samba shares.
    pub shares: BTreeSet<String>,
    /// What could not be looked at.
    pub gaps: Vec<String>,
}

impl Survey {
    pub async fn take() -> Self {
        let mut survey = Self::default();
        match services().await {
            Ok(listing) => survey.services = applications(&listing),
            Err(error) => survey.gaps.push(format!("systemd: {error:#}")),
        }
        let list = ContainersQuery::List { name: None, inspect: false };
        match Containers::new(&HostConfig::default()).answer(list).await {
            ContainersFacts::List(Ok(fleet)) => {
                survey.containers = fleet.containers.into_iter().map(|container| container.name).collect();
                survey.gaps.extend(fleet.gaps);
            }
            _ => survey.gaps.push("the container engines did not answer".into()),
        }
        let served = WEB_SERVERS.iter().flat_map(|(folder, word)| {
            entries(folder).flat_map(|file| values_of(word, &std::fs::read_to_string(file).unwrap_or_default()))
        });
        // Each file by itself, since under the service only the supervisor can enter certbot's folder.
        let issued = entries(CERTBOT).map(|site| site.join("fullchain.pem"));
        let samba = std::fs::read_to_string("/etc/samba/smb.conf").unwrap_or_default();
        let shares = values_of("path", &samba).into_iter().filter(|share| !share.starts_with("/var"));
        survey.logs = survey.readable(LOGS.iter().map(PathBuf::from));
        survey.certificates = survey.readable(CERTIFICATES.iter().map(PathBuf::from).chain(served).chain(issued));
        survey.backups = survey.readable(BACKUPS.iter().map(PathBuf::from));
        survey.backups.retain(|folder| entries(folder).next().is_some());
        survey.shares = survey.readable(shares);
        survey
    }

    /// Backups and shares are often on a network mount, which may be dead.
    fn readable(&mut self, paths: impl Iterator<Item = PathBuf>) -> BTreeSet<String> {
        let can_open = |path: &String| {
            let own = PathBuf::from(path);
            let opened = unless_hung(move || (own.is_file() || own.is_dir()) && File::open(own).is_ok());
            self.gaps.extend(opened.is_none().then(|| format!("{path} does not answer")));
            opened == Some(true)
        };
        let paths = paths.filter_map(|path| path.into_os_string().into_string().ok());
        paths.filter(|path| !path.contains('*')).filter(can_open).collect()
    }
}

async fn services() -> anyhow::Result<String> {
    let mut systemctl = tokio::process::Command::new("systemctl");
    systemctl.args(["list-units", "--type=service", "--state=running,failed,auto-restart", "--plain", "--no-legend"]);
    let done = tokio::time::timeout(PATIENCE, systemctl.stdin(Stdio::null()).kill_on_drop(true).output()).await??;
    anyhow::ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr).trim());
    Ok(String::from_utf8_lossy(&done.stdout).into_owned())
}

fn applications(listing: &str) -> BTreeSet<String> {
    let names = listing.lines().filter_map(|line| line.split_whitespace().next());
    // A backslash is systemd's escape, and would be read as a glob's.
    names
        .filter(|name| !name.contains('\\') && !PLUMBING.iter().any(|it| name.starts_with(it)))
        .map(Into::into)
        .collect()
}

/// The paths that follow `word` at the start of a line, in nginx's, Apache's or Samba's syntax.
fn values_of(word: &str, settings: &str) -> Vec<PathBuf> {
    let value = |line: &str| {
        let (key, rest) = line.trim().split_once([' ', '\t', '='])?;
        let value = rest.split([';', '#']).next()?.trim_matches([' ', '\t', '=', '"', '\'']);
        (key.eq_ignore_ascii_case(word) && value.starts_with('/')).then(|| PathBuf::from(value))
    };
    settings.lines().filter_map(value).collect()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_read_from_each_servers_syntax() {
        let nginx =
            "# ssl_certificate /old.pem;\r\n\tssl_certificate  \"/a b.pem\"; # x\r\nssl_certificate_key /k.pem;";
        assert_eq!(values_of("ssl_certificate", nginx), [Path::new("/a b.pem")]);
        let samba = "[media]\n  Path = /srv/media\n; path = /old\npath=/srv/b\nlog path = /no";
        assert_eq!(values_of("path", samba), ["/srv/media", "/srv/b"].map(Path::new));
    }

    #[test]
    fn sign_in_logs_and_plumbing_are_not_proposed() {
        let listing = "nginx.service loaded active running x\nssh.service loaded\nsystemd-logind.service loaded\n";
        assert_eq!(applications(listing), ["nginx.service".to_owned()].into());
    }
}
