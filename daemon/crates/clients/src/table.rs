//! The clients: where each keeps its servers, and how it spells an entry.

use std::path::{Path, PathBuf};

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// The client reads no comments, and takes a trailing comma for an error.
    Json,
    Jsonc,
    Toml,
}

/// How a client is told to reach a server over Streamable HTTP.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Http {
    pub kind: Option<&'static str>,
    pub url: &'static str,
    pub headers: &'static str,
    pub from_env: FromEnv,
}

/// How an entry takes its token from the client's environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FromEnv {
    Cannot,
    /// In a header's value, with these around the variable's name.
    Between(&'static str, &'static str),
    /// This key names the variable.
    Key(&'static str),
}

#[derive(Debug)]
pub struct Client {
    pub name: &'static str,
    pub title: &'static str,
    pub syntax: Syntax,
    aliases: &'static [&'static str],
    /// The variable that moves the client's folder, and that folder under the home when it is not set.
    folder: (Option<&'static str>, &'static str),
    /// In that folder: the first that exists, or else the last.
    files: &'static [&'static str],
    /// The top-level key that holds the servers.
    pub key: &'static str,
    /// More places with servers, where `*` is any key.
    pub(crate) also: Option<&'static [&'static str]>,
    /// The `type` of an entry that starts a program.
    pub(crate) stdio_kind: Option<&'static str>,
    /// `command` is one list, with the program and its arguments.
    pub(crate) command_is_list: bool,
    pub(crate) env: &'static str,
    /// The key that limits a call's time, and its units in a second.
    pub(crate) timeout: Option<(&'static str, f64)>,
    pub(crate) http: Option<Http>,
}

const XDG: (Option<&str>, &str) = (Some("XDG_CONFIG_HOME"), ".config");
const MILLISECONDS: Option<(&str, f64)> = Some(("timeout", 1000.0));
const HTTP: Http = Http { kind: None, url: "url", headers: "headers", from_env: FromEnv::Between("${env:", "}") };
const USUAL: Client = Client {
    name: "",
    title: "",
    syntax: Syntax::Jsonc,
    aliases: &[],
    folder: (None, ""),
    files: &[],
    key: "mcpServers",
    also: None,
    stdio_kind: None,
    command_is_list: false,
    env: "env",
    timeout: None,
    http: Some(HTTP),
};

pub static CLIENTS: [Client; 10] = [
    Client {
        name: "claude",
        title: "Claude Desktop",
        syntax: Syntax::Json,
        aliases: &["claudedesktop"],
        folder: XDG,
        files: &["Claude/claude_desktop_config.json"],
        http: None,
        ..USUAL
    },
    Client {
        name: "claude-code",
        title: "Claude Code",
        syntax: Syntax::Json,
        folder: (Some("CLAUDE_CONFIG_DIR"), ""),
        files: &[".claude.json"],
        also: Some(&["projects", "*", "mcpServers"]),
        stdio_kind: Some("stdio"),
        timeout: MILLISECONDS,
        http: Some(Http { kind: Some("http"), from_env: FromEnv::Between("${", "}"), ..HTTP }),
        ..USUAL
    },
    Client { name: "cursor", title: "Cursor", files: &[".cursor/mcp.json"], ..USUAL },
    Client {
        name: "windsurf",
        title: "Windsurf",
        files: &[".codeium/windsurf/mcp_config.json"],
        http: Some(Http { url: "serverUrl", ..HTTP }),
        ..USUAL
    },
    Client {
        name: "vscode",
        title: "VS Code",
        aliases: &["code"],
        folder: XDG,
        files: &["Code/User/mcp.json"],
        key: "servers",
        stdio_kind: Some("stdio"),
        http: Some(Http { kind: Some("http"), ..HTTP }),
        ..USUAL
    },
    Client {
        name: "warp",
        title: "Warp",
        files: &[".warp/.mcp.json"],
        http: Some(Http { from_env: FromEnv::Cannot, ..HTTP }),
        ..USUAL
    },
    Client {
        name: "codex",
        title: "Codex",
        syntax: Syntax::Toml,
        folder: (Some("CODEX_HOME"), ".codex"),
        files: &["config.toml"],
        key: "mcp_servers",
        timeout: Some(("tool_timeout_sec", 1.0)),
        http: Some(Http { headers: "http_headers", from_env: FromEnv::Key("bearer_token_env_var"), ..HTTP }),
        ..USUAL
    },
    Client {
        name: "gemini",
        title: "Gemini CLI",
        aliases: &["geminicli"],
        folder: (Some("GEMINI_CLI_HOME"), ""),
        files: &[".gemini/settings.json"],
        timeout: MILLISECONDS,
        http: Some(Http { url: "httpUrl", from_env: FromEnv::Between("${", "}"), ..HTTP }),
        ..USUAL
    },
    Client {
        name: "zed",
        title: "Zed",
        folder: XDG,
        files: &["zed/settings.json"],
        key: "context_servers",
        timeout: Some(("timeout", 1.0)),
        http: Some(Http { from_env: FromEnv::Cannot, ..HTTP }),
        ..USUAL
    },
    Client {
        name: "opencode",
        title: "opencode",
        folder: XDG,
        files: &["opencode/opencode.jsonc", "opencode/opencode.json"],
        key: "mcp",
        also: Some(&["mcp", "servers"]),
        stdio_kind: Some("local"),
        command_is_list: true,
        env: "environment",
        timeout: MILLISECONDS,
        http: Some(Http { kind: Some("remote"), from_env: FromEnv::Between("{env:", "}"), ..HTTP }),
        ..USUAL
    },
];

impl Client {
    /// In any letter case, with or without spaces and hyphens.
    pub fn named(name: &str) -> Result<&'static Self, Error> {
        let plain = |name: &str| name.to_lowercase().replace([' ', '-', '_'], "");
        let wanted = plain(name);
        CLIENTS.iter().find(|it| plain(it.name) == wanted || it.aliases.contains(&&*wanted)).ok_or_else(|| {
            let names = CLIENTS.each_ref().map(|client| client.name);
            Error::Usage(format!("{name:?} is no known client; use one of {}", names.join(", ")))
        })
    }

    /// The user-level file. `variable` looks a name up in the environment.
    pub fn file(&self, home: &Path, variable: impl Fn(&str) -> Option<PathBuf>) -> PathBuf {
        let moved = self.folder.0.and_then(variable).filter(|folder| folder.is_absolute());
        let folder = moved.unwrap_or_else(|| home.join(self.folder.1));
        let files = self.files.iter().map(|file| folder.join(file));
        files.reduce(|first, next| if first.exists() { first } else { next }).unwrap_or(folder)
    }
}
