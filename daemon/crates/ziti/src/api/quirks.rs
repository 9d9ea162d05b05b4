//! Where a controller, up to 2.0.3, reports success for a change that it ignored, garbled or left half done.

use hyper::Method;
use serde_json::{Map, Value, json};

use super::request::{ApiRequest, Body};
use crate::catalog::filter::quote;
use crate::catalog::table::Op;
use crate::protocol::{Cause, Failure};
use crate::signin::Connection;

/// The request that really makes the change. `present` is the resource as it stands.
pub(crate) fn effective(
    request: ApiRequest,
    args: &Map<String, Value>,
    present: Option<&Value>,
) -> Result<ApiRequest, Failure> {
    let Some(present) = present else { return Ok(request) };
    let alters = |name: &str| args.get(name).is_some_and(|new| *new != present[name]);
    match request.op.name {
        // PATCH resets the one, and takes another flag's value for the other.
        "updateAuthPolicy" if alters("primaryUpdbMinPasswordLength") || alters("primaryUpdbRequireNumberChar") => {
            Ok(replacing(request, present, &["name", "primary", "secondary", "tags"]))
        }
        "updateService" if alters("encryptionRequired") => Ok(replacing(
            request,
            present,
            &["name", "configs", "maxIdleTimeMillis", "roleAttributes", "terminatorStrategy", "tags"],
        )),
        // The edge API changes only the name of these. The fabric API reaches the same router.
        "updateRouter" | "updateTransitRouter" if ["cost", "noTraversal", "disabled"].into_iter().any(alters) => {
            Ok(ApiRequest { op: request.op, ..ApiRequest::of("updateFabricRouter", args.clone().into())? })
        }
        "updatePostureCheck" if alters("typeId") && present["typeId"].is_string() => Err(Cause::BadArguments
            .because(format!("this posture check is of typeId {}, which cannot change", present["typeId"]))),
        _ => Ok(request),
    }
}

/// A PUT of the `kept` fields with the patch laid over them.
fn replacing(request: ApiRequest, present: &Value, kept: &[&str]) -> ApiRequest {
    let Body::Json(patch) = &request.body else { return request };
    // Tags are replaced, never merged.
    let is_kept = |key: &&str| !present[*key].is_null() && (*key != "tags" || patch.get("tags").is_none());
    let mut whole: Value = kept.iter().copied().filter(is_kept).map(|key| (key, present[key].clone())).collect();
    if let Some(signers @ Value::Null) = whole.pointer_mut("/primary/extJwt/allowedSigners") {
        *signers = json!([]);
    }
    overlay(&mut whole, patch);
    ApiRequest { method: Method::PUT, body: Body::Json(whole), ..request }
}

fn overlay(base: &mut Value, top: &Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            top.iter().for_each(|(key, value)| overlay(base.entry(key).or_insert(Value::Null), value));
        }
        (base, top) => *base = top.clone(),
    }
}

/// What must go before a deletion. A transit router's open enrollment would outlive it, and from then on it could not
/// be deleted and no list of enrollments could be read.
pub(crate) async fn removals_first(from: &Connection, op: &Op, deleted: Option<&Value>) -> Vec<ApiRequest> {
    let deletes_router = matches!(op.name, "deleteRouter" | "deleteTransitRouter" | "deleteFabricRouter");
    let Some(id) = deleted.filter(|_| deletes_router).and_then(|router| router["id"].as_str()) else { return vec![] };
    let filter = json!({ "filter": format!("transitRouter={}", quote(id)) });
    let open = async { from.list::<Value>(&ApiRequest::of("listEnrollments", filter)?, 0, 10).await };
    let removal = |enrollment: Value| ApiRequest::of("deleteEnrollment", json!({ "id": enrollment["id"] })).ok();
    let is_its = |enrollment: &Value| enrollment["transitRouterId"] == id;
    open.await.into_iter().flat_map(|rows| rows.items).filter(is_its).filter_map(removal).collect()
}
