//! The allow lists. Every check is made on the spelling alone, so a refusal cannot show what exists.

use std::path::{Component, Path, PathBuf};

use globset::GlobBuilder;

/// The name under which `journals` lists the kernel's log.
pub const KERNEL: &str = "kernel";

const UNIT_TYPES: [&str; 11] =
    ["service", "socket", "mount", "automount", "timer", "target", "path", "swap", "device", "scope", "slice"];

/// `nginx` means `nginx.service`.
pub fn unit_name(name: &str) -> String {
    match name.rsplit_once('.') {
        Some((_, suffix)) if UNIT_TYPES.contains(&suffix) => name.to_owned(),
        _ => format!("{name}.service"),
    }
}

fn is_spelled_with(name: &str, punctuation: &str) -> bool {
    (1..=255).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub fn is_unit_name(name: &str) -> bool {
    is_spelled_with(name, ":-_.\\@")
}

pub fn is_container_name(name: &str) -> bool {
    is_spelled_with(name, "-_.") && !name.starts_with('.')
}

pub fn is_package_name(name: &str) -> bool {
    is_spelled_with(name, "_.:+-")
}

pub fn check_pattern(pattern: &str) -> Result<(), String> {
    if !is_spelled_with(pattern, ":-_.\\@*?[]{},!") || (pattern.contains(',') && !pattern.contains('{')) {
        return Err("write one name or glob for each item, without spaces or slashes".into());
    }
    glob(pattern).map(drop).map_err(|error| error.kind().to_string())
}

fn glob(pattern: &str) -> Result<globset::Glob, globset::Error> {
    GlobBuilder::new(pattern).backslash_escape(false).build()
}

/// A list of names and globs, ready to match many names.
pub struct Names {
    everything: bool,
    exact: Vec<String>,
    globs: Vec<globset::GlobMatcher>,
}

impl Names {
    pub fn new(patterns: &[String]) -> Self {
        let (globs, exact): (Vec<_>, Vec<_>) =
            patterns.iter().filter(|pattern| *pattern != "*").cloned().partition(|p| p.contains(['*', '?', '[', '{']));
        Self {
            everything: patterns.iter().any(|pattern| pattern == "*"),
            exact,
            globs: globs.iter().filter_map(|pattern| Some(glob(pattern).ok()?.compile_matcher())).collect(),
        }
    }

    pub fn has_everything(&self) -> bool {
        self.everything
    }

    pub fn has(&self, name: &str) -> bool {
        self.everything || self.exact.iter().any(|own| own == name) || self.globs.iter().any(|own| own.is_match(name))
    }

    /// Whether the full unit name is listed, with or without its `.service`.
    pub fn has_unit(&self, unit: &str) -> bool {
        self.has(unit) || unit.strip_suffix(".service").is_some_and(|stem| unit_name(stem) == unit && self.has(stem))
    }
}

/// Removes `.`, `..` and doubled slashes without asking the filesystem.
pub fn normalise(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir if clean.is_absolute() => drop(clean.pop()),
            Component::CurDir => {}
            other => clean.push(other),
        }
    }
    clean
}
