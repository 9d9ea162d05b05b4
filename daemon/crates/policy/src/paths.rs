//! Paths as text, and where they lead for one call.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use crate::{Call, Resolve};

/// Linux refuses longer paths.
pub(crate) const MAX_PATH: usize = 4096;
/// Stands for `~` when the upstream's home is not known.
pub(crate) const SOME_HOME: &str = "/home/~";
/// The most paths that one decision asks its resolver about.
const MAX_RESOLVED: usize = 20_000;

/// Removes `.`, `..` and doubled or trailing slashes. A relative path keeps its leading `..`.
pub(crate) fn normalize(path: &str) -> Cow<'_, str> {
    let absolute = path.starts_with('/');
    if !path[usize::from(absolute)..].split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Cow::Borrowed(path);
    }
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            ".." if absolute => {}
            _ => parts.push(part),
        }
    }
    Cow::Owned(if absolute { format!("/{}", parts.join("/")) } else { parts.join("/") })
}

/// Whether `path` is `folder` or inside it. Both are normalized.
pub(crate) fn is_under(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || folder == "/")
}

/// `C:\…`, `C:/…` or `\\server\…`.
pub(crate) fn is_windows(path: &str) -> bool {
    match path.as_bytes() {
        [drive, b':'] | [drive, b':', b'/' | b'\\', ..] => drive.is_ascii_alphabetic(),
        [b'\\', b'\\', ..] => true,
        _ => false,
    }
}

pub(crate) fn percent_decode(text: &str) -> Cow<'_, str> {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy()
}

/// The path that a `file:` URL names.
pub(crate) fn from_file_url(text: &str) -> Option<String> {
    let rest = text.get(..5).filter(|scheme| scheme.eq_ignore_ascii_case("file:")).map(|_| &text[5..])?;
    let rest = rest.split(['?', '#']).next().unwrap_or(rest).replace(['\t', '\n', '\r'], "");
    let path = match rest.strip_prefix("//") {
        Some(path) if path.starts_with(['~', '.']) || is_windows(path) => path,
        Some(with_host) => with_host.find('/').map_or(with_host, |slash| &with_host[slash..]),
        None => &rest,
    };
    Some(percent_decode(path).into_owned())
}

/// Finds where the paths of one call lead, asking the resolver once about each.
pub(crate) struct Locator<'a> {
    call: &'a Call<'a>,
    resolver: &'a dyn Resolve,
    known: RefCell<HashMap<String, Rc<str>>>,
}

impl<'a> Locator<'a> {
    pub fn new(call: &'a Call<'a>, resolver: &'a dyn Resolve) -> Self {
        Self { call, resolver, known: RefCell::default() }
    }

    pub fn roots(&self) -> impl Iterator<Item = &'a Path> + use<'a> {
        self.call.write_roots.iter().chain(self.call.read_roots).map(AsRef::as_ref)
    }

    /// The real spelling of an absolute path.
    pub fn real(&self, path: &str) -> Result<Rc<str>, String> {
        let mut known = self.known.borrow_mut();
        if let Some(real) = known.get(path) {
            return Ok(real.clone());
        }
        if known.len() >= MAX_RESOLVED {
            return Err(format!("the call names more than {MAX_RESOLVED} paths"));
        }
        let real: Rc<str> = normalize(&self.resolver.resolve(Path::new(path))?.to_string_lossy()).into();
        known.insert(path.to_owned(), real.clone());
        Ok(real)
    }

    /// Whether a real path lies in `folder`, under either of that folder's spellings.
    pub fn holds(&self, folder: &str, path: &str) -> bool {
        is_under(path, &normalize(folder)) || self.real(folder).is_ok_and(|real| is_under(path, &real))
    }

    /// The folder that relative paths start from: the working folder if it is in a root, otherwise the first root.
    fn base(&self) -> Option<&'a Path> {
        let inside = |cwd: &&Path| self.roots().any(|root| cwd.starts_with(root));
        self.call.cwd.filter(inside).or_else(|| self.roots().next()).or(self.call.cwd)
    }

    /// `text` as an absolute path, not normalized. `None` where the folder it starts from is unknown.
    pub fn absolute<'t>(&self, text: &'t str) -> Option<Cow<'t, str>> {
        if text.starts_with('/') {
            return Some(Cow::Borrowed(text));
        }
        if is_windows(text) {
            return None;
        }
        let joined = match text.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => format!("{}{rest}", self.call.home?.display()),
            // Another user's home, as opposed to a file such as `~$report.docx`.
            Some(rest) if rest.starts_with(char::is_alphabetic) && rest.contains('/') => return None,
            _ => format!("{}/{text}", self.base()?.display()),
        };
        Some(Cow::Owned(joined))
    }

    /// Every real place that an absolute path may mean. Node folds `..` before following links; the kernel, after.
    pub fn places(&self, path: &str) -> Result<Vec<Rc<str>>, String> {
        if path.len() > MAX_PATH || path.contains('\0') {
            return Err(format!("it holds a NUL or is longer than {MAX_PATH} bytes"));
        }
        let mut places = vec![self.real(&normalize(path))?];
        if path.split('/').any(|part| part == "..") {
            places.push(self.real(path)?);
            places.dedup();
        }
        Ok(places)
    }
}
