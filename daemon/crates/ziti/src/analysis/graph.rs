//! Who is granted what, worked out from roles as the controller does it. No I/O.

use std::collections::HashMap;

use fixedbitset::FixedBitSet;

use super::snapshot::{Member, Policy, Topology};

/// Finds members of one kind by role. Sets hold positions in `members`.
pub(super) struct Index<'a> {
    pub members: &'a [Member],
    by_id: HashMap<&'a str, usize>,
    by_attribute: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Index<'a> {
    fn new(members: &'a [Member]) -> Self {
        let mut by_attribute: HashMap<_, Vec<_>> = HashMap::new();
        for (position, member) in members.iter().enumerate() {
            member
                .role_attributes
                .iter()
                .for_each(|name| by_attribute.entry(name.as_str()).or_default().push(position));
        }
        let by_id = members.iter().enumerate().map(|(position, member)| (member.id.as_str(), position)).collect();
        Self { members, by_id, by_attribute }
    }

    pub fn position(&self, id: &str) -> Option<usize> {
        self.by_id.get(id).copied()
    }

    pub fn none(&self) -> FixedBitSet {
        FixedBitSet::with_capacity(self.members.len())
    }

    pub fn those(&self, test: impl Fn(&Member) -> bool) -> FixedBitSet {
        let mut set = self.none();
        set.extend(self.members.iter().enumerate().filter(|(_, member)| test(member)).map(|(position, _)| position));
        set
    }

    /// Whether one role, taken alone, selects anything.
    pub fn knows(&self, role: &str) -> bool {
        match role.strip_prefix('#') {
            Some(attribute) => attribute == "all" || self.by_attribute.contains_key(attribute),
            None => self.position(role.strip_prefix('@').unwrap_or(role)).is_some(),
        }
    }

    /// Those whom the `#` roles select.
    pub fn by_attributes(&self, policy: &Policy, roles: &[String]) -> FixedBitSet {
        let mut selected = self.none();
        for (nth, attribute) in roles.iter().filter_map(|role| role.strip_prefix('#')).enumerate() {
            let holders = self.by_attribute.get(attribute).into_iter().flatten().copied();
            if attribute == "all" {
                selected.insert_range(..);
                break;
            } else if nth > 0 && policy.needs_all() {
                selected.intersect_with(&holders.collect());
            } else {
                selected.extend(holders);
            }
        }
        selected
    }

    fn select(&self, policy: &Policy, roles: &[String]) -> FixedBitSet {
        let mut selected = self.by_attributes(policy, roles);
        selected.extend(roles.iter().filter_map(|role| self.position(role.strip_prefix('@')?)));
        selected
    }

    pub fn names(&self, set: &FixedBitSet) -> impl Iterator<Item = &'a str> {
        set.ones().filter_map(|position| self.members.get(position)).map(|member| member.name.as_str())
    }
}

impl Policy {
    pub fn needs_all(&self) -> bool {
        self.semantic.eq_ignore_ascii_case("AllOf")
    }

    pub fn is_for_everyone(&self) -> bool {
        self.identity_roles.iter().any(|role| role == "#all")
    }
}

/// A policy, with whom its roles select.
pub(super) struct Grant<'a> {
    pub policy: &'a Policy,
    pub identities: FixedBitSet,
    pub services: FixedBitSet,
    pub routers: FixedBitSet,
    pub posture_checks: FixedBitSet,
}

#[derive(Default, Clone)]
pub(super) struct ServiceFacts {
    /// Positions in `Graph::service_grants`.
    grants: Vec<usize>,
    pub routers: FixedBitSet,
    pub terminators: usize,
    /// A router dials the server itself, so no identity need bind the service.
    pub hosted_by_router: bool,
}

pub(super) struct Graph<'a> {
    pub identities: Index<'a>,
    pub services: Index<'a>,
    pub routers: Index<'a>,
    pub posture_checks: Index<'a>,
    pub service_grants: Vec<Grant<'a>>,
    pub router_grants: Vec<Grant<'a>>,
    /// In the order of `services`.
    pub facts: Vec<ServiceFacts>,
    pub routers_up: FixedBitSet,
}

impl<'a> Graph<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        let [identities, services, routers, posture_checks] =
            [&topology.identities, &topology.services, &topology.routers, &topology.posture_checks]
                .map(|all| Index::new(all));
        let grant = |policy: &'a Policy| Grant {
            policy,
            identities: identities.select(policy, &policy.identity_roles),
            services: services.select(policy, &policy.service_roles),
            routers: routers.select(policy, &policy.edge_router_roles),
            posture_checks: posture_checks.select(policy, &policy.posture_check_roles),
        };
        let service_grants: Vec<_> = topology.service_policies.iter().map(grant).collect();
        let router_grants = topology.router_policies.iter().map(grant).collect();
        let mut facts = vec![ServiceFacts { routers: routers.none(), ..Default::default() }; services.members.len()];
        for (position, grant) in service_grants.iter().enumerate() {
            grant.services.ones().for_each(|service| facts[service].grants.push(position));
        }
        for grant in topology.service_router_policies.iter().map(grant) {
            grant.services.ones().for_each(|service| facts[service].routers.union_with(&grant.routers));
        }
        for terminator in &topology.terminators {
            let Some(service) = services.position(&terminator.service_id) else { continue };
            facts[service].terminators += 1;
            facts[service].hosted_by_router |= !matches!(terminator.binding.as_str(), "edge" | "tunnel");
        }
        let routers_up = routers.those(Member::is_up);
        Self { identities, services, routers, posture_checks, service_grants, router_grants, facts, routers_up }
    }

    /// The Dial or Bind policies that cover a service.
    pub fn grants(&self, service: usize, kind: &str) -> impl Iterator<Item = &Grant<'a>> {
        let covering = self.facts[service].grants.iter().map(|position| &self.service_grants[*position]);
        covering.filter(move |grant| grant.policy.r#type == kind)
    }

    /// The identities that may Dial or Bind a service.
    pub fn granted(&self, service: usize, kind: &str) -> FixedBitSet {
        union(self.identities.none(), self.grants(service, kind).map(|grant| &grant.identities))
    }

    pub fn routers_of(&self, identity: usize) -> FixedBitSet {
        let grants = self.router_grants.iter().filter(|grant| grant.identities.contains(identity));
        union(self.routers.none(), grants.map(|grant| &grant.routers))
    }

    /// The identities that may use one of these routers.
    pub fn users_of(&self, routers: &FixedBitSet) -> FixedBitSet {
        let grants = self.router_grants.iter().filter(|grant| !grant.routers.is_disjoint(routers));
        union(self.identities.none(), grants.map(|grant| &grant.identities))
    }
}

fn union<'a>(mut all: FixedBitSet, sets: impl Iterator<Item = &'a FixedBitSet>) -> FixedBitSet {
    sets.for_each(|set| all.union_with(set));
    all
}

/// `"a", "b", "c" and 4 more`
pub(super) fn some<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(5).map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 if shown.is_empty() => "none".into(),
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
