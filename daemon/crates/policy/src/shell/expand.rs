//! Turns words into arguments: tildes, variables, substitutions, braces and field splitting.

use super::Shell;
use super::state::{FOLDER, NODE_COST};
use super::syntax::{Part, Word};
use super::text::{BREAK, CLOSE, COMMA, OPEN, QUOTED, UNKNOWN, derived, is_known};
use crate::guard::Checked;

/// Stands first in the name of a process substitution's pipe.
const PIPE: &str = "/dev/fd/6";

impl Shell<'_> {
    /// The arguments that a word becomes.
    pub(super) fn fields(&mut self, word: &[Part], fields: &mut Vec<String>) -> Checked {
        if let [Part::Text { text, quoted }] = word
            && (*quoted || !text.contains(['{', '~']))
        {
            fields.push(text.clone());
            return self.spend(text.len() + 16);
        }
        let mut pending = vec![self.render(word, true)?];
        while let Some(text) = pending.pop() {
            self.spend(text.len() + 64)?;
            if let Some((before, choices, after)) = first_braces(&text) {
                self.spend((before.len() + after.len()).saturating_mul(choices.len()))?;
                pending.extend(choices.iter().rev().map(|choice| [before, choice, after].concat()));
                continue;
            }
            let restore = |c| match c {
                OPEN => Some('{'),
                COMMA => Some(','),
                CLOSE => Some('}'),
                QUOTED => None,
                c => Some(c),
            };
            for field in text.split(BREAK).filter(|field| !field.is_empty()) {
                self.spend(64)?;
                fields.push(field.chars().filter_map(restore).collect());
            }
        }
        Ok(())
    }

    /// A word as one string, as in an assignment or a heredoc.
    pub(super) fn string(&mut self, word: &[Part]) -> Checked<String> {
        self.render(word, false)
    }

    fn render(&mut self, word: &[Part], split: bool) -> Checked<String> {
        self.spend(NODE_COST * (1 + word.len()))?;
        let mut out = String::new();
        for (position, part) in word.iter().enumerate() {
            let (value, quoted) = match part {
                Part::Text { text, quoted: true } => (text.clone(), true),
                Part::Text { text, quoted: false } => {
                    let text = if position == 0 && text.contains('~') { self.tilde(text) } else { text.clone() };
                    let mark = |c| match c {
                        '{' if split => OPEN,
                        ',' if split => COMMA,
                        '}' if split => CLOSE,
                        c => c,
                    };
                    out.extend(text.chars().map(mark));
                    self.spend(text.len())?;
                    continue;
                }
                Part::Variable { name, index, rest, quoted } => {
                    let value = self.variable(name, index, rest)?;
                    // `"$@"` and `"${empty[@]}"` give no field at all.
                    if value.is_empty() && (name == "@" || !index.is_empty()) {
                        continue;
                    }
                    (if split { value } else { value.replace(BREAK, " ") }, *quoted)
                }
                Part::Output { script, quoted } => {
                    let output = self.subshell(|shell| shell.list(script, ""))?;
                    (output.trim_end_matches('\n').to_owned(), *quoted)
                }
                Part::Process { script, written } => {
                    let name = format!("{PIPE}{}", self.files.len());
                    let stdin = if *written { self.piped.clone() } else { String::new() };
                    let output = self.subshell(|shell| shell.list(script, &stdin))?;
                    self.files.insert(name.clone(), output);
                    (name, true)
                }
                Part::Arithmetic(inner) => {
                    self.deeper(|shell| shell.string(inner))?;
                    (UNKNOWN.to_string(), true)
                }
                Part::Array(items) => {
                    let mut fields = Vec::new();
                    items.iter().try_for_each(|item| self.deeper(|shell| shell.fields(item, &mut fields)))?;
                    (fields.join(&BREAK.to_string()), true)
                }
            };
            self.spend(value.len())?;
            if quoted || !split {
                out.extend(split.then_some(QUOTED));
                out.push_str(&value);
            } else {
                let separators = self.get("IFS").unwrap_or_default();
                let separates = |c| separators.chars().take(16).any(|separator| separator == c);
                out.extend(value.chars().map(|c| if separates(c) { BREAK } else { c }));
            }
        }
        Ok(out)
    }

    /// Expands `~` at the start of a word, and after the `=` of `of=~/disk`.
    fn tilde(&mut self, text: &str) -> String {
        let start = if text.starts_with(['~', '-']) { 0 } else { text.find('=').map_or(0, |equals| equals + 1) };
        let Some(rest) = text[start..].strip_prefix('~') else { return text.to_owned() };
        let (user, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let home = match user {
            "" => self.get("HOME"),
            "+" => self.get(FOLDER),
            "root" => Some("/root".to_owned()),
            _ if user.starts_with(char::is_alphabetic) => Some(format!("/home/{user}")),
            _ => None,
        };
        format!("{}{}{path}", &text[..start], home.unwrap_or_else(|| UNKNOWN.to_string()))
    }

    fn variable(&mut self, name: &str, index: &Word, rest: &Word) -> Checked<String> {
        self.spend(name.len())?;
        let (index, rest) = self.deeper(|shell| Ok((shell.string(index)?, shell.string(rest)?)))?;
        let item = |list: String, index: usize| list.split(BREAK).nth(index).unwrap_or_default().to_owned();
        let value = match (name.parse::<usize>(), index.parse::<usize>()) {
            (Ok(position @ 1..), _) => self.get("@").map(|list| item(list, position - 1)),
            _ if name == "*" => self.get("@").map(|list| list.replace(BREAK, " ")),
            _ if name == "PWD" => self.get(name).or_else(|| self.get(FOLDER)),
            (_, Ok(index)) => self.get(name).map(|list| item(list, index)),
            _ if matches!(&*index, "" | "@" | "*") => self.get(name),
            _ => None,
        };
        let operand = rest.strip_prefix(':').unwrap_or(&rest);
        Ok(match (operand.as_bytes().first(), value) {
            (None | Some(b'?'), value) => value.unwrap_or_else(|| UNKNOWN.to_string()),
            (Some(b'-' | b'='), Some(value)) if !value.is_empty() => value,
            (Some(b'-' | b'='), None) if self.choose(2) == 0 => UNKNOWN.to_string(),
            (Some(b'-' | b'='), _) => self.tilde(&operand[1..]),
            (Some(b'+'), value) => if value.as_deref() == Some("") { "" } else { &operand[1..] }.to_owned(),
            (_, value) => {
                value.as_deref().and_then(|value| edited(value, &rest)).unwrap_or_else(|| derived(value.as_deref()))
            }
        })
    }
}

/// `${value%suffix}` and its kin, where the pattern is plain text.
fn edited(value: &str, edit: &str) -> Option<String> {
    if edit == "%/*" {
        return value.rsplit_once('/').map(|(folder, _)| folder.to_owned());
    }
    if !is_known(value) || !is_known(edit) || edit.contains(['*', '?', '[']) || value.len() * edit.len() > 1 << 20 {
        return None;
    }
    let (operator, operand) = edit.split_at_checked(1)?;
    let doubled = operand.strip_prefix(operator);
    let operand = doubled.unwrap_or(operand);
    Some(match operator {
        "%" => value.strip_suffix(operand).unwrap_or(value).to_owned(),
        "#" => value.strip_prefix(operand).unwrap_or(value).to_owned(),
        "," => value.to_lowercase(),
        "/" => {
            let (from, to) = operand.split_once('/').unwrap_or((operand, ""));
            value.replacen(from, to, if doubled.is_some() { usize::MAX } else { 1 })
        }
        ":" => {
            let (offset, length) = operand.split_once(':').unwrap_or((operand, "4096"));
            value.chars().skip(offset.parse().ok()?).take(length.parse().ok()?).collect()
        }
        _ => return None,
    })
}

/// The first braces to close that expand, with the text around them.
fn first_braces(text: &str) -> Option<(&str, Vec<String>, &str)> {
    // Each open brace, and whether a comma has followed it.
    let mut open: Vec<(usize, bool)> = Vec::new();
    for (at, c) in text.char_indices() {
        match (c, open.last_mut()) {
            (OPEN, _) => open.push((at, false)),
            (COMMA, Some(last)) => last.1 = true,
            (CLOSE, Some(&mut (start, is_list))) => {
                open.pop();
                let inner = &text[start + 1..at];
                let choices = match inner.as_bytes() {
                    _ if is_list => inner.split(COMMA).map(str::to_owned).collect(),
                    &[from, b'.', b'.', to] if from.is_ascii_alphabetic() && to.is_ascii_alphabetic() => {
                        (from.min(to)..=from.max(to)).map(|letter| char::from(letter).to_string()).collect()
                    }
                    // The ends of a range of numbers stand for all of it.
                    [b'0'..=b'9', ..] if inner.len() < 64 && inner.contains("..") => {
                        inner.split("..").take(2).map(str::to_owned).collect()
                    }
                    _ => continue,
                };
                return Some((&text[..start], choices, &text[at + 1..]));
            }
            _ => {}
        }
    }
    None
}
