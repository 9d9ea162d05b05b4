//! Hearthgate's own files, wherever the owner put them.

use std::path::PathBuf;

use crate::glob::shell_pattern;
use crate::paths::{is_under, normalize};

/// Paths asked about are normalized, and may hold a shell's wildcards.
#[derive(Debug)]
pub(crate) struct Protected(Vec<String>);

impl Protected {
    pub fn new(paths: &[PathBuf]) -> Self {
        Self(paths.iter().map(|path| normalize(&path.to_string_lossy()).into_owned()).collect())
    }

    /// Whether `path` may be one of them, or lie in one.
    pub fn holds(&self, path: &str) -> bool {
        self.0.iter().any(|own| is_under(path, own)) || self.matching(path).any(|own| depth(own) <= depth(path))
    }

    /// Whether moving or deleting `folder` would take one of them along.
    pub fn lies_in(&self, folder: &str) -> bool {
        self.0.iter().any(|own| is_under(own, folder)) || self.matching(folder).any(|own| depth(own) >= depth(folder))
    }

    /// Those that a path with wildcards matches, for as many names as both have.
    fn matching<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a str> {
        let is_pattern = path.starts_with('/') && path.contains(['*', '?', '[']);
        let fits = move |own: &&str| path.split('/').zip(own.split('/')).all(|(part, name)| shell_pattern(part, name));
        self.0.iter().map(String::as_str).filter(move |own| is_pattern && fits(own))
    }
}

fn depth(path: &str) -> usize {
    path.matches('/').count()
}
