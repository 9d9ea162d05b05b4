//! What an argument holds, judged from the tool's name, the schema and the argument's name.

use serde_json::{Map, Value};

use crate::ArgumentKind;
use crate::fs::Effects;
use crate::guard::Certainty;
use crate::words::{Words, one_of};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Shell(Certainty),
    Argv,
    Sql(Certainty),
    Path(Certainty),
    /// Nothing is known: checked as a path if it is written like one.
    Other,
    Text,
    Credential,
}

impl From<ArgumentKind> for Role {
    fn from(kind: ArgumentKind) -> Self {
        match kind {
            ArgumentKind::Shell => Self::Shell(Certainty::Sure),
            ArgumentKind::Argv => Self::Argv,
            ArgumentKind::Sql => Self::Sql(Certainty::Sure),
            ArgumentKind::Path => Self::Path(Certainty::Sure),
            ArgumentKind::Text => Self::Text,
            ArgumentKind::Secret => Self::Credential,
        }
    }
}

/// What a tool's name says about it.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Traits {
    shell: bool,
    runs: bool,
    /// Its commands and scripts are in some other language.
    foreign: bool,
    pub sql: bool,
    queries: bool,
    searches: bool,
    files: bool,
    /// Its paths are those of a web API.
    remote: bool,
    pub effects: Effects,
}

impl Traits {
    pub fn new(tool: &str, schema: Option<&Map<String, Value>>) -> Self {
        let mut traits = Self::default();
        let (mut reads, mut appliance, mut executes) = (false, false, false);
        for word in Words::new(tool).iter() {
            traits.shell |= one_of!(word, "shell" "bash" "sh" "zsh" "terminal" "term" "ssh" "tmux" "pty" "cmd" "cli"
                "command" "commands" "process" "subprocess" "console" "iterm");
            traits.runs |= one_of!(word, "run" "exec" "execute" "spawn" "start" "launch" "sudo" "system");
            traits.foreign |= one_of!(word, "python" "py" "js" "javascript" "node" "typescript" "browser" "playwright"
                "puppeteer" "page" "evaluate" "applescript" "osascript" "lua" "ruby" "php" "blender" "jupyter" "redis"
                "powershell" "pwsh" "editor" "device" "voice" "slack" "discord" "minecraft" "rcon" "gdb" "lldb" "vim"
                "mongo" "mongodb" "graphql" "cypher" "promql" "prometheus" "loki" "elasticsearch" "assistant" "video");
            traits.sql |= word.contains("sql") && word != "nosql"
                || one_of!(word, "postgres" "pg" "mariadb" "duckdb" "d1" "migration" "clickhouse" "bigquery" "snowflake");
            traits.queries |= one_of!(word, "query" "queries" "db" "database" "statement" "transaction" "table"
                "neon" "supabase" "turso" "planetscale" "cockroach");
            traits.searches |= one_of!(word, "search" "find" "lookup" "grep" "docs" "documentation" "web" "ask" "man"
                "help" "retrieve" "recall" "research" "knowledge" "wiki" "tldr" "suggest" "translate");
            traits.files |= one_of!(word, "file" "files" "dir" "directory" "folder" "fs" "filesystem" "path");
            traits.remote |= one_of!(word, "http" "api" "request" "graphql" "vault" "github" "gitlab" "s3" "dropbox");
            traits.effects.removes |=
                one_of!(word, "move" "mv" "rename" "delete" "remove" "rm" "rmdir" "unlink" "trash");
            traits.effects.carries |= one_of!(word, "move" "mv" "rename" "copy" "cp" "zip" "tar" "archive" "compress" "upload"
                "sync" "link" "symlink");
            traits.effects.writes |=
                one_of!(word, "write" "edit" "create" "mkdir" "append" "save" "touch" "chmod" "copy" "cp");
            reads |= one_of!(word, "read" "get" "list" "search" "view" "show");
            appliance |= one_of!(word, "ha" "hass" "homeassistant" "openhab" "homebridge" "mqtt" "zigbee" "zigbee2mqtt"
                "zwave" "tasmota" "vacuum" "thermostat");
            executes |= one_of!(word, "shell" "bash" "sh" "ssh" "terminal" "cli" "run" "exec" "execute");
        }
        // A smart home's `command` is a word for an appliance.
        traits.foreign |= appliance && !executes;
        traits.effects.writes = (traits.effects.writes || traits.effects.removes) && !reads;
        let has = |name| schema.and_then(|schema| schema.get("properties")?.get(name)).is_some();
        traits.remote |= has("owner") && has("repo") || has("method") && !traits.files;
        traits
    }

    /// The role of the argument `name`, which stands in `siblings`.
    pub fn role(&self, name: &Words, siblings: &Map<String, Value>, schema: Option<&Value>) -> Role {
        use Certainty::{Maybe, Sure};
        let last = name.last();
        let has = |test: fn(&str) -> bool| name.iter().any(test);
        let described = Described::new(schema);
        let command = if self.foreign || described.choice { Maybe } else { Sure };
        let sql_tool = self.sql && !self.searches && !self.shell || described.sql;

        if one_of!(last, "sql" "sqls" "ddl" "dml") || name.as_str().starts_with("sql ") && is_query(last) {
            return Role::Sql(Sure);
        }
        if is_query(last) {
            return match () {
                () if sql_tool => Role::Sql(if described.choice || self.foreign { Maybe } else { Sure }),
                () if self.searches && !self.sql || has(|word| word == "search") => Role::Text,
                () if self.queries || self.runs || self.sql || last != "query" && last != "q" => Role::Sql(Maybe),
                () if siblings
                    .keys()
                    .take(32)
                    .any(|key| one_of!(Words::new(key).iter().next().unwrap_or(""), "database" "db")) =>
                {
                    Role::Sql(Maybe)
                }
                () => Role::Other,
            };
        }
        if last == "argv" {
            return Role::Argv;
        }
        if one_of!(last, "command" "commands" "cmd" "cmds" "cmdline" "commandline" "entrypoint")
            || one_of!(name.as_str(), "command line" "cmd line" "command string" "command text" "exec" "exec start")
        {
            return match () {
                () if self.sql && !self.searches => Role::Sql(Maybe),
                () if self.searches && !self.runs => Role::Text,
                () if self.queries && !self.shell => Role::Sql(Maybe),
                () => Role::Shell(command),
            };
        }
        if one_of!(last, "script" "scripts" "code" "snippet") || one_of!(name.as_str(), "script content" "script body")
        {
            return match language(siblings) {
                Some(role) if self.runs || self.shell || last != "code" && !self.effects.writes => role,
                Some(_) => Role::Text,
                None if sql_tool => Role::Sql(Maybe),
                None if has(|word| one_of!(word, "shell" "bash" "sh")) || described.shell => Role::Shell(Sure),
                None if self.foreign => Role::Text,
                None if self.shell => Role::Shell(Sure),
                None if self.runs || last != "code" && !self.effects.writes => Role::Shell(Maybe),
                None => Role::Text,
            };
        }
        if (self.shell || self.runs) && one_of!(last, "program" "executable" "binary" "bin" "exe" "args" "arguments") {
            return Role::Argv;
        }
        if self.runs && name.as_str() == "file" && siblings.get("args").is_some_and(Value::is_array) {
            return Role::Argv;
        }
        if one_of!(name.as_str(), "bash" "sh" "shell" "run") {
            return Role::Shell(Maybe);
        }
        if one_of!(last, "input" "stdin" "text" "keys" "chars" "line" "lines" "source") && !self.files && !self.foreign
        {
            match language(siblings) {
                Some(role) if self.runs => return role,
                _ if self.sql && !self.searches => return Role::Sql(Maybe),
                _ if self.shell && !self.searches => return Role::Shell(Maybe),
                _ => {}
            }
        }
        if has(|word| one_of!(word, "exclude" "excludes" "excluded" "ignore" "ignored" "skip" "jq" "xpath" "jsonpath"))
            || one_of!(name.as_str(), "json path" "field path" "property path" "url path" "api path")
        {
            return Role::Text;
        }
        if one_of!(last, "path" "paths" "filepath" "filepaths" "pathname" "file" "files" "filename" "filenames" "dir"
            "dirs" "dirname" "directory" "directories" "cwd" "workdir")
            || one_of!(name.as_str(), "file name" "file names" "path name" "path list" "file list")
        {
            return Role::Path(if self.remote { Maybe } else { Sure });
        }
        if one_of!(last, "source" "sources" "src" "destination" "dest" "dst" "target" "targets" "from" "to" "folder"
            "folders" "root" "location" "input" "output" "attachment" "attachments")
        {
            return Role::Path(if self.files && !self.remote && !described.choice { Sure } else { Maybe });
        }
        match head(name).filter(|_| !described.choice).map(|head| self.role(&Words::new(head), siblings, None)) {
            Some(Role::Shell(_)) => return Role::Shell(Maybe),
            Some(Role::Sql(_)) => return Role::Sql(Maybe),
            Some(Role::Path(_)) => return Role::Path(Maybe),
            _ => {}
        }
        match () {
            () if described.choice => Role::Text,
            () if described.sql => Role::Sql(Maybe),
            () if described.shell => Role::Shell(Maybe),
            () if described.path => Role::Path(Maybe),
            () if is_prose(last) => Role::Text,
            () if self.files && one_of!(last, "name" "names") => Role::Path(Maybe),
            () => Role::Other,
        }
    }
}

/// The part that says what a name holds, where that is not its end: `pathInProject`, `command_to_run`, `file2`, `file_a`.
fn head(name: &Words) -> Option<&str> {
    let text = name.as_str();
    let mut at = 0;
    for word in name.iter() {
        if at > 0 && one_of!(word, "in" "to" "on" "or" "for" "from" "within" "a" "b") {
            return Some(&text[..at - 1]);
        }
        at += word.len() + 1;
    }
    Some(text.trim_end_matches(|c: char| c.is_ascii_digit() || c == ' ')).filter(|head| head.len() < text.len())
}

fn is_query(word: &str) -> bool {
    one_of!(word, "query" "queries" "q" "statement" "statements" "stmt" "stmts" "migration")
}

fn is_prose(word: &str) -> bool {
    one_of!(word, "content" "contents" "text" "body" "message" "description" "title" "subject" "comment" "note" "notes"
        "summary" "prompt" "question" "pattern" "patterns" "regex" "string" "str" "replacement" "replace" "search"
        "term" "keyword" "keywords" "label" "labels" "tags" "reason" "explanation" "thought" "data" "value" "values"
        "params" "parameters" "line" "lines" "diff" "patch" "topic" "observations")
}

/// The role of code whose language a sibling argument names.
fn language(siblings: &Map<String, Value>) -> Option<Role> {
    let named = ["interpreter", "language", "lang", "shell", "runtime", "languageId", "language_id"];
    let language = named.iter().find_map(|key| siblings.get(*key)?.as_str())?;
    let mut role = Role::Text;
    for word in Words::new(language).iter() {
        if one_of!(word, "bash" "sh" "zsh" "dash" "ash" "ksh" "shell" "shellscript") {
            role = Role::Shell(Certainty::Sure);
        } else if one_of!(word, "sql" "psql" "postgres" "postgresql" "mysql" "sqlite" "sqlite3") {
            role = Role::Sql(Certainty::Sure);
        }
    }
    Some(role)
}

/// What an argument's schema says about it.
#[derive(Default)]
struct Described {
    sql: bool,
    shell: bool,
    path: bool,
    choice: bool,
}

impl Described {
    fn new(schema: Option<&Value>) -> Self {
        let Some(schema) = schema else { return Self::default() };
        let text = |key| schema.get(key).and_then(Value::as_str).unwrap_or_default();
        // The opening words say what the argument is; later ones say what it is not, or what it is for.
        let description = text("description");
        let opening = description[..description.floor_char_boundary(48)].to_ascii_lowercase();
        let opening = opening.trim_start_matches("the ").trim_start_matches("an ").trim_start_matches("a ");
        let says = |phrases: &[&str]| {
            let near_start = |at| at <= 12 && !["for ", "of ", "to ", "no"].iter().any(|w| opening[..at].contains(w));
            phrases.iter().any(|phrase| opening.find(phrase).is_some_and(near_start))
        };
        Self {
            sql: says(&["sql quer", "sql statement", "sql to ", "sql command", "sql script", "sql string"])
                || text("format") == "sql"
                || text("contentMediaType") == "application/sql",
            shell: says(&[
                "shell command",
                "bash command",
                "shell script",
                "bash script",
                "command to ",
                "command line",
            ]),
            path: says(&["path to ", "path of ", "file path", "file to "]) || text("format").ends_with("path"),
            choice: schema.get("enum").is_some(),
        }
    }
}
