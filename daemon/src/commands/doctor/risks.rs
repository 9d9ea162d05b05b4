//! Settings that are valid, and that give away more than their owner is likely to mean.

use std::path::Path;

use hearthgate_policy::{Names, ToolSet};

use super::Check;
use super::instance::Seen;
use crate::config::Settings;
use crate::config::upstream::UpstreamSpec;

pub fn check(settings: &Settings) -> Vec<Check> {
    let policy = &settings.config.policy;
    let mut checks = Vec::new();
    if policy.dry_run {
        let fix = "remove `dry_run` under [policy]";
        checks.push(Check::warn("policy.dry-run", "this is a dry run: rules and contracts block nothing", fix));
    }
    for (number, _) in (1..).zip(&settings.config.rules).filter(|(_, rule)| rule.dry_run) {
        checks.push(Check::warn("policy.dry-run", format!("rules[{number}] is only recorded"), "remove its `dry_run`"));
    }
    for contract in &policy.off {
        let detail = format!("the {contract:?} contract is off").to_lowercase();
        checks.push(Check::warn("policy.off", detail, "lift single rules with [[policy.lift]] in place of `off`"));
    }
    for (name, spec) in &settings.upstreams {
        checks.extend(upstream(settings, name, spec));
    }
    checks
}

fn upstream(settings: &Settings, name: &str, spec: &UpstreamSpec) -> Vec<Check> {
    let config = &spec.config;
    let mut checks = Vec::new();
    // Landlock cannot take a file out of a granted folder, so there only the argument check protects it.
    let holding = |root: &Path, ours: &[&Path]| {
        let real = |path: &Path| crate::resolve::real_path(path).unwrap_or_else(|_| path.into());
        let held = ours.iter().find(|path| real(path).starts_with(real(root)))?;
        Some(format!("{}, which holds {}", root.display(), held.display()))
    };
    let (config_file, state_dir) = (settings.places.config_file.as_path(), settings.places.state_dir.as_path());
    // Under the service these files belong to other users, whom no upstream can be.
    if !settings.places.system {
        for root in config.write.iter().filter_map(|root| holding(root, &[config_file, state_dir])) {
            let fix = format!("narrow upstreams.{name}.write, or move that with --config or --state-dir");
            checks.push(Check::fail("upstream.write", format!("{name} may write to {root}"), fix));
        }
        for root in config.read.iter().filter_map(|root| holding(root, &[state_dir])) {
            let detail = format!("{name} may read {root}, and so the ledger's signing key");
            checks.push(Check::warn("upstream.read", detail, format!("narrow upstreams.{name}.read")));
        }
    }
    let is_engine = |socket: &&std::path::PathBuf| {
        *socket == Path::new("/") || ["docker.sock", "podman.sock"].iter().any(|name| socket.ends_with(name))
    };
    if let Some(socket) = config.sockets.iter().find(is_engine) {
        let detail =
            format!("{name} may connect to {}, and a container engine would let it out of its jail", socket.display());
        checks.push(Check::warn("upstream.sockets", detail, format!("narrow upstreams.{name}.sockets")));
    }
    if config.sampling {
        let detail = format!("{name} may put prompts of its own to the client's model");
        checks.push(Check::warn("upstream.sampling", detail, format!("remove upstreams.{name}.sampling")));
    }
    if config.without_landlock && hearthgate_sandbox::landlock::kernel_abi() == 0 {
        let detail = format!("{name} has argument checks alone, and can open all that its user can");
        checks.push(Check::warn("upstream.unjailed", detail, "use a kernel with Landlock"));
    }
    if config.url.as_deref().is_some_and(is_plain_http_beyond_this_host) {
        let detail = format!("the calls to {name} cross the network unencrypted");
        checks.push(Check::warn("upstream.plain-http", detail, format!("use https in upstreams.{name}.url")));
    }
    checks
}

fn is_plain_http_beyond_this_host(url: &str) -> bool {
    url::Url::parse(url.trim()).is_ok_and(|url| url.scheme() == "http" && !hearthgate_https::is_loopback(&url))
}

/// A misspelt name leaves an agent without its tool, or a tool without its rule.
pub fn unmatched_globs(settings: &Settings, seen: &Seen) -> Vec<Check> {
    let config = &settings.config;
    let agents = config.agents.iter().map(|(name, agent)| (format!("agents.{name}.tools"), &agent.tools, false));
    let rules = (1..).zip(&config.rules).map(|(number, rule)| (format!("rules[{number}].tool"), &rule.tool, true));
    let rates = (1..).zip(&config.limits.rate).map(|(at, rate)| (format!("limits.rate[{at}].tool"), &rate.tool, false));
    let prefixes = || settings.upstreams.values().map(|spec| spec.prefix.as_str());
    // Nobody knows the tools of an upstream that is down.
    let down = seen.status.upstreams.iter().filter(|upstream| upstream.state != "ready");
    let unknown: Vec<_> = down.filter_map(|upstream| Some(&settings.upstreams.get(&upstream.name)?.prefix)).collect();
    let mut checks = Vec::new();
    for (key, globs, by_own_name) in agents.chain(rules).chain(rates) {
        for glob in globs.iter().flat_map(|Names(globs)| globs) {
            let Ok(set) = ToolSet::new(&key, [glob]) else { continue };
            let as_own = |tool: &str| prefixes().filter_map(|it| tool.strip_prefix(it)).any(|own| set.contains(own));
            let matches = seen.tools.iter().any(|tool| set.contains(tool) || by_own_name && as_own(tool));
            if !matches && !unknown.iter().any(|prefix| by_own_name || glob.starts_with(*prefix)) {
                let fix = match crate::text::closest(glob, seen.tools.iter().map(String::as_str)) {
                    Some(tool) => format!("did you mean `{tool}`?"),
                    None => "`hearthgate call` lists the tools".into(),
                };
                checks.push(Check::warn("policy.unmatched", format!("{key}: {glob:?} matches no tool"), fix));
            }
        }
    }
    checks
}
