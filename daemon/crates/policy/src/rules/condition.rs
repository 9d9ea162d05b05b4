//! A rule's test of one argument.

use std::ops::RangeInclusive;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use regex::Regex;
use serde_json::{Map, Value};

use super::select::select;
use crate::config::{folder, suggest};
use crate::paths::{self, Locator};
use crate::{Call, ConfigError, Lexical};

const TESTS: [&str; 10] =
    ["under", "glob", "regex", "equals", "one_of", "min", "max", "min_length", "max_length", "optional"];

/// What to make of an argument that is missing, of another type, or a list that only partly fits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Doubt {
    /// Holding leads to the stricter verdict, so doubt counts as holding.
    Holds,
    Fails,
}

#[derive(Debug)]
enum Test {
    Under(Vec<String>),
    Glob(GlobSet),
    Regex(Regex),
    OneOf(Vec<Value>),
    Range(RangeInclusive<f64>),
    Length(RangeInclusive<f64>),
}

#[derive(Debug)]
pub(super) struct Condition {
    pub argument: String,
    /// The tests as the owner wrote them, for refusals.
    pub wording: String,
    tests: Vec<Test>,
    optional: bool,
}

/// Compiles a `when` or `unless` table into `out`.
pub(super) fn compile(
    key: &str,
    parent: &str,
    table: &Map<String, Value>,
    out: &mut Vec<Condition>,
) -> Result<(), ConfigError> {
    for (name, value) in table {
        let argument = format!("{parent}{}", name.trim());
        let tests = match value {
            // No test takes a table, so this is a dotted key that names a nested argument.
            Value::Object(inner) if !inner.is_empty() && inner.values().all(Value::is_object) => {
                compile(key, &format!("{argument}."), inner, out)?;
                continue;
            }
            Value::Object(tests) => tests.clone(),
            Value::Array(_) => Map::from_iter([("one_of".to_owned(), value.clone())]),
            Value::String(text) if text.contains('*') || text.len() > 1 && text.ends_with('/') => {
                let test = if text.contains('*') { "glob" } else { "under" };
                let fix = format!("write {{ {test} = {text:?} }}, or {{ equals = {text:?} }} for that very text");
                return Err(ConfigError::new(format!("{key}.{argument}"), "a plain value is compared exactly", fix));
            }
            _ => Map::from_iter([("equals".to_owned(), value.clone())]),
        };
        out.push(Condition::new(&format!("{key}.{argument}"), argument.clone(), &tests)?);
    }
    Ok(())
}

impl Condition {
    fn new(key: &str, argument: String, written: &Map<String, Value>) -> Result<Self, ConfigError> {
        if argument.split('.').any(str::is_empty) || argument.contains('[') || argument.matches("**").count() > 1 {
            let fix = "write a name or a dotted path such as \"edits.path\" or \"**.path\"; lists are entered unasked";
            return Err(ConfigError::new(key, "this names no argument", fix));
        }
        let (mut tests, mut optional) = (Vec::new(), false);
        for (name, value) in written {
            let error = |problem: &str, fix: &str| ConfigError::new(format!("{key}.{name}"), problem, fix);
            let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            if values.is_empty() {
                return Err(error("an empty list never matches", "list at least one value"));
            }
            let texts = || {
                let texts: Option<Vec<_>> = values.iter().map(Value::as_str).collect();
                texts.ok_or_else(|| error("this takes text", "put the value in quotes"))
            };
            match name.as_str() {
                "under" => {
                    let folders = texts()?.into_iter().map(|text| folder(&format!("{key}.under"), text));
                    tests.push(Test::Under(folders.collect::<Result<_, _>>()?));
                }
                "glob" => tests.push(Test::Glob(globs(&texts()?).map_err(|e| error(&e.to_string(), "fix the glob"))?)),
                "regex" => {
                    let pattern = texts()?.iter().map(|text| format!("(?:{text})")).collect::<Vec<_>>().join("|");
                    let fix = "write it in 'single quotes', without look-around or back-references";
                    tests.push(Test::Regex(Regex::new(&pattern).map_err(|e| error(&e.to_string(), fix))?));
                }
                "equals" | "one_of" if values.iter().any(|item| item.is_array() || item.is_object()) => {
                    return Err(error("only text, numbers and booleans compare", "name the nested argument itself"));
                }
                "equals" | "one_of" => tests.push(Test::OneOf(values.to_vec())),
                "min" | "max" | "min_length" | "max_length" if value.is_number() => {}
                "min" | "max" | "min_length" | "max_length" => {
                    return Err(error("this takes a number", "write it without quotes or units"));
                }
                "optional" => {
                    optional = value.as_bool().ok_or_else(|| error("not a boolean", "write true or false"))?
                }
                _ => {
                    let nested = format!("A nested argument goes in quotes: \"{argument}.{name}\"");
                    return Err(error(
                        "there is no such test",
                        &format!("{} {nested}", suggest(name, TESTS.into_iter())),
                    ));
                }
            }
        }
        tests.extend(bounds(key, written, ("min", "max"), f64::NEG_INFINITY)?.map(Test::Range));
        tests.extend(bounds(key, written, ("min_length", "max_length"), 0.0)?.map(Test::Length));
        if tests.is_empty() {
            return Err(ConfigError::new(key, "there is no test here", "add one, such as { under = \"/srv\" }"));
        }
        let wording = written.iter().map(|(name, value)| format!("{name} = {value}")).collect::<Vec<_>>().join(", ");
        let condition = Self { argument, wording, tests, optional };
        if condition.contradicts_itself() {
            let fix = "every test of one argument must pass at once: drop one, or write two rules";
            return Err(ConfigError::new(key, "no value passes all of these tests", fix));
        }
        Ok(condition)
    }

    fn contradicts_itself(&self) -> bool {
        let arguments = Map::new();
        let call = Call::new("", "", &arguments);
        let locator = Locator::new(&call, &Lexical);
        let passes = |value| self.tests.iter().all(|test| test.passes(value, Doubt::Fails, &locator) == Some(true));
        let has = |kind: fn(&Test) -> bool| self.tests.iter().any(kind);
        has(|test| matches!(test, Test::Range(_))) && has(|test| matches!(test, Test::Under(_) | Test::Glob(_)))
            || self.tests.iter().any(|test| matches!(test, Test::OneOf(values) if !values.iter().any(passes)))
    }

    pub fn is_missing(&self, arguments: &Map<String, Value>) -> bool {
        self.values(arguments).contains(&None)
    }

    /// The values that the condition names, with `None` for each place that lacks one.
    fn values<'v>(&self, arguments: &'v Map<String, Value>) -> Vec<Option<&'v Value>> {
        let mut found = Vec::new();
        select(arguments, &self.argument, &mut found);
        if self.argument.contains('*') {
            found.retain(Option::is_some);
        }
        if found.is_empty() {
            found.push(None);
        }
        found
    }

    pub fn reads_any_of(&self, arguments: &Map<String, Value>) -> bool {
        self.values(arguments).iter().any(Option::is_some)
    }

    pub fn holds(&self, call: &Call<'_>, doubt: Doubt, locator: &Locator<'_>) -> bool {
        std::iter::once(call.arguments).chain(call.spellings).any(|arguments| self.holds_in(arguments, doubt, locator))
    }

    fn holds_in(&self, arguments: &Map<String, Value>, doubt: Doubt, locator: &Locator<'_>) -> bool {
        let mut answers = self.values(arguments).into_iter().map(|value| match value {
            Some(value) => self.tests.iter().all(|test| test.holds(value, doubt, locator)),
            None => (doubt == Doubt::Holds) != self.optional,
        });
        if doubt == Doubt::Holds { answers.any(|holds| holds) } else { answers.all(|holds| holds) }
    }
}

impl Test {
    fn holds(&self, value: &Value, doubt: Doubt, locator: &Locator<'_>) -> bool {
        match value {
            Value::Array(items) if !matches!(self, Self::Length(_)) => {
                let holds = |item| self.holds(item, doubt, locator);
                match doubt {
                    Doubt::Holds => items.is_empty() || items.iter().any(holds),
                    Doubt::Fails => !items.is_empty() && items.iter().all(holds),
                }
            }
            _ => self.passes(value, doubt, locator).unwrap_or(doubt == Doubt::Holds),
        }
    }

    /// `None` when the value is of a type that the test cannot judge.
    fn passes(&self, value: &Value, doubt: Doubt, locator: &Locator<'_>) -> Option<bool> {
        match (self, value) {
            (Self::Under(folders), Value::String(text)) => {
                let url = paths::from_file_url(text);
                let path = locator.absolute(url.as_deref().unwrap_or(text))?;
                let inside = |path: &str| folders.iter().any(|folder| locator.holds(folder, path));
                let places = locator.places(&path).ok()?;
                Some(match doubt {
                    Doubt::Holds => inside(&paths::normalize(&path)) || places.iter().any(|place| inside(place)),
                    Doubt::Fails => places.iter().all(|place| inside(place)),
                })
            }
            (Self::Glob(globs), Value::String(text)) => {
                // `/srv/../etc` must not pass as `/srv/*`, nor `/tmp/../etc/x` slip past `/etc/*`.
                let climbs = text.split('/').any(|part| part == "..");
                let (written, folded) = (globs.is_match(text), || globs.is_match(&*paths::normalize(text)));
                Some(if doubt == Doubt::Holds { written || folded() } else { written && (!climbs || folded()) })
            }
            (Self::Regex(regex), Value::String(text)) => Some(regex.is_match(text)),
            (Self::OneOf(values), _) => {
                let same_type = |known: &&Value| std::mem::discriminant(*known) == std::mem::discriminant(value);
                let mut comparable = values.iter().filter(same_type).peekable();
                comparable.peek()?;
                Some(comparable.any(|known| same(known, value)))
            }
            (Self::Range(range), Value::Number(number)) => Some(range.contains(&number.as_f64()?)),
            (Self::Length(range), Value::String(text)) => Some(range.contains(&(text.chars().count() as f64))),
            (Self::Length(range), Value::Array(items)) => Some(range.contains(&(items.len() as f64))),
            _ => None,
        }
    }
}

/// `1` and `1.0` are one number, but two long ids that round to one float are not.
fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => match (a.as_i128(), b.as_i128()) {
            (Some(a), Some(b)) => a == b,
            _ => a.as_f64() == b.as_f64(),
        },
        _ => a == b,
    }
}

fn globs(patterns: &[&str]) -> Result<GlobSet, globset::Error> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        set.add(GlobBuilder::new(pattern).backslash_escape(true).build()?);
    }
    set.build()
}

fn bounds(
    key: &str,
    written: &Map<String, Value>,
    (min, max): (&str, &str),
    floor: f64,
) -> Result<Option<RangeInclusive<f64>>, ConfigError> {
    let [low, high] = [min, max].map(|name| written.get(name).and_then(Value::as_f64));
    let range = low.unwrap_or(floor)..=high.unwrap_or(f64::INFINITY);
    if range.is_empty() {
        let fix = "swap them; to match what lies outside a range, put the range under `unless`";
        return Err(ConfigError::new(key, format!("`{min}` is above `{max}`, so nothing matches"), fix));
    }
    Ok(low.or(high).map(|_| range))
}
