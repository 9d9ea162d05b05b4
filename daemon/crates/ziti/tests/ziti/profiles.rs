use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hearthgate_ziti::{Address, IdentityFile, Inventory, Mode, Profiles, ZitiConfig};
use serde_json::{Value, json};

const PEM: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----";

async fn import(state: &Path, text: &str) -> Result<Vec<Value>, String> {
    fs::write(state.join("config.json"), text).unwrap();
    Profiles::in_state_dir(state).import(&state.join("config.json")).await.map_err(|failure| failure.message)
}

fn predecessor() -> String {
    let profiles = json!({
        "prod": {"ziti_controller_host": "prod.test:1280", "controller_ca": PEM, "updb_username": "u", "updb_password": "hunter2"},
        "cert": {"ziti_controller_host": "cert.test", "identity_cert": PEM, "identity_key": "hunter2", "identity_ca": PEM},
        "sso": {"ziti_controller_host": "sso.test", "token": "hunter2", "domain": "idp.test:8443", "idp_client_id": "c"},
        "out": {"ziti_controller_host": "out.test"},
        "../up": {"ziti_controller_host": "up.test", "updb_username": "u", "updb_password": "p"},
    });
    format!("{:#}", json!({"version": 2, "active_profile": "prod", "profiles": profiles}))
}

#[tokio::test]
async fn an_import_keeps_each_mode_and_the_inventory_holds_no_secret() {
    let state = tempfile::tempdir().unwrap();
    let rows = import(state.path(), &format!("\u{feff}{}", predecessor().replace('\n', "\r\n"))).await.unwrap();
    let refused: Vec<_> = rows.iter().filter(|row| row["imported"] == false).map(|row| &row["network"]).collect();
    assert_eq!(refused, ["../up", "out"]);
    let inventory = Inventory::load(state.path(), &ZitiConfig::default()).unwrap();
    assert_eq!(inventory.default.as_deref(), Some("prod"));
    let ports: Vec<_> = inventory.egresses.iter().map(|egress| egress.ports()).collect();
    assert_eq!(ports, [vec![443], vec![1280], vec![8443, 443]]);
    assert!(!format!("{inventory:?}").contains("hunter2"));
    let mode = |path: &str| fs::metadata(state.path().join(path)).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode("ziti/prod"), mode("ziti/prod/secrets.json")), (0o700, 0o600));
    let again = import(state.path(), &predecessor()).await.unwrap();
    assert!(again.iter().all(|row| row["imported"] == false));
}

#[tokio::test]
async fn a_file_without_a_version_is_one_profile() {
    let state = tempfile::tempdir().unwrap();
    import(state.path(), r#"{"ziti_controller_host":"a.test","updb_username":"u","updb_password":"p"}"#).await.unwrap();
    assert_eq!(Profiles::in_state_dir(state.path()).read("default").unwrap().mode, Mode::Updb);
    let error = import(state.path(), r#"{"version":2,"profiles":"hunter2"}"#).await.unwrap_err();
    assert!(error.contains("line 1") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn a_damaged_or_newer_profile_stops_no_other() {
    let state = tempfile::tempdir().unwrap();
    import(state.path(), &predecessor()).await.unwrap();
    fs::write(state.path().join("ziti/cert.json"), "{").unwrap();
    fs::write(state.path().join("ziti/sso.json"), r#"{"version":99}"#).unwrap();
    let inventory = Inventory::load(state.path(), &ZitiConfig::default()).unwrap();
    assert_eq!((inventory.egresses.len(), inventory.unusable.len()), (1, 2));
    assert!(inventory.unusable[1].1.contains("newer"));
    let unknown = ZitiConfig { profile: Some("prd".into()), ..ZitiConfig::default() };
    assert!(Inventory::load(state.path(), &unknown).unwrap_err().message.contains("cert, prod, sso"));
}

#[tokio::test]
async fn logging_out_of_a_damaged_profile_removes_its_credential() {
    let state = tempfile::tempdir().unwrap();
    import(state.path(), &predecessor()).await.unwrap();
    fs::write(state.path().join("ziti/prod.json"), "{").unwrap();
    let reply = Profiles::in_state_dir(state.path()).log_out("prod").await.unwrap();
    assert!(reply["warning"].is_string() && !state.path().join("ziti/prod/secrets.json").exists());
}

#[test]
fn only_the_owners_identity_file_may_name_other_files() {
    let folder = tempfile::tempdir().unwrap();
    let both = format!("{PEM}\n{}", PEM.replace("CERTIFICATE", "PRIVATE KEY"));
    fs::write(folder.path().join("key.pem"), &both).unwrap();
    let text = json!({"ztAPI": "https://a.test:1280/edge/client/v1", "id": {"cert": format!("pem:{PEM}"), "key": "file:key.pem", "ca": "key.pem"}});
    fs::write(folder.path().join("me.json"), text.to_string()).unwrap();
    let identity = IdentityFile::read(&folder.path().join("me.json")).unwrap();
    assert_eq!([identity.controller.to_string(), identity.cert, identity.key], ["a.test:1280", PEM, &both]);
    assert_eq!(identity.ca.trim(), PEM, "the CA is saved where no key may be");
    assert_eq!(IdentityFile::parse(&text.to_string()).err().unwrap(), "the identity's id.key must be PEM text");
}

#[test]
fn addresses_are_read_as_people_write_them() {
    let address = |text: &str| text.parse::<Address>().map(|address| address.to_string()).ok();
    assert_eq!(address(" HTTPS://Ctrl.Test/edge/management/v1 ").as_deref(), Some("ctrl.test:443"));
    assert_eq!(address("[::1]:1280").as_deref(), Some("[::1]:1280"));
    assert_eq!(
        [address("http://a.test"), address("u:p@a.test"), address("a.test:99999"), address("")],
        [None, None, None, None]
    );
}
