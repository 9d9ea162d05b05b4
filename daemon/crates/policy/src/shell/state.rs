//! What is known about the shell as a command is followed: variables, the working folder, and the work left to spend.

use super::Shell;
use super::syntax::{MAX_DEPTH, TOO_BIG, TOO_DEEP};
use super::text::{FETCHED, LOCAL, UNKNOWN};
use crate::catalog::SHELL_UNPARSED;
use crate::guard::Checked;
use crate::paths::{MAX_PATH, SOME_HOME, normalize};

/// The working folder is kept as a variable that no command can name.
pub(super) const FOLDER: &str = ".";
/// The most values that a variable keeps from branches that may or may not have run.
pub(super) const MAX_VALUES: usize = 16;

/// The least that a visit to any node of the tree costs. A loop can visit each many times.
pub(super) const NODE_COST: usize = 16;

impl Shell<'_> {
    pub(super) fn spend(&mut self, cost: usize) -> Checked {
        self.fuel = self.fuel.saturating_sub(cost);
        if self.fuel == 0 { Err(self.guard.finding(SHELL_UNPARSED, TOO_BIG)) } else { Ok(()) }
    }

    pub(super) fn deeper<T>(&mut self, follow: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        if self.depth >= MAX_DEPTH {
            return Err(self.guard.finding(SHELL_UNPARSED, TOO_DEEP));
        }
        self.spend(NODE_COST)?;
        self.depth += 1;
        let result = follow(self);
        self.depth -= 1;
        result
    }

    /// Picks one of `count` possibilities, and has the command followed again for each of the others.
    pub(super) fn choose(&mut self, count: usize) -> usize {
        self.variants = self.variants.max(count);
        self.variant % count.max(1)
    }

    pub(super) fn get(&mut self, name: &str) -> Option<String> {
        if let Some(count) = self.variables.get(name).map(Vec::len).filter(|&count| count > 0) {
            let index = self.choose(count);
            let value = self.variables.get(name)?.get(index)?.clone();
            self.fuel = self.fuel.saturating_sub(value.len() / 4);
            return Some(value);
        }
        let home = self.home();
        Some(match name {
            "HOME" => home.to_owned(),
            "XDG_CONFIG_HOME" => format!("{home}/.config"),
            "XDG_STATE_HOME" => format!("{home}/.local/state"),
            "IFS" => " \t\n".to_owned(),
            "SHELL" | "BASH" => "/bin/sh".to_owned(),
            _ => return None,
        })
    }

    pub(super) fn home(&self) -> &str {
        self.guard.call.home.and_then(|home| home.to_str()).unwrap_or(SOME_HOME)
    }

    pub(super) fn set(&mut self, name: &str, value: String) {
        self.set_all(name, vec![value]);
    }

    /// With no values, the variable is unknown again.
    pub(super) fn set_all(&mut self, name: &str, values: Vec<String>) {
        // The next `spend` reports it.
        self.fuel = self.fuel.saturating_sub(name.len());
        let old = self.variables.insert(name.to_owned(), values).unwrap_or_default();
        self.trail.push((name.to_owned(), old));
    }

    /// Follows commands whose settings do not outlive them.
    pub(super) fn subshell<T>(&mut self, follow: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        let mark = self.trail.len();
        let result = follow(self);
        self.variables.extend(self.trail.drain(mark..).rev());
        result
    }

    /// Follows commands that may not run: afterwards a variable may have its old value or its new one.
    pub(super) fn branch<T>(&mut self, follow: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        let mark = self.trail.len();
        let result = follow(self)?;
        self.merge(mark)?;
        Ok(result)
    }

    pub(super) fn merge(&mut self, mark: usize) -> Checked {
        let mut cost = 0;
        let mut seen = std::collections::HashSet::new();
        for (name, old) in self.trail[mark..].iter().filter(|(name, _)| seen.insert(name)) {
            let Some(values) = self.variables.get_mut(name) else { continue };
            for value in old {
                cost += value.len();
                if values.len() < MAX_VALUES && !values.contains(value) {
                    values.push(value.clone());
                }
            }
        }
        self.spend(cost + self.trail[mark..].iter().map(|(name, _)| name.len() + NODE_COST).sum::<usize>())
    }

    /// An argument as a normalized path: absolute if it is written so or the working folder is known.
    pub(super) fn path(&mut self, argument: &str) -> Checked<String> {
        let folder = if argument.starts_with(['/', UNKNOWN, FETCHED, LOCAL]) { None } else { self.get(FOLDER) };
        let path = folder.map_or_else(
            || normalize(argument).into_owned(),
            |folder| normalize(&format!("{folder}/{argument}")).into_owned(),
        );
        self.spend(path.len())?;
        let beyond_link = path.strip_prefix("/proc/").and_then(|rest| rest.split_once('/')?.1.strip_prefix("root/"));
        Ok(beyond_link.map(|rest| format!("/{rest}")).unwrap_or(path))
    }

    pub(super) fn change_folder(&mut self, argument: &str) -> Checked {
        let folder = match self.path(argument)? {
            path if path.is_empty() => ".".to_owned(),
            path if path.len() > MAX_PATH => UNKNOWN.to_string(),
            path => path,
        };
        self.set(FOLDER, folder);
        Ok(())
    }
}
