//! A network's resources, with only the fields that the analyses read.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::api::request::ApiRequest;
use crate::protocol::{Cause, Failure};
use crate::signin::Connection;

/// The most rows of one kind: the controller will not skip further.
const MAX_ROWS: usize = 100_000;

/// Go writes an empty list as null.
fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(input: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}

macro_rules! rows {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $ty:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub(super) struct $name {
            $(#[serde(default, deserialize_with = "or_default")] pub $field: $ty),*
        }
    )*};
}

rows! {
    /// An identity, service, edge router or posture check: whatever roles can select.
    Member {
        id: String, name: String, role_attributes: Vec<String>, disabled: bool, configs: Vec<String>,
        is_admin: bool, is_mfa_enabled: bool, auth_policy_id: String, permissions: Vec<String>,
        encryption_required: Option<bool>,
        is_online: bool, is_verified: bool,
        type_id: String,
    }
    /// Any of the three kinds of policy.
    Policy {
        id: String, name: String, r#type: String, semantic: String, is_system: bool,
        identity_roles: Vec<String>, service_roles: Vec<String>, edge_router_roles: Vec<String>,
        posture_check_roles: Vec<String>,
    }
    Reference { name: String }
    Terminator { service_id: String, binding: String }
    Config { id: String, name: String, config_type: Reference, data: Value }
    AuthPolicy { id: String, name: String, primary: Value }
    Enrollment {
        id: String, method: String, expires_at: Option<jiff::Timestamp>, identity_id: String,
        identity: Option<Reference>, edge_router: Option<Reference>, transit_router: Option<Reference>,
    }
    Ca { id: String, name: String, is_auto_ca_enrollment_enabled: bool, identity_roles: Vec<String> }
    Signer {
        id: String, name: String, enabled: bool, enroll_to_cert_enabled: bool, enroll_to_token_enabled: bool,
        enroll_attribute_claims_selector: String,
    }
}

impl Member {
    /// For a router: whether traffic can pass through it.
    pub fn is_up(&self) -> bool {
        self.is_online && !self.disabled
    }
}

/// Every row of a list.
pub(super) async fn all<T: DeserializeOwned>(
    from: &Connection,
    operation: &str,
    args: Value,
) -> Result<Vec<T>, Failure> {
    let rows = from.list(&ApiRequest::of(operation, args)?, 0, MAX_ROWS).await?;
    if rows.total > MAX_ROWS {
        return Err(Cause::Controller.because(format!("{operation} has {} rows; the limit is {MAX_ROWS}", rows.total)));
    }
    Ok(rows.items)
}

/// What decides who reaches what.
#[derive(Default)]
pub(super) struct Topology {
    pub identities: Vec<Member>,
    pub services: Vec<Member>,
    pub routers: Vec<Member>,
    pub posture_checks: Vec<Member>,
    pub service_policies: Vec<Policy>,
    pub router_policies: Vec<Policy>,
    pub service_router_policies: Vec<Policy>,
    pub terminators: Vec<Terminator>,
}

/// All that the audit reads.
#[derive(Default)]
pub(super) struct Snapshot {
    pub topology: Topology,
    pub configs: Vec<Config>,
    pub auth_policies: Vec<AuthPolicy>,
    pub enrollments: Vec<Enrollment>,
    pub cas: Vec<Ca>,
    pub signers: Vec<Signer>,
    pub version: String,
    /// The operations that failed, and why. Their rows are empty, which is not the same as none.
    pub unread: Vec<(&'static str, String)>,
}

impl Snapshot {
    /// One paged list for each kind, all at once.
    pub async fn take(from: &Connection) -> Result<Self, Failure> {
        // A sign-in that fails is the answer, and it is tried once.
        from.whoami().await?;
        let mut snapshot = Self::default();
        macro_rules! fill {
            ($($operation:ident => $($field:ident).+),*) => {
                #[allow(non_snake_case)]
                let ($($operation),*) = tokio::join!($(all(from, stringify!($operation), json!({}))),*);
                $(match $operation {
                    Ok(rows) => snapshot.$($field).+ = rows,
                    Err(failure) => snapshot.unread.push((stringify!($operation), failure.message)),
                })*
            };
        }
        fill!(
            listIdentities => topology.identities,
            listServices => topology.services,
            listEdgeRouters => topology.routers,
            listPostureChecks => topology.posture_checks,
            listServicePolicies => topology.service_policies,
            listEdgeRouterPolicies => topology.router_policies,
            listServiceEdgeRouterPolicies => topology.service_router_policies,
            listTerminators => topology.terminators,
            listConfigs => configs,
            listAuthPolicies => auth_policies,
            listEnrollments => enrollments,
            listCas => cas,
            listExternalJwtSigners => signers
        );
        match version(from).await {
            Ok(version) => snapshot.version = version,
            Err(failure) => snapshot.unread.push(("getVersion", failure.message)),
        }
        Ok(snapshot)
    }
}

async fn version(from: &Connection) -> Result<String, Failure> {
    let answer = from.read(&ApiRequest::of("getVersion", json!({}))?).await?.json();
    let version = answer["data"]["version"].as_str().map(Into::into);
    version.ok_or_else(|| Cause::Controller.because("the controller's answer names no version"))
}
