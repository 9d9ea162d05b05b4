//! The controller's filter language, as far as we must read and write it.

use serde_json::{Map, Value};

use super::args::MAX_ROWS;
use crate::secrets;

const MAX_FILTER_BYTES: usize = 8192;

/// `text` as a string literal.
pub(crate) fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""))
}

/// The words outside string literals, with their offsets. Single quotes do not hide a word: they mark a field.
fn words(filter: &str) -> Result<Vec<(usize, &str)>, String> {
    let mut words = Vec::new();
    let (mut start, mut in_string, mut escaped) = (None, false, false);
    for (at, c) in filter.char_indices().chain([(filter.len(), ' ')]) {
        if in_string {
            (in_string, escaped) = (escaped || c != '"', !escaped && c == '\\');
        } else if c.is_alphanumeric() || matches!(c, '_' | '-' | '.') {
            start.get_or_insert(at);
        } else {
            words.extend(start.take().map(|start| (start, &filter[start..at])));
            in_string = c == '"';
        }
    }
    if in_string { Err("`filter` has a string with no closing quote".into()) } else { Ok(words) }
}

/// Moves a filter's own `skip` and `limit` into `offset` and `limit`: the controller would let them override
/// every page that we ask for. Refuses a filter on a withheld field, whose matches would spell the secret out.
pub(super) fn take_paging(args: &mut Map<String, Value>) -> Result<(), String> {
    let Some(filter) = args.get("filter").and_then(Value::as_str).map(str::to_owned) else { return Ok(()) };
    if filter.len() > MAX_FILTER_BYTES {
        return Err(format!("`filter` is longer than {MAX_FILTER_BYTES} bytes"));
    }
    let mut words = words(&filter)?;
    if words.iter().flat_map(|(_, word)| word.split('.')).any(secrets::is_secret_field) {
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
        fn quoted_text_never_ends_its_literal(text in r#"["\\a-z é\n()=]{0,24}"#) {
            let filter = format!("name={} or x", quote(&text));
            let outside: Vec<_> = words(&filter).unwrap().into_iter().map(|(_, word)| word).collect();
            prop_assert_eq!(outside, ["name", "or", "x"]);
        }
    }
}
