//! Whether the files that the config names are there, and who can read or change ours.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::unistd::User;

use super::Check;
use crate::commands::unless_hung;
use crate::config::Settings;
use crate::roles::accounts;

const OTHERS_READ: u32 = 0o004;
const OTHERS_WRITE: u32 = 0o002;
const OTHERS_PASS: u32 = 0o001;
const STICKY: u32 = 0o1000;

pub fn check(settings: &Settings) -> Vec<Check> {
    let mut checks = permissions(settings);
    if checks.is_empty() {
        let detail = "only their owner and group can change the config, or read the ledger or a secret";
        checks.push(Check::ok("files.private", detail));
    }
    for path in settings.config.host.files() {
        let say = |problem: String, fix| {
            Check::warn("files.missing", format!("[host] lists {}: {problem}", path.display()), fix)
        };
        let asked = path.clone();
        checks.extend(match unless_hung(move || asked.metadata()) {
            Some(found) => found.err().map(|error| say(error.to_string(), "correct or remove the entry")),
            None => Some(say("it does not answer".into(), "`hearthgate call overview` names a hung mount")),
        });
    }
    checks.extend(settings.upstreams.keys().flat_map(|name| folders_out_of_reach(settings, name)));
    checks
}

/// A jail only narrows what the upstream's user may do anyway. ACLs are not read, so this only warns.
fn folders_out_of_reach(settings: &Settings, name: &str) -> Vec<Check> {
    let (Ok(Some(account)), Some(spec)) = (accounts::of_upstream(settings, name), settings.upstreams.get(name)) else {
        return Vec::new();
    };
    let may = |path: &Path, others_bit: u32| {
        let Ok(file) = path.metadata() else { return true };
        let in_group = file.gid() == account.gid || account.groups.contains(&file.gid());
        file.mode() & others_bit << if file.uid() == account.uid { 6 } else { 3 * u32::from(in_group) } != 0
    };
    let read = spec.config.read.iter().map(|path| (path, OTHERS_READ, "read"));
    let wanted = read.chain(spec.config.write.iter().map(|path| (path, OTHERS_WRITE, "write to")));
    let denied =
        wanted.filter(|(path, bit, _)| !may(path, *bit) || !path.ancestors().skip(1).all(|it| may(it, OTHERS_PASS)));
    let explain = |(path, _, verb): (&PathBuf, _, _)| {
        let owner = path
            .metadata()
            .ok()
            .filter(|file| file.uid() != 0)
            .and_then(|file| User::from_uid(file.uid().into()).ok()?);
        let (uid, path) = (account.uid, path.display());
        let fix = match owner {
            Some(owner) => format!("set `user = {:?}` under [upstreams.{name}]", owner.name),
            None => format!("`chown -R {uid} {path}`, or name a `user` who may"),
        };
        Check::warn("upstream.access", format!("{name} runs as uid {uid}, which cannot {verb} {path}"), fix)
    };
    denied.map(explain).collect()
}

fn permissions(settings: &Settings) -> Vec<Check> {
    let (config, state) = (&settings.places.config_file, &settings.places.state_dir);
    let mut checks = Vec::new();
    for path in [config, state].into_iter().filter_map(|path| writable_part(path)) {
        let path = path.display();
        checks.push(Check::fail(
            "files.writable",
            format!("every user can write to {path}"),
            format!("`chmod o-w {path}`"),
        ));
    }
    let upstreams = || settings.upstreams.values().map(|spec| &spec.config);
    let mut variables = upstreams().flat_map(|upstream| upstream.env.keys());
    let inline = variables.any(|name| hearthgate_policy::is_secret_name(name)).then(|| config.clone());
    let credentials = upstreams().flat_map(|it| it.env_files.values().chain(&it.token_file)).cloned();
    let ledger = ["ledger.db", "ledger.key"].map(|name| state.join(name));
    let tls_key = super::tls::owners_files(settings).last();
    for path in
        inline.into_iter().chain(credentials).chain(tls_key).chain(ledger).filter(|path| others_may(path, OTHERS_READ))
    {
        let path = path.display();
        let detail = format!("{path} is private, and every user can read it");
        checks.push(Check::warn("files.readable", detail, format!("`chmod o-r {path}`")));
    }
    let is_socket = |path: &&PathBuf| path.metadata().is_ok_and(|file| file.file_type().is_socket());
    if let Some(socket) = settings.config.socket.as_ref().filter(is_socket).filter(|it| others_may(it, OTHERS_WRITE)) {
        checks.push(Check::warn(
            "files.socket",
            format!("every user can connect to {}, and use the host tools", socket.display()),
            "put the socket in a folder that only its users can enter, or remove `socket` from the config",
        ));
    }
    checks
}

fn has(path: &Path, bits: u32) -> bool {
    path.metadata().is_ok_and(|file| file.mode() & bits != 0)
}

fn others_may(path: &Path, bit: u32) -> bool {
    has(path, bit) && path.ancestors().skip(1).all(|folder| has(folder, OTHERS_PASS))
}

/// The file itself, or a folder above it through which anybody could replace it.
fn writable_part(path: &Path) -> Option<PathBuf> {
    let real = path.canonicalize().ok().filter(|real| real.is_file() || real.is_dir())?;
    real.ancestors()
        .find(|part| others_may(part, OTHERS_WRITE) && !(part.is_dir() && has(part, STICKY)))
        .map(Into::into)
}
