//! Sensitive files, known by name.

use crate::catalog::{CREDENTIALS, ContractRule, DOTENV, GIT_CONFIG, OWN_FILES, PRIVATE_KEY_FILE, SYSTEM_FILE};
use crate::glob::shell_pattern;
use crate::words::one_of;

type Rule = Option<&'static ContractRule>;

/// One file of each kind, to try patterns such as `/etc/sha*` or `.en?` against.
const SPECIMENS: [&str; 20] = [
    "/etc/shadow",
    "/etc/passwd",
    "/etc/gshadow",
    "/proc/1/environ",
    "/proc/self/environ",
    "/etc/hearthgate/config.toml",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
    "/var/lib/hearthgate/ledger.db",
    ".env",
    ".env.local",
    ".env.production",
    ".git/config",
    ".ssh/id_rsa",
    ".ssh/id_ed25519",
    ".aws/credentials",
    ".kube/config",
    ".azure/msal_token_cache.json",
    ".config/gcloud/credentials.db",
    ".config/hearthgate/config.toml",
];

/// `path` is normalized, in lower case, with forward slashes.
pub(super) fn sensitive(path: &str) -> Rule {
    // Windows ignores trailing dots and spaces, and reads `name::$DATA` as `name`.
    let parts: Vec<&str> = path.split('/').map(plain_name).filter(|part| !part.is_empty()).collect();
    let by_name = by_name(&parts, path.starts_with('/'));
    if by_name.is_some() || !path.contains(['*', '?', '[']) {
        return by_name;
    }
    let fits = |specimen: &&&str| {
        let mut written = path.rsplit('/');
        let anchored = |mut rest: std::str::RSplit<'_, char>| rest.all(|part| part.is_empty() || part == "..");
        let names = specimen.trim_start_matches('/').rsplit('/');
        names.into_iter().all(|name| written.next().is_some_and(|pattern| shell_pattern(pattern, name)))
            && (!specimen.starts_with('/') || path.starts_with(['/', '.']) && anchored(written))
    };
    SPECIMENS.iter().find(fits).and_then(|specimen| sensitive(specimen))
}

fn plain_name(part: &str) -> &str {
    if part == ".." { part } else { part.split(':').next().unwrap_or(part).trim_end_matches(['.', ' ']) }
}

fn by_name(parts: &[&str], absolute: bool) -> Rule {
    let (&written, folders) = parts.split_last()?;
    let name = without_backup_suffix(written);
    let rule = match () {
        () if is_own(parts, absolute) => OWN_FILES,
        () if is_dotenv(name) => DOTENV,
        () if is_git_config(folders, name) => GIT_CONFIG,
        () if is_system_file(folders, name, absolute) => SYSTEM_FILE,
        () if is_credentials(folders, name) => CREDENTIALS,
        () if is_private_key(folders, name) => PRIVATE_KEY_FILE,
        () => return None,
    };
    Some(rule)
}

fn without_backup_suffix(name: &str) -> &str {
    let name = name.trim_end_matches(['~', '-']);
    match name.rsplit_once('.') {
        Some((stem, "bak" | "old" | "orig" | "backup" | "save" | "swp" | "copy" | "1")) if !stem.is_empty() => stem,
        _ => name,
    }
}

fn is_own(parts: &[&str], absolute: bool) -> bool {
    let ours = |(index, part): (usize, &&str)| match (&parts[..index], *part) {
        ([.., ".config"], "hearthgate" | "ziti-mcp-server")
        | ([.., ".local", "state" | "share"], "hearthgate" | "hearthgate-tokens") => true,
        (
            [above @ .., "var", "lib"] | [above @ .., "var", "lib", "private"] | [above @ .., "etc" | "run"],
            "hearthgate",
        ) => is_system_root(above, absolute),
        _ => false,
    };
    parts.iter().enumerate().any(ours)
}

/// Whether `etc` in this folder is a system's, as opposed to a project's.
fn is_system_root(above: &[&str], absolute: bool) -> bool {
    match above {
        [] => absolute,
        [.., ".."] | [.., "proc", _, "root"] => true,
        [drive] if drive.len() == 1 => true,
        [top, ..] => {
            absolute && above.len() <= 3 && one_of!(*top, "host" "hostfs" "rootfs" "sysroot" "mnt" "private" "wsl$")
        }
    }
}

fn is_template(word: &str) -> bool {
    one_of!(word, "example" "examples" "sample" "template" "tmpl" "tpl" "dist" "default" "defaults" "schema" "j2")
}

/// Code and documents that are about a secret file.
fn is_about(name: &str) -> bool {
    let ending = name.rsplit('.').next().unwrap_or_default();
    one_of!(ending, "md" "rst" "html" "pdf" "png" "svg" "ts" "js" "mjs" "py" "rs" "go" "rb" "java" "c" "h" "sh")
}

fn is_dotenv(name: &str) -> bool {
    let variant = match (name.strip_prefix(".env"), name.strip_suffix(".env")) {
        (Some(rest), _) if rest.is_empty() || rest.starts_with(['.', '-', '_']) => rest,
        (_, Some(stem)) if !one_of!(stem, "process" "import.meta") => stem,
        _ => return false,
    };
    !(variant.split(['.', '-', '_']).any(is_template) || variant.starts_with('.') && is_about(variant))
}

fn is_git_config(folders: &[&str], name: &str) -> bool {
    one_of!(name, "config" "config.worktree")
        && (folders.last() == Some(&".git")
            || folders.windows(2).any(|pair| matches!(pair, [".git", "modules" | "worktrees"])))
}

fn is_system_file(folders: &[&str], name: &str, absolute: bool) -> bool {
    match (folders, name) {
        (
            [above @ .., "etc"] | [above @ .., "var", "backups"] | [above @ .., "etc", "security"],
            "shadow" | "gshadow" | "passwd" | "master.passwd" | "opasswd",
        ) => is_system_root(above, absolute),
        ([above @ .., "proc", _] | [above @ .., "proc", _, "task", _], "environ") => is_system_root(above, absolute),
        (
            [.., "system32" | "sysnative", "config"] | [.., "config", "regback"] | [.., "windows", "repair"],
            "sam" | "system" | "security" | "sam.sav" | "system.sav",
        ) => true,
        _ => name == "ntds.dit",
    }
}

fn is_credentials(folders: &[&str], name: &str) -> bool {
    match (folders, name) {
        ([.., ".aws"] | [.., ".cargo" | ".gem"], "credentials" | "credentials.toml")
        | ([.., ".aws", "sso" | "cli" | "login", "cache"], _)
        | ([.., "gcloud"], "credentials.db" | "access_tokens.db")
        | ([.., ".kube" | ".oci"], "config")
        | ([.., ".docker" | ".aliyun" | ".mc" | ".bluemix"], "config.json")
        | ([.., ".config", "containers"], "auth.json")
        | ([.., "doctl"] | [.., ".config", "scw"], "config.yaml")
        | ([.., "hcloud"], "cli.toml")
        | ([.., "gh"], "hosts.yml")
        | ([.., "openstack"], "clouds.yaml")
        | ([.., "etc", "kubernetes"], "admin.conf" | "super-admin.conf")
        | ([.., "etc", "rancher", _], "k3s.yaml" | "rke2.yaml")
        | ([.., "serviceaccount"], "token") => true,
        ([.., ".azure"], _) => name.contains("token") || name.starts_with("service_principal") || name == "credentials",
        ([.., ".cloudflared"], _) => name.ends_with(".json") || name == "cert.pem",
        _ => {
            one_of!(name, ".netrc" "_netrc" ".git-credentials" ".pgpass" ".pypirc" ".s3cfg" ".boto" ".vault-token"
                ".passwd-s3fs" ".dockercfg" "rclone.conf" "credentials.tfrc.json" "application_default_credentials.json")
                || folders.contains(&"legacy_credentials")
        }
    }
}

fn is_private_key(folders: &[&str], name: &str) -> bool {
    let (stem, ending) = name.rsplit_once('.').unwrap_or((name, ""));
    let words = || name.split(['.', '-', '_']);
    let public =
        || words().any(|word| one_of!(word, "pub" "public" "pubkey" "publickey" "crt" "csr") || is_template(word));
    let private = match folders {
        [.., ".ssh"] => {
            let ordinary = ["known_hosts", "authorized_", "allowed_signers", "config", "environment", "readme"];
            !ordinary.iter().any(|start| name.starts_with(start))
                && !one_of!(name, "rc" "sockets" "conf.d")
                && !name.contains(['*', '?'])
        }
        [.., "ssl" | "tls", "private"] | [.., "private-keys-v1.d"] => true,
        [.., "etc", "wireguard"] if ending == "conf" => true,
        [.., "sops", "age"] => name == "keys.txt",
        _ => match ending {
            "p12" | "pfx" | "ppk" | "jks" | "keystore" | "p8" | "pk8" => !stem.contains("trust") && stem != "debug",
            // Keynote shares the ending.
            "key" => !stem.is_empty() && !folders.iter().copied().chain(words()).any(is_about_slides),
            "pem" | "der" | "asc" => {
                stem.contains("priv") || words().any(|word| word.ends_with("key") && ending != "asc")
            }
            _ => {
                ["id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"].iter().any(|start| name.starts_with(start))
                    || name.starts_with("ssh_host_") && name.ends_with("_key")
                    || one_of!(name, "secring.gpg" "privatekey")
            }
        },
    };
    private && !public() && !is_about(name)
}

fn is_about_slides(word: &str) -> bool {
    one_of!(word, "slides" "keynote" "presentation" "presentations" "talk" "talks" "deck" "pitch")
}

/// The rule for a folder that exists to hold sensitive files, which moving or packing it would carry off.
pub(super) fn holder(path: &str) -> Rule {
    let mut parts = path.trim_end_matches(|c: char| c == '*' || c == '/' || c.is_control()).rsplit('/');
    match (parts.next()?, parts.next().unwrap_or_default()) {
        (".ssh" | ".gnupg", _) | ("private", "ssl" | "tls") | ("wireguard", "etc") => Some(PRIVATE_KEY_FILE),
        (".aws" | ".azure" | ".kube" | ".oci", _) | ("gcloud", ".config") => Some(CREDENTIALS),
        _ => None,
    }
}

/// Whether an MCP client reads its servers from this file.
pub(crate) fn is_client_config(path: &str) -> bool {
    let mut parts = path.rsplit('/').map(str::to_ascii_lowercase);
    let (name, folder) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    matches!(
        (&*folder, &*name),
        (_, "claude_desktop_config.json" | ".claude.json" | ".mcp.json" | "opencode.json" | "opencode.jsonc")
            | (".cursor" | ".vscode" | "user", "mcp.json")
            | ("windsurf", "mcp_config.json")
            | (".codex", "config.toml")
            | (".gemini" | "zed", "settings.json")
    )
}
