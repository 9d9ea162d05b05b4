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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The ids and fixes that match libssl3 3.0.11-1~deb12u2 on Debian 12, and how many records were usable.
    fn check(database: &str) -> (Vec<String>, u64) {
        let version = "3.0.11-1~deb12u2".to_owned();
        let installed =
            [Installed { name: "libssl3".into(), source: "openssl".into(), source_version: version.clone(), version }];
        let mut matcher =
            Matcher::new(&installed, Scheme::Dpkg, Distribution { id: "debian".into(), version: "12".into() });
        matcher.read(database.as_bytes()).unwrap();
        let named = |found: &Affected| format!("{}>{}", found.id, found.fixed_in.as_deref().unwrap_or_default());
        (matcher.matches.iter().map(named).collect(), matcher.usable)
    }

    fn record(id: &str, ecosystem: &str, events: Value) -> Value {
        let package = json!({"ecosystem": ecosystem, "name": "openssl"});
        json!({"id": id, "affected": [{"package": package, "ranges": [{"type": "ECOSYSTEM", "events": events}]}]})
    }

    #[test]
    fn osv_ranges_match_by_source_package_and_release_in_every_wrapping() {
        let mut withdrawn = record("withdrawn", "Debian:12", json!([{"introduced": "0"}]));
        withdrawn["withdrawn"] = "2024-01-01T00:00:00Z".into();
        let records = [
            record("open", "Debian:12", json!([{"introduced": "0"}, {"fixed": "3.0.11-1"}])),
            record("just-fixed", "Debian:12", json!([{"introduced": "0"}, {"fixed": "3.0.11-1~deb12u2"}])),
            record("later", "Debian:12", json!([{"introduced": "3.1"}])),
            record("last", "Debian", json!([{"introduced": "3"}, {"last_affected": "3.0.11-1~deb12u2"}])),
            record(
                "unsorted",
                "Debian:12",
                json!([{"fixed": "4"}, {"introduced": "3"}, {"fixed": "2"}, {"introduced": "1"}]),
            ),
            record("old-release", "Debian:11", json!([{"introduced": "0"}])),
            record("python", "PyPI", json!([{"introduced": "0"}])),
            withdrawn,
        ];
        let lines = records.iter().map(Value::to_string).collect::<Vec<_>>().join("\r\n");
        for database in [json!(records).to_string(), json!({"vulns": records}).to_string(), lines] {
            assert_eq!(check(&database), (vec!["open>3.0.11-1".into(), "last>".into(), "unsorted>4".into()], 6));
        }
    }

    #[test]
    fn homelab_advisories_match_whole_versions_only() {
        let database = json!({"libssl3": [
            {"id": "exact", "version": "3.0.11-1~deb12u2"},
            {"id": "listed", "affected_versions": ["1", "3.0.11-1~deb12u2"]},
            {"id": "substring", "affected_versions": "3.0.11-1~deb12u20"},
            "not an object",
        ]});
        assert_eq!(check(&database.to_string()), (vec!["exact>".into(), "listed>".into()], 3));
        assert_eq!(check("[1, {}]").1, 0);
    }
}
