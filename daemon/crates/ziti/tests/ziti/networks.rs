use hearthgate_ziti::{
    Cause, EgressSpec, Inventory, Link, Mode, ModelLogin, Networks, Profile, Purpose, Reply, Request, resolve,
};
use serde_json::{Value, json};

/// Says which egress was asked.
struct Echo;

impl Link for Echo {
    async fn send(&self, egress: usize, _: Request) -> Reply {
        Ok(json!({ "egress": egress }))
    }
}

fn inventory() -> Inventory {
    let saved = |name: &str| {
        let profile =
            Profile { controller: format!("{name}.test").parse().unwrap(), mode: Mode::Updb, ca: None, idp: None };
        EgressSpec { name: name.into(), purpose: Purpose::Saved { profile, folder: name.into() } }
    };
    let listed = ModelLogin {
        controller: "lab.test:1280".parse().unwrap(),
        fingerprint: "00".repeat(32).parse().unwrap(),
        idp: None,
    };
    let egresses = vec![
        saved("prod"),
        saved("staging"),
        EgressSpec { name: "@lab.test:1280".into(), purpose: Purpose::ModelLogins(listed) },
    ];
    Inventory { egresses, default: Some("prod".into()), unusable: vec![("old".into(), "it is damaged".into())] }
}

async fn call(networks: &Networks<Echo>, agent: &str, tool: &str, args: Value) -> Result<Value, Cause> {
    let mut operation = resolve(tool, &args).unwrap();
    networks.bind(agent, &mut operation);
    networks
        .call(agent, &operation)
        .await
        .map(|reply| reply.get("egress").unwrap_or(&reply).clone())
        .map_err(|failure| failure.cause)
}

#[tokio::test]
async fn the_selection_belongs_to_the_agent_and_a_call_can_name_another() {
    let networks = Networks::new(inventory(), Echo);
    call(&networks, "a", "selectNetwork", json!({"network": "staging"})).await.unwrap();
    assert_eq!(call(&networks, "a", "getVersion", json!({})).await, Ok(json!(1)));
    assert_eq!(call(&networks, "b", "getVersion", json!({})).await, Ok(json!(0)));
    assert_eq!(call(&networks, "a", "getVersion", json!({"network": "prod"})).await, Ok(json!(0)));
    assert_eq!(call(&networks, "a", "selectNetwork", json!({"network": "old"})).await, Err(Cause::Profile));
    assert_eq!(call(&networks, "a", "listNetworks", json!({})).await.unwrap()["selected"], "staging");
}

#[tokio::test]
async fn a_held_call_keeps_the_network_that_policy_saw() {
    let networks = Networks::new(inventory(), Echo);
    let mut held = resolve("deleteIdentity", &json!({"id": "x"})).unwrap();
    networks.bind("a", &mut held);
    assert_eq!(held.recorded_args()["network"], "prod");
    call(&networks, "a", "selectNetwork", json!({"network": "staging"})).await.unwrap();
    assert_eq!(networks.call("a", &held).await.unwrap()["egress"], 0);
}

#[tokio::test]
async fn a_selection_that_a_reload_removed_never_falls_back_to_another_network() {
    let old = Networks::new(inventory(), Echo);
    call(&old, "a", "selectNetwork", json!({"network": "staging"})).await.unwrap();
    let mut smaller = inventory();
    smaller.egresses.remove(1);
    let new = Networks::new(smaller, Echo);
    new.inherit(&old);
    assert_eq!(call(&new, "a", "getVersion", json!({})).await, Err(Cause::Profile));
}

#[tokio::test]
async fn a_password_goes_only_to_a_listed_controller_and_makes_a_network_for_one_agent() {
    let networks = Networks::new(inventory(), Echo);
    let login = |network: &str, controller: &str| {
        call(
            &networks,
            "a",
            "loginUpdb",
            json!({"network": network, "controller": controller, "username": "u", "password": "p"}),
        )
    };
    assert_eq!(login("lab", "lab.test").await, Err(Cause::NotListed));
    assert_eq!(login("lab", "lab.test:1280@elsewhere.test").await, Err(Cause::BadArguments));
    assert_eq!(login("prod", "").await, Err(Cause::NotListed));
    assert_eq!(login("prod", "lab.test:1280").await, Err(Cause::BadArguments));
    assert_eq!(login("lab", "https://LAB.test:1280/edge").await, Ok(json!(2)));
    assert_eq!(call(&networks, "a", "getVersion", json!({})).await, Ok(json!(2)));
    assert_eq!(call(&networks, "b", "getVersion", json!({"network": "lab"})).await, Err(Cause::Profile));
    assert_eq!(call(&networks, "b", "loginUpdb", json!({"network": "prod"})).await, Ok(json!(0)));
}
