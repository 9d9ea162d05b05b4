//! The contracts, and each rule's stable id and reason.
//!
//! To add a contract:
//! 1. Name it in [`Contract`], and list its rules here and in `docs/contracts.md`. Lifts, `off` and dry runs follow.
//! 2. Write `check(guard, text)` in a module of its own, calling `guard.flag(RULE, detail)?` for what it finds.
//! 3. Say which arguments it reads with a `Role` in `arguments/roles.rs` (and an `ArgumentKind`, if owners may choose),
//!    and call `check` from that role's arm in `Walker::text`.
//! 4. Add cases to `tests/cases`, and a target to `fuzz/`.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Contract {
    #[serde(alias = "Shell-Barrier", alias = "shell-barrier")]
    Shell,
    #[serde(alias = "SQL-Guard", alias = "sql-guard", alias = "SQL")]
    Sql,
    #[serde(alias = "FS-Jail", alias = "fs-jail")]
    Fs,
    #[serde(alias = "Secret-Filter", alias = "secret-filter")]
    Secret,
}

#[derive(Debug, PartialEq, Eq)]
pub struct ContractRule {
    pub id: &'static str,
    pub contract: Contract,
    pub reason: &'static str,
}

impl ContractRule {
    /// Trying a policy out, or switching a contract off, must not cost the owner a secret or the policy itself.
    pub(crate) fn is_always_on(&self) -> bool {
        [WRITE_BACK.id, OWN_FILES.id].contains(&self.id)
    }
}

/// Whether a refusal with this id came from a moment's state, a session's flags or a tool's own lists. The gateway
/// makes those, and the policy has no say in them. An owner's rule cannot take such an id.
pub fn is_circumstantial(rule_id: &str) -> bool {
    let family = rule_id.split_once('.').map_or("", |(family, _)| family);
    matches!(family, "call" | "session" | "limits" | "pins" | "config" | "host" | "ledger")
        || matches!(rule_id, "agent.paused" | "agent.breaker")
}

macro_rules! rules {
    ($($contract:ident $name:ident $id:literal $reason:literal)*) => {
        $(pub(crate) const $name: &ContractRule =
            &ContractRule { id: $id, contract: Contract::$contract, reason: $reason };)*
        pub const CONTRACT_RULES: &[&ContractRule] = &[$($name),*];
    };
}

rules! {
    Shell DELETE_ROOT "shell.delete-root" "the command deletes a system or home folder"
    Shell PERMISSIONS_ROOT "shell.permissions-root" "the command changes owners or modes throughout a system or home folder"
    Shell BLOCK_DEVICE "shell.block-device" "the command formats or overwrites a block device"
    Shell FIREWALL "shell.firewall" "the command flushes or disables the firewall"
    Shell STOP_AUDIT "shell.stop-audit" "the command stops auditing or system logging"
    Shell WIPE_LOGS "shell.wipe-logs" "the command wipes logs"
    Shell DOWNLOAD_RUN "shell.download-run" "the command runs what it downloads"
    Shell FORK_BOMB "shell.fork-bomb" "the command starts processes without end"
    Shell SENSITIVE_FILE "shell.sensitive-file" "the command prints, copies, sends or replaces a sensitive file"
    Shell DYNAMIC_PROGRAM "shell.dynamic-program" "the program's name cannot be known before the command runs"
    Shell OWN_COMMANDS "shell.own-commands" "the command makes a decision that is the owner's to make in Hearthgate"
    Shell SHELL_UNPARSED "shell.unparsed" "the command cannot be parsed, so it cannot be checked"
    Sql DROP "sql.drop" "the statement drops a table, schema or database"
    Sql TRUNCATE "sql.truncate" "the statement empties a table"
    Sql ALTER_DROP "sql.alter-drop" "the statement drops a column, constraint or partition"
    Sql NO_WHERE "sql.no-where" "a DELETE or UPDATE has no WHERE, so it reaches every row"
    Sql ALWAYS_TRUE "sql.always-true" "the condition of a DELETE or UPDATE does not narrow down the rows"
    Sql PRIVILEGES "sql.privileges" "the statement grants all privileges or makes a superuser"
    Sql SERVER_FILES "sql.server-files" "the statement reaches the database server's files or programs"
    Sql DYNAMIC_SQL "sql.dynamic" "the statement runs SQL that cannot be known beforehand"
    Sql READ_ONLY "sql.read-only" "this tool may only read, and the statement may change something"
    Sql SQL_UNPARSED "sql.unparsed" "the text cannot be parsed as SQL, so it cannot be checked"
    Fs OUTSIDE_ROOTS "fs.outside-roots" "the path is outside the folders declared for this upstream"
    Fs READ_ONLY_ROOT "fs.read-only-root" "the path is in a folder declared for reading only"
    Fs DOTENV "fs.dotenv" "the path names an environment file, which holds secrets"
    Fs GIT_CONFIG "fs.git-config" "the path names a repository's config, which holds credentials and runs programs"
    Fs PRIVATE_KEY_FILE "fs.private-key" "the path names a private key"
    Fs SYSTEM_FILE "fs.system-file" "the path names the system's accounts or a process's environment"
    Fs CREDENTIALS "fs.credentials" "the path names stored cloud or login credentials"
    Fs OWN_FILES "fs.own-files" "the path names Hearthgate's own config, policy or state, or ziti-mcp-server's config"
    Fs CLIENT_CONFIG "fs.client-config" "the call changes an MCP client's config, which says what runs and what guards it"
    Fs UNRESOLVED "fs.unresolved" "the path cannot be resolved, so it cannot be checked"
    Secret PRIVATE_KEY "secret.private-key" "the argument holds a private key"
    Secret JWT "secret.jwt" "the argument holds a JSON Web Token"
    Secret VENDOR_KEY "secret.vendor-key" "the argument holds an API key or a webhook URL"
    Secret CONNECTION "secret.connection-string" "the argument holds a connection string with a password"
    Secret NAMED_SECRET "secret.named-value" "the argument holds a random-looking value under a secret's name"
    Secret WRITE_BACK "secret.write-back" "the argument holds a redaction marker, which would overwrite the real secret; change only the other parts"
}
