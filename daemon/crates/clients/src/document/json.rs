//! JSON, with or without comments.

use std::borrow::Cow;
use std::collections::HashMap;

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstObject, CstRootNode};
use jsonc_parser::errors::ParseError;
use jsonc_parser::{CollectOptions, CommentCollectionStrategy, ParseOptions};
use serde_json::Value;

use super::{ListEdit, misplaced};
use crate::entry::Object;
use crate::{Client, Error, Syntax};

/// A noncharacter, which Unicode sets aside for such use.
const STAND_IN: &str = "\u{10ffff}";
const JSONC: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

fn syntax_error(error: ParseError) -> Error {
    Error::Syntax { line: error.line_display(), problem: error.kind().to_string() }
}

/// The values, and the line of the first comment if the client reads none.
pub fn read(text: &str, client: &Client) -> Result<(Object, Option<usize>), Error> {
    let text = &*hide_half_characters(text);
    let strict = client.syntax == Syntax::Json;
    let collect = CollectOptions { comments: CommentCollectionStrategy::Separate, tokens: false };
    let options = ParseOptions { allow_trailing_commas: !strict, ..JSONC };
    let parsed = jsonc_parser::parse_to_ast(text, &collect, &options).map_err(syntax_error)?;
    let comments = parsed.comments.iter().flat_map(|map| map.values()).flat_map(|comments| comments.iter());
    let comment = comments.map(Ranged::start).min().filter(|_| strict).map(|at| text[..at].split('\n').count());
    let reader = Reader { text, client };
    let root = match parsed.value {
        None => Object::new(),
        Some(ast::Value::Object(root)) => {
            for property in &root.properties {
                let holds_table = matches!(property.value, ast::Value::Object(_) | ast::Value::NullKeyword(_));
                if let Some(problem) = misplaced(client, property.name.as_str(), holds_table) {
                    return Err(Error::at(text.as_bytes(), property.name.start(), problem));
                }
            }
            reader.outline(root, client.also.unwrap_or_default())?
        }
        Some(other) => {
            let start = other.start();
            return Err(Error::at(text.as_bytes(), start, "the file must hold one object, in { and }"));
        }
    };
    Ok((root, comment))
}

struct Reader<'a> {
    text: &'a str,
    client: &'a Client,
}

impl Reader<'_> {
    /// Only what leads to servers, by the client's key or along `way`: the rest may be megabytes of history.
    fn outline(&self, mut source: ast::Object, way: &[&str]) -> Result<Object, Error> {
        let mut object = Object::new();
        let (servers, others): (Vec<_>, Vec<_>) =
            source.properties.into_iter().partition(|property| property.name.as_str() == self.client.key);
        for property in others {
            if let ([step, rest @ ..], ast::Value::Object(inner)) = (way, property.value)
                && (*step == "*" || *step == property.name.as_str())
            {
                object.insert(property.name.into_string(), self.outline(inner, rest)?.into());
            }
        }
        source.properties = servers;
        object.append(&mut self.object(source)?);
        Ok(object)
    }

    /// Of a key that stands twice, clients read the last. Among servers that hides one, so the owner must choose.
    fn object(&self, source: ast::Object) -> Result<Object, Error> {
        let mut object = Object::new();
        for property in source.properties {
            let (start, key) = (property.name.start(), property.name.into_string());
            if object.contains_key(&key) {
                let problem = format!("`{key}` stands here a second time; merge the two, or remove one");
                return Err(Error::at(self.text.as_bytes(), start, problem));
            }
            object.insert(key, self.value(property.value)?);
        }
        Ok(object)
    }

    fn value(&self, source: ast::Value) -> Result<Value, Error> {
        Ok(match source {
            ast::Value::Object(object) => self.object(object)?.into(),
            ast::Value::Array(list) => list.elements.into_iter().map(|it| self.value(it)).collect::<Result<_, _>>()?,
            ast::Value::StringLit(text) => text.value.into(),
            ast::Value::NumberLit(number) => Value::Number(
                number.value.parse().map_err(|_| Error::at(self.text.as_bytes(), number.range.start, "bad number"))?,
            ),
            ast::Value::BooleanLit(flag) => flag.value.into(),
            ast::Value::NullKeyword(_) => Value::Null,
        })
    }
}

pub fn edit(text: &str, old: &Object, new: &Object) -> Result<String, Error> {
    let hidden = hide_half_characters(text);
    let root = CstRootNode::parse(&hidden, &JSONC).map_err(syntax_error)?;
    edit_object(&root.object_value_or_set(), old, new);
    Ok(if hidden == text { root.to_string() } else { root.to_string().replace(STAND_IN, "\\") })
}

/// JavaScript writes `\ud83d` alone when it cuts a string inside an emoji, as clients do to their history. That is JSON,
/// but no Rust string, so its backslash is swapped for a stand-in while the text is parsed.
fn hide_half_characters(text: &str) -> Cow<'_, str> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let (mut hidden, mut copied, mut next) = (String::new(), 0, 0);
    for (at, _) in text.match_indices('\\') {
        if at < next {
            continue;
        }
        next = at + 2;
        match (unit(at), unit(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => next = at + 12,
            (Some(0xd800..0xe000), _) => {
                hidden.extend([&text[copied..at], STAND_IN]);
                copied = at + 1;
            }
            _ => {}
        }
    }
    if copied == 0 || text.contains(STAND_IN) { text.into() } else { (hidden + &text[copied..]).into() }
}

fn edit_object(node: &CstObject, old: &Object, new: &Object) {
    let mut properties: HashMap<_, _> =
        node.properties().into_iter().filter_map(|it| Some((it.decoded_name()?, it))).collect();
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        let Some(property) = properties.get(key) else {
            node.append(key, input(value));
            continue;
        };
        match (old.get(key), value, property.object_value(), property.array_value()) {
            (Some(Value::Object(old)), Value::Object(new), Some(inner), _) => edit_object(&inner, old, new),
            (Some(Value::Array(old)), Value::Array(new), _, Some(list)) => edit_list(&list, ListEdit::new(old, new)),
            _ => property.set_value(input(value)),
        }
    }
    old.keys()
        .filter(|key| !new.contains_key(*key))
        .filter_map(|key| properties.remove(key))
        .for_each(|gone| gone.remove());
}

fn edit_list(node: &CstArray, edit: ListEdit) {
    let opening_space = || node.child_at_index(1).filter(CstNode::is_whitespace);
    let opens_tightly = opening_space().is_none();
    node.elements().into_iter().take(edit.remove_first).for_each(CstNode::remove);
    opening_space().into_iter().filter(|_| opens_tightly).for_each(CstNode::remove);
    let elements = node.elements();
    for (at, value) in edit.replace {
        if let Some(word) = elements[at].as_string_lit() {
            word.replace_with(input(value));
        } else {
            node.insert(at, input(value));
            elements[at].clone().remove();
        }
    }
    for (at, value) in edit.insert_first.iter().enumerate() {
        node.insert(at, input(value));
    }
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(object) => {
            CstInputValue::Object(object.iter().map(|(key, it)| (key.clone(), input(it))).collect())
        }
    }
}
