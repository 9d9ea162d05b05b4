//! An upstream program's jail: its runtime, a private home and temp folder, and the folders that it was given.

mod advice;
mod runtime;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail};
use hearthgate_sandbox::landlock::{ABI_UNIX_SOCKETS, Grants, Ports};

use crate::config::upstream::UpstreamSpec;

/// Programs and libraries of the system.
const SYSTEM_PROGRAMS: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/gnu/store"];
/// What it takes to look a name up and to trust a certificate.
pub const NETWORK_FILES: &[&str] = &[
    "/etc/ca-certificates",
    "/etc/crypto-policies",
    "/etc/gai.conf",
    "/etc/host.conf",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/nsswitch.conf",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/openssl.cnf",
    "/etc/protocols",
    "/etc/resolv.conf",
    "/etc/services",
    "/etc/ssl/cert.pem",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    // /etc/resolv.conf often points at a file here that is replaced, and Landlock binds inodes.
    "/run/NetworkManager",
    "/run/resolvconf",
    "/run/systemd/resolve",
];
/// What runtimes read, and nobody keeps a secret in. Landlock still hides other processes' memory and environment.
const SYSTEM_FILES: &[&str] = &[
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
    "/etc/fonts",
    "/etc/gitattributes",
    "/etc/gitconfig",
    "/etc/localtime",
    "/etc/mime.types",
    "/etc/os-release",
    "/etc/timezone",
    "/proc",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/sys/kernel/mm/transparent_hugepage",
];
const TRUST_STORES: &[&str] = &["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
/// Node, uv and Python's clients bring their own roots, and would not trust a CA that the owner added to the system.
const TRUST_VARIABLES: &[&str] = &["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"];
/// These would lead a jailed program to folders in the client's home, which it cannot use.
const HOME_VARIABLES: &[&str] = &[
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "npm_config_cache",
    "UV_CACHE_DIR",
    "TMP",
    "TEMP",
];

/// Where programs are looked for, unless an upstream sets its own `PATH`.
pub fn search_path() -> String {
    std::env::var("PATH").unwrap_or_else(|_| "/usr/local/bin:/usr/bin:/bin".into())
}

/// How one upstream is started.
pub struct Plan {
    pub program: PathBuf,
    /// `None` for no jail.
    pub grants: Option<Grants>,
    words: Vec<String>,
    env: BTreeMap<String, String>,
    cwd: PathBuf,
    /// The jail was declared by `wrap`'s flags, which advice must then name.
    by_flags: bool,
}

impl Plan {
    /// Runs as the upstream's user, before the jail closes.
    pub fn new(spec: UpstreamSpec, search_path: &str, by_flags: bool, landlock_abi: u8) -> anyhow::Result<Self> {
        if let Some(fault) = &spec.fault {
            bail!("{fault}");
        }
        let config = &spec.config;
        // Not a folder that an agent can write, for a program that loads packages or settings from where it starts.
        let root =
            spec.base_folder().filter(|root| root.is_dir() && !runtime::loads_from_working_folder(&config.command));
        let cwd = config.cwd.as_deref().or(root).or(spec.jail_home.as_deref()).unwrap_or(Path::new("/")).to_path_buf();
        let mut env = config.env.clone();
        let search_path = env.entry("PATH".into()).or_insert(search_path.into()).clone();
        let name = config.command.first().context("there is no command")?;
        let program = runtime::find_program(name, &search_path, &cwd)
            .with_context(|| format!("cannot find the program `{name}` (PATH is {search_path})"))?;
        let mut plan = Self { program, grants: None, words: config.command.clone(), env, cwd, by_flags };
        if let Some(home) = &spec.jail_home {
            check_kernel(&spec, by_flags, landlock_abi)?;
            plan.keep_git_identity(&config.write);
            plan.furnish(home)?;
            plan.grants = Some(plan.grants_for(&spec, home, &search_path)?);
        }
        Ok(plan)
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(self.words.iter().skip(1)).env_clear().envs(&self.env).current_dir(&self.cwd);
        // Python finds its venv by this name, so a bare one would not do.
        command.arg0(&self.program);
        command
    }

    /// The private home has no `.gitconfig`, so commits would silently get a made-up author.
    fn keep_git_identity(&mut self, writable: &[PathBuf]) {
        let Some(repository) = writable.iter().find(|folder| folder.join(".git").exists()) else { return };
        let home = self.env.get("HOME").map(PathBuf::from).or_else(std::env::home_dir).unwrap_or_default();
        for (key, suffix) in [("user.name", "NAME"), ("user.email", "EMAIL")] {
            let mut git = Command::new("git");
            let asked = git
                .envs(&self.env)
                .env("HOME", &home)
                .arg("-C")
                .arg(repository)
                .args(["config", "--get", key])
                .output();
            let Some(value) = asked.ok().filter(|asked| asked.status.success()).map(|asked| asked.stdout) else {
                continue;
            };
            for role in ["AUTHOR", "COMMITTER"] {
                self.env.entry(format!("GIT_{role}_{suffix}")).or_insert(String::from_utf8_lossy(&value).trim().into());
            }
        }
    }

    fn furnish(&mut self, home: &Path) -> anyhow::Result<()> {
        let temp = home.join("tmp");
        std::fs::create_dir_all(&temp).with_context(|| format!("cannot make its private home {}", home.display()))?;
        let private = [("HOME", home), ("TMPDIR", &temp)].map(|(name, path)| (name, path.display().to_string()));
        if self.by_flags {
            self.env.retain(|name, _| !HOME_VARIABLES.contains(&&**name) && private.iter().all(|it| it.0 != name));
        }
        let store = TRUST_STORES.iter().find(|store| Path::new(store).exists());
        let trust = store.into_iter().flat_map(|store| TRUST_VARIABLES.iter().map(|name| (*name, store.to_string())));
        let user = nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten().map(|user| user.name);
        let identity = [("USER", user.unwrap_or("upstream".into())), ("LANG", "C.UTF-8".into())];
        for (name, value) in private.into_iter().chain(trust).chain(identity) {
            self.env.entry(name.into()).or_insert(value);
        }
        Ok(())
    }

    fn grants_for(&self, spec: &UpstreamSpec, home: &Path, search_path: &str) -> anyhow::Result<Grants> {
        let config = &spec.config;
        for folder in config.read.iter().chain(&config.write) {
            folder.metadata().with_context(|| format!("cannot use its folder {}", folder.display()))?;
        }
        let mut grants = runtime::needs(&self.program, self.words.get(1..).unwrap_or_default(), search_path, &self.cwd);
        // An agent could rename any link in its folders to `node_modules`, and so have its target granted.
        let writable: Vec<_> =
            config.write.iter().map(PathBuf::as_path).chain([home]).flat_map(Path::canonicalize).collect();
        let is_writable = |folder: PathBuf| writable.iter().any(|root| folder.starts_with(root));
        let is_plantable = |path: &Path| {
            path.is_symlink() && path.parent().and_then(|it| it.canonicalize().ok()).is_some_and(is_writable)
        };
        [&mut grants.read, &mut grants.execute].into_iter().for_each(|paths| paths.retain(|path| !is_plantable(path)));
        grants.execute.extend(SYSTEM_PROGRAMS.iter().map(PathBuf::from));
        grants.read.extend(SYSTEM_FILES.iter().chain(NETWORK_FILES).map(PathBuf::from));
        let trusted = TRUST_VARIABLES.iter().filter_map(|name| self.env.get(*name)).map(PathBuf::from);
        grants.read.extend(trusted.filter(|path| path.is_file()));
        grants.read.extend(config.read.iter().cloned());
        if config.symlinks { &mut grants.own } else { &mut grants.write }.extend(config.write.iter().cloned());
        grants.write.push("/dev/null".into());
        grants.own.push(home.into());
        grants.sockets.extend(config.sockets.iter().cloned());
        grants.ports = if config.network { Ports::Any } else { Ports::None };
        Ok(grants)
    }
}

/// What was asked for and cannot be enforced is an error.
fn check_kernel(spec: &UpstreamSpec, by_flags: bool, landlock_abi: u8) -> anyhow::Result<()> {
    let sockets = &spec.config.sockets;
    if landlock_abi == 0 && !spec.config.without_landlock {
        let setting =
            if by_flags { "pass --without-landlock" } else { "set `without_landlock = true` on the upstream" };
        bail!(
            "this kernel has no Landlock, so its jail cannot be enforced; to accept argument checks alone, {setting}"
        );
    }
    if landlock_abi < ABI_UNIX_SOCKETS && !sockets.is_empty() && !sockets.contains(&"/".into()) {
        let setting = if by_flags { "pass --socket /" } else { "set `sockets = [\"/\"]`" };
        bail!("before Linux 7.1 a jail can allow all Unix sockets or none; to allow all, {setting}");
    }
    Ok(())
}
