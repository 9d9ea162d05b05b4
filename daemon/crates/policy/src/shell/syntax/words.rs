//! Words: quoting, escapes and the expansions inside them.

use super::{Parsed, Parser, Part, TOO_BIG, Word};
use crate::shell::text::unescape;

const OPEN_QUOTE: &str = "a quote is not closed";
const OPEN_EXPANSION: &str = "an expansion is not closed";
const MAX_RETRIES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Context {
    Bare,
    DoubleQuotes,
    Heredoc,
    /// Up to a closing bracket that is not matched by an opening one on the way.
    Until {
        open: u8,
        close: u8,
        quoted: bool,
    },
}

pub(super) fn ends_word(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>')
}

fn push_text(word: &mut Word, more: &str, is_quoted: bool) {
    match word.last_mut() {
        Some(Part::Text { text, quoted }) if *quoted == is_quoted => text.push_str(more),
        None => *word = vec![Part::Text { text: more.to_owned(), quoted: is_quoted }],
        _ => word.push(Part::Text { text: more.to_owned(), quoted: is_quoted }),
    }
}

impl Parser<'_> {
    pub(super) fn word(&mut self) -> Parsed<Option<Word>> {
        Ok(Some(self.parts(Context::Bare)?).filter(|word| !word.is_empty()))
    }

    /// Reads up to the byte that ends `context`, and leaves that byte unread.
    pub(super) fn parts(&mut self, context: Context) -> Parsed<Word> {
        let mut word = Word::new();
        let in_text = matches!(context, Context::DoubleQuotes | Context::Heredoc);
        let quoted = in_text || matches!(context, Context::Until { quoted: true, .. });
        let mut open_brackets = 0_usize;
        while let Some(&byte) = self.ahead().first() {
            let length = word.len();
            match (byte, context) {
                (b'"', Context::DoubleQuotes) => break,
                (b'\\', _) => self.escape(&mut word, context),
                (b'$', _) => self.dollar(&mut word, quoted, in_text)?,
                (b'`', _) => word.push(self.backticks(quoted)?),
                (b'"', Context::Bare | Context::Until { .. }) => self.double_quotes(&mut word)?,
                (b'\'', Context::Bare | Context::Until { quoted: false, .. }) => {
                    self.at += 1;
                    push_text(&mut word, self.take_while(|byte| byte != b'\''), true);
                    self.close("'", OPEN_QUOTE)?;
                }
                (b'<' | b'>', Context::Bare) if self.ahead().get(1) == Some(&b'(') => {
                    word.push(Part::Process { script: self.substitution()?, written: byte == b'>' });
                }
                (b'(', Context::Bare) if self.parentheses_in_word(&mut word)? => {}
                (_, Context::Bare) if ends_word(byte) => break,
                (_, Context::Until { open, close, .. }) if byte == open || byte == close => {
                    if byte == close && open_brackets == 0 {
                        break;
                    }
                    open_brackets = if byte == close { open_brackets - 1 } else { open_brackets + 1 };
                    push_text(&mut word, self.take_char(), quoted);
                }
                _ => {
                    let start = self.at;
                    self.take_char();
                    self.take_while(|byte| match context {
                        _ if matches!(byte, b'\\' | b'$' | b'`' | b'"' | b'\'') => false,
                        Context::Bare => !ends_word(byte),
                        Context::Until { open, close, .. } => byte != open && byte != close,
                        Context::DoubleQuotes | Context::Heredoc => true,
                    });
                    push_text(&mut word, &self.source[start..self.at], quoted);
                }
            }
            if word.len() > length {
                self.count_node()?;
            }
        }
        Ok(word)
    }

    fn close(&mut self, closer: &str, error: &'static str) -> Parsed<()> {
        if self.eat(closer) { Ok(()) } else { Err(error) }
    }

    fn until(&mut self, open: u8, close: u8, quoted: bool) -> Parsed<Word> {
        let word = self.nested(|parser| parser.parts(Context::Until { open, close, quoted }))?;
        if self.take_char().is_empty() { Err(OPEN_EXPANSION) } else { Ok(word) }
    }

    fn escape(&mut self, word: &mut Word, context: Context) {
        self.at += 1;
        let escaped = self.take_char();
        let keeps_backslash = match context {
            Context::DoubleQuotes => !matches!(escaped, "$" | "`" | "\\" | "\"" | "\n"),
            Context::Heredoc => !matches!(escaped, "$" | "`" | "\\" | "\n"),
            _ => escaped.is_empty(),
        };
        if keeps_backslash {
            push_text(word, "\\", true);
        }
        if escaped != "\n" {
            push_text(word, escaped, true);
        }
    }

    fn double_quotes(&mut self, word: &mut Word) -> Parsed<()> {
        self.at += 1;
        match self.parts(Context::DoubleQuotes)? {
            parts if parts.is_empty() => push_text(word, "", true),
            parts => word.extend(parts),
        }
        self.close("\"", OPEN_QUOTE)
    }

    /// `name=(…)` and patterns such as `!(…)`.
    fn parentheses_in_word(&mut self, word: &mut Word) -> Parsed<bool> {
        let Some(Part::Text { text, quoted: false }) = word.last_mut() else { return Ok(false) };
        if text.ends_with('=') {
            self.at += 1;
            let mut items = Vec::new();
            self.lines()?;
            while let Some(item) = self.nested(Self::word)? {
                items.push(item);
                self.lines()?;
            }
            self.close(")", OPEN_EXPANSION)?;
            word.push(Part::Array(items));
            return Ok(true);
        }
        if !text.ends_with(['!', '@', '*', '+', '?']) || self.rest().starts_with("()") {
            return Ok(false);
        }
        // `!(keep)` is as good as `*`; the others stand for some names that we do not know.
        let negated = text.pop() == Some('!');
        text.push_str(if negated { "*" } else { "?" });
        self.at += 1;
        let mut pattern = self.until(b'(', b')', false)?;
        pattern.retain(|part| !matches!(part, Part::Text { .. }));
        word.extend((!pattern.is_empty()).then_some(Part::Arithmetic(pattern)));
        Ok(true)
    }

    fn dollar(&mut self, word: &mut Word, quoted: bool, in_text: bool) -> Parsed<()> {
        let variable =
            |name: &str| Part::Variable { name: name.to_owned(), index: Vec::new(), rest: Vec::new(), quoted };
        if self.rest().starts_with("$((")
            && let Some(inner) = self.arithmetic(3)?
        {
            word.push(Part::Arithmetic(inner));
            return Ok(());
        }
        if self.rest().starts_with("$(") {
            word.push(Part::Output { script: self.substitution()?, quoted });
            return Ok(());
        }
        self.at += 1;
        match self.ahead() {
            [b'{', b' ' | b'\t' | b'\n' | b'|', ..] => {
                self.at += if self.rest().starts_with("{|") { 2 } else { 1 };
                word.push(Part::Output { script: self.list_until("}")?, quoted });
            }
            [b'{', ..] => word.push(self.braces(quoted)?),
            [b'\'', ..] if !in_text => {
                self.at += 1;
                let start = self.at;
                while !self.take_while(|byte| byte != b'\'' && byte != b'\\').is_empty()
                    || self.eat("\\") && !self.take_char().is_empty()
                {}
                let text = unescape(&self.source[start..self.at]);
                push_text(word, text.split('\0').next().unwrap_or_default(), true);
                self.close("'", OPEN_QUOTE)?;
            }
            [b'"', ..] if !in_text => self.double_quotes(word)?,
            [b'0'..=b'9' | b'@' | b'*' | b'#' | b'?' | b'$' | b'!' | b'-', ..] => word.push(variable(self.take_char())),
            [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => word.push(variable(self.take_while(is_name_byte))),
            _ => push_text(word, "$", quoted),
        }
        Ok(())
    }

    fn braces(&mut self, quoted: bool) -> Parsed<Part> {
        self.at += 1;
        let start = self.at;
        // `${#name}` and `${!name}` keep their sign, and so name no variable that we know.
        let signed = self.eat("#") || self.eat("!");
        if self.take_while(is_name_byte).is_empty()
            && !signed
            && matches!(self.ahead(), [b'@' | b'*' | b'?' | b'$' | b'-', ..])
        {
            self.at += 1;
        }
        let name = self.source[start..self.at].to_owned();
        let index = if self.eat("[") { self.until(b'[', b']', true)? } else { Vec::new() };
        // Within double quotes, a single quote quotes in a pattern and is plain text in a default value.
        let is_pattern = matches!(self.ahead(), [b'#' | b'%' | b'/', ..]);
        Ok(Part::Variable { name, index, rest: self.until(b'}', b'}', quoted && !is_pattern)?, quoted })
    }

    /// The list after a two-byte opener such as `$(`. Heredocs that are open outside it stay open.
    fn substitution(&mut self) -> Parsed<super::List> {
        self.at += 2;
        let outer = (std::mem::take(&mut self.heredocs), std::mem::replace(&mut self.in_substitution, true));
        let script = self.list_until(")");
        let inner = std::mem::replace(&mut self.heredocs, outer.0);
        self.heredocs.extend(inner);
        self.in_substitution = outer.1;
        script
    }

    /// `None`, with nothing read, where the parentheses turn out to open two subshells.
    pub(super) fn arithmetic(&mut self, opener: usize) -> Parsed<Option<Word>> {
        let (start, heredocs) = (self.at, self.heredocs.len());
        self.at += opener;
        if let Ok(word) = self.until(b'(', b')', true)
            && self.eat(")")
        {
            return Ok(Some(word));
        }
        self.retries += 1;
        self.nodes += (self.at - start) / 128;
        self.at = start;
        self.heredocs.truncate(heredocs);
        if self.retries > MAX_RETRIES { Err(TOO_BIG) } else { self.count_node().map(|()| None) }
    }

    fn backticks(&mut self, quoted: bool) -> Parsed<Part> {
        self.at += 1;
        let mut text = String::new();
        loop {
            text.push_str(self.take_while(|byte| byte != b'`' && byte != b'\\'));
            if !self.eat("\\") {
                break;
            }
            let escaped = self.take_char();
            if !(matches!(escaped, "$" | "`" | "\\") || quoted && escaped == "\"") {
                text.push('\\');
            }
            text.push_str(escaped);
        }
        self.close("`", OPEN_QUOTE)?;
        let mut script = Vec::new();
        self.within(&text, |parser| parser.script(&mut script))?;
        Ok(Part::Output { script, quoted })
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}
