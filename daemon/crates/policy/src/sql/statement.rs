//! Finds the statements in a tree, wherever they stand, and judges each.

use super::syntax::{Token, Tokens, Upper, is_at};
use super::{Reading, keywords, read_only};
use crate::catalog::{ALTER_DROP, DROP, PRIVILEGES, READ_ONLY, SERVER_FILES, SQL_UNPARSED, TRUNCATE};
use crate::guard::Checked;
use crate::words::one_of;

/// Whether this is an `EXPLAIN` that only plans its statement.
pub(super) fn only_explains(tokens: &Tokens<'_>) -> bool {
    let analyzes =
        |token: &Token<'_>| token.name().is_some_and(|name| one_of!(Upper::new(name).as_str(), "ANALYZE" "ANALYSE"));
    let switched_on = |options: &Tokens<'_>| {
        let is_off = |token: &Token<'_>| token.is_any(&["FALSE", "OFF"]) || matches!(token, Token::Number("0"));
        let is_odd = |token: &Token<'_>| token.is("&");
        (0..options.len())
            .any(|at| is_odd(&options[at]) || analyzes(&options[at]) && !options.get(at + 1).is_some_and(is_off))
    };
    is_at(tokens, 0, &["EXPLAIN", "DESCRIBE", "DESC"])
        && !tokens.iter().take(6).any(analyzes)
        && !matches!(tokens.get(1), Some(Token::Group(options)) if switched_on(options))
}

fn may_start(word: &str) -> bool {
    one_of!(word, "TRUNCATE" "DELETE" "UPDATE" "MERGE" "GRANT" "DROP" "CREATE" "ALTER" "COPY" "LOAD" "ATTACH" "VACUUM"
        "INSTALL" "SET")
}

/// Whether `word` belongs to the statement so far, as a privilege, an action or a name.
fn goes_on(statement: &Tokens<'_>, word: &str) -> bool {
    match Upper::of(statement.first()).as_str() {
        "GRANT" | "MERGE" | "UPDATE" | "DELETE" => true,
        "ALTER" => !is_at(statement, 1, &["EVENT"]) && word != "GRANT",
        _ => false,
    }
}

/// Whether the verb at `at` starts a statement, as opposed to `ON DELETE`, `FOR UPDATE` or a column's name.
fn starts_here(tokens: &Tokens<'_>, at: usize, verb: &str, maybe_comment: bool) -> bool {
    let before = at.checked_sub(1).map(|at| &tokens[at]);
    let next = tokens.get(at + 1);
    let opens = before.is_none_or(|before| {
        before.is_group()
            || before.is_any(&["BEGIN", "THEN", "ELSE", "LOOP", "DO", "ATOMIC", "ROW", "REPEAT", ":"])
            || before.is("AS") && is_at(tokens, 0, &["PREPARE", "CREATE", "EXPLAIN"])
    });
    match verb {
        "TRUNCATE" => {
            // "truncate text with css" is nobody's SQL.
            let is_prose = !is_at(tokens, at + 1, &["TABLE", "ONLY"])
                && matches!(tokens.get(at + 2), Some(word @ Token::Word(_)) if !word.is_any(&["RESTART", "CONTINUE", "CASCADE", "RESTRICT", "WAIT", "NOWAIT", "END", "IF"]));
            opens && !is_prose && next.is_some_and(|next| !next.is_group() && !next.is_any(&["FROM", ",", "="]))
        }
        "DELETE" | "UPDATE" | "MERGE" | "GRANT" | "DROP" | "CREATE" | "ALTER" => {
            let is_clause = |token: &Token<'_>| {
                token.is_any(&[
                    "ON", "FOR", "KEY", "BEFORE", "AFTER", "OF", "OR", "AS", ".", ",", "[", "SELECT", "WITH", "SHOW",
                ])
            };
            (opens || !maybe_comment && !before.is_some_and(is_clause))
                && !is_at(tokens, at + 1, &["ON", "OF", ",", "="])
        }
        _ => opens && !before.is_some_and(Token::is_group),
    }
}

impl Reading<'_> {
    pub(super) fn statement(&mut self, tokens: &Tokens<'_>) -> Checked {
        if only_explains(tokens) {
            // SQLite acts on some pragmas as it plans them.
            let acts = self.guard.sql_read_only && tokens.iter().take(4).any(|token| token.is("PRAGMA"));
            return if acts { self.guard.flag(READ_ONLY, "") } else { Ok(()) };
        }
        let routine = |token: &Token<'_>| token.is_any(&["FUNCTION", "PROCEDURE", "TRIGGER", "EVENT"]);
        self.procedural |= is_at(tokens, 0, &["CREATE"])
            && tokens.iter().take(12).any(routine)
            && tokens.iter().any(|token| token.is("BEGIN"));
        self.level(tokens)?;
        if self.guard.sql_read_only && !read_only::only_reads(tokens) {
            self.guard.flag(READ_ONLY, "")?;
        }
        Ok(())
    }

    /// Cuts one level of the tree where statements start, and goes down into its parentheses.
    fn level(&mut self, tokens: &Tokens<'_>) -> Checked {
        let mut start = None;
        // What another dialect takes for a comment is mostly prose.
        let mut maybe_comment = false;
        for (at, token) in tokens.iter().enumerate() {
            match token {
                Token::Group(inner) => self.level(inner)?,
                Token::Symbol("#") => maybe_comment = true,
                Token::Symbol("-") => maybe_comment |= is_at(tokens, at + 1, &["-"]),
                Token::Word(word) | Token::Name(word) => {
                    let upper = Upper::new(word);
                    let word = upper.as_str();
                    self.word(tokens, at, word)?;
                    if matches!(token, Token::Word(_))
                        && may_start(word)
                        && starts_here(tokens, at, word, maybe_comment)
                        && !start.is_some_and(|start| goes_on(&tokens[start..], word))
                        && !is_at(tokens, 0, &["REVOKE"])
                        && let Some(start) = start.replace(at)
                    {
                        self.judge(&tokens[start..at])?;
                    }
                }
                _ => {}
            }
        }
        start.map_or(Ok(()), |start| self.judge(&tokens[start..]))?;
        self.quoted_sql(tokens)
    }

    /// Words that mean the same in any statement.
    fn word(&mut self, tokens: &Tokens<'_>, at: usize, word: &str) -> Checked {
        let follows = |words: &[&str]| at.checked_sub(1).is_some_and(|at| is_at(tokens, at, words));
        match tokens.get(at + 1) {
            Some(Token::Group(_))
                if keywords::reaches_server(word) && !follows(&["TABLE", "INTO", "EXISTS", "REFERENCES"]) =>
            {
                self.guard.flag(SERVER_FILES, &word.to_ascii_lowercase())
            }
            Some(Token::Group(arguments)) if keywords::runs_sql(word) => self.sql_in_arguments(arguments),
            Some(Token::Group(_)) if follows(&["&"]) && at > 1 && tokens[at - 2].is("U") => {
                self.guard.flag(SQL_UNPARSED, "a function's name is written in escapes")
            }
            Some(Token::Text(_)) if one_of!(word, "OUTFILE" "DUMPFILE" "INFILE" "SONAME") => {
                self.guard.flag(SERVER_FILES, "")
            }
            // file_fdw's options
            Some(Token::Text(_))
                if one_of!(word, "PROGRAM" "FILENAME")
                    && (at == 0 || follows(&[",", "ADD", "SET"]))
                    && !is_at(tokens, 0, &["SELECT"]) =>
            {
                self.guard.flag(SERVER_FILES, "")
            }
            Some(next) if word == "LANGUAGE" && is_untrusted_language(next) => self.guard.flag(SERVER_FILES, ""),
            _ => Ok(()),
        }
    }

    /// `tokens` starts with a verb, and ends where the next statement starts.
    fn judge(&mut self, tokens: &Tokens<'_>) -> Checked {
        let guard = self.guard;
        let flag_if = |harmful: bool, rule| if harmful { guard.flag(rule, "") } else { Ok(()) };
        let is_file =
            |token: &Token<'_>| !matches!(token, Token::Text(name) if name.is_empty() || name.contains(":memory:"));
        let after = |words: &'static [&str]| tokens.windows(2).find(|pair| pair[0].is_any(words)).map(|pair| &pair[1]);
        let sets_server = || {
            tokens
                .iter()
                .take(6)
                .any(|token| token.name().is_some_and(|name| keywords::is_server_setting(Upper::new(name).as_str())))
        };
        match Upper::of(tokens.first()).as_str() {
            "DELETE" | "UPDATE" | "MERGE" => self.change(tokens),
            "TRUNCATE" => guard.flag(TRUNCATE, ""),
            "DROP" => {
                let kind = 1 + usize::from(is_at(tokens, 1, &["TEMPORARY", "TEMP", "FOREIGN"]));
                flag_if(is_at(tokens, kind, &["TABLE", "TABLES", "DATABASE", "SCHEMA", "OWNED"]), DROP)
            }
            "CREATE" | "ALTER" if is_at(tokens, 1, &["ROLE", "USER", "GROUP"]) => {
                let joins = after(&["IN"]).is_some() && tokens.iter().skip(3).any(is_powerful);
                flag_if(
                    joins
                        || tokens
                            .iter()
                            .skip(3)
                            .any(|token| token.name().is_some_and(|name| name.eq_ignore_ascii_case("SUPERUSER"))),
                    PRIVILEGES,
                )
            }
            "CREATE" => {
                flag_if(is_at(tokens, 2, &["REPLACE"]) && is_at(tokens, 3, &["TABLE", "DATABASE", "SCHEMA"]), DROP)
            }
            "ALTER" if is_at(tokens, 1, &["SYSTEM"]) => flag_if(sets_server(), SERVER_FILES),
            "ALTER" if tokens.iter().take(4).any(|token| token.is_any(&["TABLE", "DOMAIN", "TYPE"])) => {
                self.alter(tokens)
            }
            "GRANT" => {
                flag_if(tokens.iter().take_while(|token| !token.is_any(&["ON", "TO"])).any(is_powerful), PRIVILEGES)
            }
            "COPY" => {
                flag_if(after(&["FROM", "TO"]).is_some_and(|place| !place.is_any(&["STDIN", "STDOUT"])), SERVER_FILES)
            }
            "LOAD" => flag_if(matches!(tokens.get(1), Some(Token::Text(_))), SERVER_FILES),
            "ATTACH" => flag_if(
                tokens.get(1 + usize::from(is_at(tokens, 1, &["DATABASE"]))).is_some_and(is_file)
                    && after(&["AS"]).is_some(),
                SERVER_FILES,
            ),
            "VACUUM" => flag_if(after(&["INTO"]).is_some(), SERVER_FILES),
            "INSTALL" => flag_if(is_at(tokens, 1, &["PLUGIN", "COMPONENT"]), SERVER_FILES),
            "SET" => flag_if(is_at(tokens, 1, &["GLOBAL", "PERSIST"]) && sets_server(), SERVER_FILES),
            _ => Ok(()),
        }
    }

    fn alter(&self, tokens: &Tokens<'_>) -> Checked {
        for (at, token) in tokens.iter().enumerate().skip(3) {
            if token.is("TRUNCATE") && is_at(tokens, at + 1, &["PARTITION"]) {
                self.guard.flag(TRUNCATE, "")?;
            }
            // In `ALTER COLUMN c DROP IDENTITY` the last word is a property; elsewhere it would be a column.
            let of_column = || tokens[at - 3..at].iter().skip(usize::from(at == 3)).any(|token| token.is("ALTER"));
            let keeps_data = || {
                is_at(tokens, at + 1, &["DEFAULT", "NOT"])
                    || is_at(tokens, at + 1, &["INDEX", "KEY"])
                        && tokens.get(at + 2).is_some_and(|name| !name.is_any(&[",", "CASCADE"]))
                    || is_at(tokens, at + 1, &["IDENTITY", "EXPRESSION"]) && of_column()
            };
            if token.is("DROP")
                && at + 1 < tokens.len()
                && !tokens[at - 1].is_any(&["ADD", "COLUMN", "TO", "."])
                && !keeps_data()
            {
                self.guard.flag(ALTER_DROP, "")?;
            }
        }
        Ok(())
    }
}

fn is_powerful(token: &Token<'_>) -> bool {
    token.name().is_some_and(|name| keywords::is_all_powerful(Upper::new(name).as_str()))
}

/// Languages whose code runs with the server's own rights.
fn is_untrusted_language(token: &Token<'_>) -> bool {
    let name = if let Token::Text(name) = token { Some(&**name) } else { token.name() };
    name.is_some_and(
        |name| one_of!(Upper::new(name).as_str(), "PLPYTHONU" "PLPYTHON2U" "PLPYTHON3U" "PLPERLU" "PLTCLU" "PLSH"),
    )
}
