use std::collections::BTreeSet;

use hearthgate_ziti::{Toolset, operations, resolve, tools};
use proptest::prelude::*;
use serde_json::{Value, json};

fn args(tool: &str, given: Value) -> Value {
    resolve(tool, &given).unwrap().recorded_args()
}

fn refusal(tool: &str, given: Value) -> String {
    resolve(tool, &given).unwrap_err().message
}

fn listed_bytes(toolset: Toolset) -> usize {
    let size = |tool: hearthgate_ziti::ToolSpec| {
        json!({ "name": tool.name, "description": tool.description, "inputSchema": tool.input_schema })
            .to_string()
            .len()
    };
    tools(toolset).into_iter().map(size).sum()
}

#[test]
fn the_full_set_has_the_predecessors_209_tools_and_five_more() {
    let full = tools(Toolset::Full);
    assert_eq!(full.len(), 209 + 5);
    assert_eq!(full.iter().filter(|tool| tool.operations[0].meta).count(), 8);
}

#[test]
fn the_compact_set_is_small_and_reaches_every_operation_once() {
    let compact = tools(Toolset::Compact);
    assert_eq!(compact.len(), 10);
    assert!(listed_bytes(Toolset::Compact) < 12_000, "{}", listed_bytes(Toolset::Compact));
    let reached: Vec<_> = compact.iter().flat_map(|tool| &tool.operations).map(|op| op.name).collect();
    assert_eq!(reached.len(), operations().count());
    assert_eq!(BTreeSet::from_iter(reached), operations().map(|op| op.name).collect());
}

#[test]
fn a_compact_call_is_the_same_operation_as_the_full_one() {
    for (tool, given, name, expected) in [
        ("ziti_list", json!({"kind": "identities", "limit": 5}), "listIdentities", json!({"limit": 5})),
        (
            "ziti_list",
            json!({"kind": "service", "id": "a", "part": "identities"}),
            "listServiceIdentities",
            json!({"id": "a"}),
        ),
        ("ziti_list", json!({"kind": "cluster"}), "listClusterMembers", json!({})),
        ("ziti_get", json!({"kind": "servicePolicy", "id": "a"}), "listServicePolicy", json!({"id": "a"})),
        ("ziti_get", json!({"kind": "fabric-routers", "id": "a"}), "listFabricRouter", json!({"id": "a"})),
        ("ziti_get", json!({"kind": "version", "id": ""}), "getVersion", json!({})),
        (
            "ziti_update",
            json!({"kind": "identities", "id": "a", "fields": {"admin": false}}),
            "updateIdentity",
            json!({"id": "a", "admin": false}),
        ),
        (
            "ziti_delete",
            json!({"kind": "cas", "id": "a", "network": "n"}),
            "deleteCa",
            json!({"id": "a", "network": "n"}),
        ),
        ("ziti_act", json!({"operation": "enableIdentity", "id": "a"}), "enableIdentity", json!({"id": "a"})),
        (
            "ziti_network",
            json!({"operation": "selectNetwork", "network": "n"}),
            "selectNetwork",
            json!({"network": "n"}),
        ),
    ] {
        let operation = resolve(tool, &given).unwrap();
        assert_eq!((operation.name(), operation.recorded_args()), (name, args(name, expected)));
    }
}

#[test]
fn a_compact_tool_reaches_no_operation_of_another() {
    assert!(refusal("ziti_network", json!({"operation": "deleteIdentity", "id": "a"})).contains("must be one of"));
    assert!(
        refusal("ziti_get", json!({"kind": "identities", "id": "a", "part": "disable"})).contains("must be one of")
    );
    assert!(refusal("ziti_delete", json!({"kind": "cas", "id": "a", "fields": {"id": "b"}})).contains("both inside"));
    assert!(refusal("ziti_delete", json!({"kind": "identities"})).contains("needs `id`"));
}

#[test]
fn every_spelling_of_a_value_becomes_one() {
    let expected = json!({"id": "p", "type": "Bind", "identityRoles": ["#a", "@b"]});
    for roles in [json!("#a, @b,"), json!(["#a", "@b"]), json!(r##"["#a","@b"]"##)] {
        assert_eq!(args("updateServicePolicy", json!({"id": "p", "type": " bind", "identityRoles": roles})), expected);
    }
    assert_eq!(args("createIdentity", json!({"name": "n", "admin": "True"}))["admin"], true);
    assert_eq!(args("createIdentity", json!({"name": "n"}))["admin"], false);
    assert_eq!(args("disableIdentity", json!({"id": "n", "durationMinutes": 5.0}))["durationMinutes"], 5);
    assert_eq!(
        args("updateIdentity", json!({"id": "n", "name": "", "roleAttributes": ""})),
        json!({"id": "n", "roleAttributes": []})
    );
}

#[test]
fn bad_arguments_name_their_cause() {
    for (tool, given, expected) in [
        ("createIdentity", json!({"name": "n", "isAdmin": true}), "no argument \"isAdmin\""),
        ("createIdentity", json!({"nmae": "n"}), "Did you mean `name`?"),
        ("createIdentity", json!({"name": "n", "roleAttributes": "#web"}), "carry no #"),
        ("createIdentity", json!({"name": "n", "enrollment": "ottca"}), "`enrollmentCa`"),
        ("updateIdentity", json!({"id": "n"}), "nothing to change"),
        ("updateServicePolicy", json!({"id": "p", "identityRoles": "web"}), "#attribute and @name"),
        ("updateServicePolicy", json!({"id": "p", "identityRoles": "#all,#web"}), "#all alone"),
        ("createPostureCheck", json!({"name": "n", "typeId": "MAC"}), "needs `macAddresses`"),
        ("createPostureCheck", json!({"name": "n", "typeId": "MFA", "domains": "a"}), "typeId DOMAIN"),
        ("disassociateIdentityServiceConfigs", json!({"id": "n", "serviceConfigs": "[]"}), "one or more"),
        ("refreshEnrollment", json!({"id": "n", "expiresAt": "2030-01-01"}), "with its zone"),
        ("disableIdentity", json!({"id": "n", "durationMinutes": 0.5}), "whole number"),
        ("disableIdentity", json!({"id": "n", "durationMinutes": -5}), "from 0"),
        ("listIdentities", json!({"filter": "name=\"x"}), "closing quote"),
        ("ziti_list", json!({"kind": "identitys"}), "Did you mean `identities`?"),
        ("ziti_access", json!({}), "or both"),
    ] {
        let message = refusal(tool, given);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_filters_own_paging_becomes_ours() {
    let list = |filter: &str| args("listIdentities", json!({ "filter": filter }));
    assert_eq!(
        list("true sort by name SKIP 5 limit 7"),
        json!({"filter": "true sort by name", "offset": 5, "limit": 7})
    );
    assert_eq!(list("limit none"), json!({"limit": 5000}));
    assert_eq!(list(r#"name="a limit 5""#), json!({"filter": r#"name="a limit 5""#}));
}

#[test]
fn a_filter_cannot_probe_a_secret() {
    for filter in [
        r#"token contains "a""#,
        "true sort by 'token'",
        r#"anyOf(enrollments.token)>"5""#,
        r#"name="\\" or updbPassword>"""#,
        r#"tokené contains "a""#,
        r#"token-x contains "a""#,
        r#"tags.api-key contains "a""#,
    ] {
        assert!(refusal("listApiSessions", json!({ "filter": filter })).contains("withheld"), "{filter}");
    }
    // In each, the controller drops the first quote, and reads as a field what looks like a string.
    for filter in [r#"!"token contains "a"!""#, r#" "\qtoken contains "a" "\q"#, " \"\ntoken contains \" \" \"\n"] {
        assert!(refusal("listEnrollments", json!({ "filter": filter })).contains("string"), "{filter}");
    }
    for filter in [r#"name="token""#, r#"name in ["a\"é","b"] or name contains "\\" and name!="""#] {
        assert!(resolve("listIdentities", &json!({ "filter": filter })).is_ok(), "{filter}");
    }
}

#[test]
fn paging_has_its_limits() {
    assert!(resolve("listIdentities", &json!({"limit": 5000, "offset": 100_000})).is_ok());
    assert!(refusal("listIdentities", json!({"limit": 5001})).contains("0 to 5000"));
    assert!(refusal("listIdentities", json!({"offset": 100_001})).contains("0 to 100000"));
}

#[test]
fn no_secret_is_recorded_even_from_a_malformed_call() {
    for (tool, given) in [
        ("loginUpdb", json!({"network": "n", "password": "hunter2"})),
        ("loginUpdb", json!({"network": "n", "pasword": "hunter2"})),
        ("loginUpdb", json!({"network": "n", "password": ["hunter2"]})),
        ("loginUpdb", json!("hunter2")),
        ("loginIdentity", json!({"network": "n", "identityJson": {"id": {"key": "hunter2"}}})),
        ("ziti_network", json!({"operation": "loginUpdb", "network": "n", "fields": r#"{"password":"hunter2"}"#})),
        ("ziti_network", json!({"operation": "login", "fields": {"password": "hunter2"}})),
        ("verifyMfa", json!({"code": "hunter2"})),
        ("updateConfig", json!({"id": "c", "data": {"proxy": {"apiKey": "hunter2"}}})),
        ("updateConfig", json!({"id": "c", "data": {"X-Api-Key": "hunter2", "private key": "hunter2"}})),
    ] {
        let seen = format!("{:?}", resolve(tool, &given));
        assert!(!seen.contains("hunter2"), "{seen}");
    }
}

fn any_value() -> impl Strategy<Value = Value> {
    let text =
        prop_oneof![r#"[#@"\\\[\],. a-cé]{0,8}"#, "(limit|skip) ?(none|-?[0-9]{1,25})", "identities|cas|mfa|Dial"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    leaf.prop_recursive(2, 8, 3, |inner| prop::collection::vec(inner, 0..3).prop_map(Value::from))
}

proptest! {
    #![proptest_config(crate::seeded())]

    /// The egress checks the core's arguments again, and must arrive at what policy saw.
    #[test]
    fn resolving_twice_changes_nothing(values in prop::collection::vec(prop::option::weighted(0.7, any_value()), 4)) {
        static ALL: std::sync::LazyLock<Vec<hearthgate_ziti::ToolSpec>> =
            std::sync::LazyLock::new(|| [tools(Toolset::Full), tools(Toolset::Compact)].concat());
        for tool in ALL.iter() {
            let names = tool.input_schema["properties"].as_object().unwrap().keys();
            let given: Value = names.zip(&values).filter_map(|(name, value)| Some((name, value.clone()?))).collect();
            if let Ok(operation) = resolve(tool.name, &given) {
                prop_assert!(operation.info.read_only || !tool.read_only);
                prop_assert_eq!(args(operation.name(), operation.recorded_args()), operation.recorded_args());
            }
        }
    }
}
