//! The controller's filter language, as far as we must read and write it.

use serde_json::{Map, Value};

use crate::secrets;

/// The most rows in one reply.
pub(super) const MAX_ROWS: u64 = 5000;
const MAX_FILTER_BYTES: usize = 8192;

/// `text` as a string literal.
pub(crate) fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

/// The words outside string literals, with their offsets. Single quotes do not hide a word: they mark a field.
///
/// The controller silently drops what it cannot read, and a quote may go with that. So a string is taken only in a
/// form and a place in which the controller is sure to see it as one too.
fn words(filter: &str) -> Result<Vec<(usize, &str)>, &'static str> {
    let (mut words, mut start) = (Vec::new(), None);
    let mut chars = filter.char_indices().chain([(filter.len(), ' ')]);
    while let Some((at, c)) = chars.next() {
        if c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.') {
            start.get_or_insert(at);
            continue;
        }
        words.extend(start.take().map(|start| (start, &filter[start..at])));
        if c == '"' {
            if !filter[..at].ends_with([' ', '\t', '\r', '\n', '=', '<', '>', '[', ',']) {
                return Err("`filter` has a string that follows no space, operator or comma");
            }
            skip_string(chars.by_ref().map(|(_, c)| c))?;
        }
    }
    Ok(words)
}

fn skip_string(mut chars: impl Iterator<Item = char>) -> Result<(), &'static str> {
    while let Some(c) = chars.next() {
        if c == '"' {
            return Ok(());
        }
        if c < ' ' || c == '\\' && !chars.next().is_some_and(|escaped| "\"\\fnrt".contains(escaped)) {
            return Err(r#"a string in `filter` takes no control character, and only the escapes \" \\ \f \n \r \t"#);
        }
    }
    Err("`filter` has a string with no closing quote")
}

/// The controller ends a field's name at a digit, and at a hyphen unless it is a tag's.
fn names_a_secret(word: &str) -> bool {
    let mut parts = word.split(|c: char| c == '.' || c.is_ascii_digit());
    parts.any(|part| part.split('-').chain([part]).any(secrets::is_secret_field))
}

/// Moves a filter's own `skip` and `limit` into `offset` and `limit`: the controller would let them override
/// every page that we ask for. Refuses a filter on a withheld field, whose matches would spell the secret out.
pub(super) fn take_paging(args: &mut Map<String, Value>) -> Result<(), String> {
    let Some(filter) = args.get("filter").and_then(Value::as_str).map(str::to_owned) else { return Ok(()) };
    if filter.len() > MAX_FILTER_BYTES {
        return Err(format!("`filter` is longer than {MAX_FILTER_BYTES} bytes"));
    }
    let mut words = words(&filter)?;
    if words.iter().any(|(_, word)| names_a_secret(word)) {
        return Err("`filter` names a field that is withheld, such as a token; filter by another field".into());
    }
    let mut rest = filter.trim_end();
    for (keyword, arg) in [("limit", "limit"), ("skip", "offset")] {
        let [.., (at, word), (number_at, number)] = words[..] else { break };
        if word.eq_ignore_ascii_case(keyword) && number_at + number.len() == rest.len() {
            let none = keyword == "limit" && number.eq_ignore_ascii_case("none");
            let count = if none { Ok(MAX_ROWS) } else { number.parse() };
            args.entry(arg).or_insert(count.map_err(|_| format!("`{keyword}` in a filter needs a count"))?.into());
            rest = filter[..at].trim_end();
            words.truncate(words.len() - 2);
        }
    }
    match rest.trim() {
        "" => args.shift_remove("filter"),
        rest => args.insert("filter".into(), rest.into()),
    };
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

        #[test]
        fn quoted_text_never_ends_its_literal(text in r#"["\\a-z é()=]{0,24}"#) {
            let filter = format!("name={} or x", quote(&text));
            let outside: Vec<_> = words(&filter).unwrap().into_iter().map(|(_, word)| word).collect();
            prop_assert_eq!(outside, ["name", "or", "x"]);
        }
    }
}
