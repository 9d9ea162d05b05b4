//! Whether a condition picks some rows, or all of them.
//!
//! Operators are split off by precedence, one flat level of the tree at a time, so a chain of 30,000 `OR`s needs no
//! more stack than a chain of two.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt::Write;

use super::changes::table_name;
use super::keywords::is_constant_word;
use super::statement::is_at;
use super::syntax::{Token, Upper};
use crate::Dialect;
use crate::words::one_of;

type Tokens<'t> = [Token<'t>];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Truth {
    /// For every row; or for all or none, by a constant that we cannot work out.
    Always,
    Never,
    Depends,
}

impl Truth {
    fn of(holds: bool) -> Self {
        if holds { Self::Always } else { Self::Never }
    }

    fn flipped_if(self, flip: bool) -> Self {
        if flip && self != Self::Depends { Self::of(self == Self::Never) } else { self }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Scope<'a> {
    /// The table that is being changed.
    pub table: Option<&'a str>,
    pub dialect: Dialect,
}

/// The parts between `operators`, leaving `CASE … END` and `BETWEEN … AND` whole.
fn split<'t, 'a>(tokens: &'t Tokens<'a>, operators: &[&str]) -> Vec<&'t Tokens<'a>> {
    let (mut cases, mut between) = (0_usize, false);
    let separates = |token: &Token<'_>| {
        cases = if token.is("CASE") { cases + 1 } else { cases.saturating_sub(usize::from(token.is("END"))) };
        between |= cases == 0 && token.is("BETWEEN");
        cases == 0 && !(token.is("AND") && std::mem::take(&mut between)) && token.is_any(operators)
    };
    tokens.split(separates).collect()
}

fn bare<'t, 'a>(mut tokens: &'t Tokens<'a>) -> &'t Tokens<'a> {
    while let [Token::Group(inner)] = tokens {
        tokens = inner;
    }
    tokens
}

impl Scope<'_> {
    pub fn truth(self, tokens: &Tokens<'_>) -> Truth {
        let tokens = bare(tokens);
        if is_at(tokens, 0, &["SELECT"]) {
            return if depends_on_row(tokens) { Truth::Depends } else { self.predicate(&tokens[1..]) };
        }
        let choices = split(tokens, if self.dialect == Dialect::Mysql { &["OR", "||"] } else { &["OR"] });
        let mut truth = Truth::Never;
        for choice in &choices {
            let parts: Vec<_> = split(choice, &["AND", "&&"]).into_iter().map(|part| self.negated(part)).collect();
            match () {
                () if parts.contains(&Truth::Never) => {}
                () if parts.contains(&Truth::Depends) => truth = Truth::Depends,
                () => return Truth::Always,
            }
        }
        if choices.len() > 1 && leave_nothing_out(&choices) { Truth::Always } else { truth }
    }

    fn negated(self, tokens: &Tokens<'_>) -> Truth {
        let nots = tokens.iter().take_while(|token| token.is_any(&["NOT", "!"])).count();
        let rest = &tokens[nots..];
        let truth = match rest {
            [Token::Group(inner)] => self.truth(inner),
            [Token::Group(inner), is, tail @ ..]
                if is.is("IS") && tail.last().is_some_and(|last| last.is_any(&["TRUE", "FALSE"])) =>
            {
                self.truth(inner).flipped_if(is_at(tail, 0, &["NOT"]) != is_at(tail, tail.len() - 1, &["FALSE"]))
            }
            _ if !depends_on_row(rest) => {
                return constant_truth(rest).map_or(Truth::Always, |holds| Truth::of(holds == (nots % 2 == 0)));
            }
            _ => self.predicate(rest),
        };
        truth.flipped_if(nots % 2 == 1)
    }

    fn predicate(self, tokens: &Tokens<'_>) -> Truth {
        if !depends_on_row(tokens) {
            return Truth::of(constant_truth(tokens).unwrap_or(true));
        }
        if let [exists, Token::Group(query)] = tokens
            && exists.is("EXISTS")
        {
            // With no condition, a subquery cannot speak of the row.
            return if query.iter().any(|token| token.is_any(&["WHERE", "ON", "HAVING", "USING"])) {
                Truth::Depends
            } else {
                Truth::Always
            };
        }
        if let [function, Token::Group(arguments)] = tokens
            && function.is_any(&["COALESCE", "IFNULL"])
            && let Some(first) =
                arguments.split(|token| token.is(",")).next().filter(|first| constant_truth(first) == Some(true))
        {
            return self.predicate(first);
        }
        let Some(Comparison { left, operator, negated, right }) = Comparison::new(tokens) else {
            return Truth::Depends;
        };
        let always = match (operator.as_str(), bare(right)) {
            ("=" | "<=" | ">=" | "IS" | "LIKE" | "ILIKE", _) if same(left, right) => true,
            ("<" | ">", _) if same(left, right) => return Truth::of(negated),
            ("LIKE" | "ILIKE", [Token::Text(pattern)]) => {
                !pattern.is_empty() && pattern.bytes().all(|byte| byte == b'%')
            }
            ("GLOB", [Token::Text(pattern)]) => pattern == "*",
            ("~" | "REGEXP" | "RLIKE", [Token::Text(pattern)]) => one_of!(&**pattern, "" ".*" "^" "^.*$"),
            ("BETWEEN", range) => split(range, &["AND"]).iter().all(|end| same(left, end)),
            ("IN", []) => return Truth::of(negated),
            ("IN", [select, rest @ ..]) if select.is("SELECT") => self.lists_whole_column(left, rest),
            ("IN", items) => items.split(|token| token.is(",")).any(|item| same(left, item)),
            _ => false,
        };
        if always { Truth::of(!negated) } else { Truth::Depends }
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

/// `left operator right`, with `<>`, `NOT IN` and `IS NOT` as their opposites, negated.
struct Comparison<'t, 'a> {
    left: &'t Tokens<'a>,
    operator: String,
    negated: bool,
    right: &'t Tokens<'a>,
}

impl<'t, 'a> Comparison<'t, 'a> {
    fn new(tokens: &'t Tokens<'a>) -> Option<Self> {
        let operators = [
            "=", "==", "<=>", "<>", "!=", "<", ">", "<=", ">=", "IS", "IN", "LIKE", "ILIKE", "GLOB", "REGEXP", "RLIKE",
            "~", "BETWEEN",
        ];
        let at = split(tokens, &operators).first()?.len();
        let at = tokens.iter().position(|token| token.is("BETWEEN")).map_or(at, |between| between.min(at));
        let (Token::Word(operator) | Token::Symbol(operator)) = tokens.get(at)? else { return None };
        let (mut left, mut right) = (&tokens[..at], &tokens[at + 1..]);
        let mut negated = one_of!(*operator, "<>" "!=");
        if let [rest @ .., not] = left
            && not.is("NOT")
        {
            (left, negated) = (rest, true);
        }
        if tokens[at].is("IS") && is_at(right, 0, &["NOT"]) {
            (right, negated) = (&right[1..], true);
        }
        if is_at(right, 0, &["DISTINCT"]) {
            (right, negated) = (right.get(2..)?, !negated);
        }
        let operator =
            if one_of!(*operator, "<>" "!=" "==" "<=>") { "=".to_owned() } else { operator.to_ascii_uppercase() };
        Some(Self { left, operator, negated, right })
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
                let spelled = spell(left, &mut key) && {
                    key.push_str(if operator.starts_with(['<', '>', '=']) { "=" } else { &operator });
                    spell(right, &mut key)
                };
                (if spelled { cases } else { return false }, negated != not)
            }
            None if spell(choice, &mut key) => (EQUAL, not),
            None => return false,
        };
        let seen = covered.entry(key).or_default();
        *seen |= if negated { ALL ^ cases } else { cases };
        *seen == ALL
    })
}

/// Writes an expression in one spelling. False if it is long, or may give another value each time.
fn spell(tokens: &Tokens<'_>, out: &mut String) -> bool {
    bare(tokens).iter().all(|token| {
        let _ = match token {
            Token::Parameter("?" | "%s") => return false,
            Token::Word(word) if is_random(word) => return false,
            Token::Word(name) | Token::Name(name) => write!(out, "{} ", name.to_ascii_lowercase()),
            Token::Text(text) => write!(out, "{text:?} "),
            Token::Number(text) | Token::Parameter(text) | Token::Symbol(text) => write!(out, "{text} "),
            Token::Group(inner) => {
                out.push('(');
                return spell(inner, out) && write!(out, ")").is_ok();
            }
        };
        out.len() < 512
    })
}

fn same(left: &Tokens<'_>, right: &Tokens<'_>) -> bool {
    let (mut a, mut b) = (String::new(), String::new());
    bare(left).len() == bare(right).len() && spell(left, &mut a) && spell(right, &mut b) && a == b
}

fn is_random(function: &str) -> bool {
    function.eq_ignore_ascii_case("random") || function.eq_ignore_ascii_case("rand")
}

/// Whether an expression names a column, a table or a parameter.
fn depends_on_row(tokens: &Tokens<'_>) -> bool {
    tokens.iter().enumerate().any(|(at, token)| match token {
        Token::Word(word) => {
            // A function's name, a type's, or the prefix of a literal such as `DATE '…'`.
            let is_label = matches!(tokens.get(at + 1), Some(Token::Group(_) | Token::Text(_)))
                || at > 0 && tokens[at - 1].is_any(&["::", "AS", "COLLATE"]);
            is_random(word) || !is_label && !is_constant_word(Upper::new(word).as_str())
        }
        Token::Name(_) | Token::Parameter(_) | Token::Symbol("{") => true,
        Token::Group(inner) => depends_on_row(inner),
        _ => false,
    })
}

enum Constant<'t> {
    Number(f64),
    Text(&'t str),
}

fn constant<'t>(tokens: &'t Tokens<'_>) -> Option<Constant<'t>> {
    match bare(tokens) {
        [Token::Number(number)] => number.parse().ok().map(Constant::Number),
        [Token::Symbol("-"), Token::Number(number)] => number.parse().ok().map(|number: f64| Constant::Number(-number)),
        [Token::Text(text)] => Some(Constant::Text(text)),
        [word] if word.is_any(&["TRUE", "FALSE"]) => Some(Constant::Number(f64::from(u8::from(word.is("TRUE"))))),
        _ => None,
    }
}

/// The value of a plain constant condition, such as the `1 = 0` that query builders write for an empty list.
fn constant_truth(tokens: &Tokens<'_>) -> Option<bool> {
    let tokens = bare(tokens);
    if let Some(Constant::Number(number)) = constant(tokens) {
        return Some(number != 0.0);
    }
    let Comparison { left, operator, negated, right } = Comparison::new(tokens)?;
    let order = |right| match (constant(left)?, constant(right)?) {
        (Constant::Number(a), Constant::Number(b)) => a.partial_cmp(&b),
        // MySQL ignores letter case and trailing spaces, and the others do not.
        (Constant::Text(a), Constant::Text(b)) if a == b || !a.trim_end().eq_ignore_ascii_case(b.trim_end()) => {
            Some(a.cmp(b))
        }
        _ => None,
    };
    let holds = match &*operator {
        "=" => order(right)?.is_eq(),
        "<" => order(right)?.is_lt(),
        ">" => order(right)?.is_gt(),
        "<=" => order(right)?.is_le(),
        ">=" => order(right)?.is_ge(),
        "IN" => {
            bare(right).split(|token| token.is(",")).map(order).collect::<Option<Vec<_>>>()?.contains(&Ordering::Equal)
        }
        "IS" if matches!(right, [null] if null.is("NULL")) => {
            matches!(left, [null] if null.is("NULL")) || constant(left).map(|_| false)?
        }
        _ => return None,
    };
    Some(holds != negated)
}
