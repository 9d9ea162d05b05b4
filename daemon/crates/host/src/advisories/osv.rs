//! The Open Source Vulnerability format.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

use super::{Distribution, Matcher, Scheme, short};
use crate::facts::Affected;

#[derive(Deserialize)]
pub struct Record<'a> {
    id: String,
    #[serde(borrow, default)]
    affected: Vec<Target<'a>>,
    summary: Option<String>,
    withdrawn: Option<String>,
    #[serde(default)]
    database_specific: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target<'a> {
    package: Package,
    ranges: Vec<Range>,
    #[serde(borrow)]
    versions: Vec<Version<'a>>,
    ecosystem_specific: Urgency,
}

#[derive(Deserialize)]
struct Version<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Package {
    ecosystem: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Urgency {
    urgency: Option<String>,
}

#[derive(Deserialize)]
struct Range {
    #[serde(rename = "type")]
    kind: String,
    events: Vec<Event>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    Introduced(String),
    Fixed(String),
    LastAffected(String),
    Limit(String),
}

impl Matcher<'_> {
    pub(super) fn osv(&mut self, record: &Record) {
        let ours: Vec<&Target> =
            record.affected.iter().filter(|target| self.distribution.is(&target.package.ecosystem)).collect();
        *if ours.is_empty() { &mut self.for_other_systems } else { &mut self.usable } += 1;
        for target in ours.into_iter().filter(|_| record.withdrawn.is_none()) {
            for package in self.by_name.get(target.package.name.as_str()).into_iter().flatten() {
                let version =
                    if package.source == target.package.name { &package.source_version } else { &package.version };
                let mut ranges = target.ranges.iter().filter(|range| range.kind != "GIT");
                let in_range = ranges.find_map(|range| range.holds(version, self.scheme));
                if in_range.is_some() || target.versions.iter().any(|listed| listed.0 == **version) {
                    let severity =
                        record.database_specific["severity"].as_str().or(target.ecosystem_specific.urgency.as_deref());
                    self.matches.push(Affected {
                        package: package.name.clone(),
                        version: package.version.clone(),
                        id: short(&record.id),
                        summary: record.summary.as_deref().map(short),
                        severity: severity.filter(|word| *word != "not yet assigned").map(short),
                        fixed_in: in_range.flatten().map(short),
                    });
                }
            }
        }
    }
}

impl Range {
    /// If `version` is in the range, the version that fixes it, where there is one.
    fn holds(&self, version: &str, scheme: Scheme) -> Option<Option<&str>> {
        let mut events: Vec<&Event> = self.events.iter().collect();
        // "0" is before every version, even one with a tilde.
        let is_origin = |event: &Event| matches!(event, Event::Introduced(at) if at == "0");
        events.sort_by_key(|event| !is_origin(event));
        // Not a library sort, which may panic on rpm's order, since that is not total.
        for unsorted in 1..events.len().min(1000) {
            let later =
                |earlier: &&Event| !is_origin(earlier) && scheme.compare(earlier.at(), events[unsorted].at()).is_gt();
            let place = events[..unsorted].iter().position(later).unwrap_or(unsorted);
            events[place..=unsorted].rotate_right(1);
        }
        let mut affected = false;
        for event in events {
            let order = scheme.compare(version, event.at());
            match event {
                Event::Introduced(_) if is_origin(event) || order.is_ge() => affected = true,
                Event::Fixed(fixed) if order.is_lt() => return affected.then_some(Some(fixed)),
                Event::Fixed(_) => affected = false,
                Event::LastAffected(_) if order.is_gt() => affected = false,
                Event::Limit(limit) if limit != "*" && order.is_ge() => affected = false,
                _ => {}
            }
        }
        affected.then_some(None)
    }
}

impl Event {
    fn at(&self) -> &str {
        let (Self::Introduced(at) | Self::Fixed(at) | Self::LastAffected(at) | Self::Limit(at)) = self;
        at
    }
}

impl Distribution {
    /// Whether `ecosystem`, such as `Debian:12` or `Red Hat:enterprise_linux:9::baseos`, is this one.
    fn is(&self, ecosystem: &str) -> bool {
        let (name, release) = ecosystem.split_once(':').unwrap_or((ecosystem, ""));
        let own = match self.id.as_str() {
            "raspbian" => "debian",
            "rhel" | "centos" => "red hat",
            "rocky" => "rocky linux",
            "sles" => "suse",
            id => id.split('-').next().unwrap_or(id),
        };
        let major = self.version.split('.').next().unwrap_or_default();
        let mut numbers =
            release.split([':', ' ']).filter(|word| word.starts_with(|c: char| c.is_ascii_digit())).peekable();
        name.eq_ignore_ascii_case(own)
            && (numbers.peek().is_none() || numbers.any(|number| number == self.version || number == major))
    }
}
