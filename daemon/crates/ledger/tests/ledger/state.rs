use hearthgate_ledger::*;
use jiff::Timestamp;
use serde_json::value::to_raw_value;

use crate::support::*;

async fn agent_of(service: &Service, secret: &str) -> Option<String> {
    let Ok(Response::Token(token)) = service.submit(Request::Token { hash: token_hash(secret) }).await else {
        panic!("no answer")
    };
    token.map(|token| token.agent)
}

async fn writable(site: &Site) -> Ledger {
    Ledger::open_to_write(&site.state(), &LedgerConfig::default()).await.unwrap()
}

/// Offers `name=hash` pairs, and returns the names that may be listed.
async fn offer(service: &Service, upstream: &str, tools: &[(&str, &str)]) -> Vec<String> {
    let definition = |(name, hash): &(&str, &str)| Definition {
        name: name.to_string(),
        hash: hash.to_string(),
        definition: to_raw_value(&serde_json::json!({ "description": hash })).unwrap(),
    };
    let request = Request::ObservePins { upstream: upstream.into(), offered: tools.iter().map(definition).collect() };
    let Ok(Response::Pins(pins)) = service.submit(request).await else { panic!("no pins") };
    let allowed = tools.iter().filter(|(name, hash)| pins.iter().any(|pin| pin.name == *name && pin.allows(hash)));
    allowed.map(|(name, _)| name.to_string()).collect()
}

#[tokio::test]
async fn tokens_start_and_stop_working_without_a_restart_and_are_not_stored() {
    let site = Site::new();
    let service = site.start();
    assert_eq!(agent_of(&service, "hg_guess").await, None);
    let mut ledger = writable(&site).await;
    let (first, token) = ledger.create_token("laptop", None).await.unwrap();
    let (second, _) = ledger.create_token("laptop", Some(Timestamp::MAX)).await.unwrap();
    let (expired, _) = ledger.create_token("guest", Some(Timestamp::now())).await.unwrap();
    assert_eq!(agent_of(&service, &first).await.as_deref(), Some("laptop"));
    assert_eq!(agent_of(&service, &expired).await, None);

    assert_eq!(ledger.revoke_tokens(&token.id).await.unwrap().len(), 1);
    assert_eq!(agent_of(&service, &first).await, None);
    assert!(agent_of(&service, &second).await.is_some());
    assert_eq!(ledger.revoke_tokens("laptop").await.unwrap().len(), 1);
    assert_eq!(agent_of(&service, &second).await, None);
    assert!(ledger.revoke_tokens("nobody").await.is_err());
    assert!(ledger.create_token("bad\u{1b}[2J", None).await.is_err());

    let chain = site.chain().await;
    assert!(chain.contains(&token.id) && !chain.contains(&first[3..]));
    assert!(site.verify().await.is_intact());
}

#[tokio::test]
async fn a_changed_or_late_definition_waits_until_that_version_is_accepted() {
    let site = Site::new();
    let service = site.start();
    assert_eq!(offer(&service, "files", &[("read", "1"), ("write", "1")]).await, ["read", "write"]);
    assert_eq!(offer(&service, "files", &[("read", "1"), ("write", "2"), ("new", "1")]).await, ["read"]);
    assert!(offer(&service, "empty", &[]).await.is_empty());
    assert!(offer(&service, "empty", &[("late", "1")]).await.is_empty());

    let choice = |hash: &str| [PinChoice { upstream: "files".into(), name: "write".into(), hash: hash.into() }];
    let mut ledger = writable(&site).await;
    assert!(offer(&service, "files", &[("write", "3")]).await.is_empty());
    assert!(ledger.accept_pins(&choice("2"), "owner").await.is_err());
    ledger.accept_pins(&choice("3"), "owner").await.unwrap();
    assert_eq!(offer(&service, "files", &[("write", "3"), ("new", "1")]).await, ["write"]);

    // A version that is withdrawn no longer waits, and seeing the same again adds no row.
    assert!(offer(&service, "files", &[("read", "9")]).await.is_empty());
    assert_eq!(offer(&service, "files", &[("read", "1")]).await, ["read"]);
    let rows = site.verify().await.rows;
    offer(&service, "files", &[("read", "1"), ("new", "1")]).await;
    assert_eq!(site.verify().await.rows, rows);
    let pins = ledger.pins().await.unwrap();
    assert!(pins.iter().filter(|pin| pin.pending.is_some()).map(|pin| &pin.name).eq(["late", "new"]));
}

#[tokio::test]
async fn tokens_and_pins_outlive_pruning() {
    let site = Site::new();
    let (service, mut ledger) = (site.start(), writable(&site).await);
    offer(&service, "files", &[("read", "1")]).await;
    let (kept, _) = ledger.create_token("laptop", None).await.unwrap();
    let (revoked, _) = ledger.create_token("guest", None).await.unwrap();
    assert!(agent_of(&service, &revoked).await.is_some());
    ledger.revoke_tokens(&revoked).await.unwrap();
    site.prune(Timestamp::now()).await.unwrap();
    site.prune(Timestamp::now()).await.unwrap();
    for service in [service, site.start()] {
        assert!(agent_of(&service, &kept).await.is_some());
        assert_eq!(agent_of(&service, &revoked).await, None);
        assert!(offer(&service, "files", &[("read", "2")]).await.is_empty());
    }
    assert!(site.verify().await.is_intact());
}
