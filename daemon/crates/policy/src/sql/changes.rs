//! `DELETE`, `UPDATE` and `MERGE`: do they reach every row?

use super::Reading;
use super::conditions::{Scope, table_name};
use super::syntax::{Token, is_at};
use crate::catalog::{ALWAYS_TRUE, NO_WHERE, PRIVILEGES};
use crate::guard::Checked;

fn position(tokens: &[Token<'_>], word: &str) -> Option<usize> {
    (0..tokens.len()).find(|&at| tokens[at].is(word) && !(at > 0 && tokens[at - 1].is(".")))
}

/// The condition at the start of `tokens`, without the clauses that follow it.
fn condition<'t, 'a>(tokens: &'t [Token<'a>]) -> &'t [Token<'a>] {
    let mut open_cases = 0_usize;
    let ends = |at: &usize| {
        let token = &tokens[*at];
        if *at > 0 && tokens[at - 1].is(".") {
            return false;
        }
        let in_case = open_cases > 0;
        open_cases =
            if token.is("CASE") { open_cases + 1 } else { open_cases - usize::from(in_case && token.is("END")) };
        *at > 0 && (token.is_any(&["RETURNING", "LIMIT"]) || token.is("ORDER") && is_at(tokens, at + 1, &["BY"]))
            || *at > 0
                && !in_case
                && token.is_any(&["WHEN", "END"])
                && !is_at(tokens, at + 1, &["=", "<", ">", "<=", ">=", "IS"])
    };
    &tokens[..(0..tokens.len()).find(ends).unwrap_or(tokens.len())]
}

impl Reading<'_> {
    pub(super) fn change(&self, tokens: &[Token<'_>]) -> Checked {
        let is_merge = tokens[0].is("MERGE");
        // Without these it is the `DO UPDATE SET` of an upsert, a privilege, or a name.
        let (body, table) = match (tokens[0].is("UPDATE"), position(tokens, "SET"), position(tokens, "FROM")) {
            _ if is_merge => (position(tokens, "ON").unwrap_or(tokens.len()), None),
            (true, Some(set @ 2..), _) => (set, Some(&tokens[1..set])),
            (false, _, Some(from)) => (from, Some(&tokens[from + 1..])),
            // SQL Server and BigQuery let `FROM` be left out.
            (false, _, None) if tokens.len() == 2 && tokens[1].name().is_some() => (1, None),
            _ => return Ok(()),
        };
        let scope = Scope { table: table.and_then(table_name), dialect: self.guard.sql_dialect };
        if is_merge {
            let changes =
                tokens.windows(3).any(|w| w[0].is("MATCHED") && w[1].is("THEN") && w[2].is_any(&["DELETE", "UPDATE"]));
            let reaches_all = changes && scope.picks_all(condition(tokens.get(body + 1..).unwrap_or_default()));
            return if reaches_all { self.guard.flag(ALWAYS_TRUE, "") } else { Ok(()) };
        }
        let is = |token: &Token<'_>, names: [&str; 2]| {
            token.name().is_some_and(|name| names.iter().any(|n| name.eq_ignore_ascii_case(n)))
        };
        if tokens.windows(2).any(|pair| is(&pair[0], ["rolsuper", "super_priv"]) && pair[1].is("="))
            && tokens[0].is("UPDATE")
        {
            self.guard.flag(PRIVILEGES, "")?;
        }
        match position(&tokens[body..], "WHERE").map(|at| condition(&tokens[body + at + 1..])) {
            None | Some([]) => self.guard.flag(NO_WHERE, ""),
            Some(condition) if scope.picks_all(condition) => self.guard.flag(ALWAYS_TRUE, ""),
            Some(_) => Ok(()),
        }
    }
}
