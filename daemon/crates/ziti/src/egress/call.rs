//! Runs one operation of the table. Its reply still holds secrets.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use crate::api::names::{Found, looks_like_id};
use crate::api::quirks;
use crate::api::reply::{self, DEFAULT_ROWS, Rows};
use crate::api::request::ApiRequest;
use crate::catalog::Operation;
use crate::catalog::table::{Api, Paging};
use crate::protocol::{Cause, Reply};
use crate::signin::Connection;
use crate::{analysis, ca, secrets};

impl Connection {
    pub(crate) async fn call(&self, operation: &Operation) -> Reply {
        let op = operation.op;
        match op.name {
            "ziti_audit" => return analysis::audit(self, operation).await,
            "deleteCurrentApiSession" => return self.sign_out(false).await,
            _ if op.kind.api == Api::Meta => return Err(Cause::BadArguments.because("not an operation on a network")),
            _ => {}
        }
        let typed_id = operation.text("id").unwrap_or_default();
        let gets_one = op.method == "GET" && op.path.ends_with("{id}") && op.kind.named;
        if gets_one && looks_like_id(typed_id) {
            match self.fetch(operation, &ApiRequest::new(op, &operation.args)?).await {
                Err(failure) if failure.cause == Cause::NotFound => {}
                by_id => return by_id,
            }
        }
        let found = self.find(operation, true).await?;
        let args = found.spell(operation, operation.args.clone(), "id");
        if op.name == "ziti_access" {
            return analysis::access(self, operation, &found).await;
        }
        if op.read_only {
            return self.fetch(operation, &ApiRequest::new(op, &args)?).await;
        }
        self.apply(operation, &args, &found).await
    }

    async fn fetch(&self, operation: &Operation, request: &ApiRequest) -> Reply {
        let (offset, limit) =
            (operation.count("offset").unwrap_or(0), operation.count("limit").unwrap_or(DEFAULT_ROWS));
        if operation.op.paging == Paging::ByController {
            return Ok(reply::list(operation, self.list(request, offset, limit).await?, offset));
        }
        let response = self.read(request).await?;
        Ok(match operation.name() {
            "getCaJwt" => json!({ "jwt": String::from_utf8_lossy(&response.body).trim() }),
            "getMfaQrCode" => json!({ "pngBase64Secret": STANDARD.encode(&response.body) }),
            "listWellKnownCas" => {
                let row = |ca: ca::OfferedCa| json!({ "fingerprint": ca.fingerprint.with_colons(), "pem": ca.pem });
                json!({ "certificates": ca::parse_bundle(&response.body)?.into_iter().map(row).collect::<Vec<_>>() })
            }
            _ if operation.op.paging == Paging::ByUs => {
                let mut all = response
                    .parse::<Value>()?
                    .get_mut("data")
                    .and_then(Value::as_array_mut)
                    .map(std::mem::take)
                    .unwrap_or_default();
                let total = all.len();
                if offset > 0 || total > limit {
                    // Some of these lists come in another order each time.
                    all.sort_by_cached_key(Value::to_string);
                }
                reply::list(
                    operation,
                    Rows { items: all.into_iter().skip(offset).take(limit).collect(), total },
                    offset,
                )
            }
            _ => reply::detail(response.parse()?),
        })
    }

    async fn apply(&self, operation: &Operation, args: &Map<String, Value>, found: &Found) -> Reply {
        let op = operation.op;
        if args.values().any(secrets::holds_a_mask) {
            return Err(Cause::BadArguments.because(
                "an argument holds the mark of a withheld secret, which would overwrite the secret itself; the owner must \
                 make this change",
            ));
        }
        let target = operation.text("id").and_then(|typed| found.row(op.kind.name, typed));
        let request = quirks::effective(ApiRequest::new(op, args)?, args, target)?;
        let mut aside = "";
        for removal in quirks::removals_first(self, op, target).await {
            self.change(&removal, true).await?;
            aside = ". Its open enrollment was removed";
        }
        let changed = self.change(&request, !found.is_empty()).await;
        let mut answer =
            reply::detail(changed.map_err(|failure| failure.cause.because(failure.message + aside))?.json());
        let mut reply = json!({ "done": op.name });
        for (key, value) in
            [("id", args.get("id")), ("name", args.get("name").or(target.and_then(|row| row.get("name"))))]
        {
            if let Some(value) = value {
                reply[key] = value.clone();
            }
        }
        answer.as_object_mut().map(std::mem::take).into_iter().flatten().for_each(|(key, value)| reply[key] = value);
        if let Some(note) = note(operation, args, &reply, target) {
            reply["note"] = note.into();
        }
        Ok(reply)
    }
}

/// What the caller should know after a change.
fn note(operation: &Operation, args: &Map<String, Value>, reply: &Value, target: Option<&Value>) -> Option<String> {
    let network = operation.network().map(|name| format!(" --profile {name}")).unwrap_or_default();
    let jwt = |flag: &str, id: &Value| {
        let id = id.as_str().filter(|id| looks_like_id(id))?;
        Some(format!(
            "The enrollment JWT is withheld. The owner gets it with: hearthgate ziti jwt{network}{flag} -- {id}"
        ))
    };
    let new_semantic = args.get("semantic").is_some_and(|new| target.is_some_and(|old| old["semantic"] != *new));
    match operation.name() {
        "createIdentity" if args.contains_key("enrollment") => jwt("", &reply["id"]),
        "createIdentity" => Some("It has no enrollment; createEnrollment gives it one.".into()),
        "createEnrollment" => jwt("", args.get("identityId")?),
        "createEdgeRouter" | "reEnrollEdgeRouter" | "createRouter" | "createTransitRouter" => {
            jwt(" --router", &reply["id"])
        }
        "enrollMfa" => Some(format!("The owner gets the secret with: hearthgate ziti reveal{network} getMfaStatus")),
        _ if new_semantic && operation.op.kind.name.ends_with("-policies") => Some(
            "The controller applies a new semantic to a list of roles only when that list changes. List the policy's \
             members to see what is in force."
                .into(),
        ),
        _ => None,
    }
}
