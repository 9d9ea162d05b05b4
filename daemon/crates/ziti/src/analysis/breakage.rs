//! Checks for what cannot work.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Severity::{High, Low, Medium};
use super::addresses::{each_overlap, intercepts};
use super::graph::{Index, some};
use super::snapshot::{Member, Policy};
use super::{Check, Facts, Finding};

const ROLES: &str =
    "Identities Services EdgeRouters PostureChecks ServicePolicies EdgeRouterPolicies ServiceEdgeRouterPolicies";

pub(super) const CHECKS: &[Check] = &[
    Check { name: "no-dial-policy", needs: "Services ServicePolicies Identities", run: no_dial_policy },
    Check { name: "no-bind-policy", needs: "Services ServicePolicies Identities Terminators", run: no_bind_policy },
    Check { name: "no-router-policy", needs: "Services ServiceEdgeRouterPolicies EdgeRouters", run: no_router_policy },
    Check { name: "no-terminator", needs: "Services Terminators", run: no_terminator },
    Check { name: "no-common-router", needs: ROLES, run: no_common_router },
    Check { name: "role-matches-nothing", needs: ROLES, run: roles_matching_nothing },
    Check { name: "unsatisfied-allof", needs: ROLES, run: unsatisfied_all_of },
    Check { name: "router-offline", needs: "EdgeRouters", run: offline_routers },
    Check { name: "router-unverified", needs: "EdgeRouters", run: unverified_routers },
    Check { name: "expired-enrollment", needs: "Enrollments", run: expired_enrollments },
    Check { name: "unused-config", needs: "Configs Services EdgeRouters", run: unused_configs },
    Check {
        name: "overlapping-intercepts",
        needs: "Configs Services ServicePolicies Identities",
        run: overlapping_intercepts,
    },
];

/// One finding for each service in which `fault`, given its position, sees one.
fn services(facts: &Facts, fix: &'static str, mut fault: impl FnMut(usize) -> Option<String>) -> Vec<Finding> {
    let all = facts.graph.services.members.iter().enumerate();
    all.filter_map(|(at, service)| Some(Medium.on(("services", &service.id, &service.name), fault(at)?, fix))).collect()
}

fn nobody_may(facts: &Facts, service: usize, kind: &str) -> Option<String> {
    let grants = || facts.graph.grants(service, kind);
    if grants().next().is_none() {
        return Some(format!("no {kind} policy covers it"));
    }
    let names = grants().map(|grant| grant.policy.name.as_str());
    grants()
        .all(|grant| grant.identities.is_clear())
        .then(|| format!("its {kind} policies select no identity: {}", some(names)))
}

fn no_dial_policy(facts: &Facts) -> Vec<Finding> {
    services(facts, "createServicePolicy of type Dial for its users", |service| nobody_may(facts, service, "Dial"))
}

fn no_bind_policy(facts: &Facts) -> Vec<Finding> {
    services(facts, "createServicePolicy of type Bind for the identity that hosts it", |service| {
        nobody_may(facts, service, "Bind").filter(|_| !facts.graph.facts[service].hosted_by_router)
    })
}

fn no_router_policy(facts: &Facts) -> Vec<Finding> {
    services(facts, "createServiceEdgeRouterPolicy for it and at least one router", |service| {
        facts.graph.facts[service].routers.is_clear().then(|| "no service edge router policy gives it a router".into())
    })
}

fn no_terminator(facts: &Facts) -> Vec<Finding> {
    services(
        facts,
        "start the tunneler or app that hosts it; ziti_access shows whether that identity can Bind",
        |service| {
            (facts.graph.facts[service].terminators == 0).then(|| "it has no terminator, so every dial fails".into())
        },
    )
}

fn no_common_router(facts: &Facts) -> Vec<Finding> {
    let graph = &facts.graph;
    let disabled = graph.identities.those(|identity| identity.disabled);
    // Most services have the same few sets of routers.
    let mut users = HashMap::new();
    services(
        facts,
        "bring one of its routers online, or grant one to those identities with an edge router policy",
        |service| {
            let routers = Some(&graph.facts[service].routers).filter(|routers| !routers.is_clear())?;
            let up = routers & &graph.routers_up;
            let mut stranded = &graph.granted(service, "Dial") | &graph.granted(service, "Bind");
            stranded.difference_with(&disabled);
            stranded.difference_with(users.entry(up).or_insert_with_key(|up| graph.users_of(up)));
            let (who, its) = (graph.identities.names(&stranded), graph.routers.names(routers));
            (!stranded.is_clear()).then(|| {
                format!("it shares no online router with {}, who may use it. Its routers: {}", some(who), some(its))
            })
        },
    )
}

/// One list of roles in a policy.
struct RoleList<'a> {
    kind: &'static str,
    policy: &'a Policy,
    field: &'static str,
    roles: &'a [String],
    index: &'a Index<'a>,
}

fn role_lists<'a>(facts: &'a Facts) -> Vec<RoleList<'a>> {
    let (topology, graph) = (&facts.snapshot.topology, &facts.graph);
    let mut lists = Vec::new();
    for (kind, policies, fields) in [
        ("service-policies", &topology.service_policies, &["identityRoles", "serviceRoles", "postureCheckRoles"][..]),
        ("edge-router-policies", &topology.router_policies, &["identityRoles", "edgeRouterRoles"]),
        ("service-edge-router-policies", &topology.service_router_policies, &["serviceRoles", "edgeRouterRoles"]),
    ] {
        for policy in policies.iter().filter(|policy| !policy.is_system) {
            lists.extend(fields.iter().map(|&field| {
                let (roles, index) = match field {
                    "identityRoles" => (&policy.identity_roles, &graph.identities),
                    "serviceRoles" => (&policy.service_roles, &graph.services),
                    "edgeRouterRoles" => (&policy.edge_router_roles, &graph.routers),
                    _ => (&policy.posture_check_roles, &graph.posture_checks),
                };
                RoleList { kind, policy, field, roles, index }
            }));
        }
    }
    lists
}

impl RoleList<'_> {
    /// Posture roles that select nothing leave the policy in force with no check, which is worse than a dead policy.
    fn finding(&self, evidence: String, fix: &'static str) -> Finding {
        let subject = (self.kind, self.policy.id.as_str(), self.policy.name.as_str());
        match self.field {
            "postureCheckRoles" => High.on(subject, evidence + ", so the intended posture check is not enforced", fix),
            _ => Medium.on(subject, evidence, fix),
        }
    }
}

fn roles_matching_nothing(facts: &Facts) -> Vec<Finding> {
    let finding = |list: &RoleList| {
        let unknown: Vec<_> = list.roles.iter().map(String::as_str).filter(|role| !list.index.knows(role)).collect();
        let evidence = match list.field {
            field if !unknown.is_empty() => format!("in {field}, nothing matches {}", some(unknown)),
            field if list.roles.is_empty() && field != "postureCheckRoles" => {
                format!("{field} is empty, so the policy grants nothing")
            }
            _ => return None,
        };
        Some(list.finding(evidence, "correct the role, give the attribute to what should match, or delete the policy"))
    };
    role_lists(facts).iter().filter_map(finding).collect()
}

fn unsatisfied_all_of(facts: &Facts) -> Vec<Finding> {
    let finding = |list: &RoleList| {
        let attributes: Vec<_> = list.roles.iter().map(String::as_str).filter(|role| role.starts_with('#')).collect();
        let is_unsatisfied = list.policy.needs_all()
            && attributes.len() > 1
            && attributes.iter().any(|role| list.index.knows(role))
            && list.index.by_attributes(list.policy, list.roles).is_clear();
        let evidence =
            || format!("the semantic is AllOf, and in {} nothing has all of {}", list.field, some(attributes));
        is_unsatisfied.then(|| {
            list.finding(evidence(), "if any one of them should do, replace it by a policy with semantic AnyOf")
        })
    };
    role_lists(facts).iter().filter_map(finding).collect()
}

fn routers(facts: &Facts, evidence: &str, fix: &'static str, test: fn(&Member) -> bool) -> Vec<Finding> {
    let faulty = facts.graph.routers.members.iter().filter(|router| !router.disabled && test(router));
    faulty.map(|router| Medium.on(("edge-routers", &router.id, &router.name), evidence, fix)).collect()
}

fn offline_routers(facts: &Facts) -> Vec<Finding> {
    let fix = "start it and check that it can reach the controller, or deleteEdgeRouter";
    routers(facts, "it has enrolled, but isOnline is false", fix, |router| router.is_verified && !router.is_online)
}

fn unverified_routers(facts: &Facts) -> Vec<Finding> {
    let fix = "enroll it with the JWT from `hearthgate ziti jwt --router`, or deleteEdgeRouter";
    routers(facts, "isVerified is false: it has not enrolled, so it is offline", fix, |router| !router.is_verified)
}

fn expired_enrollments(facts: &Facts) -> Vec<Finding> {
    let findings = facts.snapshot.enrollments.iter().filter_map(|enrollment| {
        let expired = enrollment.expires_at.filter(|expires| *expires <= facts.now)?;
        let evidence = format!("its {} enrollment expired unused at {expired}", enrollment.method);
        Some(Low.on(enrollment.subject(), evidence, "refreshEnrollment, or deleteEnrollment"))
    });
    findings.collect()
}

fn unused_configs(facts: &Facts) -> Vec<Finding> {
    let users = facts.graph.services.members.iter().chain(facts.graph.routers.members);
    let used: HashSet<_> = users.flat_map(|user| &user.configs).collect();
    let unused = facts.snapshot.configs.iter().filter(|config| !used.contains(&config.id));
    let fix = "add it to a service's configs, or deleteConfig unless an identity has it as an override";
    unused.map(|config| Low.on(("configs", &config.id, &config.name), "no service or router uses it", fix)).collect()
}

fn overlapping_intercepts(facts: &Facts) -> Vec<Finding> {
    let graph = &facts.graph;
    let configs: HashMap<_, _> = facts.snapshot.configs.iter().map(|config| (&config.id, config)).collect();
    let mut all = Vec::new();
    for (position, service) in graph.services.members.iter().enumerate() {
        all.extend(
            service.configs.iter().filter_map(|id| configs.get(id)).flat_map(|config| intercepts(position, config)),
        );
    }
    let dialers: Vec<_> = (0..graph.facts.len()).map(|service| graph.granted(service, "Dial")).collect();
    let mut clashes = BTreeMap::new();
    each_overlap(all, |first, second| {
        let (ours, theirs) = (&dialers[second.service], &dialers[first.service]);
        // Separate groups of users may well have the same address for services of their own.
        if !clashes.contains_key(&second.service) && (!ours.is_disjoint(theirs) || ours.is_clear() || theirs.is_clear())
        {
            let other = &graph.services.members[first.service].name;
            let evidence = format!(
                "it intercepts {:?}, and {other:?} intercepts {:?}, on the same port and protocol",
                second.address, first.address
            );
            clashes.insert(second.service, evidence);
        }
    });
    services(facts, "updateConfig: give one of the two another address or port", |service| clashes.remove(&service))
}
