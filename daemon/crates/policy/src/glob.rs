//! Name patterns with `*` and `?`.

use crate::{ConfigError, Names};

/// Tool or agent names, with `*` for any run of characters and `?` for one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ToolSet(Vec<String>);

impl ToolSet {
    /// `key` names the setting in errors. An empty list is a set that holds nothing.
    pub fn new<S: AsRef<str>>(key: &str, globs: impl IntoIterator<Item = S>) -> Result<Self, ConfigError> {
        let checked = |glob: S| {
            let glob = glob.as_ref().trim();
            let (problem, fix) = if glob.is_empty() {
                ("is empty", "write a name, or \"*\" for all")
            } else if glob.contains([',', '|']) {
                ("is read as one name", "write a list: [\"a\", \"b\"]")
            } else if glob.contains(['^', '$', '[', '{', '(', '\\']) || glob.starts_with('!') || glob.contains("_.*") {
                ("is not a glob", "only `*` and `?` are special, as in \"files_*\"")
            } else {
                return Ok(glob.to_owned());
            };
            Err(ConfigError::new(key, format!("{glob:?} {problem}"), fix))
        };
        globs.into_iter().map(checked).collect::<Result<_, _>>().map(Self)
    }

    pub fn all() -> Self {
        Self(vec!["*".to_owned()])
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.iter().any(|glob| wildcard(glob, name, false))
    }

    pub(crate) fn contains_in_any_case(&self, name: &str) -> bool {
        self.0.iter().any(|glob| wildcard(glob, name, true))
    }

    /// For a rule's `tool` or `agent`, where absent means all and an empty list is a mistake.
    pub(crate) fn scope(key: &str, names: Option<&Names>) -> Result<Self, ConfigError> {
        match names {
            None => Ok(Self::all()),
            Some(Names(names)) if names.is_empty() => {
                Err(ConfigError::new(key, "an empty list never matches", "name one, or leave the key out to mean all"))
            }
            Some(Names(names)) => Self::new(key, names),
        }
    }

    /// Whether every name in `other` is surely in this set too.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        other.0.iter().all(|inner| self.0.iter().any(|outer| !outer.contains('?') && wildcard(outer, inner, true)))
    }

    /// The text before each glob's first wildcard.
    pub(crate) fn prefixes(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|glob| glob.split(['*', '?']).next())
    }
}

/// Backs up only to the last `*`, so it takes at most `glob.len() * text.len()` steps.
pub(crate) fn wildcard(glob: &str, text: &str, any_case: bool) -> bool {
    let (pattern, bytes) = (glob.as_bytes(), text.as_bytes());
    let (mut p, mut t, mut retry) = (0, 0, None);
    while let Some(byte) = bytes.get(t) {
        match pattern.get(p) {
            Some(b'*') if p + 1 == pattern.len() => return true,
            Some(b'*') => {
                p += 1;
                retry = Some((p, t));
            }
            Some(b'?') => (p, t) = (p + 1, text.ceil_char_boundary(t + 1)),
            Some(want) if want == byte || any_case && want.eq_ignore_ascii_case(byte) => (p, t) = (p + 1, t + 1),
            _ => {
                let Some((after_star, from)) = retry else { return false };
                (p, t) = (after_star, text.ceil_char_boundary(from + 1));
                retry = Some((p, t));
            }
        }
    }
    pattern[p..].iter().all(|&byte| byte == b'*')
}

/// Whether a shell's pattern for one name may match `name`. A bracket is taken to match any one character.
pub(crate) fn shell_pattern(pattern: &str, name: &str) -> bool {
    if name.starts_with('.') && !pattern.starts_with('.') {
        return false;
    }
    let Some((before, rest)) = pattern.split_once('[') else { return wildcard(pattern, name, false) };
    let after = rest.split('[').map(|piece| piece.split_once(']').map_or(piece, |(_, after)| after));
    wildcard(&after.fold(before.to_owned(), |glob, piece| glob + "?" + piece), name, false)
}
