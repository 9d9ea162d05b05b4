//! Connects a stdio MCP client to a Hearthgate daemon.
//!
//! The daemon uses this library too: a private instance attaches its own stdio in the same way.

#[cfg(target_os = "linux")]
pub mod handover;
#[cfg(target_os = "linux")]
pub mod notes;
#[cfg(target_os = "linux")]
pub mod places;

/// What a client gives up of its agent's tools. It can never gain any this way.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(target_os = "linux", derive(serde::Serialize, serde::Deserialize), serde(default))]
pub struct Narrowing {
    /// Globs; absent means all.
    pub tools: Option<Vec<String>>,
    pub read_only: bool,
}

/// Reads the value of `--tools`: globs with commas between them.
pub fn split_globs(list: &str) -> Vec<String> {
    list.split(',').map(str::trim).filter(|glob| !glob.is_empty()).map(String::from).collect()
}
