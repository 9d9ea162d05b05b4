//! TOML.

use serde_json::Value;
use similar::{Algorithm, DiffOp};
use toml_edit::{Array, Decor, DocumentMut, InlineTable, Item, RawString, Table, TableLike};

use super::{ListEdit, misplaced};
use crate::entry::Object;
use crate::{Client, Error};

fn parse(text: &str) -> Result<toml_edit::Document<&str>, Error> {
    toml_edit::Document::parse(text)
        .map_err(|error| Error::at(text.as_bytes(), error.span().map_or(0, |span| span.start), error.message()))
}

pub fn read(text: &str, client: &Client) -> Result<Object, Error> {
    let document = parse(text)?;
    for (key, item) in document.iter() {
        if let Some(problem) = misplaced(client, key, item.is_table_like()) {
            let start = document.key(key).and_then(|key| key.span()).map_or(0, |span| span.start);
            return Err(Error::at(text.as_bytes(), start, problem));
        }
    }
    Ok(object_of(document.as_table()))
}

fn object_of(table: &dyn TableLike) -> Object {
    let of_item = |item: &Item| match item {
        Item::None => Value::Null,
        Item::Value(value) => value_of(value),
        Item::Table(table) => object_of(table).into(),
        Item::ArrayOfTables(tables) => tables.iter().map(|table| object_of(table)).collect(),
    };
    table.iter().map(|(key, item)| (key.into(), of_item(item))).collect()
}

fn value_of(value: &toml_edit::Value) -> Value {
    match value {
        toml_edit::Value::String(text) => text.value().replace("\r\n", "\n").into(),
        toml_edit::Value::Integer(number) => (*number.value()).into(),
        toml_edit::Value::Float(number) => (*number.value()).into(),
        toml_edit::Value::Boolean(flag) => (*flag.value()).into(),
        toml_edit::Value::Datetime(time) => time.value().to_string().into(),
        toml_edit::Value::Array(items) => items.iter().map(value_of).collect(),
        toml_edit::Value::InlineTable(table) => object_of(table).into(),
    }
}

/// Entries hold only text, lists and tables of text where they are edited.
fn toml_of(value: &Value) -> toml_edit::Value {
    match value {
        Value::Array(items) => items.iter().map(toml_of).collect::<Array>().into(),
        Value::Object(object) => object.iter().map(|(key, it)| (key, toml_of(it))).collect::<InlineTable>().into(),
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

pub fn edit(text: &str, old: &Object, new: &Object) -> Result<String, Error> {
    let mut document = parse(&text.replace("\r\n", "\n"))?.into_mut();
    for (section, entries) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        let none = Object::new();
        let entries = entries.as_object().unwrap_or(&none);
        let before = old.get(section).and_then(Value::as_object).unwrap_or(&none);
        for name in before.keys().filter(|name| !entries.contains_key(*name)) {
            remove_entry(&mut document, section, name);
        }
        for (name, entry) in entries.iter().filter_map(|(name, entry)| Some((name, entry.as_object()?))) {
            let item = document.get_mut(section).and_then(|it| it.as_table_like_mut()?.get_mut(name));
            match (item.and_then(Item::as_table_like_mut), before.get(name).and_then(Value::as_object)) {
                (Some(table), Some(old)) => edit_table(table, old, entry),
                _ => add_entry(&mut document, section, name, entry),
            }
        }
    }
    Ok(with_line_endings_of(text, &document.to_string()))
}

/// At the very end, below any closing comments, which are about what stands above them.
fn add_entry(document: &mut DocumentMut, section: &str, name: &str, entry: &Object) {
    let mut implied = Table::new();
    implied.set_implicit(true);
    let above =
        if document.to_string().is_empty() { String::new() } else { format!("{}\n", raw(Some(document.trailing()))) };
    match document.entry(section).or_insert(implied.into()) {
        Item::Table(servers) => {
            let mut table: Table = entry.iter().map(|(key, value)| (key, toml_of(value))).collect();
            table.set_position(Some(isize::MAX));
            table.decor_mut().set_prefix(above);
            servers.insert(name, table.into());
            document.set_trailing("");
        }
        inline => drop(inline.as_table_like_mut().map(|it| it.insert(name, toml_of(&entry.clone().into()).into()))),
    }
}

/// The comments above an entry's heading may be about the table before it, so they stay.
fn remove_entry(document: &mut DocumentMut, section: &str, name: &str) {
    let removed = document.get_mut(section).and_then(|it| it.as_table_like_mut()?.remove(name));
    let Some(Item::Table(table)) = removed else { return };
    let above = raw(table.decor().prefix());
    let above = above.strip_suffix('\n').filter(|rest| rest.is_empty() || rest.ends_with('\n')).unwrap_or(above);
    let mut positions = Vec::new();
    each_heading(document, &mut |heading| positions.extend(heading.position()));
    let next = positions.into_iter().filter(|position| Some(*position) > table.position()).min();
    if next.is_none() {
        return document.set_trailing(format!("{above}{}", raw(Some(document.trailing()))));
    }
    each_heading(document, &mut |heading| {
        if heading.position() == next {
            let own = raw(heading.decor().prefix()).to_owned();
            heading.decor_mut().set_prefix(format!("{above}{own}"));
        }
    });
}

fn each_heading(table: &mut Table, visit: &mut dyn FnMut(&mut Table)) {
    for (_, item) in table.iter_mut() {
        let inner: Vec<_> = match item {
            Item::Table(table) => vec![table],
            Item::ArrayOfTables(tables) => tables.iter_mut().collect(),
            _ => continue,
        };
        for table in inner {
            if !table.is_implicit() && !table.is_dotted() {
                visit(table);
            }
            each_heading(table, visit);
        }
    }
}

fn raw(text: Option<&RawString>) -> &str {
    text.and_then(RawString::as_str).unwrap_or_default()
}

fn edit_table(table: &mut dyn TableLike, old: &Object, new: &Object) {
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        match (table.get_mut(key), old.get(key), value) {
            (Some(item), Some(Value::Object(old)), Value::Object(new)) => {
                item.as_table_like_mut().into_iter().for_each(|inner| edit_table(inner, old, new));
            }
            (Some(Item::Value(toml_edit::Value::Array(list))), Some(Value::Array(old)), Value::Array(new)) => {
                edit_list(list, ListEdit::new(old, new));
            }
            (Some(Item::Value(slot)), _, _) => {
                let decor = slot.decor().clone();
                *slot = toml_of(value);
                *slot.decor_mut() = decor;
            }
            _ => drop(table.insert(key, toml_of(value).into())),
        }
    }
    old.keys().filter(|key| !new.contains_key(*key)).for_each(|key| drop(table.remove(key)));
}

/// What stands before an item holds its line break, its indentation and the comments above it.
fn edit_list(list: &mut Array, edit: ListEdit) {
    let before = |list: &Array| raw(list.get(0).and_then(|first| first.decor().prefix())).to_owned();
    let opening = before(list);
    let mut comments = String::new();
    for _ in 0..edit.remove_first {
        comments += before(list).rsplit_once('\n').map_or("", |(comments, _)| comments);
        list.remove(0);
    }
    for (at, value) in edit.replace {
        list.replace(at, toml_of(value));
    }
    let own = before(list);
    match list.get_mut(0) {
        Some(first) if own.contains('\n') => first.decor_mut().set_prefix(comments + &own),
        Some(first) => first.decor_mut().set_prefix(if edit.insert_first.is_empty() { &opening } else { " " }),
        None if comments.is_empty() => {}
        None => list.set_trailing(format!("{comments}\n{}", raw(Some(list.trailing())))),
    }
    let new_line = opening.rfind('\n').map(|at| &opening[at..]);
    for (at, value) in edit.insert_first.iter().enumerate() {
        let mut item = toml_of(value);
        *item.decor_mut() = Decor::new(new_line.unwrap_or(if at == 0 { &opening } else { " " }), "");
        list.insert_formatted(at, item);
    }
}

/// The editor writes only LF. Lines that were there get their own ending back, and new ones that of the first line.
fn with_line_endings_of(old: &str, new: &str) -> String {
    let usual = if old.split('\n').next().is_some_and(|first| first.ends_with('\r')) { "\r\n" } else { "\n" };
    let ended: Vec<_> = old.split_inclusive('\n').collect();
    let (before, after): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let mut text = String::new();
    for step in similar::capture_diff_slices(Algorithm::Myers, &before, &after) {
        for (offset, line) in after[step.new_range()].iter().enumerate() {
            match step {
                DiffOp::Equal { old_index, .. } if ended[old_index + offset].ends_with('\n') => {
                    text += ended[old_index + offset];
                }
                _ => text.extend([line, usual]),
            }
        }
    }
    let ends_open = !old.is_empty() && !old.ends_with('\n');
    text.strip_suffix(usual).filter(|_| ends_open).unwrap_or(&text).into()
}
