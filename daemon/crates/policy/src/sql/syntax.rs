//! Reads SQL as one dialect's server would: comments, quoting and statement ends, into a tree of parentheses.

use std::borrow::Cow;

use crate::Dialect::{self, Mysql, Postgres, Sqlite};

const MAX_DEPTH: usize = 100;
/// The most tokens in one statement.
const MAX_TOKENS: usize = 2_000_000;

pub(super) const TOO_DEEP: &str = "it nests more than 100 levels deep";
pub(super) const TOO_BIG: &str = "one statement has more than 2,000,000 tokens";
const OPEN_QUOTE: &str = "a quote is not closed";
const UNBALANCED: &str = "its parentheses do not match";

#[derive(Debug)]
pub(super) enum Token<'a> {
    /// A keyword or a bare name.
    Word(&'a str),
    /// A name in quotes.
    Name(&'a str),
    Text(Cow<'a, str>),
    Number(&'a str),
    /// `?`, `$1`, `:name` or `@name`.
    Parameter(&'a str),
    Symbol(&'a str),
    Group(Vec<Token<'a>>),
}

pub(super) type Tokens<'a> = [Token<'a>];

impl<'a> Token<'a> {
    /// Whether this is the keyword or symbol `word`, which is in capitals.
    pub fn is(&self, word: &str) -> bool {
        matches!(self, Self::Word(text) | Self::Symbol(text) if text.eq_ignore_ascii_case(word))
    }

    pub fn is_any(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.is(word))
    }

    pub fn name(&self) -> Option<&'a str> {
        if let Self::Word(name) | Self::Name(name) = self { Some(name) } else { None }
    }

    pub fn is_group(&self) -> bool {
        matches!(self, Self::Group(_))
    }
}

/// A word in capitals, on the stack, to `match` on. Longer words than any keyword are empty.
pub(super) struct Upper([u8; 32], usize);

impl Upper {
    pub fn new(word: &str) -> Self {
        let mut upper = Self([0; 32], if word.len() <= 32 { word.len() } else { 0 });
        upper.0[..upper.1].copy_from_slice(&word.as_bytes()[..upper.1]);
        upper.0.make_ascii_uppercase();
        upper
    }

    /// Of a keyword; empty for any other token.
    pub fn of(token: Option<&Token<'_>>) -> Self {
        Self::new(if let Some(Token::Word(word)) = token { word } else { "" })
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0[..self.1]).unwrap_or_default()
    }
}

/// Whether the dialects could read `text` differently.
pub(super) fn is_ambiguous(text: &str) -> bool {
    text.bytes().any(|byte| matches!(byte, b'\\' | b'#' | b'$' | b'`' | b'[' | b'"'))
        || text.contains(['@', ':']) && text.contains('(') && text.contains('\'')
        || text.contains("--")
        || text.contains("/*")
}

/// Yields one statement at a time, so that a long script needs little memory.
pub(super) struct Statements<'a> {
    rest: &'a str,
    dialect: Dialect,
    /// Inside MySQL's `/*! … */`, whose content runs.
    in_live_comment: bool,
}

type Read<T> = Result<T, &'static str>;

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

impl<'a> Statements<'a> {
    pub fn new(text: &'a str, dialect: Dialect) -> Self {
        Self { rest: text.trim_start_matches('\u{feff}'), dialect, in_live_comment: false }
    }

    pub fn next_statement(&mut self) -> Read<Option<Vec<Token<'a>>>> {
        let (mut tokens, mut outer) = (Vec::with_capacity(16), Vec::<Vec<Token<'a>>>::new());
        for _ in 0..=MAX_TOKENS {
            // Where MySQL needs no string, `"id"` is far more likely another dialect's column.
            let statement = outer.first().unwrap_or(&tokens);
            let wants_text = || {
                statement.first().is_some_and(|first: &Token<'_>| first.is_any(&["SET", "PREPARE", "EXECUTE"]))
                    || tokens
                        .last()
                        .is_some_and(|last| last.is_any(&["OUTFILE", "DUMPFILE", "INFILE", "SONAME", "LIKE"]))
            };
            match self.token(wants_text)? {
                None | Some(Token::Symbol(";")) if !outer.is_empty() => return Err(UNBALANCED),
                None => return Ok(Some(tokens).filter(|tokens| !tokens.is_empty())),
                Some(Token::Symbol(";")) if tokens.is_empty() => {}
                Some(Token::Symbol(";")) => return Ok(Some(tokens)),
                Some(Token::Symbol("(")) if outer.len() == MAX_DEPTH => return Err(TOO_DEEP),
                Some(Token::Symbol("(")) => outer.push(std::mem::take(&mut tokens)),
                Some(Token::Symbol(")")) => {
                    let group = std::mem::replace(&mut tokens, outer.pop().ok_or(UNBALANCED)?);
                    tokens.push(Token::Group(group));
                }
                Some(token) => tokens.push(token),
            }
        }
        Err(TOO_BIG)
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(self.rest.ceil_char_boundary(length));
        self.rest = rest;
        taken
    }

    fn run(&self, from: usize, test: impl Fn(u8) -> bool) -> usize {
        from + self.rest.bytes().skip(from).take_while(|&byte| test(byte)).count()
    }

    fn skip_blanks(&mut self) -> Read<()> {
        loop {
            let line = |carriage_ends: bool| self.run(0, |byte| byte != b'\n' && !(carriage_ends && byte == b'\r'));
            let length = match (self.rest.as_bytes(), self.dialect) {
                ([b' ' | b'\t'..=b'\r', ..], _) => 1,
                ([0xC2, 0xA0, ..], _) => 2,
                ([0xEF, 0xBB, 0xBF, ..], _) => 3,
                ([b'-', b'-', ..], Postgres | Sqlite) => line(self.dialect == Postgres),
                ([b'-', b'-'] | [b'-', b'-', ..=b' ', ..] | [b'#', ..], Mysql) => line(false),
                ([b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..], Mysql) => {
                    self.in_live_comment = true;
                    self.run(self.run(2, |byte| byte == b'M') + 1, |byte| byte.is_ascii_digit())
                }
                ([b'*', b'/', ..], Mysql) if self.in_live_comment => {
                    self.in_live_comment = false;
                    2
                }
                ([b'/', b'*', ..], _) => self.comment_length().ok_or("a comment is not closed")?,
                _ => return Ok(()),
            };
            self.take(length);
        }
    }

    fn comment_length(&self) -> Option<usize> {
        let (bytes, mut depth, mut at) = (self.rest.as_bytes(), 1, 2);
        while depth > 0 {
            match bytes.get(at..at + 2) {
                Some(b"*/") => (depth, at) = (depth - 1, at + 2),
                Some(b"/*") if self.dialect == Postgres => (depth, at) = (depth + 1, at + 2),
                Some(_) => at += 1,
                // SQLite lets a comment run to the end.
                None => return (self.dialect == Sqlite).then_some(bytes.len()),
            }
        }
        Some(at)
    }

    fn token(&mut self, wants_text: impl Fn() -> bool) -> Read<Option<Token<'a>>> {
        self.skip_blanks()?;
        let dialect = self.dialect;
        Ok(Some(match (self.rest.as_bytes(), dialect) {
            ([], _) => return Ok(None),
            ([0, ..], _) => return Err("it holds a NUL"),
            ([b'\'', ..], _) => self.text(dialect == Mysql)?,
            ([b'"', ..], Mysql) if wants_text() => self.text(true)?,
            ([b'"', ..], Mysql) => Token::Name(self.quoted(true)?),
            ([b'`', ..], Postgres) => return Err("it holds a backtick"),
            ([b'e' | b'E', b'\'', ..], Postgres) => {
                self.take(1);
                self.text(true)?
            }
            ([b'"', ..], _) | ([b'`', ..], Mysql | Sqlite) => Token::Name(self.quoted(false)?),
            ([b'[', ..], Sqlite) => {
                let name = self.take(self.rest.find(']').ok_or(OPEN_QUOTE)? + 1);
                Token::Name(&name[1..name.len() - 1])
            }
            ([b'$', ..], Postgres) if let Some(text) = self.dollar_quoted()? => Token::Text(text.into()),
            ([b'$' | b'@' | b':' | b'#', next, ..], Sqlite)
                if in_word(*next)
                    && let Some(length) = self.tcl_variable() =>
            {
                Token::Parameter(self.take(length))
            }
            ([b'$' | b'@' | b':' | b'?', next, ..], _) if in_word(*next) => {
                Token::Parameter(self.take(self.run(1, in_word)))
            }
            ([b'?', ..], _) => Token::Parameter(self.take(1)),
            ([b'%', b's', ..], _) if self.run(1, in_word) == 2 => Token::Parameter(self.take(2)),
            ([b'0', b'x' | b'X', ..], _) => Token::Number(self.take(self.run(2, |byte| byte.is_ascii_hexdigit()))),
            // `1or` is two tokens.
            ([b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..], _) => {
                let digits = self.run(0, |byte| byte.is_ascii_digit() || byte == b'.');
                let exponent = matches!(self.rest.as_bytes()[digits..], [b'e' | b'E', b'0'..=b'9', ..]);
                Token::Number(self.take(if exponent {
                    self.run(digits + 1, |byte| byte.is_ascii_digit())
                } else {
                    digits
                }))
            }
            ([first, ..], _) if in_word(*first) => {
                let ends = |c: char| c == '\u{a0}' || c.is_ascii() && !in_word(c as u8);
                Token::Word(self.take(self.rest.find(ends).unwrap_or(self.rest.len())))
            }
            ([b'<', b'=', b'>', ..] | [b'-', b'>', b'>', ..], _) => Token::Symbol(self.take(3)),
            (
                [b'<' | b'>' | b'!' | b'=' | b':', b'=', ..]
                | [b'<' | b'-', b'>', ..]
                | [b'|', b'|', ..]
                | [b'&', b'&', ..]
                | [b':', b':', ..],
                _,
            ) => Token::Symbol(self.take(2)),
            _ => Token::Symbol(self.take(1)),
        }))
    }

    /// The length of a variable. To SQLite `$name(any'thing)` is one token, in which a quote opens nothing.
    fn tcl_variable(&self) -> Option<usize> {
        let end = self.run(1, |byte| in_word(byte) || byte == b':');
        if self.rest[end..].starts_with('(') {
            return Some(self.run(end, |byte| byte != b')' && !byte.is_ascii_whitespace()) + 1);
        }
        // A bare `#word` is far more likely MySQL's comment.
        (!self.rest.starts_with('#')).then_some(end)
    }

    /// The text between the next byte and its twin, as written.
    fn quoted(&mut self, backslashes: bool) -> Read<&'a str> {
        let bytes = self.rest.as_bytes();
        let (quote, mut at) = (bytes[0], 1);
        loop {
            at += bytes.get(at..).and_then(|rest| memchr::memchr2(quote, b'\\', rest)).ok_or(OPEN_QUOTE)?;
            match bytes[at] {
                b'\\' => at += if backslashes { 2 } else { 1 },
                _ if bytes.get(at + 1) == Some(&quote) => at += 2,
                _ => return Ok(&self.take(at + 1)[1..at]),
            }
        }
    }

    fn text(&mut self, backslashes: bool) -> Read<Token<'a>> {
        let mut text = Cow::Borrowed(self.quoted(backslashes)?);
        if text.contains(['\'', '\\']) {
            text = text.replace("''", "'").into();
            if backslashes {
                text = crate::escapes::unescape(&text, "").into();
            }
        }
        Ok(Token::Text(text))
    }

    fn dollar_quoted(&mut self) -> Read<Option<&'a str>> {
        let tag_end = self.run(1, |byte| in_word(byte) && byte != b'$');
        if self.rest.as_bytes().get(tag_end) != Some(&b'$') || self.rest.as_bytes()[1].is_ascii_digit() {
            return Ok(None);
        }
        let tag = self.take(tag_end + 1);
        let text = self.take(self.rest.find(tag).ok_or(OPEN_QUOTE)?);
        self.take(tag.len());
        Ok(Some(text))
    }
}

pub(super) fn is_at(tokens: &Tokens<'_>, at: usize, words: &[&str]) -> bool {
    tokens.get(at).is_some_and(|token| token.is_any(words))
}
