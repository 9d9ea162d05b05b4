//! Lists, pipelines, compound commands and redirections.

use std::cell::OnceCell;
use std::rc::Rc;

use super::words::{Context, ends_word};
use super::{Command, Heredoc, Link, List, Parsed, Parser, Part, Pipeline, Redirect, Stage, Word};
use crate::words::one_of;

const UNEXPECTED: &str = "an operator or keyword is out of place";
const UNCLOSED: &str = "a bracket or compound command is not closed";

impl<'a> Parser<'a> {
    pub(super) fn script(&mut self, list: &mut List) -> Parsed<()> {
        self.list_into(list)?;
        if self.rest().is_empty() { Ok(()) } else { Err(UNEXPECTED) }
    }

    /// Skips blanks and a comment, up to the end of the line.
    fn blanks(&mut self) {
        while !self.take_while(|byte| byte == b' ' || byte == b'\t').is_empty() || self.eat("\\\n") {}
        if self.ahead().first() == Some(&b'#') {
            self.take_while(|byte| byte != b'\n');
        }
    }

    pub(super) fn lines(&mut self) -> Parsed<()> {
        self.blanks();
        while self.eat("\n") {
            for heredoc in std::mem::take(&mut self.heredocs) {
                self.heredoc_body(&heredoc)?;
            }
            self.blanks();
        }
        Ok(())
    }

    /// The next word, if it is short and unquoted as keywords are.
    fn keyword(&self) -> &'a str {
        let rest = self.rest();
        let end = rest.bytes().take(10).position(ends_word).unwrap_or(rest.len().min(10));
        rest.get(..end).unwrap_or_default()
    }

    fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.keyword() == keyword && self.eat(keyword)
    }

    pub(super) fn list_until(&mut self, closer: &str) -> Parsed<List> {
        let list = self.list()?;
        let closed = if closer == ")" { self.eat(closer) } else { self.eat_keyword(closer) };
        if closed { Ok(list) } else { Err(UNCLOSED) }
    }

    fn list(&mut self) -> Parsed<List> {
        let mut list = Vec::new();
        self.nested(|parser| parser.list_into(&mut list))?;
        Ok(list)
    }

    fn list_into(&mut self, list: &mut List) -> Parsed<()> {
        let mut link = Link::First;
        loop {
            self.lines()?;
            if matches!(self.ahead(), [] | [b')', ..] | [b';', b';' | b'&', ..])
                || one_of!(self.keyword(), "then" "do" "done" "fi" "elif" "else" "esac" "}")
            {
                return if link == Link::First { Ok(()) } else { Err(UNEXPECTED) };
            }
            let mut pipeline = Pipeline { link, stages: self.pipeline()?, background: false };
            link = match self.ahead() {
                [b'&', b'&', ..] => Link::And,
                [b'|', b'|', ..] => Link::Or,
                _ => Link::First,
            };
            match self.ahead() {
                _ if link != Link::First => self.at += 2,
                [b';', b';' | b'&', ..] => {}
                _ => pipeline.background = !self.eat(";") && self.eat("&"),
            }
            list.push(pipeline);
        }
    }

    fn pipeline(&mut self) -> Parsed<Vec<Stage>> {
        let mut stages = vec![self.stage()?];
        while !self.rest().starts_with("||") && (self.eat("|&") || self.eat("|")) {
            self.lines()?;
            stages.push(self.stage()?);
        }
        Ok(stages)
    }

    fn stage(&mut self) -> Parsed<Stage> {
        self.count_node()?;
        let mut prefixed = false;
        // `time -f …` is the program of that name.
        while self.eat_keyword("!")
            || self.eat_keyword("coproc")
            || self.eat("time -p ")
            || self.keyword() == "time"
                && !self.rest()[4..].trim_start_matches([' ', '\t']).starts_with('-')
                && self.eat("time")
        {
            prefixed = true;
            self.blanks();
        }
        let mut redirects = Vec::new();
        let Some(command) = self.compound()? else { return self.simple(prefixed) };
        self.blanks();
        while self.redirect(&mut redirects)? {
            self.blanks();
        }
        Ok(Stage { command, redirects })
    }

    fn compound(&mut self) -> Parsed<Option<Command>> {
        if self.rest().starts_with("((")
            && let Some(word) = self.arithmetic(2)?
        {
            return Ok(Some(Command::Arithmetic(word)));
        }
        if self.eat("(") {
            return Ok(Some(Command::Subshell(self.list_until(")")?)));
        }
        let keyword = self.keyword();
        let parse: fn(&mut Self) -> Parsed<Command> = match keyword {
            "{" => |parser| parser.list_until("}").map(Command::Group),
            "if" => Self::branches,
            "while" => |parser| parser.repeat(["true", ":"]),
            "until" => |parser| parser.repeat(["false", "false"]),
            "for" | "select" => Self::each,
            "case" => Self::case,
            "[[" => Self::test,
            "function" => Self::function,
            _ => return Ok(None),
        };
        self.at += keyword.len();
        self.blanks();
        parse(self).map(Some)
    }

    fn branches(&mut self) -> Parsed<Command> {
        let mut lists = Vec::new();
        loop {
            lists.extend([self.list_until("then")?, self.list()?]);
            if !self.eat_keyword("elif") {
                break;
            }
        }
        self.eat_keyword("else");
        lists.push(self.list_until("fi")?);
        Ok(Command::Branches(Vec::new(), lists))
    }

    fn repeat(&mut self, always: [&str; 2]) -> Parsed<Command> {
        let endless = always.contains(&self.keyword());
        Ok(Command::Loop { condition: self.list_until("do")?, body: self.list_until("done")?, endless })
    }

    fn each(&mut self) -> Parsed<Command> {
        let (name, mut items) = match self.rest().starts_with("((") {
            true => ("_", Some(vec![vec![Part::Arithmetic(self.arithmetic(2)?.ok_or(UNCLOSED)?)]])),
            false => (self.take_while(|byte| !ends_word(byte)), None),
        };
        self.lines()?;
        if self.eat_keyword("in") {
            let mut words = Vec::new();
            self.blanks();
            while let Some(word) = self.word()? {
                words.push(word);
                self.blanks();
            }
            items = Some(words);
        }
        self.eat(";");
        self.lines()?;
        let closer = match () {
            () if self.eat_keyword("do") => "done",
            () if self.eat_keyword("{") => "}",
            () => return Err(UNEXPECTED),
        };
        Ok(Command::For { name: name.to_owned(), items, body: self.list_until(closer)? })
    }

    fn case(&mut self) -> Parsed<Command> {
        let (mut words, mut lists) = (vec![self.word()?.ok_or(UNEXPECTED)?], Vec::new());
        self.lines()?;
        if !self.eat_keyword("in") {
            return Err(UNEXPECTED);
        }
        loop {
            self.lines()?;
            if self.eat_keyword("esac") {
                return Ok(Command::Branches(words, lists));
            }
            self.eat("(");
            loop {
                self.blanks();
                words.push(self.word()?.ok_or(UNCLOSED)?);
                self.blanks();
                if !self.eat("|") {
                    break;
                }
            }
            if !self.eat(")") {
                return Err(UNCLOSED);
            }
            lists.push(self.list()?);
            let _ = self.eat(";;&") || self.eat(";;") || self.eat(";&");
        }
    }

    /// In `[[ … ]]` operators only compare, so all that counts is what the words expand.
    fn test(&mut self) -> Parsed<Command> {
        let mut words = Vec::new();
        loop {
            self.lines()?;
            if self.eat_keyword("]]") {
                return Ok(Command::Branches(words, Vec::new()));
            }
            match self.word()? {
                Some(word) => words.push(word),
                None if matches!(self.take_char(), "" | ";") => return Err(UNCLOSED),
                // In a regular expression, `(#…` starts no comment.
                None => drop(self.eat("#")),
            }
        }
    }

    fn function(&mut self) -> Parsed<Command> {
        let name = self.take_while(|byte| !ends_word(byte));
        self.blanks();
        self.eat_empty_parentheses();
        self.function_body(name.to_owned())
    }

    fn eat_empty_parentheses(&mut self) -> bool {
        let after =
            self.rest().strip_prefix('(').and_then(|rest| rest.trim_start_matches([' ', '\t']).strip_prefix(')'));
        after.map(|after| self.at = self.source.len() - after.len()).is_some()
    }

    fn function_body(&mut self, name: String) -> Parsed<Command> {
        self.lines()?;
        Ok(Command::Function(name, Rc::new(self.nested(Self::stage)?)))
    }

    fn simple(&mut self, may_be_empty: bool) -> Parsed<Stage> {
        let (mut words, mut redirects) = (Vec::<Word>::new(), Vec::new());
        let start = self.at;
        loop {
            self.blanks();
            if self.redirect(&mut redirects)? {
                continue;
            }
            let Some(word) = self.word()? else { break };
            words.push(word);
        }
        if let [word] = &words[..]
            && let [Part::Text { text, quoted: false }] = &word[..]
            && self.eat_empty_parentheses()
        {
            return Ok(Stage { command: self.function_body(text.clone())?, redirects });
        }
        if self.at == start && !may_be_empty || self.rest().starts_with('(') {
            return Err(UNEXPECTED);
        }
        Ok(Stage { command: Command::Simple(words), redirects })
    }

    fn redirect(&mut self, redirects: &mut Vec<Redirect>) -> Parsed<bool> {
        let rest = self.rest();
        let named =
            rest.strip_prefix('{').map(|name| name.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_'));
        let after = named
            .and_then(|rest| rest.strip_prefix('}'))
            .unwrap_or(rest.trim_start_matches(|c: char| c.is_ascii_digit()));
        if !matches!(after.as_bytes(), [b'<' | b'>', ..] | [b'&', b'>', ..]) || after[1..].starts_with('(') {
            return Ok(false);
        }
        let stdout = matches!(&rest[..rest.len() - after.len()], "" | "1");
        let operators = ["<<<", "<<-", "&>>", "<<", "<>", "<&", ">>", ">|", ">&", "&>", "<", ">"];
        let operator = operators.into_iter().find(|operator| after.starts_with(operator)).ok_or(UNEXPECTED)?;
        self.at = self.source.len() - after.len() + operator.len();
        self.blanks();
        let start = self.at;
        let mut target = self.word()?.ok_or("a redirection has no target")?;
        let written = &self.source[start..self.at];
        redirects.push(match operator {
            "<<" | "<<-" => {
                let body = Rc::new(OnceCell::new());
                let delimiter = match &target[..] {
                    parts if parts.iter().all(|part| matches!(part, Part::Text { .. })) => {
                        parts.iter().map(|part| if let Part::Text { text, .. } = part { text } else { "" }).collect()
                    }
                    _ => written.replace(['"', '\''], ""),
                };
                let quoted = written.replace("\\\n", "").contains(['"', '\'', '\\']);
                self.heredocs.push(Heredoc { delimiter, quoted, strip_tabs: operator == "<<-", body: body.clone() });
                Redirect::Here(body)
            }
            "<<<" => {
                target.push(Part::Text { text: "\n".to_owned(), quoted: true });
                Redirect::Here(Rc::new(OnceCell::from(target)))
            }
            "<&" | ">&" if written.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') => return Ok(true),
            "<" | "<&" => Redirect::Read(target),
            "<>" if rest.starts_with('<') => Redirect::Read(target),
            _ => Redirect::Write { target, append: operator.ends_with(">>"), stdout },
        });
        Ok(true)
    }

    fn heredoc_body(&mut self, heredoc: &Heredoc) -> Parsed<()> {
        let mut body = String::new();
        while !self.rest().is_empty() {
            let (start, line_start) = (self.at, body.len());
            loop {
                let line = self.take_while(|byte| byte != b'\n');
                body.push_str(if heredoc.strip_tabs { line.trim_start_matches('\t') } else { line });
                let continued = !heredoc.quoted && (line.len() - line.trim_end_matches('\\').len()) % 2 == 1;
                if !(self.eat("\n") && continued) {
                    break;
                }
                body.pop();
            }
            match body[line_start..].strip_prefix(&heredoc.delimiter) {
                Some("") => {}
                // Bash lets `EOF)` end both the heredoc and the substitution.
                Some(after) if self.in_substitution && after.trim_start().starts_with(')') => {
                    self.at = start + self.source[start..].find(')').unwrap_or_default();
                }
                _ => {
                    body.push('\n');
                    continue;
                }
            }
            body.truncate(line_start);
            break;
        }
        let word = match heredoc.quoted {
            true => vec![Part::Text { text: body, quoted: true }],
            false => self.within(&body, |parser| parser.parts(Context::Heredoc))?,
        };
        let _ = heredoc.body.set(word);
        Ok(())
    }
}
