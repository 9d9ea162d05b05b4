//! What the upstreams offer, under the names that clients see.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::identity::{Identity, Subject};
use crate::config::regime::Regime;
use crate::config::upstream::is_name_char;
use crate::mcp::Object;
use crate::upstream::{Item, Listing, Upstream};

const MAX_NAME_BYTES: usize = 64;
const HASH_DIGITS: usize = 8;

pub struct Entry {
    /// A tool's or prompt's name for clients, or a URI, which stays as it is.
    pub name: String,
    /// The upstream's own.
    pub own_name: String,
    pub upstream: Arc<Upstream>,
    pub definition: Object,
    pub listing: Listing,
    read_only: bool,
    /// The tool that allow lists and rules see: for a prompt or resource, the method with the upstream's prefix.
    tool: String,
}

impl Entry {
    fn new(upstream: &Arc<Upstream>, listing: Listing, item: &Item) -> Self {
        let (prefix, mut definition) = (&upstream.spec.prefix, item.definition.clone());
        let mut name = item.name.clone();
        if matches!(listing, Listing::Tools | Listing::Prompts) {
            name = public_name(prefix, &item.name);
            definition.insert("name".into(), name.clone().into());
        }
        let tool = if listing == Listing::Tools { name.clone() } else { format!("{prefix}{}", listing.use_method()) };
        let (own_name, upstream) = (item.name.clone(), upstream.clone());
        Self { name, own_name, upstream, definition, listing, read_only: item.read_only, tool }
    }

    pub fn subject(&self) -> Subject<'_> {
        match self.listing {
            Listing::Tools => Subject { own_name: &self.own_name, ..Subject::new(&self.tool, self.read_only) },
            other => Subject { own_name: other.use_method(), ..Subject::new(&self.tool, true) },
        }
    }
}

#[derive(Default)]
pub struct Catalog {
    entries: BTreeMap<Listing, Vec<Arc<Entry>>>,
    by_name: BTreeMap<Listing, HashMap<String, Arc<Entry>>>,
    /// For a URI that is in no list: one for each upstream that has resources.
    unlisted: Vec<Arc<Entry>>,
    /// Tools that exist and are not offered, with the rule and the reason.
    pub withheld: HashMap<String, (&'static str, String)>,
    /// Each upstream with a name that another has too, and the error.
    pub clashes: Vec<(String, String)>,
}

impl Catalog {
    /// A name that two upstreams use goes to neither, and one of our own is never given away.
    pub fn new(upstreams: &[Arc<Upstream>], is_ours: impl Fn(&str) -> bool) -> Self {
        let mut catalog = Self::default();
        let offers: Vec<_> = upstreams.iter().filter_map(|upstream| Some((upstream, upstream.offer()?))).collect();
        for listing in Listing::ALL {
            let items =
                offers.iter().flat_map(|(upstream, offer)| offer.items(listing).iter().map(move |it| (upstream, it)));
            let all: Vec<_> = items.map(|(upstream, item)| Arc::new(Entry::new(upstream, listing, item))).collect();
            let mut users: HashMap<&str, Vec<&Entry>> = HashMap::new();
            all.iter().for_each(|entry| users.entry(&entry.name).or_default().push(entry));
            for entry in &all {
                let other = users[entry.name.as_str()].iter().find(|other| !std::ptr::eq(**other, &**entry));
                let other = other.map(|other| format!("`{}` of upstreams.{}", other.own_name, other.upstream.name));
                match other
                    .or_else(|| (listing == Listing::Tools && is_ours(&entry.name)).then(|| "a built-in tool".into()))
                {
                    Some(other) => catalog.add_clash(entry, &other),
                    None => {
                        catalog.by_name.entry(listing).or_default().insert(entry.name.clone(), entry.clone());
                        catalog.entries.entry(listing).or_default().push(entry.clone());
                    }
                }
            }
        }
        for (upstream, offer) in &offers {
            for (name, why) in &offer.unpinned {
                catalog.withheld.insert(public_name(&upstream.spec.prefix, name), ("pins.changed", why.clone()));
            }
            if offer.capabilities.contains_key("resources") {
                catalog.unlisted.push(Arc::new(Entry::new(upstream, Listing::Resources, &Item::default())));
            }
        }
        catalog
    }

    fn add_clash(&mut self, entry: &Entry, other: &str) {
        let (name, upstream) = (&entry.name, &entry.upstream.name);
        let fix = match entry.listing {
            Listing::Tools | Listing::Prompts => "give the upstream a `prefix` of its own",
            Listing::Resources | Listing::Templates => "a URI cannot be renamed, so only one of them can offer it",
        };
        let problem = format!(
            "config error: upstreams.{upstream}: the name `{name}` collides with {other}, and is not offered; {fix}"
        );
        if entry.listing == Listing::Tools {
            self.withheld.insert(name.clone(), ("config.collision", problem.clone()));
        }
        self.clashes.push((upstream.clone(), problem));
    }

    pub fn entries(&self, listing: Listing) -> &[Arc<Entry>] {
        self.entries.get(&listing).map_or(&[], Vec::as_slice)
    }

    pub fn named(&self, listing: Listing, name: &str) -> Option<&Arc<Entry>> {
        self.by_name.get(&listing)?.get(name)
    }

    /// Whose a URI is: by the lists, else by the template that shares the longest start with it, else by its scheme,
    /// else the only upstream's that has resources. Where that leaves two, it is nobody's.
    pub fn resource(&self, uri: &str) -> Option<&Arc<Entry>> {
        let fixed_start =
            |entry: &Entry| entry.name.split('{').next().filter(|start| uri.starts_with(start)).map(str::len);
        let templates = self.entries(Listing::Templates).iter();
        let longest = templates.clone().filter_map(|entry| fixed_start(entry)).max();
        let scheme = |uri: &str| uri.split_once(':').map(|(scheme, _)| scheme.to_lowercase());
        let listed = self.entries(Listing::Resources).iter().chain(templates.clone());
        (self.named(Listing::Resources, uri).or_else(|| self.named(Listing::Templates, uri)))
            .or_else(|| of_one_upstream(templates.filter(|entry| longest.is_some() && fixed_start(entry) == longest)))
            .or_else(|| of_one_upstream(listed.filter(|entry| scheme(&entry.name) == scheme(uri))))
            .or_else(|| of_one_upstream(self.unlisted.iter()))
    }

    pub fn shows_any_of(&self, upstream: &Arc<Upstream>, regime: &Regime, identity: &Identity) -> bool {
        let mut its = self.entries.values().flatten().filter(|entry| Arc::ptr_eq(&entry.upstream, upstream));
        its.any(|entry| identity.sees(regime, entry.subject()))
    }
}

fn of_one_upstream<'a>(mut entries: impl Iterator<Item = &'a Arc<Entry>>) -> Option<&'a Arc<Entry>> {
    entries.next().filter(|first| entries.all(|entry| Arc::ptr_eq(&entry.upstream, &first.upstream)))
}

/// Within `[A-Za-z0-9_-]{1,64}`, and the same at every start: one odd name can hide all tools from a client.
fn public_name(prefix: &str, own: &str) -> String {
    let mut name: String = prefix.chars().chain(own.chars().map(|c| if is_name_char(c) { c } else { '_' })).collect();
    if name.len() > MAX_NAME_BYTES {
        name.truncate(MAX_NAME_BYTES - HASH_DIGITS - 1);
        name = format!("{name}_{}", &crate::text::short_hash(own.as_bytes())[..HASH_DIGITS]);
    }
    name
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn long_names_that_differ_at_the_end_stay_apart() {
        let long = |end| public_name("files_", &format!("{}{end}", "x".repeat(70)));
        assert_ne!(long("a"), long("b"));
        assert_eq!(public_name("db_", "table.read é"), "db_table_read__");
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn every_name_suits_every_client(prefix in "[a-z_]{0,40}", own in ".{1,200}") {
            let name = public_name(&prefix, &own);
            prop_assert!((1..=64).contains(&name.len()) && name.chars().all(is_name_char) && name.starts_with(&prefix));
        }
    }
}
