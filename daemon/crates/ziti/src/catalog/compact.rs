//! The compact tools: each names an operation of the table by its kind and a verb.

use serde_json::{Map, Value, json};

use super::args::{embedded_json, suggest};
use super::table::{Api, Kind, Op, Paging, TABLE};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    List,
    Get,
    Create,
    Update,
    Delete,
    Act,
    Network,
}

impl Verb {
    pub const ALL: [Self; 7] =
        [Self::List, Self::Get, Self::Create, Self::Update, Self::Delete, Self::Act, Self::Network];

    pub fn tool(self) -> &'static str {
        match self {
            Self::List => "ziti_list",
            Self::Get => "ziti_get",
            Self::Create => "ziti_create",
            Self::Update => "ziti_update",
            Self::Delete => "ziti_delete",
            Self::Act => "ziti_act",
            Self::Network => "ziti_network",
        }
    }

    /// The compact tool that reaches `op`; `None` if `op` is a tool of both sets.
    pub fn of(op: &Op) -> Option<Self> {
        let plain = op.part().is_empty();
        Some(match op.method {
            _ if op.name.starts_with("ziti_") => return None,
            _ if op.kind.api == Api::Meta => Self::Network,
            _ if op.paging != Paging::None => Self::List,
            _ if op.read_only => Self::Get,
            "POST" if plain && op.kind.name != "database" => Self::Create,
            "PATCH" if plain => Self::Update,
            "DELETE" if plain && op.takes_id() => Self::Delete,
            _ => Self::Act,
        })
    }

    pub fn ops(self) -> impl Iterator<Item = &'static Op> {
        TABLE.ops.iter().filter(move |op| Self::of(op) == Some(self))
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::List => {
                "OpenZiti: list resources of a kind, with the total. With id and part, list what one resource is related \
                 to, such as kind=services id=web part=identities."
            }
            Self::Get => {
                "OpenZiti: get one resource by id or name, or a part of it. Also kind=version, summary (counts) and \
                 current-identity."
            }
            Self::Create => {
                "OpenZiti: create a resource. ziti_describe shows each kind's fields. Examples: identities \
                 {name, admin, roleAttributes:[\"web\"], enrollment:\"ott\"}; service-policies {name, type:\"Dial\", \
                 semantic:\"AnyOf\", identityRoles:[\"#web\"], serviceRoles:[\"@wiki\"]}."
            }
            Self::Update => {
                "OpenZiti: change the given fields of a resource. A list replaces the old one; [] empties it."
            }
            Self::Delete => "OpenZiti: delete a resource by id or name.",
            Self::Act => "OpenZiti: run any other operation that changes something. ziti_describe shows its fields.",
            Self::Network => {
                "OpenZiti: list networks, select one for later calls, sign in to a saved one (give only network) or out."
            }
        }
    }

    pub fn schema(self) -> Value {
        let by_operation = matches!(self, Self::Act | Self::Network);
        let selector = if by_operation { "operation" } else { "kind" };
        let mut choices: Vec<_> = self.ops().map(|op| if by_operation { op.name } else { op.kind.name }).collect();
        choices.dedup();
        let mut properties = json!({ selector: { "type": "string", "enum": choices } });
        let mut required = vec![selector];
        if !matches!(self, Self::Create | Self::Network) {
            properties["id"] = json!({ "type": "string", "description": "Id or name" });
        }
        if matches!(self, Self::List | Self::Get) {
            let mut parts: Vec<_> = self.ops().map(Op::part).filter(|part| !part.is_empty()).collect();
            parts.sort();
            parts.dedup();
            properties["part"] = json!({ "type": "string", "enum": parts });
        }
        if self == Self::List {
            let example = r#"Such as: name icontains "web" and anyOf(roleAttributes)="prod" sort by name; type="Dial""#;
            properties["filter"] = json!({ "type": "string", "description": example });
            properties["columns"] =
                json!({ "type": "array", "items": { "type": "string" }, "description": "Only these fields" });
            properties["limit"] = json!({ "type": "integer", "description": "Default 100, at most 5000" });
            properties["offset"] = json!({ "type": "integer" });
        }
        properties["fields"] = json!({ "type": "object", "description": "The operation's other arguments" });
        properties["network"] = json!({ "type": "string", "description": "Default: the selected network" });
        match self {
            Self::Create => required.push("fields"),
            Self::Update => required.extend(["id", "fields"]),
            Self::Delete => required.push("id"),
            _ => {}
        }
        json!({ "type": "object", "properties": properties, "required": required })
    }

    /// The operation that a call means, and its arguments in that operation's form.
    pub fn unfold(self, given: &Map<String, Value>) -> Result<(&'static Op, Map<String, Value>), String> {
        let mut args: Map<_, _> = given.clone().into_iter().filter(|(_, value)| !value.is_null()).collect();
        let fields = match args.shift_remove("fields").map(|fields| embedded_json(&fields)) {
            None => Map::new(),
            Some(Some(Value::Object(fields))) => fields,
            Some(_) => return Err("`fields` must be an object".into()),
        };
        for (name, value) in fields {
            if args.get(&name).is_some_and(|outer| *outer != value) {
                return Err(format!("{name:.60?} is given both inside and outside `fields`"));
            }
            args.insert(name, value);
        }
        if args.get("id").is_some_and(|id| id == "") {
            args.shift_remove("id");
        }
        let mut take = |name| args.shift_remove(name).and_then(|value| value.as_str().map(str::to_owned));
        let op = if matches!(self, Self::Act | Self::Network) {
            self.by_name(&take("operation").unwrap_or_default())?
        } else {
            let kind = take("kind").ok_or_else(|| format!("{} needs `kind`", self.tool()))?;
            let part = take("part").unwrap_or_default();
            self.by_kind(find_kind(&kind)?, &part, args.contains_key("id"))?
        };
        Ok((op, args))
    }

    fn by_name(self, name: &str) -> Result<&'static Op, String> {
        self.ops().find(|op| op.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names = self.ops().map(|op| op.name).collect::<Vec<_>>().join(", ");
            format!("`operation` must be one of {names}")
        })
    }

    fn by_kind(self, kind: &Kind, part: &str, has_id: bool) -> Result<&'static Op, String> {
        // Listing and getting are both reads, so a model that mixes them up is understood.
        let reads = matches!(self, Self::List | Self::Get);
        let of_kind = TABLE.ops.iter().filter(|op| op.kind.name == kind.name);
        let offered: Vec<_> =
            of_kind.filter(|op| if reads { op.read_only } else { Self::of(op) == Some(self) }).collect();
        let part = letters(part);
        let fits: Vec<_> = match offered[..] {
            [only] if part.is_empty() => vec![only],
            _ => offered.iter().copied().filter(|op| letters(&op.part()) == part).collect(),
        };
        fits.iter().find(|op| op.takes_id() == has_id).or(fits.first()).copied().ok_or_else(|| {
            let parts: Vec<_> = offered.iter().map(|op| op.part()).filter(|part| !part.is_empty()).collect();
            match parts[..] {
                [] => format!("{} cannot do that for {}; ziti_describe shows what can be done", self.tool(), kind.name),
                _ => format!("`part` for {} must be one of {}", kind.name, parts.join(", ")),
            }
        })
    }
}

fn letters(text: &str) -> String {
    text.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Takes `service-policies`, `servicePolicy` and the like.
pub(super) fn find_kind(typed: &str) -> Result<&'static Kind, String> {
    let wanted = letters(typed);
    let kinds = || TABLE.kinds.iter().filter(|kind| matches!(kind.api, Api::Edge | Api::Fabric));
    kinds()
        .find(|kind| kind.name == typed)
        .or_else(|| {
            kinds().find(|kind| {
                [kind.name, kind.singular, kind.name.trim_end_matches('s')].iter().any(|name| letters(name) == wanted)
            })
        })
        .ok_or_else(|| {
            format!("unknown `kind`.{} ziti_describe lists them", suggest(typed, kinds().map(|kind| kind.name)))
        })
}
