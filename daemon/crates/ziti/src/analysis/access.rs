//! `ziti_access`. Who is granted comes from the controller; what else stands in the way is worked out here.

use serde_json::{Value, json};

use super::graph::{Graph, some};
use super::snapshot::{Member, Topology, all};
use crate::api::names::Found;
use crate::api::reply::{DEFAULT_ROWS, compact, paged};
use crate::api::request::ApiRequest;
use crate::catalog::Operation;
use crate::catalog::filter::quote;
use crate::protocol::{Cause, Failure, Reply};
use crate::signin::Connection;

/// An identity's id, a service's id, Dial or Bind, and whether the controller grants it.
type Question = (String, String, &'static str, bool);

pub(crate) async fn access(from: &Connection, operation: &Operation, found: &Found) -> Reply {
    let subject = |arg, kind| -> Result<Option<Member>, Failure> {
        let Some(typed) = operation.text(arg) else { return Ok(None) };
        let denied = || Cause::Permission.because(format!("the signed-in identity lacks permission to list {kind}"));
        let row = found.row(kind, typed).ok_or_else(denied)?;
        serde::Deserialize::deserialize(row).map_err(|_| Cause::Controller.because(format!("unreadable {arg}")))
    };
    let (identity, service) = (subject("identity", "identities")?, subject("service", "services")?);
    let kinds: Vec<_> =
        ["Dial", "Bind"].into_iter().filter(|kind| operation.text("type").is_none_or(|only| only == *kind)).collect();
    let mut reply = json!({});
    for (key, member) in [("identity", &identity), ("service", &service)] {
        if let Some(member) = member {
            reply[key] = json!({ "id": member.id, "name": member.name });
        }
    }
    let (mut topology, (questions, others)) = tokio::try_join!(
        surroundings(from, identity.as_ref(), service.as_ref()),
        ask(from, identity.as_ref(), service.as_ref(), &kinds)
    )?;
    let is_pair = identity.is_some() && service.is_some();
    (topology.identities, topology.services) = match (identity, service) {
        (Some(identity), Some(service)) => (vec![identity], vec![service]),
        (Some(identity), None) => (vec![identity], others),
        (None, service) => (others, service.into_iter().collect()),
    };
    let graph = Graph::new(&topology);
    let verdicts: Vec<_> = questions.iter().filter_map(|question| judge(&graph, question)).collect();
    if is_pair {
        verdicts.iter().for_each(|verdict| reply[verdict.kind.to_lowercase()] = verdict.to_json(json!({})));
        if verdicts.iter().any(|verdict| !verdict.posture_checks.is_empty()) {
            reply["recentPostureFailures"] = posture_failures(from, &reply).await;
        }
        return Ok(reply);
    }
    let by_service = reply.get("service").is_some();
    for kind in kinds {
        let count =
            |access| verdicts.iter().filter(|verdict| verdict.kind == kind && verdict.access() == access).count();
        reply[kind.to_lowercase()] = [YES, POSTURE, NO].into_iter().map(|access| (access, count(access))).collect();
    }
    let offset = operation.count("offset").unwrap_or(0);
    let rows = verdicts.iter().skip(offset).take(operation.count("limit").unwrap_or(DEFAULT_ROWS)).map(|verdict| {
        let (key, member) = if by_service { ("identity", verdict.identity) } else { ("service", verdict.service) };
        verdict.to_json(json!({ key: member.name, "id": member.id, "type": verdict.kind }))
    });
    reply["granted"] = paged(rows.collect(), offset, verdicts.len());
    Ok(reply)
}

/// All of a topology but its identities and services.
async fn surroundings(
    from: &Connection,
    identity: Option<&Member>,
    service: Option<&Member>,
) -> Result<Topology, Failure> {
    let (policies, owner) = match service {
        Some(_) => ("listServiceServicePolicies", service),
        None => ("listIdentityServicePolicies", identity),
    };
    let of_service =
        service.map_or(json!({}), |service| json!({ "filter": format!("service={}", quote(&service.id)) }));
    let (routers, posture_checks, service_policies, router_policies, service_router_policies, terminators) = tokio::try_join!(
        all(from, "listEdgeRouters", json!({})),
        all(from, "listPostureChecks", json!({})),
        all(from, policies, json!({ "id": owner.map(|owner| &owner.id) })),
        all(from, "listEdgeRouterPolicies", json!({})),
        all(from, "listServiceEdgeRouterPolicies", json!({})),
        all(from, "listTerminators", of_service),
    )?;
    let (identities, services) = (vec![], vec![]);
    Ok(Topology {
        identities,
        services,
        routers,
        posture_checks,
        service_policies,
        router_policies,
        service_router_policies,
        terminators,
    })
}

/// The pairs to judge, and the members on the side that the caller left open.
async fn ask(
    from: &Connection,
    identity: Option<&Member>,
    service: Option<&Member>,
    kinds: &[&'static str],
) -> Result<(Vec<Question>, Vec<Member>), Failure> {
    let (listing, subject) = match (identity, service) {
        (Some(identity), Some(service)) => {
            let request =
                ApiRequest::of("getIdentityPolicyAdvice", json!({ "id": identity.id, "serviceId": service.id }))?;
            let advice: Value = from.read(&request).await?.parse()?;
            let granted = |kind| advice["data"][format!("is{kind}Allowed")] == true;
            return Ok((
                kinds.iter().map(|kind| (identity.id.clone(), service.id.clone(), *kind, granted(kind))).collect(),
                vec![],
            ));
        }
        (Some(identity), None) => ("listIdentityServices", identity),
        (None, Some(service)) => ("listServiceIdentities", service),
        (None, None) => return Ok(Default::default()),
    };
    let (mut questions, mut others) = (Vec::new(), Vec::new());
    for kind in kinds {
        let granted: Vec<Member> =
            all(from, listing, json!({ "id": subject.id, "policyType": kind.to_lowercase() })).await?;
        let id_of = |given: Option<&Member>, other: &Member| given.unwrap_or(other).id.clone();
        questions.extend(granted.iter().map(|other| (id_of(identity, other), id_of(service, other), *kind, true)));
        others.extend(granted);
    }
    others.sort_by(|a, b| a.id.cmp(&b.id));
    others.dedup_by(|a, b| a.id == b.id);
    Ok((questions, others))
}

async fn posture_failures(from: &Connection, reply: &Value) -> Value {
    let failures = async {
        let request = ApiRequest::of("getIdentityFailedServiceRequests", json!({ "id": reply["identity"]["id"] }))?;
        from.read(&request).await?.parse::<Value>()
    };
    match failures.await {
        Ok(body) => {
            let all = body["data"].as_array().into_iter().flatten();
            let mut latest =
                all.filter(|row| row["serviceId"] == reply["service"]["id"]).rev().take(3).cloned().collect();
            compact(&mut latest);
            latest
        }
        Err(failure) => format!("could not be read: {failure}").into(),
    }
}

const YES: &str = "yes";
const NO: &str = "no";
/// Routers judge a device's posture as it connects, and we cannot see it.
const POSTURE: &str = "ifPosturePasses";

struct Verdict<'a> {
    identity: &'a Member,
    service: &'a Member,
    kind: &'static str,
    policies: Vec<&'a str>,
    /// Empty if some policy grants it without any.
    posture_checks: Vec<&'a str>,
    /// Each with its fix.
    obstacles: Vec<(String, String)>,
}

impl Verdict<'_> {
    fn access(&self) -> &'static str {
        match (self.obstacles.is_empty(), self.posture_checks.is_empty()) {
            (false, _) => NO,
            (true, false) => POSTURE,
            (true, true) => YES,
        }
    }

    fn to_json(&self, mut row: Value) -> Value {
        row["access"] = self.access().into();
        row["policies"] = self.policies.clone().into();
        if !self.posture_checks.is_empty() {
            row["postureChecks"] = self.posture_checks.clone().into();
        }
        if !self.obstacles.is_empty() {
            row["obstacles"] = self.obstacles.iter().map(|(why, fix)| json!({ "why": why, "fix": fix })).collect();
        }
        row
    }
}

fn judge<'a>(graph: &Graph<'a>, (identity_id, service_id, kind, granted): &Question) -> Option<Verdict<'a>> {
    let (who, what) = (graph.identities.position(identity_id)?, graph.services.position(service_id)?);
    let (identity, service) = (&graph.identities.members[who], &graph.services.members[what]);
    let grants: Vec<_> = graph.grants(what, kind).filter(|grant| *granted && grant.identities.contains(who)).collect();
    let mut obstacles = Vec::new();
    if !granted {
        obstacles.push(no_policy(graph, identity, what, kind));
    }
    if identity.disabled {
        obstacles.push(("the identity is disabled".into(), "enableIdentity".into()));
    }
    obstacles.extend(router_obstacles(graph, who, what));
    if *kind == "Dial" && graph.facts[what].terminators == 0 {
        let fix = "start the tunneler or app that hosts it, as an identity that may Bind it";
        obstacles.push(("the service has no terminator: nothing hosts it now".into(), fix.into()));
    }
    let mut checks = graph.posture_checks.none();
    if grants.iter().all(|grant| !grant.posture_checks.is_clear()) {
        grants.iter().for_each(|grant| checks.union_with(&grant.posture_checks));
        let mfa = graph.posture_checks.those(|check| check.type_id == "MFA");
        if !identity.is_mfa_enabled
            && !grants.is_empty()
            && grants.iter().all(|grant| !grant.posture_checks.is_disjoint(&mfa))
        {
            let why = "every policy that grants it has an MFA posture check, and the identity has no MFA";
            obstacles.push((why.into(), "enroll the identity in MFA from its tunneler".into()));
        }
    }
    let policies = grants.iter().map(|grant| grant.policy.name.as_str()).collect();
    Some(Verdict {
        identity,
        service,
        kind,
        policies,
        posture_checks: graph.posture_checks.names(&checks).collect(),
        obstacles,
    })
}

fn no_policy(graph: &Graph, identity: &Member, service: usize, kind: &str) -> (String, String) {
    let wants = |grant: &super::graph::Grant| {
        let attributes = grant.policy.identity_roles.iter().filter(|role| role.starts_with('#')).map(String::as_str);
        match some(attributes) {
            none if none == "none" => format!("{:?} names other identities", grant.policy.name),
            roles => format!(
                "{:?} wants {} of {roles}",
                grant.policy.name,
                if grant.policy.needs_all() { "all" } else { "one" }
            ),
        }
    };
    let near: Vec<_> = graph.grants(service, kind).take(5).map(wants).collect();
    if near.is_empty() {
        return (
            format!("no {kind} policy covers the service"),
            format!("createServicePolicy of type {kind} for the two"),
        );
    }
    let has = some(identity.role_attributes.iter().map(String::as_str));
    let why = format!(
        "no {kind} policy for the service selects the identity, whose attributes are {has}: {}",
        near.join("; ")
    );
    (why, "give the identity the attributes with updateIdentity, or add it to a policy's identityRoles".into())
}

fn router_obstacles(graph: &Graph, identity: usize, service: usize) -> Vec<(String, String)> {
    let (mine, its) = (graph.routers_of(identity), &graph.facts[service].routers);
    let (common, names) = (&mine & its, |set| some(graph.routers.names(set)));
    let mut obstacles = Vec::new();
    if mine.is_clear() {
        obstacles.push(("no edge router policy gives the identity a router".into(), "createEdgeRouterPolicy".into()));
    }
    if its.is_clear() {
        let why = "no service edge router policy gives the service a router";
        obstacles.push((why.into(), "createServiceEdgeRouterPolicy".into()));
    }
    if obstacles.is_empty() && common.is_clear() {
        let why = format!("they share no router: the identity has {}, the service {}", names(&mine), names(its));
        obstacles.push((why, "grant one router to both".into()));
    } else if obstacles.is_empty() && common.is_disjoint(&graph.routers_up) {
        let why = format!("every router that they share is offline or disabled: {}", names(&common));
        obstacles.push((why, "start or enable one, or grant both a router that is online".into()));
    }
    obstacles
}
