//! The text of a reply: lines, lists, tables and outlines.

use std::fmt::Write;

use serde_json::Value;

use crate::text::{bytes, escape};

/// Lines of text for a terminal. Whatever a line holds, it stays one line.
#[derive(Default)]
pub struct Page(String);

impl Page {
    pub fn line(&mut self, line: impl AsRef<str>) -> &mut Self {
        self.0.push_str(&escape(line.as_ref()));
        self.0.push('\n');
        self
    }

    pub fn list<S: AsRef<str>>(&mut self, title: &str, items: impl IntoIterator<Item = S>) -> &mut Self {
        for (position, item) in items.into_iter().enumerate() {
            if position == 0 {
                self.line(format!("{title}:"));
            }
            self.line(format!("  {}", item.as_ref()));
        }
        self
    }

    /// Rows in aligned columns, under `header`.
    pub fn table<const N: usize>(&mut self, header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> &mut Self {
        let rows: Vec<_> = std::iter::once(header.map(str::to_owned)).chain(rows).collect();
        let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(40);
        let widths: [usize; N] = std::array::from_fn(widest);
        for row in &rows {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(widths) {
                let _ = write!(line, "{cell:width$}  ");
            }
            self.line(line.trim_end());
        }
        self
    }

    /// Any value as an indented outline: a record's plain fields share a line, and the rest go beneath it.
    pub fn outline(&mut self, label: &str, value: &Value, depth: usize) -> &mut Self {
        let indent = "  ".repeat(depth);
        match value {
            Value::Array(items) if items.is_empty() => {}
            Value::Array(items) => {
                self.line(format!("{indent}{label}"));
                for item in items {
                    self.outline("-", item, depth + 1);
                }
            }
            Value::Object(fields) => {
                let is_nested =
                    |value: &Value| value.is_array() || (value.is_object() && (depth == 0 || !is_flat(value)));
                let (nested, plain): (Vec<_>, Vec<_>) = fields.iter().partition(|(_, value)| is_nested(value));
                let plain: Vec<_> = plain.into_iter().map(|(key, value)| field(key, value)).collect();
                self.line(format!("{indent}{label} {}", plain.join(", ")).trim_end());
                for (key, value) in nested {
                    self.outline(&format!("{key}:"), value, depth + 1);
                }
            }
            plain => drop(self.line(format!("{indent}{label} {}", scalar(plain)))),
        }
        self
    }

    pub fn finish(&mut self) -> String {
        self.0.pop();
        std::mem::take(&mut self.0)
    }
}

fn field(key: &str, value: &Value) -> String {
    match (key.strip_suffix("bytes"), value.as_u64()) {
        (Some(stem), Some(size)) => format!("{} {}", stem.trim_end_matches('_'), bytes(size)).trim_start().to_owned(),
        _ => format!("{key} {}", scalar(value)),
    }
}

fn is_flat(value: &Value) -> bool {
    value.as_object().is_some_and(|fields| fields.values().all(|inner| !inner.is_array() && !inner.is_object()))
}

fn scalar(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Object(fields) => {
            format!("({})", fields.iter().map(|(key, inner)| field(key, inner)).collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}
