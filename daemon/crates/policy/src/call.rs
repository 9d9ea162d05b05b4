//! What goes into a decision, and what comes out.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Ordered by strictness: the greatest of several verdicts wins. The ledger stores these by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    #[serde(alias = "Allow", alias = "ALLOW")]
    Allow,
    #[serde(alias = "Ask", alias = "ASK")]
    Ask,
    #[serde(alias = "Block", alias = "BLOCK", alias = "deny")]
    Block,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Block => "block",
        }
    }
}

impl FromStr for Verdict {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        [Self::Allow, Self::Ask, Self::Block]
            .into_iter()
            .find(|verdict| verdict.as_str().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| format!("{text:?} is not a verdict; they are allow, ask and block"))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Who serves a tool, which settles the contracts that apply. Rules apply to all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// Somebody else's server: all four contracts.
    Upstream,
    /// A built-in host tool, which runs nothing and sends nothing out: sensitive file names only.
    Host,
    /// An OpenZiti operation, which may rightly carry a password: only the rule against writing back a redaction.
    Ziti,
}

/// One call. Start from [`Call::new`] and set what else is known.
///
/// Resources and prompts are the tools `resources/read` (`uri`) and `prompts/get` (`name`, `arguments`).
#[derive(Debug, Clone, Copy)]
pub struct Call<'a> {
    pub agent: &'a str,
    /// The name that the client sees.
    pub tool: &'a str,
    /// The upstream's own name for the tool, without the prefix.
    pub upstream_tool: &'a str,
    pub arguments: &'a Map<String, Value>,
    /// The same arguments in other words, such as with ids for names. A rule's condition may hold in any spelling.
    pub spellings: &'a [Map<String, Value>],
    /// The tool's `inputSchema`.
    pub schema: Option<&'a Map<String, Value>>,
    /// The tool is known to change nothing.
    pub read_only: bool,
    pub origin: Origin,
    /// The verdict when no rule and no contract speaks. An `allow` rule overrides it.
    pub default: Verdict,
    /// Folders that the upstream may read. With no roots of either kind, only sensitive names are checked.
    pub read_roots: &'a [PathBuf],
    /// Folders that the upstream may read and write.
    pub write_roots: &'a [PathBuf],
    /// What `~` means to the upstream.
    pub home: Option<&'a Path>,
    /// The upstream's working folder.
    pub cwd: Option<&'a Path>,
}

impl<'a> Call<'a> {
    /// A call that may change something, to an upstream about which nothing else is known.
    pub fn new(agent: &'a str, tool: &'a str, arguments: &'a Map<String, Value>) -> Self {
        Self {
            agent,
            tool,
            upstream_tool: tool,
            arguments,
            spellings: &[],
            schema: None,
            read_only: false,
            origin: Origin::Upstream,
            default: Verdict::Allow,
            read_roots: &[],
            write_roots: &[],
            home: None,
            cwd: None,
        }
    }
}

/// The answer to one call. No field ever quotes a secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// What to do with the call.
    pub verdict: Verdict,
    /// The rule that decided; `None` for a call that nothing spoke about.
    pub rule_id: Option<String>,
    /// The argument at fault, such as `edits[2].path`.
    pub argument: Option<String>,
    /// Empty for a call that nothing spoke about.
    pub reason: String,
    /// What the owner can change, with the config text for it.
    pub fix: Option<String>,
    /// In a dry run, the stricter verdict that was withheld. The other fields then describe that verdict.
    pub would: Option<Verdict>,
}

impl Decision {
    pub const ALLOW: Self =
        Self { verdict: Verdict::Allow, rule_id: None, argument: None, reason: String::new(), fix: None, would: None };
}

/// Follows symlinks as the upstream would.
pub trait Resolve {
    /// The real spelling of an absolute `path`, which may hold `..`. A tail that does not exist is kept as written.
    /// An error refuses the call. One decision asks about a bounded number of paths, each once.
    fn resolve(&self, path: &Path) -> Result<PathBuf, String>;
}

/// Follows no links: for upstreams on another machine.
#[derive(Debug, Clone, Copy)]
pub struct Lexical;

impl Resolve for Lexical {
    fn resolve(&self, path: &Path) -> Result<PathBuf, String> {
        Ok(path.to_path_buf())
    }
}
