use proptest::prelude::*;
use serde::de::DeserializeOwned;

use super::snapshot::{Member, Policy, Topology};
use super::*;
use crate::resolve;

fn rows<T: DeserializeOwned>(network: &Value, key: &str) -> Vec<T> {
    serde_json::from_value(network.get(key).cloned().unwrap_or(json!([]))).unwrap()
}

fn sound() -> Value {
    let policy = |name: &str, kind: &str, who: &str| json!({"name": name, "type": kind, "semantic": "AllOf", "identityRoles": [who], "serviceRoles": ["#web"], "postureCheckRoles": null});
    let config = |id: &str, address: &str| {
        let data = json!({"addresses": [address], "protocols": ["tcp"], "portRanges": [{"low": 80, "high": 90}]});
        json!({"id": id, "name": id, "configType": {"name": "intercept.v1"}, "data": data})
    };
    json!({
        "identities": [
            {"id": "i1", "name": "ann", "roleAttributes": ["staff"], "isAdmin": true, "isMfaEnabled": true},
            {"id": "i2", "name": "nas", "roleAttributes": ["hosts"], "permissions": ["service.read"]},
        ],
        "services": [
            {"id": "s1", "name": "wiki", "roleAttributes": ["web"], "encryptionRequired": true, "configs": ["c1", "host"]},
            {"id": "s2", "name": "git", "roleAttributes": ["web"], "encryptionRequired": true, "configs": ["c2"]},
        ],
        "routers": [{"id": "r1", "name": "edge", "isOnline": true, "isVerified": true}],
        "policies": [policy("use", "Dial", "#staff"), policy("host", "Bind", "@i2")],
        "routerPolicies": [{"name": "erp", "identityRoles": ["#all"], "edgeRouterRoles": ["#all"]}, {"name": "own", "isSystem": true}],
        "serviceRouterPolicies": [{"name": "serp", "serviceRoles": ["#all"], "edgeRouterRoles": ["#all"]}],
        "terminators": [{"serviceId": "s1", "binding": "edge"}, {"serviceId": "s2", "binding": "tunnel"}],
        "configs": [config("c1", "wiki.home.test"), config("c2", "git.home.test"), {
            "id": "host", "name": "host", "configType": {"name": "host.v1"},
            "data": {"forwardAddress": true, "allowedAddresses": ["10.0.0.0/24", "*.home.test"], "forwardPort": true, "allowedPortRanges": [{"low": 80, "high": 90}]},
        }],
        "cas": [{"name": "ca", "isAutoCaEnrollmentEnabled": true, "identityRoles": ["staff"]}],
        "signers": [{"name": "sso", "enabled": true, "enrollToTokenEnabled": true, "enrollAttributeClaimsSelector": "/groups"}],
        "enrollments": [],
        "version": "v2.0.3",
    })
}

fn audit_of(network: &Value, unread: Vec<(&'static str, String)>, args: Value) -> Value {
    let topology = Topology {
        identities: rows(network, "identities"),
        services: rows(network, "services"),
        routers: rows(network, "routers"),
        posture_checks: vec![],
        service_policies: rows(network, "policies"),
        router_policies: rows(network, "routerPolicies"),
        service_router_policies: rows(network, "serviceRouterPolicies"),
        terminators: rows(network, "terminators"),
    };
    let snapshot = Snapshot {
        topology,
        configs: rows(network, "configs"),
        auth_policies: vec![],
        enrollments: rows(network, "enrollments"),
        cas: rows(network, "cas"),
        signers: rows(network, "signers"),
        version: network["version"].as_str().unwrap().into(),
        unread,
    };
    let facts = Facts {
        graph: Graph::new(&snapshot.topology),
        snapshot: &snapshot,
        now: "2027-01-01T00:00:00Z".parse().unwrap(),
    };
    report(&facts, &resolve("ziti_audit", &args).unwrap())
}

/// `check:name:severity` of each finding once the sound network is changed.
fn after(changes: &[(&str, Value)]) -> String {
    let mut network = sound();
    changes.iter().for_each(|(at, value)| *network.pointer_mut(at).unwrap() = value.clone());
    let reply = audit_of(&network, vec![], json!({}));
    let brief = |finding: &Value| ["check", "name", "severity"].map(|key| finding[key].as_str().unwrap()).join(":");
    reply["findings"].as_array().unwrap().iter().map(brief).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_fault_gives_its_findings_and_no_other() {
    assert_eq!(after(&[]), "");
    let enrollment = |expires: &str| json!([{"identityId": "i1", "identity": {"name": "ann"}, "expiresAt": expires}]);
    for (at, value, expected) in [
        (
            "/policies/1/identityRoles",
            json!(["#all"]),
            "bind-all:host:critical ca-enrolls-binders:ca:high signer-enrolls-binders:sso:high",
        ),
        ("/policies/1/identityRoles", json!(["#hosts"]), "signer-enrolls-binders:sso:high"),
        ("/policies/0/identityRoles", json!(["#all"]), "dial-all:use:high"),
        ("/policies/0/serviceRoles", json!(["@s1"]), "no-dial-policy:git:medium"),
        ("/policies/1/serviceRoles", json!(["@s1"]), "no-bind-policy:git:medium"),
        ("/policies/0/identityRoles", json!(["@i1", "#stafff"]), "role-matches-nothing:use:medium"),
        ("/policies/0/identityRoles", json!(["@i1", "#staff", "#hosts"]), "unsatisfied-allof:use:medium"),
        ("/policies/0/postureCheckRoles", json!(["#mfa"]), "role-matches-nothing:use:high"),
        ("/services/0/encryptionRequired", json!(false), "unencrypted-service:wiki:medium"),
        ("/services/0/configs", json!(["host"]), "unused-config:c1:low"),
        ("/identities/0/isMfaEnabled", json!(false), "admin-without-mfa:ann:high"),
        ("/identities/1/permissions", json!(["identity.create"]), "broad-permissions:nas:high"),
        ("/identities/1/permissions", json!(["admin_readonly"]), "broad-permissions:nas:medium"),
        ("/enrollments", enrollment("2027-01-02T00:00:00.000Z"), "unused-enrollment:ann:high"),
        ("/enrollments", enrollment("2026-12-31T00:00:00.000Z"), "expired-enrollment:ann:low"),
        ("/configs/2/data/allowedAddresses", json!(["0.0.0.0/0"]), "wide-forwarding:host:high"),
        ("/configs/2/data/allowedPortRanges/0/high", json!(65535), "wide-forwarding:host:medium"),
        ("/configs/0/data/addresses", json!(["*.Home.test"]), "overlapping-intercepts:git:medium"),
        ("/configs/0/data/addresses", json!(["*.ome.test", "home.test"]), ""),
        ("/terminators/1/serviceId", json!("s1"), "no-terminator:git:medium"),
        ("/serviceRouterPolicies/0/serviceRoles", json!(["@s1"]), "no-router-policy:git:medium"),
        (
            "/routerPolicies/0/identityRoles",
            json!(["#hosts"]),
            "no-common-router:wiki:medium no-common-router:git:medium",
        ),
        (
            "/routers/0/isOnline",
            json!(false),
            "no-common-router:wiki:medium no-common-router:git:medium router-offline:edge:medium",
        ),
        ("/routers/0/isVerified", json!(false), "router-unverified:edge:medium"),
        ("/version", json!("v2.0.2"), "outdated-controller:v2.0.2:high"),
        ("/version", json!("v2.0.10"), ""),
    ] {
        assert_eq!(after(&[(at, value)]), expected, "{at}");
    }
}

#[test]
fn what_only_looks_like_a_fault_is_not_reported() {
    assert_eq!(
        after(&[("/policies/1/serviceRoles", json!(["@s1"])), ("/terminators/1/binding", json!("transport"))]),
        ""
    );
    let nested =
        [("/configs/0/data/addresses", json!(["10.1.0.0/16"])), ("/configs/1/data/addresses", json!(["10.1.2.3"]))];
    assert_eq!(after(&nested), "overlapping-intercepts:git:medium");
    for apart in [
        ("/configs/1/data/protocols", json!(["udp"])),
        ("/configs/1/data/portRanges", json!([{"low": 91, "high": 91}])),
    ] {
        assert_eq!(after(&[&nested[..], &[apart]].concat()), "");
    }
}

#[test]
fn a_list_that_could_not_be_read_is_neither_fine_nor_empty() {
    let mut network = sound();
    network["terminators"] = json!([]);
    let reply = audit_of(&network, vec![("listTerminators", "no permission".into())], json!({}));
    assert_eq!((&reply["complete"], &reply["total"]), (&json!(false), &json!(0)));
    assert_eq!(reply["couldNotCheck"]["checks"], json!(["no-bind-policy", "no-terminator"]));
    // Whether a lax auth policy is in use decides its severity.
    let reply = audit_of(&network, vec![("listIdentities", "no permission".into())], json!({"check": "no-lockout"}));
    assert_eq!(reply["complete"], false);
    let limited = audit_of(&network, vec![], json!({"limit": 1}));
    assert_eq!((&limited["total"], &limited["notShown"]), (&json!(2), &json!({"no-terminator": 1})));
}

#[test]
fn every_check_needs_only_lists_that_exist() {
    for list in checks().flat_map(|(_, check)| check.needs.split(' ')) {
        assert!(crate::is_tool(list) || crate::is_tool(&format!("list{list}")), "{list}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn roles_select_as_the_controller_defines(
        attributes in prop::collection::vec(prop::collection::vec("[a-d]", 0..4), 0..70),
        roles in prop::collection::vec("#[a-e]|@[0-9]|#all", 0..4),
        all_of: bool,
    ) {
        let member = |(id, attributes): (usize, &Vec<String>)| Member { id: id.to_string(), role_attributes: attributes.clone(), ..Default::default() };
        let policy = Policy { semantic: if all_of { "AllOf" } else { "AnyOf" }.into(), identity_roles: roles.clone(), ..Default::default() };
        let topology = Topology { identities: attributes.iter().enumerate().map(member).collect(), service_policies: vec![policy], ..Default::default() };
        let expected = (0..attributes.len()).filter(|id| {
            let held: Vec<_> = roles.iter().filter_map(|role| role.strip_prefix('#')).map(|name| attributes[*id].iter().any(|own| own == name)).collect();
            let by_attribute = held.contains(&true) && !(all_of && held.contains(&false));
            by_attribute || roles.contains(&"#all".into()) || roles.contains(&format!("@{id}"))
        });
        prop_assert!(Graph::new(&topology).service_grants[0].identities.ones().eq(expected));
    }
}
