//! Finds the values that a dotted path names.

use serde_json::{Map, Value};

/// Adds them to `found`, with `None` for each place that lacks one.
pub(super) fn select<'v>(object: &'v Map<String, Value>, path: &str, found: &mut Vec<Option<&'v Value>>) {
    fn enter<'v>(value: &'v Value, path: &str, found: &mut Vec<Option<&'v Value>>) {
        match value {
            Value::Object(object) => select(object, path, found),
            Value::Array(items) => items.iter().for_each(|item| enter(item, path, found)),
            Value::Null => found.push(None),
            _ if path.starts_with("**") => {}
            // Not a table, so the tests will find it of the wrong type.
            _ => found.push(Some(&Value::Null)),
        }
    }
    let present = |value: &'v Value| Some(value).filter(|value| !value.is_null());
    let is_literal = object.contains_key(path);
    found.extend(named(object, path).map(present));
    match path.split_once('.') {
        Some(("**", rest)) => {
            select(object, rest, found);
            object.values().for_each(|value| enter(value, path, found));
        }
        Some(("*", rest)) => {
            object.values().filter(|v| v.is_object() || v.is_array()).for_each(|value| enter(value, rest, found));
        }
        Some((name, rest)) => {
            named(object, name).for_each(|value| enter(value, rest, found));
            found.extend((!is_literal && !object.contains_key(name)).then_some(None));
        }
        None if path == "*" => found.extend(object.values().map(present)),
        None => found.extend((!is_literal).then_some(None)),
    }
}

/// The values under `name` in any letter case, since some servers read `Path` for `path`, and Go reads `ſ` for `s`.
fn named<'v>(object: &'v Map<String, Value>, name: &str) -> impl Iterator<Item = &'v Value> {
    let fold = |c: char| c.to_uppercase().flat_map(char::to_lowercase);
    let is_twin = move |key: &str| match key.is_ascii() {
        true => key.eq_ignore_ascii_case(name),
        false => key.chars().flat_map(fold).eq(name.chars().flat_map(fold)),
    };
    object.iter().filter(move |(key, _)| is_twin(key)).map(|(_, value)| value)
}
