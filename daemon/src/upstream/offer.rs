//! What an upstream offers: fetched page by page, checked, redacted, and held to its pins.

use std::collections::{BTreeMap, HashMap, HashSet};

use hearthgate_ledger::{Definition, Request, Response};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Upstream;
use super::connection::Connection;
use super::lists::{Listing, Lists};
use crate::config::regime::Regime;
use crate::mcp::{self, Object, object};

const MAX_PAGES: usize = 1000;
const MAX_ITEMS: usize = 10_000;
/// What a model reads of a tool. Annotations and `_meta` vary between starts of honest servers.
const PINNED: [&str; 5] = ["name", "title", "description", "inputSchema", "outputSchema"];
const INSTRUCTIONS_PIN: &str = "(instructions)";

#[derive(Clone, Default, PartialEq)]
pub struct Item {
    /// Its name, URI or URI template.
    pub name: String,
    pub definition: Object,
    /// A tool whose pinned definition says so.
    pub read_only: bool,
}

#[derive(Clone, Default)]
pub struct Offer {
    pub capabilities: Object,
    pub instructions: Option<String>,
    /// Tools that differ from their pins, each with the reason that it is withheld.
    pub unpinned: Vec<(String, String)>,
    items: BTreeMap<Listing, Vec<Item>>,
    faults: BTreeMap<Listing, Vec<String>>,
}

impl Offer {
    /// `old` with `lists` fetched anew.
    pub async fn fetch(
        upstream: &Upstream,
        connection: &Connection,
        lists: Lists,
        old: Option<&Self>,
    ) -> Result<Self, String> {
        let server = connection.server().ok_or("has not shaken hands")?;
        let mut offer = Self { capabilities: server.capabilities.clone(), ..old.cloned().unwrap_or_default() };
        let wanted = Listing::ALL.into_iter().filter(|listing| lists.with(Lists::of(*listing)) == lists);
        for listing in wanted {
            let mut faults = Vec::new();
            let listed = pages(connection, listing, &mut faults).await?;
            let regime = upstream.gateway.regime();
            let mut names = HashSet::new();
            let mut items = Vec::new();
            for listed in listed {
                match item(&regime, listing, listed) {
                    Ok(item) => items.extend(names.insert(item.name.clone()).then_some(item)),
                    Err(fault) => faults.push(fault),
                }
            }
            offer.items.insert(listing, items);
            offer.faults.insert(listing, faults.iter().take(20).map(|fault| regime.for_record(fault)).collect());
        }
        if lists.tools {
            let regime = upstream.gateway.regime();
            offer.instructions = server.instructions.as_ref().map(|text| regime.redactor.text(text).into_owned());
            offer.hold_to_pins(upstream).await.map_err(|reason| format!("cannot be held to its pins: {reason}"))?;
        }
        Ok(offer)
    }

    pub fn items(&self, listing: Listing) -> &[Item] {
        self.items.get(&listing).map_or(&[], Vec::as_slice)
    }

    pub fn faults(&self) -> impl Iterator<Item = String> {
        self.faults.values().flatten().chain(self.unpinned.iter().map(|(_, reason)| reason)).cloned()
    }

    pub fn differs_from(&self, old: Option<&Self>) -> Lists {
        let differs = |listing: &Listing| self.items(*listing) != old.map_or(&[][..], |old| old.items(*listing));
        Listing::ALL.into_iter().filter(differs).map(Lists::of).fold(Lists::default(), Lists::with)
    }

    async fn hold_to_pins(&mut self, upstream: &Upstream) -> Result<(), String> {
        let tools = self.items.entry(Listing::Tools).or_default();
        let claim = |tool: &Item| format!("{}{}", tool.name, hearthgate_ledger::READ_ONLY_PIN);
        let mut offered = Vec::new();
        for tool in tools.iter() {
            let pinned = tool.definition.iter().filter(|(key, _)| PINNED.contains(&key.as_str()));
            offered.push(definition(
                tool.name.clone(),
                pinned.map(|(key, value)| (key.clone(), value.clone())).collect(),
            )?);
            offered.extend(tool.read_only.then(|| definition(claim(tool), json!({"readOnlyHint": true}))).transpose()?);
        }
        offered.extend(
            self.instructions.as_ref().map(|text| definition(INSTRUCTIONS_PIN.into(), json!(text))).transpose()?,
        );
        let hashes: HashMap<_, _> = offered.iter().map(|it| (it.name.clone(), it.hash.clone())).collect();
        let observe = Request::ObservePins { upstream: upstream.name.clone(), offered };
        let Response::Pins(pins) = upstream.gateway.ask_ledger(observe).await? else {
            return Err("no pins came".into());
        };
        let accepted: HashSet<_> = pins
            .iter()
            .filter(|pin| hashes.get(&pin.name).is_some_and(|hash| pin.allows(hash)))
            .map(|pin| &*pin.name)
            .collect();

        let review = "until the owner accepts it; `hearthgate pins` shows the difference";
        let withheld = tools.extract_if(.., |tool| !accepted.contains(&*tool.name));
        let why = |name: &str| {
            format!("the tool {name:?} is new or has changed since it was pinned, and is withheld {review}")
        };
        self.unpinned = withheld.map(|tool| (tool.name.clone(), why(&tool.name))).collect();
        let faults = self.faults.entry(Listing::Tools).or_default();
        for tool in tools.iter_mut().filter(|tool| tool.read_only && !accepted.contains(&*claim(tool))) {
            faults.push(format!("the tool {:?} newly claims to be read-only, and is not believed {review}", tool.name));
            tool.read_only = false;
            tool.definition["annotations"]["readOnlyHint"] = false.into();
        }
        if self.instructions.take_if(|_| !accepted.contains(INSTRUCTIONS_PIN)).is_some() {
            faults.push(format!("its instructions have changed, and are withheld {review}"));
        }
        Ok(())
    }
}

fn definition(name: String, mut pinned: Value) -> Result<Definition, String> {
    pinned.sort_all_objects();
    let definition = serde_json::value::to_raw_value(&pinned).map_err(|error| error.to_string())?;
    Ok(Definition { name, hash: crate::text::hash_json(&pinned), definition })
}

/// Every page of a list. One that fails, or never ends, gives what it gave until then and a fault.
async fn pages(connection: &Connection, listing: Listing, faults: &mut Vec<String>) -> Result<Vec<Value>, String> {
    let [method, capability, key, _] = listing.words();
    let (mut all, mut cursors, mut params) = (Vec::new(), HashSet::new(), Object::new());
    // Some servers forget to declare their tools.
    let declared = connection.can(capability);
    if !declared && listing != Listing::Tools {
        return Ok(all);
    }
    loop {
        let mut page = match connection.request(method, params).answer().await.ok_or("closed its output")? {
            Ok(page) => page,
            Err(error) if !declared || error.code == mcp::ErrorCode::METHOD_NOT_FOUND => return Ok(all),
            // Pinning half a list would withhold the other half later.
            Err(error) if listing == Listing::Tools => {
                return Err(format!("failed to list its tools: {}", error.message));
            }
            Err(error) => {
                faults.push(format!("{method} failed: {}", error.message));
                return Ok(all);
            }
        };
        if let Some(Value::Array(items)) = page.swap_remove(key) {
            all.extend(items);
        }
        let cursor = mcp::text(&page, "nextCursor");
        let is_endless = cursor.is_some_and(|cursor| !cursors.insert(cursor.to_owned()) || cursors.len() >= MAX_PAGES);
        if is_endless || all.len() > MAX_ITEMS {
            faults.push(format!(
                "{method} was cut short: its cursor repeats, or it has over {MAX_PAGES} pages or {MAX_ITEMS} items"
            ));
            all.truncate(MAX_ITEMS);
            return Ok(all);
        }
        let Some(cursor) = cursor else { return Ok(all) };
        params = object! {"cursor": cursor};
    }
}

/// One invalid definition would make a client drop the whole list.
fn item(regime: &Regime, listing: Listing, listed: Value) -> Result<Item, String> {
    let [method, _, _, name_key] = listing.words();
    let mut definition = mcp::into_object(listed);
    let name = mcp::text(&definition, name_key).filter(|name| !name.is_empty()).map(String::from);
    let name = name.ok_or_else(|| format!("an item of {method} has no `{name_key}`, and is not offered"))?;
    definition.retain(|_, value| !value.is_null());
    if let Some(Value::Object(schema)) = definition.get_mut("inputSchema") {
        schema.entry("type").or_insert("object".into());
    }
    regime.redact(&mut definition);
    let value = Value::Object(definition);
    let checked = match listing {
        Listing::Tools if value["inputSchema"]["type"] != "object" => {
            Err("its inputSchema is not of type object".into())
        }
        Listing::Tools => rmcp::model::Tool::deserialize(&value).map(drop).map_err(|error| error.to_string()),
        Listing::Prompts => rmcp::model::Prompt::deserialize(&value).map(drop).map_err(|error| error.to_string()),
        _ => value["name"].as_str().map(drop).ok_or("it has no `name`".into()),
    };
    checked.map_err(|problem: String| format!("{name:?} in {method} is invalid, and is not offered: {problem}"))?;
    Ok(Item { name, read_only: value["annotations"]["readOnlyHint"] == true, definition: mcp::into_object(value) })
}
