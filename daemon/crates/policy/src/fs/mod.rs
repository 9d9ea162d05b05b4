//! FS-Jail: declared roots and sensitive names, on paths as the upstream will see them.

mod names;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

pub(crate) use names::is_client_config;

use crate::Origin;
use crate::catalog::{CLIENT_CONFIG, ContractRule, GIT_CONFIG, OUTSIDE_ROOTS, OWN_FILES, READ_ONLY_ROOT, UNRESOLVED};
use crate::guard::{Certainty, Checked, Guard};
use crate::paths::{self, MAX_PATH, SOME_HOME, is_under, normalize};
use crate::words::{Words, one_of};

/// A long working folder is read again for each path that starts from it.
const MAX_JOINED: usize = 4 << 20;

/// What a tool does with its paths, going by its name.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Effects {
    pub writes: bool,
    /// It takes whole folders: moves, copies, packs or sends them.
    pub carries: bool,
    /// The source does not stay where it was.
    pub removes: bool,
}

/// The rule that a normalized path breaks by its name alone.
pub(crate) fn sensitive(guard: &Guard<'_>, path: &str) -> Option<&'static ContractRule> {
    let own = |path: &str| guard.protected.holds(path);
    let rule = if own(path) { Some(OWN_FILES) } else { names::sensitive(&path.to_ascii_lowercase()) };
    // An upstream's private home may lie in our state folder, and is the upstream's to use.
    let home = guard.call.home.and_then(Path::to_str).filter(|home| rule == Some(OWN_FILES) && is_under(path, home));
    match home {
        Some(home) if !guard.protected.lies_in(home) && (own(home) || names::sensitive(home).is_some()) => {
            names::sensitive(&format!("{SOME_HOME}{}", path[home.len()..].to_ascii_lowercase()))
        }
        _ => rule,
    }
}

/// As [`sensitive`], for something that takes whole folders.
pub(crate) fn sensitive_tree(guard: &Guard<'_>, path: &str) -> Option<&'static ContractRule> {
    sensitive(guard, path).or_else(|| names::holder(&path.to_ascii_lowercase()))
}

/// Whether text under an unknown name is one path and nothing else.
pub(crate) fn is_written_as_path(text: &str) -> bool {
    let starts = text.starts_with(['/', '~']) || text.starts_with("./") || text.starts_with("../");
    text.len() <= MAX_PATH && !text.contains('\n') && (starts || paths::is_windows(text) || is_file_url(text))
}

fn is_file_url(text: &str) -> bool {
    text.get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("file:"))
}

/// Checks the path `text`, from the argument `name`. `folder` is the working folder that a sibling argument gives.
pub(crate) fn check(
    guard: &Guard<'_>,
    effects: Effects,
    name: &str,
    text: &str,
    certainty: Certainty,
    folder: Option<&str>,
) -> Checked {
    let url = paths::from_file_url(text.trim());
    let local = guard.call.origin == Origin::Upstream && (certainty == Certainty::Sure || url.is_some());
    let path = url.as_deref().unwrap_or(text);
    let words = Words::new(name);
    let is_long = |path: &str| path.len() > MAX_PATH || path.trim().contains('\n');
    let is_content = is_long(path) && is_long(&normalize(path));
    let is_prose = !local && path.trim().contains([' ', '@']) && !is_written_as_path(path);
    let is_url = path.split_once("://").is_some_and(|(scheme, _)| scheme.bytes().all(|b| b.is_ascii_alphanumeric()));
    if path.is_empty()
        || is_prose
        || is_content && url.is_none() && !(local && words.last().contains("path"))
        || is_url && !path.contains("..")
    {
        return Ok(());
    }
    if path.len() > MAX_PATH || path.contains('\0') {
        return guard.flag(UNRESOLVED, "it holds a NUL or is longer than 4096 bytes");
    }
    let is_source = words.iter().any(|word| one_of!(word, "source" "sources" "src" "from" "input" "template"));
    let checker = Names { guard, effects };
    checker.spellings(path)?;
    if url.is_some() && text.len() <= MAX_PATH {
        // A server that only cuts the scheme off reads `#` and `?` as part of the path.
        checker.spellings(&text.trim()["file:".len()..])?;
    }
    if let Some(folder) = folder.filter(|folder| *folder != text && !path.starts_with(['/', '~'])) {
        let folder = &folder[..folder.floor_char_boundary(MAX_PATH)];
        guard.joined.update(|joined| joined + folder.len());
        if guard.joined.get() > MAX_JOINED {
            guard.flag(UNRESOLVED, "the working folder, once for each relative path, comes to more than 4 MiB")?;
        } else {
            checker.spellings(&format!("{folder}/{path}"))?;
        }
    }
    if !local {
        return Ok(());
    }
    let writes = !guard.call.read_only && effects.writes && (effects.removes || !is_source);
    // Some servers take `~` for the home folder and some for a name, and some try each root in turn.
    if !path.starts_with('/') && !paths::is_windows(path) {
        for base in guard.locator.roots().take(8).chain(guard.call.cwd) {
            let places = guard.locator.places(&format!("{}/{path}", base.display())).unwrap_or_default();
            places.iter().try_for_each(|place| checker.one(place))?;
        }
    }
    let jailed = guard.locator.roots().next().is_some();
    let Some(absolute) = guard.locator.absolute(path) else {
        return if jailed { guard.flag(OUTSIDE_ROOTS, "") } else { Ok(()) };
    };
    let places = match guard.locator.places(&absolute) {
        Ok(places) => places,
        Err(cause) => return guard.flag_path(UNRESOLVED, Some(&normalize(&absolute)), &cause),
    };
    for place in places {
        checker.one(&place)?;
        let inside = |roots: &[PathBuf]| roots.iter().any(|root| guard.locator.holds(&root.to_string_lossy(), &place));
        if !jailed || inside(guard.call.write_roots) {
            continue;
        }
        if !inside(guard.call.read_roots) {
            guard.flag_path(OUTSIDE_ROOTS, Some(&place), "")?;
        } else if writes {
            guard.flag_path(READ_ONLY_ROOT, Some(&place), "")?;
        }
    }
    Ok(())
}

struct Names<'a> {
    guard: &'a Guard<'a>,
    effects: Effects,
}

impl Names<'_> {
    /// Every reading that some server gives the text: trimmed, unquoted, percent-decoded, with Windows slashes.
    fn spellings(&self, path: &str) -> Checked {
        let mut path = Cow::Borrowed(path.trim().trim_matches(['"', '\'']));
        for _ in 0..3 {
            if path.contains('\\') {
                path = Cow::Owned(path.replace('\\', "/"));
            }
            let home = self.guard.call.home.and_then(Path::to_str).unwrap_or(SOME_HOME);
            let in_home = ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| path.strip_prefix(start));
            let full = match in_home {
                Some(rest) => Cow::Owned(format!("{home}/{rest}")),
                None if path.starts_with('~') && path.contains('/') => Cow::Owned(format!("/home/{}", &path[1..])),
                None => self.guard.locator.absolute(&path).unwrap_or(Cow::Borrowed(&path)),
            };
            self.one(&normalize(full.split('\0').next().unwrap_or_default()))?;
            match paths::percent_decode(&path) {
                Cow::Owned(decoded) => path = Cow::Owned(decoded),
                Cow::Borrowed(_) => break,
            }
        }
        Ok(())
    }

    fn one(&self, path: &str) -> Checked {
        let Self { guard, effects } = self;
        let rule = match () {
            () if effects.removes && guard.protected.lies_in(path) => Some(OWN_FILES),
            () if effects.writes && !guard.call.read_only && is_client_config(path) => Some(CLIENT_CONFIG),
            () if effects.carries && path.rsplit('/').next() == Some(".git") => Some(GIT_CONFIG),
            () if effects.carries => sensitive_tree(guard, path),
            () => sensitive(guard, path),
        };
        rule.map_or(Ok(()), |rule| guard.flag_path(rule, Some(path), ""))
    }
}
