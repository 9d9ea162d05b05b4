//! SQL-Guard: reads the text in each dialect that could be meant, and blocks it if any reading is harmful.

mod changes;
mod conditions;
mod dynamic;
mod expressions;
mod keywords;
mod read_only;
mod statement;
mod syntax;

use std::collections::HashMap;

use syntax::{Statements, TOO_BIG, TOO_DEEP, Token, Upper};

use crate::Dialect;
use crate::catalog::SQL_UNPARSED;
use crate::guard::{Certainty, Checked, Guard};

/// The deepest nesting of SQL in strings in SQL.
const MAX_QUOTING: usize = 4;

/// One dialect's reading of one text.
struct Reading<'a> {
    guard: &'a Guard<'a>,
    dialect: Dialect,
    /// How many strings deep the current text is.
    quoting: usize,
    /// Inside a routine's body, where statements need not start with a verb.
    procedural: bool,
    /// Text that variables were given, in case it is run later.
    variables: HashMap<String, String>,
    /// The bytes of such text that may still be read.
    fuel: usize,
}

pub(crate) fn check(guard: &Guard<'_>, text: &str, certainty: Certainty) -> Checked {
    let all = [Dialect::Postgres, Dialect::Mysql, Dialect::Sqlite];
    let dialects = match &guard.sql_dialect {
        Some(dialect) => std::slice::from_ref(dialect),
        None if syntax::is_ambiguous(text) => &all,
        None => &all[..1],
    };
    let mut faults = Vec::new();
    for &dialect in dialects {
        let fuel = MAX_QUOTING * 2 * text.len() + 4096;
        let mut reading = Reading { guard, dialect, quoting: 0, procedural: false, variables: HashMap::new(), fuel };
        match reading.text(text) {
            // Running into a limit ends the reading whether or not the owner has lifted the rule.
            Err(finding) if finding.rule == SQL_UNPARSED && guard.flag(SQL_UNPARSED, "").is_ok() => return Ok(()),
            result => faults.push(result?),
        }
    }
    // A server refuses what it cannot read, so one clean reading is enough. Our own limits are not the server's.
    let limit = faults.iter().flatten().find(|fault| [TOO_BIG, TOO_DEEP].contains(fault));
    let must_parse = certainty == Certainty::Sure || starts_with_verb(text);
    match limit.or(faults[0].as_ref().filter(|_| must_parse && faults.iter().all(Option::is_some))) {
        Some(fault) => guard.flag(SQL_UNPARSED, fault),
        None => Ok(()),
    }
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default()
}

/// Whether text that may be in some other query language is surely meant as SQL.
fn starts_with_verb(text: &str) -> bool {
    let word = first_word(text);
    crate::words::one_of!(Upper::new(word).as_str(), "SELECT" "INSERT" "UPDATE" "DELETE" "DROP" "ALTER" "TRUNCATE" "GRANT" "DO")
        && is_written_as_sql(text)
}

/// Tells `DROP TABLE t` from "drop table in postgres, how?".
pub(crate) fn is_written_as_sql(text: &str) -> bool {
    let word = first_word(text);
    keywords::is_verb(Upper::new(word).as_str()) && (!word.contains(char::is_lowercase) || text.contains(';'))
}

impl Reading<'_> {
    /// Checks every statement, and returns why a server would refuse the text, if it would.
    fn text(&mut self, text: &str) -> Checked<Option<&'static str>> {
        let mut statements = Statements::new(text, self.dialect);
        let mut fault = None;
        loop {
            match statements.next_statement() {
                Ok(Some(tokens)) if self.procedural || starts_statement(&tokens) => self.statement(&tokens)?,
                Ok(Some(_)) => fault = Some("it does not start with a known statement"),
                Ok(None) => return Ok(fault),
                Err(error) => return Ok(Some(error)),
            }
        }
    }
}

fn starts_statement(tokens: &[Token<'_>]) -> bool {
    match tokens.first() {
        Some(Token::Group(inner)) => starts_statement(inner),
        first => keywords::is_verb(Upper::of(first).as_str()),
    }
}
