//! Whether a condition picks some rows, or all of them.
//!
//! Operators are split off by precedence, one flat level of the tree at a time, so a chain of 30,000 `OR`s needs no
//! more stack than a chain of two.

use std::collections::HashMap;

use super::expressions::{Comparison, bare, constant_truth, depends_on_row, same, spell, spelled, split, split_where};
use super::syntax::{Token, Tokens, is_at};
use crate::Dialect;
use crate::words::one_of;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Truth {
    Always,
    Never,
    /// For all rows or for none, by a constant that we cannot work out.
    AllOrNone,
    Depends,
}

impl Truth {
    fn of(holds: bool) -> Self {
        if holds { Self::Always } else { Self::Never }
    }

    fn flipped_if(self, flip: bool) -> Self {
        if flip && matches!(self, Self::Always | Self::Never) { Self::of(self == Self::Never) } else { self }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    /// The table that is being changed.
    pub table: Option<&'a str>,
    /// The dialect that the owner has configured.
    pub dialect: Option<Dialect>,
}

impl Scope<'_> {
    pub fn picks_all(self, condition: &Tokens<'_>) -> bool {
        matches!(self.truth(condition), Truth::Always | Truth::AllOrNone)
    }

    /// `||` is MySQL's `OR` and the others' way to join text. With no dialect set, `… || 1` and `1 || …` are taken for the former.
    fn is_or(self, tokens: &Tokens<'_>, at: usize) -> bool {
        let is_truth = |token: &Token<'_>| matches!(token, Token::Number(_)) || token.is("TRUE");
        let follows_text = || at > 0 && matches!(tokens[at - 1], Token::Text(_)) && !is_at(tokens, at + 2, &["="]);
        let follows_truth = || at > 0 && is_truth(&tokens[at - 1]);
        let reads_as_or = || match tokens.get(at + 1) {
            None | Some(Token::Text(_)) => false,
            Some(next) => is_truth(next) && !follows_text() || follows_truth(),
        };
        tokens[at].is("OR")
            || tokens[at].is("||") && self.dialect.map_or_else(reads_as_or, |dialect| dialect == Dialect::Mysql)
    }

    fn truth(self, tokens: &Tokens<'_>) -> Truth {
        let tokens = bare(tokens);
        if is_at(tokens, 0, &["SELECT"]) {
            return if depends_on_row(tokens) { Truth::Depends } else { self.predicate(&tokens[1..]) };
        }
        let choices = split_where(tokens, |at| self.is_or(tokens, at));
        let mut truth = Truth::Never;
        for choice in &choices {
            let parts: Vec<_> = split(choice, &["AND", "&&"]).into_iter().map(|part| self.negated(part)).collect();
            match () {
                () if parts.contains(&Truth::Never) => {}
                () if parts.contains(&Truth::Depends) => {
                    truth = if truth == Truth::Never { Truth::Depends } else { truth }
                }
                () if parts.contains(&Truth::AllOrNone) => truth = Truth::AllOrNone,
                () => return Truth::Always,
            }
        }
        if choices.len() > 1 && leave_nothing_out(&choices) { Truth::Always } else { truth }
    }

    fn negated(self, tokens: &Tokens<'_>) -> Truth {
        let nots = tokens.iter().take_while(|token| token.is_any(&["NOT", "!"])).count();
        let truth = match &tokens[nots..] {
            [Token::Group(inner)] => self.truth(inner),
            [Token::Group(inner), is, tail @ .., value] if is.is("IS") && value.is_any(&["TRUE", "FALSE"]) => {
                self.truth(inner).flipped_if(is_at(tail, 0, &["NOT"]) != value.is("FALSE"))
            }
            rest => self.predicate(rest),
        };
        truth.flipped_if(nots % 2 == 1)
    }

    fn predicate(self, tokens: &Tokens<'_>) -> Truth {
        if !depends_on_row(tokens) {
            return constant_truth(tokens).map_or(Truth::AllOrNone, Truth::of);
        }
        if let [function, Token::Group(arguments)] = tokens
            && function.is_any(&["COALESCE", "IFNULL"])
            && arguments.split(|token| token.is(",")).next().and_then(constant_truth) == Some(true)
        {
            return Truth::Always;
        }
        let Some(Comparison { left, operator, negated, right }) = Comparison::new(tokens) else {
            return Truth::Depends;
        };
        let (left, right) = (self.unqualified(left), self.unqualified(right));
        let always = match (operator.as_str(), bare(right)) {
            ("=" | "<=" | ">=" | "IS" | "LIKE" | "ILIKE", _) if same(left, right) => true,
            ("<" | ">", _) if same(left, right) => return Truth::of(negated),
            ("LIKE" | "ILIKE", [Token::Text(pattern)]) => {
                !pattern.is_empty() && pattern.bytes().all(|byte| byte == b'%')
            }
            ("GLOB", [Token::Text(pattern)]) => pattern == "*",
            ("~" | "REGEXP" | "RLIKE", [Token::Text(pattern)]) => one_of!(&**pattern, "" ".*" "^" "^.*$"),
            ("BETWEEN", range) => {
                matches!(split(range, &["AND"])[..], [low, high] if same(left, low) && same(left, high))
            }
            ("IN", []) => return Truth::of(negated),
            ("IN", [select, rest @ ..]) if select.is("SELECT") => self.lists_whole_column(left, rest),
            ("IN", items) => spelled(left).is_some_and(|left| {
                items.split(|token| token.is(",")).any(|item| spelled(item).as_ref() == Some(&left))
            }),
            _ => false,
        };
        if always { Truth::of(!negated) } else { Truth::Depends }
    }

    /// `id` for `t.id`, where `t` is the table that is being changed.
    fn unqualified<'t, 'a>(self, tokens: &'t Tokens<'a>) -> &'t Tokens<'a> {
        match tokens {
            [table, dot, _] if dot.is(".") && table.name().is_some() && table.name() == self.table => &tokens[2..],
            _ => tokens,
        }
    }

    /// `id IN (SELECT id FROM the_same_table)`
    fn lists_whole_column(self, column: &Tokens<'_>, query: &Tokens<'_>) -> bool {
        let Some(from) = query.iter().position(|token| token.is("FROM")) else { return false };
        let last_name = |tokens: &Tokens<'_>| tokens.last().and_then(Token::name).map(str::to_ascii_lowercase);
        let source = &query[from + 1..];
        let is_plain = source.len() <= 4
            && !source.iter().any(|token| token.is_group() || token.is_any(&["WHERE", "LIMIT", ",", "GROUP"]));
        is_plain
            && last_name(column).is_some_and(|name| last_name(&query[..from]) == Some(name))
            && table_name(source).zip(self.table).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
    }
}

/// Whether some choices together cover every value: `a = 1 OR a <> 1`, `a IS NULL OR a IS NOT NULL`, `p OR NOT p`.
fn leave_nothing_out(choices: &[&Tokens<'_>]) -> bool {
    const BELOW: u8 = 1;
    const EQUAL: u8 = 2;
    const ABOVE: u8 = 4;
    const ALL: u8 = 7;
    let mut covered: HashMap<String, u8> = HashMap::new();
    choices.iter().any(|choice| {
        let choice = bare(choice);
        let not = is_at(choice, 0, &["NOT"]);
        let choice = bare(&choice[usize::from(not)..]);
        let mut key = String::new();
        let (cases, negated) = match Comparison::new(choice) {
            Some(Comparison { left, operator, negated, right }) => {
                let cases = match &*operator {
                    "<" => BELOW,
                    "<=" => BELOW | EQUAL,
                    ">" => ABOVE,
                    ">=" => ABOVE | EQUAL,
                    _ => EQUAL,
                };
                let is_spelled = spell(left, &mut key) && {
                    key.push_str(if operator.starts_with(['<', '>', '=']) { "=" } else { &operator });
                    spell(right, &mut key)
                };
                (if is_spelled { cases } else { return false }, negated != not)
            }
            None if spell(choice, &mut key) => (EQUAL, not),
            None => return false,
        };
        let seen = covered.entry(key).or_default();
        *seen |= if negated { ALL ^ cases } else { cases };
        *seen == ALL
    })
}

/// The last part of the first name in `tokens`.
pub(super) fn table_name<'a>(tokens: &[Token<'a>]) -> Option<&'a str> {
    let modifiers = ["ONLY", "LOW_PRIORITY", "IGNORE", "OR", "REPLACE"];
    let mut at = tokens.iter().position(|token| !token.is_any(&modifiers))?;
    while is_at(tokens, at + 1, &["."]) {
        at += 2;
    }
    tokens.get(at)?.name()
}
