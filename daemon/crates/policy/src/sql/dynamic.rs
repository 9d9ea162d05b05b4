//! SQL that hides in strings: `DO` blocks, routines' bodies, `EXECUTE`, `PREPARE` and `dblink`.

use super::syntax::{Token, Upper, is_at};
use super::{MAX_QUOTING, Reading, keywords};
use crate::catalog::{DYNAMIC_SQL, SERVER_FILES, SQL_UNPARSED};
use crate::guard::Checked;

/// Stands for a part of the text that is filled in when it runs.
const GAP: &str = "hole";

impl Reading<'_> {
    /// Looks through one level of a statement for strings that will be run.
    pub(super) fn quoted_sql(&mut self, tokens: &[Token<'_>]) -> Checked {
        let is_routine = is_at(tokens, 0, &["CREATE"])
            && tokens.iter().take(4).any(|token| token.is_any(&["FUNCTION", "PROCEDURE"]));
        if self.dialect == crate::Dialect::Postgres && (is_routine || is_at(tokens, 0, &["DO"])) {
            return self.routine(tokens, is_routine);
        }
        self.built_sql(tokens)
    }

    fn built_sql(&mut self, tokens: &[Token<'_>]) -> Checked {
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            at += 1;
            let assigns = is_at(tokens, at, &[":="])
                || is_at(tokens, at, &["="]) && (matches!(token, Token::Parameter(_)) || self.procedural && at == 1);
            let source = match token {
                Token::Word(_) | Token::Parameter(_) if assigns => at + 1,
                Token::Word(_) if token.is("PREPARE") && is_at(tokens, at + 1, &["FROM"]) => at + 2,
                Token::Word(_) if token.is("EXECUTE") && is_at(tokens, at, &["IMMEDIATE"]) => at + 1,
                Token::Word(_) if token.is("EXECUTE") && self.is_executed(tokens, at) => at,
                _ => continue,
            };
            let rest = tokens.get(source..).unwrap_or_default();
            let expression =
                &rest[..rest.iter().take_while(|token| !token.is_any(&[",", "INTO", "USING", "LOOP"])).count()];
            let text = self.assemble(expression)?;
            if assigns {
                // In `DECLARE q text := …` the name stands before its type.
                let names = tokens[at.saturating_sub(2)..at].iter().filter_map(variable_name);
                names.for_each(|name| drop(self.variables.insert(name, text.clone())));
            } else if starts_with_verb(&text) {
                self.inner(&text)?;
            } else {
                self.guard.flag(DYNAMIC_SQL, "")?;
            }
            // A comparison such as `@a = 1` must not hide an `EXECUTE` further on.
            at = source + expression.iter().take_while(|token| !token.is_any(&["EXECUTE", "PREPARE"])).count();
        }
        Ok(())
    }

    /// Whether `EXECUTE` is followed by text to run, as opposed to a prepared statement's or a function's name.
    fn is_executed(&self, tokens: &[Token<'_>], at: usize) -> bool {
        !is_at(tokens, at, &["FUNCTION", "PROCEDURE", "ON", ",", "AS"])
            && tokens.get(at).is_some_and(|next| self.quoting > 0 || matches!(next, Token::Text(_)))
    }

    fn routine(&mut self, tokens: &[Token<'_>], is_routine: bool) -> Checked {
        let language = tokens.windows(2).find(|pair| pair[0].is("LANGUAGE")).map(|pair| match &pair[1] {
            Token::Text(name) => Upper::new(name),
            token => Upper::new(token.name().unwrap_or_default()),
        });
        match language.as_ref().map_or("SQL", Upper::as_str) {
            "C" | "INTERNAL" => return self.guard.flag(SERVER_FILES, ""),
            "SQL" | "PLPGSQL" => {}
            _ => return self.guard.flag(DYNAMIC_SQL, "the routine is in another language"),
        }
        let mut at = 1;
        while at < tokens.len() {
            // Strings on consecutive lines are one string.
            let count = tokens[at..].iter().take_while(|token| matches!(token, Token::Text(_))).count();
            if count > 0
                && if is_routine { tokens[at - 1].is_any(&["AS", "E"]) } else { !tokens[at - 1].is("LANGUAGE") }
            {
                let body = self.assemble(&tokens[at..at + count])?;
                self.inner(&body)?;
            }
            at += count.max(1);
        }
        self.built_sql(tokens)
    }

    pub(super) fn sql_in_arguments(&mut self, arguments: &[Token<'_>]) -> Checked {
        for argument in arguments.split(|token| token.is(",")) {
            let text = self.assemble(argument)?;
            if starts_with_verb(&text) {
                self.inner(&text)?;
            }
        }
        Ok(())
    }

    fn inner(&mut self, text: &str) -> Checked {
        if self.quoting == MAX_QUOTING {
            return self.guard.flag(SQL_UNPARSED, "it nests SQL in strings more than 4 levels deep");
        }
        let was = std::mem::replace(&mut self.procedural, true);
        self.quoting += 1;
        let fault = self.text(text)?;
        self.quoting -= 1;
        self.procedural = was;

        fault.map_or(Ok(()), |fault| self.guard.flag(SQL_UNPARSED, fault))
    }

    /// The text that an expression of literals, variables, `||`, `concat` and `format` builds.
    fn assemble(&mut self, expression: &[Token<'_>]) -> Checked<String> {
        let mut text = String::new();
        let mut tokens = expression.iter().peekable();
        while let Some(token) = tokens.next() {
            let piece = match (token, tokens.peek()) {
                (Token::Text(piece), _) => piece.to_string(),
                (Token::Symbol(_), _) => String::new(),
                (Token::Group(inner), _) => self.assemble(inner)?,
                (Token::Word(_), Some(Token::Group(arguments))) => {
                    tokens.next();
                    match Upper::of(Some(token)).as_str() {
                        "FORMAT" => self.format(arguments)?,
                        "CONCAT" => self.assemble(arguments)?,
                        _ => GAP.to_owned(),
                    }
                }
                _ => variable_name(token)
                    .and_then(|name| self.variables.get(&name).cloned())
                    .unwrap_or_else(|| GAP.to_owned()),
            };
            self.fuel = self.fuel.saturating_sub(piece.len().max(1));
            if self.fuel == 0 {
                return Err(self.guard.finding(SQL_UNPARSED, "it builds too much text to follow"));
            }
            text.push_str(&piece);
        }
        Ok(text)
    }

    fn format(&mut self, arguments: &[Token<'_>]) -> Checked<String> {
        let mut arguments = arguments.split(|token| token.is(","));
        let template = self.assemble(arguments.next().unwrap_or_default())?;
        let mut pieces = template.split('%');
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let piece = piece.trim_start_matches(|c: char| c.is_ascii_digit() || c == '$');
            let Some(rest) = piece.strip_prefix(['s', 'I', 'L']) else {
                text.extend(["%", piece]);
                continue;
            };
            let value = self.assemble(arguments.next().unwrap_or_default())?;
            text.extend([if piece.starts_with('s') && !value.is_empty() { &value } else { GAP }, rest]);
        }
        Ok(text)
    }
}

fn variable_name(token: &Token<'_>) -> Option<String> {
    if let Token::Word(name) | Token::Parameter(name) = token { Some(name.to_ascii_lowercase()) } else { None }
}

fn starts_with_verb(text: &str) -> bool {
    let text = text.trim_start_matches(|c: char| c.is_whitespace() || c == '(');
    text.starts_with("/*") || text.starts_with("--") || keywords::is_verb(Upper::new(super::first_word(text)).as_str())
}
