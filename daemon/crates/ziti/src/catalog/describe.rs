//! What the model reads about an operation: its description, its schema and `ziti_describe`.

use serde_json::{Map, Value, json};

use super::args::{expectation, suggest};
use super::compact::{Verb, find_kind};
use super::table::{Api, Arg, Op, Paging, TABLE, Type};

pub(crate) const UNSERVED: &str = "No controller up to 2.0.3 serves this.";

const FILTER_SYNTAX: &str = "predicate [sort by field [asc|desc]]. Operators: = != < <= > >= contains icontains in [..] \
    between..and, not, and, or, parentheses. Values: \"text\", numbers, true, false, null, datetime(RFC3339). \
    Sets: anyOf(roleAttributes)=\"x\", allOf(..), count(..), isEmpty(..)";

pub(super) fn description(op: &Op) -> String {
    let one = op.kind.singular;
    let a = if one.starts_with(['a', 'e', 'i', 'A']) { "an" } else { "a" };
    let text = match op.method {
        _ if !op.description.is_empty() => op.description.to_owned(),
        "GET" if op.paging != Paging::None && op.takes_id() => {
            format!("List the {} of {a} {one}.", op.part().replace('-', " "))
        }
        "GET" if op.paging != Paging::None => format!("List {}.", op.kind.plural),
        "GET" => format!("Get {a} {one}."),
        "POST" => format!("Create {a} {one}."),
        "PATCH" => format!("Change the given fields of {a} {one}."),
        _ => format!("Delete {a} {one}."),
    };
    if op.unserved { format!("{text} {UNSERVED}") } else { text }
}

/// Lists are comma-separated text here, as the predecessor's callers send them.
pub(super) fn schema(op: &Op) -> Value {
    let properties: Map<_, _> = op.args.iter().map(|arg| (arg.name.to_owned(), property(op, arg))).collect();
    let required: Vec<_> = op.args.iter().filter(|arg| arg.required).map(|arg| arg.name).collect();
    let mut schema = json!({ "type": "object", "properties": properties });
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

fn property(op: &Op, arg: &Arg) -> Value {
    let (json_type, form) = match arg.ty {
        Type::Bool => ("boolean", ""),
        Type::Int => ("integer", ""),
        Type::Object => ("object", ""),
        Type::Objects => ("array", ""),
        Type::Id(kind) if TABLE.kind(kind).is_some_and(|kind| kind.named) => ("string", "Id or name"),
        Type::Text | Type::Secret | Type::Choice(_) | Type::Id(_) => ("string", ""),
        Type::Time => ("string", "RFC 3339"),
        Type::List => ("string", "Comma-separated"),
        Type::Ids(_) => ("string", "Comma-separated ids or names"),
        Type::Roles(_) => ("string", "Comma-separated #attribute and @name, or #all"),
        Type::Bindings => ("string", r#"JSON: [{"serviceId":…,"configId":…}]"#),
    };
    let mut property = json!({ "type": json_type });
    let clears = if op.method == "PATCH" && form.starts_with("Comma") { "\"\" empties it" } else { "" };
    let help: Vec<_> = [form, arg.help, clears].into_iter().filter(|text| !text.is_empty()).collect();
    if !help.is_empty() {
        property["description"] = help.join(". ").into();
    }
    match arg.ty {
        Type::Choice(choices) => property["enum"] = choices.split('/').collect(),
        Type::Objects => property["items"] = json!({ "type": "object" }),
        Type::Bool | Type::Int => {
            if let Some(default) = arg.default.and_then(|text| serde_json::from_str(text).ok()) {
                property["default"] = default;
            }
        }
        _ => {}
    }
    property
}

/// The answer to `ziti_describe`.
pub(crate) fn describe(args: &Map<String, Value>) -> Result<Value, String> {
    let text = |name| args.get(name).and_then(Value::as_str);
    if let Some(name) = text("operation") {
        let unknown = || format!("unknown `operation`.{}", suggest(name, TABLE.ops.iter().map(|op| op.name)));
        return TABLE.op(name).map(usage).ok_or_else(unknown);
    }
    if let Some(kind) = text("kind") {
        let kind = find_kind(kind)?.name;
        let operations: Vec<_> = TABLE.ops.iter().filter(|op| op.kind.name == kind).map(usage).collect();
        return Ok(json!({ "kind": kind, "operations": operations }));
    }
    let kinds = TABLE.kinds.iter().filter(|kind| matches!(kind.api, Api::Edge | Api::Fabric)).map(|kind| kind.name);
    Ok(json!({ "kinds": kinds.collect::<Vec<_>>(), "filter": FILTER_SYNTAX }))
}

fn usage(op: &Op) -> Value {
    let verb = Verb::of(op);
    let mut call = verb.map_or(op.name, Verb::tool).to_owned();
    match verb {
        Some(Verb::Act | Verb::Network) => call += &format!(" operation={}", op.name),
        Some(_) if op.part().is_empty() => call += &format!(" kind={}", op.kind.name),
        Some(_) => call += &format!(" kind={} part={}", op.kind.name, op.part()),
        None => {}
    }
    if op.takes_id() {
        call += " id=…";
    }
    let field = |arg: &Arg| {
        let need = if arg.required { "required: " } else { "" };
        let default = arg.default.map(|default| format!(", default {default}")).unwrap_or_default();
        let stop = if arg.help.is_empty() { "" } else { ". " };
        (arg.name.to_owned(), format!("{need}{}{default}{stop}{}", expectation(arg.ty), arg.help).into())
    };
    let fields: Map<_, _> =
        op.args.iter().filter(|arg| !arg.places.is_empty() || (arg.required && arg.name != "id")).map(field).collect();
    let mut usage = json!({ "operation": op.name, "call": call, "does": description(op) });
    if !fields.is_empty() {
        usage["fields"] = fields.into();
    }
    usage
}
