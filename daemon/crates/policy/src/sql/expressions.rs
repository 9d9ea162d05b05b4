//! The parts of a condition: comparisons, constants, and whether two expressions are the same.

use std::cmp::Ordering;
use std::fmt::Write;

use super::keywords::is_constant_word;
use super::syntax::{Token, Tokens, Upper, is_at};
use crate::words::one_of;

pub(super) fn split<'t, 'a>(tokens: &'t Tokens<'a>, operators: &[&str]) -> Vec<&'t Tokens<'a>> {
    split_where(tokens, |at| tokens[at].is_any(operators))
}

/// The parts between operators, leaving `CASE … END` and `BETWEEN … AND` whole.
pub(super) fn split_where<'t, 'a>(tokens: &'t Tokens<'a>, is_operator: impl Fn(usize) -> bool) -> Vec<&'t Tokens<'a>> {
    let (mut cases, mut between, mut at) = (0_usize, false, 0);
    let separates = |token: &Token<'_>| {
        at += 1;
        cases = if token.is("CASE") { cases + 1 } else { cases.saturating_sub(usize::from(token.is("END"))) };
        between |= cases == 0 && token.is("BETWEEN");
        cases == 0 && !(token.is("AND") && std::mem::take(&mut between)) && is_operator(at - 1)
    };
    tokens.split(separates).collect()
}

/// Without the parentheses around it all.
pub(super) fn bare<'t, 'a>(mut tokens: &'t Tokens<'a>) -> &'t Tokens<'a> {
    while let [Token::Group(inner)] = tokens {
        tokens = inner;
    }
    tokens
}

/// `left operator right`, with `<>`, `NOT IN` and `IS NOT` as their opposites, negated.
pub(super) struct Comparison<'t, 'a> {
    pub left: &'t Tokens<'a>,
    pub operator: String,
    pub negated: bool,
    pub right: &'t Tokens<'a>,
}

impl<'t, 'a> Comparison<'t, 'a> {
    pub fn new(tokens: &'t Tokens<'a>) -> Option<Self> {
        let operators = [
            "=", "==", "<=>", "<>", "!=", "<", ">", "<=", ">=", "IS", "IN", "LIKE", "ILIKE", "GLOB", "REGEXP", "RLIKE",
            "~", "BETWEEN",
        ];
        let at = split(tokens, &operators).first()?.len();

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

/// Writes an expression in one spelling. False if it is long, or may give another value each time.
pub(super) fn spell(tokens: &Tokens<'_>, out: &mut String) -> bool {
    bare(tokens).iter().all(|token| {
        let _ = match token {
            Token::Parameter("?" | "%s") => return false,
            Token::Word(word) if is_random(word) => return false,
            Token::Word(text) | Token::Name(text) | Token::Number(text) | Token::Parameter(text)
                if text.len() > 512 =>
            {
                return false;
            }
            Token::Word(name) | Token::Name(name) => write!(out, "{} ", name.to_ascii_lowercase()),
            Token::Text(text) if text.len() > 512 => return false,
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

/// The expression in one spelling, where [`spell`] has one.
pub(super) fn spelled(tokens: &Tokens<'_>) -> Option<String> {
    let mut text = String::new();
    spell(tokens, &mut text).then_some(text)
}

pub(super) fn same(left: &Tokens<'_>, right: &Tokens<'_>) -> bool {
    bare(left).len() == bare(right).len() && spelled(left).is_some_and(|left| Some(left) == spelled(right))
}

fn is_random(function: &str) -> bool {
    function.eq_ignore_ascii_case("random") || function.eq_ignore_ascii_case("rand")
}

/// Whether this starts with a `CASE` whose every branch gives the same constant; if so, what follows it.
fn after_pointless_case<'t, 'a>(tokens: &'t Tokens<'a>) -> Option<&'t Tokens<'a>> {
    let end = tokens
        .first()
        .filter(|first| first.is("CASE"))
        .and_then(|_| tokens.iter().position(|token| token.is("END")))?;
    let [.., otherwise, value] = &tokens[..end] else { return None };
    let value = std::slice::from_ref(value);
    let agrees = |at: usize| {
        !tokens[at].is("THEN") || same(&tokens[at + 1..=at + 1], value) && is_at(tokens, at + 2, &["WHEN", "ELSE"])
    };
    (otherwise.is("ELSE") && constant(value).is_some() && (0..end).all(agrees)).then(|| &tokens[end + 1..])
}

/// Whether an expression names a column, a table or a parameter.
pub(super) fn depends_on_row(tokens: &Tokens<'_>) -> bool {
    let tokens = after_pointless_case(tokens).unwrap_or(tokens);
    tokens.iter().enumerate().any(|(at, token)| match token {
        Token::Word(word) => {
            // A function's name, a type's, or the prefix of a literal such as `DATE '…'`.
            let is_label = matches!(tokens.get(at + 1), Some(Token::Group(_) | Token::Text(_)))
                || at > 0 && tokens[at - 1].is_any(&["::", "AS", "COLLATE"]);
            let upper = Upper::new(word);
            // Some keywords are common names too: `WHERE end < 5`.
            let is_column = at == 0 && one_of!(upper.as_str(), "END" "INTERVAL" "MOD" "DIV" "GLOB" "UNKNOWN" "DUAL");
            is_random(word) || !is_label && (is_column || !is_constant_word(upper.as_str()))
        }
        Token::Name(_) | Token::Parameter(_) | Token::Symbol("{") => true,
        // With no condition, a query of other rows says the same for each of ours.
        Token::Group(query) if is_at(query, 0, &["SELECT"]) && query.iter().any(|token| token.is("FROM")) => {
            query.iter().any(|token| token.is_any(&["WHERE", "ON", "HAVING", "USING"]))
                || query.iter().skip_while(|token| !token.is("FROM")).any(Token::is_group)
        }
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
        [Token::Text(text)] if text.len() <= 512 => Some(Constant::Text(text)),
        [word] if word.is_any(&["TRUE", "FALSE"]) => Some(Constant::Number(f64::from(u8::from(word.is("TRUE"))))),
        _ => None,
    }
}

/// The value of a plain constant condition, such as the `1 = 0` that query builders write for an empty list.
pub(super) fn constant_truth(tokens: &Tokens<'_>) -> Option<bool> {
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
