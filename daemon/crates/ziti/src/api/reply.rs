//! Makes the controller's answers compact without changing their meaning. No I/O.

use serde_json::{Map, Value, json};

use crate::catalog::Operation;

pub(crate) const DEFAULT_ROWS: usize = 100;
/// The user's own JSON, where null and empty mean something.
const FREE_FORM: [&str; 6] = ["data", "schema", "tags", "appData", "value", "config"];
/// Lists that come as null when empty, as the `…Roles` do.
const LISTS: [&str; 3] = ["roleAttributes", "configs", "allowedSigners"];
/// Left out of a list's rows unless `columns` asks for them.
const BULKY: [&str; 7] = ["schema", "certPem", "unverifiedCertPem", "interfaces", "envInfo", "createdAt", "updatedAt"];

/// Some of a list's rows, and how many it has in all.
pub(crate) struct Rows<T> {
    pub items: Vec<T>,
    pub total: usize,
}

/// Drops links, nulls, empty texts and empty objects. `false`, `0` and `[]` stay: they say something.
pub(crate) fn compact(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(compact),
        Value::Object(fields) => {
            let is_reference = fields.contains_key("entity") && fields.contains_key("id");
            // What a service would offer the signed-in identity as a client, filled with placeholders.
            if fields.get("permissions").is_some_and(|permissions| permissions[0] == "Invalid") {
                fields.retain(|name, _| name != "permissions" && name != "postureQueries");
            }
            fields.retain(|name, value| {
                if name == "_links" || (is_reference && name == "entity") {
                    return false;
                }
                if name.ends_with("RolesDisplay") {
                    *value = names_of_ids(value);
                } else if value.is_null() && (name.ends_with("Roles") || LISTS.contains(&name.as_str())) {
                    *value = json!([]);
                } else if !FREE_FORM.contains(&name.as_str()) || (name == "config" && value.get("_links").is_some()) {
                    compact(value);
                }
                !(value.is_null() || value == "" || value.as_object().is_some_and(Map::is_empty))
            });
        }
        _ => {}
    }
}

/// From `[{"role":"@x7","name":"@wiki"},{"role":"#web","name":"#web"}]` to `{"@x7":"@wiki"}`.
fn names_of_ids(display: &Value) -> Value {
    let entries = display.as_array().into_iter().flatten().filter(|entry| entry["role"] != entry["name"]);
    entries.filter_map(|entry| Some((entry["role"].as_str()?, entry["name"].clone()))).collect()
}

/// `total`, `count`, and `nextOffset` while there is more.
pub(crate) fn paged(items: Vec<Value>, offset: usize, total: usize) -> Value {
    let mut reply = json!({ "total": total, "count": items.len() });
    if offset + items.len() < total {
        reply["nextOffset"] = (offset + items.len()).into();
    }
    reply["items"] = items.into();
    reply
}

pub(crate) fn list(operation: &Operation, Rows { mut items, total }: Rows<Value>, offset: usize) -> Value {
    let columns: Vec<_> = operation.args.get("columns").and_then(Value::as_array).into_iter().flatten().collect();
    let unknown: Vec<_> = columns
        .iter()
        .filter_map(|column| column.as_str())
        .filter(|column| !items.is_empty() && items.iter().all(|row| row.get(column).is_none()))
        .collect();
    let mut omitted = [false; BULKY.len()];
    for row in &mut items {
        compact(row);
        let Value::Object(fields) = row else { continue };
        fields.retain(|name, _| match BULKY.iter().position(|bulky| bulky == name) {
            _ if !columns.is_empty() => name == "id" || columns.iter().any(|column| *column == name),
            Some(index) => {
                omitted[index] = true;
                false
            }
            None => true,
        });
    }
    let mut reply = paged(items, offset, total);
    let omitted: Vec<_> =
        BULKY.into_iter().zip(omitted).filter_map(|(name, omitted)| omitted.then_some(name)).collect();
    for (key, names) in [("omittedColumns", omitted), ("columnsInNoRow", unknown)] {
        if !names.is_empty() {
            reply[key] = names.into();
        }
    }
    reply
}

/// The envelope's content, always as an object.
pub(crate) fn detail(mut body: Value) -> Value {
    let mut data = if body.get("data").is_some() || body.get("meta").is_some() { body["data"].take() } else { body };
    compact(&mut data);
    match data {
        Value::Object(_) => data,
        Value::Null => json!({}),
        other => json!({ "result": other }),
    }
}
