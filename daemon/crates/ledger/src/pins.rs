//! Upstreams' definitions as first seen, and the changes to them that wait for the owner.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::registry::State;
use crate::{Error, Result};

/// Follows a tool's name in the name of the pin that holds its claim to be read-only. Stored rows carry it.
pub const READ_ONLY_PIN: &str = " (read-only)";

/// Something that an upstream offers now: a tool, or its instructions.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Definition {
    /// Unique within the upstream.
    pub name: String,
    /// Core's hash of it, which alone decides whether it has changed.
    pub hash: String,
    /// Redacted, to show the owner the difference.
    pub definition: Box<RawValue>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PinVersion {
    pub hash: String,
    pub seen: Timestamp,
    pub definition: Box<RawValue>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pin {
    pub upstream: String,
    pub name: String,
    /// None for a definition that appeared after the upstream was first seen.
    pub accepted: Option<PinVersion>,
    pub pending: Option<PinVersion>,
}

impl Pin {
    /// Whether a definition with this hash may be offered.
    pub fn allows(&self, hash: &str) -> bool {
        self.accepted.as_ref().is_some_and(|accepted| accepted.hash == hash)
    }

    fn awaits(&self, hash: &str) -> bool {
        self.pending.as_ref().is_some_and(|pending| pending.hash == hash)
    }
}

/// A pending version that the owner accepts. The hash makes sure that it is the one they were shown.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PinChoice {
    pub upstream: String,
    pub name: String,
    pub hash: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PinChange {
    change: String,
    upstream: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<String>,
    pins: Vec<Pin>,
}

impl PinChange {
    fn new(change: &str, upstream: &str, pins: Vec<Pin>) -> Self {
        Self { change: change.into(), upstream: upstream.into(), by: None, pins }
    }
}

/// By upstream, then by name.
#[derive(Default)]
pub(crate) struct Pins(BTreeMap<String, BTreeMap<String, Pin>>);

impl Pins {
    pub fn list(&self, upstream: Option<&str>) -> Vec<Pin> {
        let chosen = self.0.iter().filter(|(name, _)| upstream.is_none_or(|wanted| wanted == *name));
        chosen.flat_map(|(_, pins)| pins.values().cloned()).collect()
    }

    /// Accepts all that an upstream offers on first sight. Later, whatever differs becomes pending.
    pub fn observe(&self, upstream: &str, offered: &[Definition]) -> Vec<PinChange> {
        let (known, seen) = (self.0.get(upstream), Timestamp::now());
        let changed = offered.iter().filter_map(|Definition { name, hash, definition }| {
            let version = || Some(PinVersion { hash: hash.clone(), seen, definition: definition.clone() });
            let (accepted, pending) = match known.map(|pins| pins.get(name)) {
                None => (version(), None),
                Some(None) => (None, version()),
                Some(Some(pin)) if pin.allows(hash) => pin.pending.as_ref().map(|_| (pin.accepted.clone(), None))?,
                Some(Some(pin)) if pin.awaits(hash) => return None,
                Some(Some(pin)) => (pin.accepted.clone(), version()),
            };
            Some(Pin { upstream: upstream.into(), name: name.clone(), accepted, pending })
        });
        let changed: Vec<Pin> = changed.collect();
        match known {
            None => vec![PinChange::new("first_seen", upstream, changed)],
            Some(_) if changed.is_empty() => vec![],
            Some(_) => vec![PinChange::new("changed", upstream, changed)],
        }
    }

    pub fn accept(&self, choices: &[PinChoice], by: &str) -> Result<Vec<PinChange>> {
        let mut changes = Vec::new();
        for PinChoice { upstream, name, hash } in choices {
            match self.0.get(upstream).and_then(|pins| pins.get(name)) {
                Some(pin) if pin.allows(hash) => {}
                Some(pin) if pin.awaits(hash) => {
                    let pin = Pin { accepted: pin.pending.clone(), pending: None, ..pin.clone() };
                    changes.push(PinChange { by: Some(by.into()), ..PinChange::new("accepted", upstream, vec![pin]) });
                }
                _ => {
                    return Err(Error::Refused(format!(
                        "that version of {name:?} from {upstream:?} is not waiting; look again with `hearthgate pins`"
                    )));
                }
            }
        }
        Ok(changes)
    }
}

impl State for Pins {
    const EVENT: &str = "pin";
    type Change = PinChange;

    fn apply(&mut self, change: PinChange) {
        self.0.entry(change.upstream).or_default().extend(change.pins.into_iter().map(|pin| (pin.name.clone(), pin)));
    }

    fn restate(&self) -> Vec<PinChange> {
        self.0.keys().map(|upstream| PinChange::new("restated", upstream, self.list(Some(upstream)))).collect()
    }
}
