//! Holds installed packages against advisories in OSV's format or homelab-mcp's. Pure.

mod osv;
mod versions;

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;
use serde_json::value::RawValue;

pub use versions::Scheme;

use crate::facts::Affected;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Installed {
    pub name: String,
    pub version: String,
    /// Debian and Ubuntu file their advisories under the source package, whose version may differ too.
    pub source: String,
    pub source_version: String,
}

/// From /etc/os-release.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    pub id: String,
    pub version: String,
}

pub struct Matcher<'a> {
    scheme: Scheme,
    distribution: Distribution,
    by_name: HashMap<&'a str, Vec<&'a Installed>>,
    pub matches: Vec<Affected>,
    /// Advisories that could apply to this distribution.
    pub usable: u64,
    pub for_other_systems: u64,
    pub malformed: u64,
}

impl<'a> Matcher<'a> {
    pub fn new(installed: &'a [Installed], scheme: Scheme, distribution: Distribution) -> Self {
        let mut by_name: HashMap<&str, Vec<&Installed>> = HashMap::new();
        for package in installed {
            by_name.entry(&package.name).or_default().push(package);
            if package.source != package.name {
                by_name.entry(&package.source).or_default().push(package);
            }
        }
        Self { scheme, distribution, by_name, matches: Vec::new(), usable: 0, for_other_systems: 0, malformed: 0 }
    }

    /// Takes one file: OSV records (one, one a line, an array, or an API reply), or homelab-mcp's table.
    pub fn read(&mut self, bytes: &[u8]) -> Result<(), String> {
        for document in serde_json::Deserializer::from_slice(bytes).into_iter::<&RawValue>() {
            self.document(document.map_err(|error| format!("not JSON in UTF-8: {error}"))?, 0);
        }
        Ok(())
    }

    fn document(&mut self, document: &RawValue, depth: u8) {
        let text = document.get();
        if text.starts_with('[') && depth < 2 {
            let items: Vec<&RawValue> = serde_json::from_str(text).unwrap_or_default();
            return items.into_iter().for_each(|item| self.document(item, 2));
        }
        if let Ok(record) = serde_json::from_str::<osv::Record>(text) {
            return self.osv(&record);
        }
        match serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
            Ok(table) if depth == 0 && table.contains_key("vulns") => self.document(table["vulns"], 1),
            Ok(table) if depth == 0 && !table.contains_key("affected") => {
                table.iter().for_each(|(name, advisories)| self.exact(name, advisories));
            }
            _ => self.malformed += 1,
        }
    }

    /// homelab-mcp's advisories for one package, which list exact versions.
    fn exact(&mut self, name: &str, advisories: &RawValue) {
        let Ok(advisories) = serde_json::from_str::<Vec<Value>>(advisories.get()) else {
            self.malformed += 1;
            return;
        };
        // An empty list says that the package has no known advisory.
        self.usable += u64::from(advisories.is_empty());
        for advisory in &advisories {
            let listed = ["version", "affected_versions"].map(|key| &advisory[key]);
            let versions =
                listed.iter().flat_map(|value| value.as_array().map_or(std::slice::from_ref(*value), Vec::as_slice));
            let versions: Vec<&str> = versions.filter_map(Value::as_str).map(str::trim).collect();
            *if versions.is_empty() { &mut self.malformed } else { &mut self.usable } += 1;
            let field = |keys: &[&str]| keys.iter().find_map(|key| advisory[key].as_str()).map(short);
            for package in self.by_name.get(name).into_iter().flatten().filter(|package| package.name == name) {
                let without_epoch = package.version.split_once(':').filter(|_| self.scheme == Scheme::Rpm);
                if versions.contains(&without_epoch.map_or(package.version.as_str(), |(_, version)| version)) {
                    self.matches.push(Affected {
                        package: package.name.clone(),
                        version: package.version.clone(),
                        id: field(&["id", "cve", "advisory", "name"])
                            .unwrap_or_else(|| "an advisory without an id".into()),
                        summary: field(&["summary", "title", "description"]),
                        severity: field(&["severity"]),
                        fixed_in: field(&["fixed_version", "fixed_in", "fixed"]),
                    });
                }
            }
        }
    }
}

fn short(text: &str) -> String {
    let line = crate::scrub::line(text.lines().next().unwrap_or_default().as_bytes());
    line[..line.floor_char_boundary(160)].to_owned()
}
