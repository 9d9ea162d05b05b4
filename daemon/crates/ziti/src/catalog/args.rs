//! Checks a call's arguments and gives each one spelling, so that a rule cannot be dodged by another.

use serde_json::{Map, Value};

use super::filter::{self, MAX_ROWS};
use super::table::{Arg, Op, Type};

const MAX_LIST_ITEMS: usize = 10_000;

/// The arguments that belong to one type of posture check; the first is required on creation.
const POSTURE_ARGS: [(&str, &[&str]); 6] = [
    ("OS", &["operatingSystems"]),
    ("PROCESS", &["process"]),
    ("PROCESS_MULTI", &["processes", "semantic"]),
    ("DOMAIN", &["domains"]),
    ("MAC", &["macAddresses"]),
    ("MFA", &["timeoutSeconds", "promptOnWake", "promptOnUnlock", "ignoreLegacyEndpoints"]),
];

/// An error never repeats a value, which may be a secret in the wrong place.
pub(crate) fn check(op: &Op, given: &Map<String, Value>) -> Result<Map<String, Value>, String> {
    if let Some(unknown) = given.keys().find(|key| op.arg(key).is_none()) {
        let names = || op.args.iter().map(|arg| arg.name);
        let all = names().collect::<Vec<_>>().join(", ");
        return Err(format!(
            "{} has no argument {unknown:.60?}.{} It takes: {all}",
            op.name,
            suggest(unknown, names())
        ));
    }
    let mut args = Map::new();
    for arg in &op.args {
        let value = given.get(arg.name).filter(|value| !is_absent(op, arg, value));
        let value = match (value, arg.default) {
            (Some(value), _) => normalise(arg.ty, value).map_err(|want| format!("`{}` must be {want}", arg.name))?,
            (None, Some(default)) => serde_json::from_str(default).unwrap_or_default(),
            (None, None) if arg.required => return Err(format!("{} needs `{}`", op.name, arg.name)),
            (None, None) => continue,
        };
        args.insert(arg.name.into(), value);
    }
    filter::take_paging(&mut args)?;
    check_together(op, &mut args)?;
    Ok(args)
}

/// " Did you mean …?", or nothing.
pub(crate) fn suggest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> String {
    let typed: String = typed.chars().take(60).flat_map(char::to_lowercase).collect();
    known
        .map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(String::new, |(_, name)| format!(" Did you mean `{name}`?"))
}

/// An empty string clears a list or an optional field, and elsewhere stands for an argument left out.
fn is_absent(op: &Op, arg: &Arg, value: &Value) -> bool {
    let clears = match arg.ty {
        Type::List | Type::Ids(_) | Type::Roles(_) => !arg.places.is_empty(),
        _ if op.method != "PATCH" => false,
        _ => matches!(arg.name, "externalId" | "secondaryRequireExtJwtSigner" | "enrollAttributeClaimsSelector"),
    };
    value.is_null() || (value == "" && !clears)
}

fn normalise(ty: Type, value: &Value) -> Result<Value, String> {
    let text = value.as_str().map(str::trim);
    let fit = match ty {
        // As the predecessor's identityJson, which models send as text or as the object itself.
        Type::Secret if value.is_object() => Some(value.to_string().into()),
        Type::Text | Type::Secret | Type::Id(_) => scalar(value).map(Value::from),
        Type::Bool => value.as_bool().or_else(|| text?.to_lowercase().parse().ok()).map(Value::from),
        Type::Int => whole_number(value).map(Value::from),
        Type::Time => text.and_then(|text| text.parse::<jiff::Timestamp>().ok()).map(|time| time.to_string().into()),
        Type::Choice(choices) => {
            text.and_then(|text| choices.split('/').find(|choice| choice.eq_ignore_ascii_case(text))).map(Value::from)
        }
        Type::Object => embedded_json(value).filter(Value::is_object),
        Type::Objects => objects(value),
        Type::Bindings => objects(value).filter(are_bindings),
        Type::List | Type::Ids(_) => list(value).map(Value::from),
        Type::Roles(_) => list(value).filter(|roles| are_roles(roles)).map(Value::from),
    };
    fit.ok_or_else(|| expectation(ty))
}

/// What a value of this type looks like, to follow "must be".
pub(crate) fn expectation(ty: Type) -> String {
    match ty {
        Type::Text | Type::Secret => "text",
        Type::Id(_) => "an id or name",
        Type::Bool => "true or false",
        Type::Int => "a whole number",
        Type::Time => "a time with its zone, such as 2030-01-31T12:00:00Z",
        Type::Choice(choices) => return format!("one of {}", choices.replace('/', ", ")),
        Type::Object => "an object",
        Type::Objects => "a list of objects",
        Type::Bindings => r#"a JSON list of one or more {"serviceId":…,"configId":…}"#,
        Type::List => "a list of texts",
        Type::Ids(_) => "a list of ids or names",
        Type::Roles(_) => "a list of #attribute and @name, or #all alone",
    }
    .into()
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

fn whole_number(value: &Value) -> Option<i64> {
    let text = scalar(value)?;
    let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    whole.parse().ok().filter(|_| fraction.bytes().all(|digit| digit == b'0'))
}

pub(super) fn embedded_json(value: &Value) -> Option<Value> {
    value.as_str().map_or_else(|| Some(value.clone()), |text| serde_json::from_str(text).ok())
}

fn objects(value: &Value) -> Option<Value> {
    embedded_json(value).filter(|value| value.as_array().is_some_and(|items| items.iter().all(Value::is_object)))
}

/// The controller reads an empty list as "remove them all", so it is refused.
fn are_bindings(value: &Value) -> bool {
    let is_pair = |item: &Value| {
        item["serviceId"].is_string() && item["configId"].is_string() && item.as_object().is_some_and(|o| o.len() == 2)
    };
    value.as_array().is_some_and(|items| (1..=MAX_LIST_ITEMS).contains(&items.len()) && items.iter().all(is_pair))
}

/// A JSON list, or text that holds one, or the predecessor's comma-separated text.
fn list(value: &Value) -> Option<Vec<String>> {
    let items: Vec<String> = match value {
        Value::Array(items) => items.iter().map(scalar).collect::<Option<_>>()?,
        Value::String(text) if text.trim_start().starts_with('[') => return list(&embedded_json(value)?),
        Value::String(text) => text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect(),
        _ => return None,
    };
    (items.len() <= MAX_LIST_ITEMS).then_some(items)
}

fn are_roles(roles: &[String]) -> bool {
    roles.iter().all(|role| role.len() > 1 && role.starts_with(['#', '@']) && (role != "#all" || roles.len() == 1))
}

fn check_together(op: &Op, args: &mut Map<String, Value>) -> Result<(), String> {
    for (name, most) in [("limit", MAX_ROWS), ("offset", 100_000), ("durationMinutes", 100_000_000)] {
        if args.get(name).is_some_and(|value| value.as_u64().is_none_or(|count| count > most)) {
            return Err(format!("`{name}` must be from 0 to {most}"));
        }
    }
    let is_ca = op.kind.name == "cas";
    let attributes = args.get(if is_ca { "identityRoles" } else { "roleAttributes" }).and_then(Value::as_array);
    if attributes.into_iter().flatten().filter_map(Value::as_str).any(|attribute| attribute.starts_with(['#', '@'])) {
        return Err("role attributes carry no # or @: write `web` here, and `#web` in a policy".into());
    }
    let changes = |arg: &Arg| !arg.required && !arg.places.is_empty() && args.contains_key(arg.name);
    if op.method == "PATCH" && !op.args.iter().any(changes) {
        return Err(format!("{} was given nothing to change", op.name));
    }
    match op.name {
        "createPostureCheck" | "updatePostureCheck" => check_posture(op, args),
        "createIdentity" => check_enrollment(args),
        "ziti_access" if !args.contains_key("service") && !args.contains_key("identity") => {
            Err("ziti_access needs `service`, `identity` or both".into())
        }
        _ => Ok(()),
    }
}

fn check_posture(op: &Op, args: &mut Map<String, Value>) -> Result<(), String> {
    for (type_id, names) in POSTURE_ARGS {
        if args.get("typeId").is_none_or(|given| given != type_id) {
            if let Some(stray) = names.iter().find(|name| args.contains_key(**name)) {
                return Err(format!("`{stray}` belongs to a posture check of typeId {type_id}"));
            }
        } else if op.method == "POST" && type_id != "MFA" {
            if let Some(needed) = names.first().filter(|name| !args.contains_key(**name)) {
                return Err(format!("a posture check of typeId {type_id} needs `{needed}`"));
            }
            if type_id == "PROCESS_MULTI" {
                args.entry("semantic").or_insert("AllOf".into());
            }
        }
    }
    Ok(())
}

fn check_enrollment(args: &Map<String, Value>) -> Result<(), String> {
    let method = args.get("enrollment").and_then(Value::as_str);
    if args.contains_key("enrollmentCa") != (method == Some("ottca")) {
        return Err("`enrollmentCa` and enrollment ottca go together".into());
    }
    if args.contains_key("enrollmentUsername") && method != Some("updb") {
        return Err("`enrollmentUsername` needs enrollment updb".into());
    }
    Ok(())
}
