//! The egress role's side: the only place where a credential lives.

mod call;
mod login;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use crate::catalog::table::Type;
use crate::catalog::{Operation, resolve};
use crate::config::ModelLogin;
use crate::profile::{EgressSpec, Purpose};
use crate::protocol::{Cause, Failure, Reply, Request};
use crate::secrets;
use crate::signin::Connection;
use crate::signin::vault::Vault;

/// A result holds the reply twice, as text and as structure, and a message may be 16 MiB.
const MAX_REPLY_BYTES: usize = 7 << 20;

/// Answers for one [`EgressSpec`]. Nothing is read or contacted before the first request.
pub struct Egress(Serves);

enum Serves {
    Profile(Arc<Connection>),
    /// By agent and network name, so that no agent can use another's login.
    ModelLogins(ModelLogin, Mutex<HashMap<(String, String), Arc<Connection>>>),
}

impl Egress {
    pub fn new(spec: EgressSpec) -> Self {
        Self(match spec.purpose {
            Purpose::Saved { profile, folder } => {
                Serves::Profile(Arc::new(Connection::saved(&spec.name, profile, Vault::in_folder(&folder))))
            }
            Purpose::ModelLogins(listed) => Serves::ModelLogins(listed, Mutex::default()),
        })
    }

    /// No request brings back a secret. Run each to its end: one that is dropped may lose a rotated refresh token.
    pub async fn answer(&self, request: Request) -> Reply {
        let checked = |name: &str, args| resolve(name, args).map_err(|bad| Cause::BadArguments.because(bad.message));
        let (agent, operation) = match &request {
            Request::Status { agent, network } => return Ok(self.connection(agent, network)?.status().await),
            Request::LookUp { agent, operation, args } => {
                let operation = checked(operation, args)?;
                let connection = self.connection(agent, operation.network().unwrap_or_default())?;
                let spellings = connection.spellings(&operation).await;
                return spellings.map(|it| json!(it)).or_else(|failure| for_the_model(&operation, Err(failure)));
            }
            Request::Call { agent, operation, args, by_id } => {
                (agent, Operation { by_id: *by_id, ..checked(operation, args)? })
            }
        };
        let reply = if operation.info.meta {
            self.sign_in_or_out(agent, &operation).await
        } else {
            self.connection(agent, operation.network().unwrap_or_default())?.call(&operation).await
        };
        tracing::debug!("{}: {:?}", operation.name(), reply.as_ref().map(|_| ()).map_err(|failure| failure.cause));
        for_the_model(&operation, reply)
    }

    fn connection(&self, agent: &str, network: &str) -> Result<Arc<Connection>, Failure> {
        match &self.0 {
            Serves::Profile(connection) => Ok(connection.clone()),
            Serves::ModelLogins(_, logins) => {
                logins.lock().get(&(agent.into(), network.into())).cloned().ok_or_else(|| {
                    Cause::SignIn.because(format!("the login to {network} is gone; sign in again with all its details"))
                })
            }
        }
    }
}

fn for_the_model(operation: &Operation, reply: Reply) -> Reply {
    match reply {
        Ok(value) if operation.info.read_only && value.to_string().len() > MAX_REPLY_BYTES => Err(Cause::BadArguments
            .because(format!(
                "the reply is larger than the limit of {} MiB; ask for less with `limit`, `columns` or `filter`",
                MAX_REPLY_BYTES >> 20
            ))),
        Ok(mut value) => {
            if secrets::withhold(&mut value) && value.is_object() && value.get("note").is_none() {
                value["note"] =
                    json!("Secrets are withheld. The owner reads them with `hearthgate ziti jwt` or `reveal`.");
            }
            Ok(value)
        }
        Err(mut failure) => {
            // The controller quotes rejected values, and a failure's text is recorded.
            let given = operation
                .op
                .args
                .iter()
                .filter(|arg| arg.ty == Type::Secret)
                .filter_map(|arg| operation.text(arg.name));
            if !operation.info.meta {
                given.for_each(|secret| failure.message = failure.message.replace(secret, secrets::WITHHELD));
            }
            secrets::withhold_in_text(&mut failure.message);
            Err(failure)
        }
    }
}
