//! The operation table, parsed from `operations.txt` on first use.

use std::collections::HashMap;
use std::sync::LazyLock;

/// Who answers an operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Api {
    Edge,
    Fabric,
    /// Worked out in the egress from many requests.
    Analysis,
    Meta,
}

/// A kind of resource, such as identities.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Kind {
    pub name: &'static str,
    pub singular: &'static str,
    pub plural: &'static str,
    pub named: bool,
    pub api: Api,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Type {
    Text,
    Secret,
    Bool,
    Int,
    Time,
    Object,
    Objects,
    List,
    /// The choices, separated by `/`.
    Choice(&'static str),
    /// An id or name of this kind.
    Id(&'static str),
    Ids(&'static str),
    Roles(&'static str),
    /// Pairs of a service and a config.
    Bindings,
}

/// Where an argument goes in the request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    /// A dotted path in the JSON body.
    Field(&'static str),
    Query(&'static str),
    Header(&'static str),
    WholeBody,
}

#[derive(Debug, Clone)]
pub(crate) struct Arg {
    pub name: &'static str,
    pub ty: Type,
    pub required: bool,
    /// JSON.
    pub default: Option<&'static str>,
    /// Empty for arguments that fill the path or that we act on ourselves.
    pub places: Vec<Place>,
    pub help: &'static str,
    updatable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Paging {
    None,
    ByController,
    ByUs,
}

#[derive(Debug)]
pub(crate) struct Op {
    pub name: &'static str,
    pub kind: Kind,
    pub method: &'static str,
    pub path: &'static str,
    pub paging: Paging,
    pub read_only: bool,
    pub destructive: bool,
    pub unserved: bool,
    pub description: &'static str,
    pub args: Vec<Arg>,
}

#[derive(Default)]
pub(crate) struct Table {
    pub kinds: Vec<Kind>,
    pub ops: Vec<Op>,
    by_name: HashMap<&'static str, usize>,
}

const SOURCE: &str = include_str!("operations.txt");

/// A table that did not parse would be empty, and a test holds that it parses.
pub(crate) static TABLE: LazyLock<Table> = LazyLock::new(|| Table::parse(SOURCE).unwrap_or_default());

impl Table {
    pub fn op(&self, name: &str) -> Option<&Op> {
        self.ops.get(*self.by_name.get(name)?)
    }

    pub fn kind(&self, name: &str) -> Option<&Kind> {
        self.kinds.iter().find(|kind| kind.name == name)
    }

    /// The operation that lists all of a kind.
    pub fn listing(&self, kind: &str) -> Option<&Op> {
        self.ops.iter().find(|op| op.kind.name == kind && op.paging == Paging::ByController && !op.takes_id())
    }

    /// The error is the line at fault.
    fn parse(source: &'static str) -> Result<Self, &'static str> {
        let mut table = Self::default();
        let mut api = Api::Edge;
        for line in source.lines().filter(|line| !line.is_empty() && !line.starts_with("//")) {
            match line {
                "FABRIC" => api = Api::Fabric,
                "OURS" => api = Api::Analysis,
                "META" => api = Api::Meta,
                _ if line.starts_with('[') => table.kinds.push(Kind::parse(line, api).ok_or(line)?),
                _ if line.starts_with(' ') => table.add_args(line.trim_start()).ok_or(line)?,
                _ => {
                    let op = table.kinds.last().and_then(|kind| Op::parse(line, *kind)).ok_or(line)?;
                    table.by_name.insert(op.name, table.ops.len());
                    table.ops.push(op);
                }
            }
        }
        table.ops.iter_mut().for_each(Op::add_common_args);
        Ok(table)
    }

    fn add_args(&mut self, line: &'static str) -> Option<()> {
        let added = match line.strip_prefix('+') {
            Some(from) => {
                let inherited = self.op(from)?.args.iter().filter(|arg| arg.updatable);
                inherited.map(|arg| Arg { required: false, default: None, ..arg.clone() }).collect()
            }
            None => vec![Arg::parse(line, self.ops.last()?.path)?],
        };
        let op = self.ops.last_mut()?;
        added.into_iter().for_each(|arg| op.add(arg));
        Some(())
    }
}

impl Kind {
    fn parse(line: &'static str, api: Api) -> Option<Self> {
        let (name, rest) = line.strip_prefix('[')?.split_once("] ")?;
        let mut parts = rest.split(" | ");
        Some(Self { name, singular: parts.next()?, plural: parts.next()?, named: parts.next() == Some("named"), api })
    }
}

impl Op {
    fn parse(line: &'static str, kind: Kind) -> Option<Self> {
        let (head, description) = line.split_once(" | ").unwrap_or((line, ""));
        let mut words = head.split(' ');
        let (name, method, path) = (words.next()?, words.next()?, words.next()?);
        let (mut paging, mut read_only, mut harmless, mut unserved) = (Paging::None, method == "GET", false, false);
        for flag in words {
            match flag {
                "paged" => paging = Paging::ByController,
                "whole" => paging = Paging::ByUs,
                "reads" => read_only = true,
                "harmless" => harmless = true,
                "unserved" => unserved = true,
                _ => return None,
            }
        }
        let destructive = !read_only && !harmless;
        let mut op =
            Self { name, kind, method, path, paging, read_only, destructive, unserved, description, args: vec![] };
        if op.takes_id() {
            op.add(Arg { required: true, ..Arg::ours("id", Type::Id(kind.name), "") });
        }
        Some(op)
    }

    fn add(&mut self, arg: Arg) {
        if self.arg(arg.name).is_none() {
            self.args.push(arg);
        }
    }

    fn add_common_args(&mut self) {
        if self.paging == Paging::ByController {
            self.add(Arg::ours("filter", Type::Text, "Such as: name contains \"web\" sort by name"));
            self.add(Arg::ours("columns", Type::List, ""));
        }
        if self.paging != Paging::None {
            self.add(Arg::ours("limit", Type::Int, ""));
            self.add(Arg::ours("offset", Type::Int, ""));
        }
        if !matches!(self.name, "listNetworks" | "ziti_describe") {
            self.add(Arg::ours("network", Type::Text, ""));
        }
    }

    pub fn arg(&self, name: &str) -> Option<&Arg> {
        self.args.iter().find(|arg| arg.name == name)
    }

    pub fn takes_id(&self) -> bool {
        self.path.contains("{id}")
    }

    /// What the path says beyond the kind and ids: `services` in `/identities/{id}/services`.
    pub fn part(&self) -> String {
        if self.kind.name == "well-known-cas" {
            return String::new();
        }
        self.path.split('/').skip(2).filter(|segment| !segment.starts_with('{')).collect::<Vec<_>>().join("/")
    }
}

impl Arg {
    fn ours(name: &'static str, ty: Type, help: &'static str) -> Self {
        Self { name, ty, required: false, default: None, places: vec![], help, updatable: false }
    }

    fn parse(line: &'static str, path: &str) -> Option<Self> {
        let (head, help) = line.split_once(" | ").unwrap_or((line, ""));
        let mut words = head.split(' ');
        let name = words.next()?;
        let ty = Type::parse(words.next()?)?;
        let mut arg =
            Self { required: name.ends_with('*'), updatable: true, ..Self::ours(name.trim_end_matches('*'), ty, help) };
        for flag in words {
            match flag.split_at_checked(1)? {
                _ if flag == "once" => arg.updatable = false,
                ("=", default) => arg.default = Some(default),
                (">", ".") => arg.places.push(Place::WholeBody),
                (">", place) => arg.places.push(match place.split_at_checked(1)? {
                    ("?", query) => Place::Query(query),
                    ("^", header) => Place::Header(header),
                    _ => Place::Field(place),
                }),
                _ => return None,
            }
        }
        let in_path = path.split(['{', '}']).skip(1).step_by(2).any(|name| name == arg.name);
        if arg.places.is_empty() && !in_path {
            arg.places.push(Place::Field(arg.name));
        }
        Some(arg)
    }
}

impl Type {
    fn parse(word: &'static str) -> Option<Self> {
        Some(match word.split_once(':').unwrap_or((word, "")) {
            ("text", _) => Self::Text,
            ("secret", _) => Self::Secret,
            ("bool", _) => Self::Bool,
            ("int", _) => Self::Int,
            ("time", _) => Self::Time,
            ("object", _) => Self::Object,
            ("objects", _) => Self::Objects,
            ("list", _) => Self::List,
            ("bindings", _) => Self::Bindings,
            ("id", kind) => Self::Id(kind),
            ("ids", kind) => Self::Ids(kind),
            ("roles", kind) => Self::Roles(kind),
            _ if word.contains('/') => Self::Choice(word),
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_parses_and_refers_only_to_what_it_holds() {
        let table = Table::parse(SOURCE).unwrap();
        assert_eq!(table.by_name.len(), table.ops.len(), "a name stands twice");
        for arg in table.ops.iter().flat_map(|op| &op.args) {
            if let Type::Id(kind) | Type::Ids(kind) | Type::Roles(kind) = arg.ty {
                let kind = table.kind(kind).unwrap();
                assert!(!kind.named || table.listing(kind.name).is_some(), "{}", kind.name);
            }
            if let Some(default) = arg.default {
                serde_json::from_str::<serde_json::Value>(default).unwrap();
            }
        }
    }
}
