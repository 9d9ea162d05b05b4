//! The words that the guard knows, in capitals.

use crate::words::one_of;

/// Words that start a statement in PostgreSQL, MySQL or SQLite.
pub(super) fn is_verb(word: &str) -> bool {
    one_of!(word, "SELECT" "INSERT" "UPDATE" "DELETE" "WITH" "VALUES" "TABLE" "MERGE" "REPLACE" "CREATE" "ALTER" "DROP"
        "TRUNCATE" "RENAME" "COMMENT" "GRANT" "REVOKE" "BEGIN" "START" "COMMIT" "END" "ROLLBACK" "ABORT" "SAVEPOINT"
        "RELEASE" "SET" "RESET" "SHOW" "EXPLAIN" "DESCRIBE" "DESC" "USE" "PRAGMA" "ANALYZE" "ANALYSE" "VACUUM" "REINDEX"
        "CLUSTER" "REFRESH" "OPTIMIZE" "CHECK" "CHECKSUM" "REPAIR" "FLUSH" "CALL" "DO" "PREPARE" "EXECUTE" "DEALLOCATE"
        "DECLARE" "FETCH" "MOVE" "CLOSE" "LISTEN" "UNLISTEN" "NOTIFY" "LOCK" "UNLOCK" "COPY" "LOAD" "ATTACH" "DETACH"
        "DISCARD" "CHECKPOINT" "REASSIGN" "SECURITY" "IMPORT" "KILL" "HANDLER" "HELP" "XA" "CHANGE" "STOP" "PURGE"
        "INSTALL" "UNINSTALL" "CACHE" "SIGNAL" "GET" "DELIMITER" "IF")
}

/// Functions that read or write the server's files, or run its programs.
pub(super) fn reaches_server(function: &str) -> bool {
    function.starts_with("PG_LS_")
        || function.starts_with("PG_FILE_") && function != "PG_FILE_SETTINGS"
        || one_of!(function, "PG_READ_FILE" "PG_READ_BINARY_FILE" "PG_STAT_FILE" "PG_LOGDIR_LS" "LO_IMPORT" "LO_EXPORT"
            "LOAD_FILE" "SYS_EXEC" "SYS_EVAL" "LOAD_EXTENSION" "READFILE" "WRITEFILE" "FSDIR" "ZIPFILE" "EDIT"
            "XP_CMDSHELL" "READ_TEXT" "READ_BLOB")
}

/// Settings that name a program for the server to run, or a file for it to write.
pub(super) fn is_server_setting(name: &str) -> bool {
    name.ends_with("_COMMAND") || one_of!(name, "GENERAL_LOG_FILE" "SLOW_QUERY_LOG_FILE" "SESSION_PRELOAD_LIBRARIES")
}

/// Functions that run the SQL in one of their arguments.
pub(super) fn runs_sql(function: &str) -> bool {
    function.starts_with("QUERY_TO_XML")
        || one_of!(function, "DBLINK" "DBLINK_EXEC" "DBLINK_SEND_QUERY" "DBLINK_OPEN" "SCHEDULE" "TS_STAT" "CROSSTAB"
            "EXECUTE_PREPARED_STMT" "PG_BACKGROUND_LAUNCH" "EXEC_SQL")
}

/// Privileges and roles that amount to a superuser's.
pub(super) fn is_all_powerful(name: &str) -> bool {
    one_of!(name, "ALL" "SUPER" "SUPERUSER" "FILE" "POSTGRES" "RDS_SUPERUSER" "CLOUDSQLSUPERUSER" "PG_READ_SERVER_FILES"
        "PG_WRITE_SERVER_FILES" "PG_EXECUTE_SERVER_PROGRAM")
}

/// Words in an expression that name no column.
pub(super) fn is_constant_word(word: &str) -> bool {
    one_of!(word, "TRUE" "FALSE" "NULL" "UNKNOWN" "NOT" "AND" "OR" "XOR" "IS" "IN" "LIKE" "ILIKE" "GLOB" "REGEXP" "RLIKE"
        "BETWEEN" "CASE" "WHEN" "THEN" "ELSE" "END" "EXISTS" "SELECT" "VALUES" "AS" "DISTINCT" "ANY" "ALL" "SOME" "ARRAY"
        "INTERVAL" "DIV" "MOD" "ISNULL" "NOTNULL" "CURRENT_DATE" "CURRENT_TIME" "CURRENT_TIMESTAMP" "CURRENT_USER"
        "UNION" "DUAL" "FROM" "WHERE" "LIMIT")
}

/// Built-in functions with an effect, which a read-only tool may not call.
pub(super) fn has_effect(function: &str) -> bool {
    let families = [
        "LO_",
        "DBLINK",
        "PG_ADVISORY_",
        "PG_TRY_ADVISORY_",
        "PG_STAT_RESET",
        "PG_CREATE_",
        "PG_DROP_",
        "PG_REPLICATION_ORIGIN_",
        "PG_BACKUP_",
        "PG_WAL_REPLAY_",
        "PG_LOGICAL_",
    ];
    families.iter().any(|family| function.starts_with(family))
        || one_of!(function, "NEXTVAL" "SETVAL" "SET_CONFIG" "PG_TERMINATE_BACKEND" "PG_CANCEL_BACKEND" "PG_RELOAD_CONF"
            "PG_ROTATE_LOGFILE" "PG_SWITCH_WAL" "PG_PROMOTE" "PG_NOTIFY" "PG_STAT_STATEMENTS_RESET" "LOWRITE" "GET_LOCK"
            "SCHEDULE" "UNSCHEDULE")
}
