//! Read-only mode: only statements that are known to change nothing.

use super::keywords;
use super::syntax::{Token, Upper, is_at};
use crate::words::one_of;

pub(super) fn only_reads(tokens: &[Token<'_>]) -> bool {
    let says = |word| tokens.iter().any(|token| token.is(word));
    match Upper::of(tokens.first()).as_str() {
        "" | "SELECT" | "WITH" | "VALUES" | "TABLE" | "DECLARE" => !changes(tokens),
        "EXPLAIN" | "DESCRIBE" | "DESC" => !changes(tokens) && !says("EXECUTE"),
        "SHOW" | "USE" | "HELP" | "FETCH" | "MOVE" | "CLOSE" | "SAVEPOINT" | "RELEASE" => true,
        "COMMIT" | "END" | "ROLLBACK" | "ABORT" => !says("PREPARED"),
        "BEGIN" | "START" => {
            tokens.len() <= 10
                && tokens[1..].iter().all(is_transaction_mode)
                && tokens.len() > usize::from(says("START"))
        }
        "COPY" => says("STDOUT") && !changes(tokens),
        "SET" => {
            let name = Upper::of(tokens.get(1 + usize::from(is_at(tokens, 1, &["LOCAL", "SESSION"]))));
            !changes(tokens)
                && !tokens.iter().any(|token| token.is("GLOBAL") || matches!(token, Token::Parameter(_)))
                && one_of!(name.as_str(), "SEARCH_PATH" "STATEMENT_TIMEOUT" "LOCK_TIMEOUT" "TIME" "TIMEZONE" "TIME_ZONE" "NAMES" "WORK_MEM" "DATESTYLE")
        }
        "PRAGMA" => pragma_reads(&tokens[1..]),
        _ => false,
    }
}

fn is_transaction_mode(token: &Token<'_>) -> bool {
    token.is_any(&[
        "TRANSACTION",
        "WORK",
        "DEFERRED",
        "ISOLATION",
        "LEVEL",
        "SERIALIZABLE",
        "REPEATABLE",
        "READ",
        "COMMITTED",
        "ONLY",
        ",",
    ])
}

fn pragma_reads(tokens: &[Token<'_>]) -> bool {
    let tokens = if is_at(tokens, 1, &["."]) { &tokens[2..] } else { tokens };
    let name = Upper::new(tokens.first().and_then(Token::name).unwrap_or("optimize"));
    let name = name.as_str();
    match tokens.len() {
        // With no value, these act and all others report.
        1 => !one_of!(name, "OPTIMIZE" "WAL_CHECKPOINT" "INCREMENTAL_VACUUM" "SHRINK_MEMORY"),
        _ => ["_INFO", "_XINFO", "_LIST", "_CHECK"].iter().any(|ending| name.ends_with(ending)),
    }
}

/// Whether a query holds a change, a `SELECT … INTO`, a row lock, or a function with an effect.
fn changes(tokens: &[Token<'_>]) -> bool {
    tokens.iter().enumerate().any(|(at, token)| match token {
        Token::Group(inner) => changes(inner),
        Token::Word(name) | Token::Name(name) if tokens.get(at + 1).is_some_and(Token::is_group) => {
            let name = Upper::new(name);
            keywords::has_effect(name.as_str()) || token.is_any(&["UPDATE", "INTO"])
        }
        Token::Word(word) if !(at > 0 && tokens[at - 1].is_any(&[".", "AS"]) && !is_at(tokens, 0, &["EXPLAIN"])) => {
            one_of!(Upper::new(word).as_str(), "INTO" "UPDATE" "DELETE" "INSERT" "CREATE")
        }
        _ => false,
    })
}
