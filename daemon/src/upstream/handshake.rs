//! Learning which era an upstream speaks, and what it can do.

use std::time::Duration;

use rmcp::model::ProtocolVersion;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::Upstream;
use super::connection::{Connection, Server};
use crate::mcp::era::{self, MODERN};
use crate::mcp::{self, Answer, Object, object};

/// A legacy server may ignore a method that it does not know, but should answer a ping. A slow starter answers neither.
const BEFORE_PING: Duration = Duration::from_millis(300);
const AFTER_PONG: Duration = Duration::from_millis(200);
const SILENCE: Duration = Duration::from_secs(5);
/// For `initialize`, once the server has shown that it is awake.
const AWAKE_PATIENCE: Duration = Duration::from_secs(10);

/// Whether to ask `server/discover` before `initialize`.
#[derive(Clone, Copy, PartialEq)]
pub enum Probe {
    First,
    /// The last run ended during the handshake: try once more, without.
    Suspected,
    Never,
}

/// The client capabilities that we may declare to this upstream, out of `available`.
pub fn permitted(upstream: &Upstream, available: &Object) -> Object {
    let mut capabilities = available.clone();
    capabilities.retain(|name, _| name != "sampling" || upstream.spec.config.sampling);
    capabilities
}

pub async fn shake(upstream: &Upstream, connection: &Connection, probe: Probe) -> Result<(), String> {
    let peer = &connection.peer;
    let mut discovery = (probe == Probe::First)
        .then(|| peer.request("server/discover", &object! {"_meta": era::modern_meta(&Object::new())}).uncancellable());
    let mut awake = false;
    if let Some(pending) = &mut discovery {
        let ignored = async {
            sleep(BEFORE_PING).await;
            peer.request("ping", &Object::new()).uncancellable().answer().await;
            sleep(AFTER_PONG).await;
        };
        // An egress always answers, with an error if need be.
        let patience = if upstream.spec.is_remote() { upstream.spec.config.timeout.0 } else { SILENCE };
        let heard = tokio::select! {
            answer = pending.answer() => Some(answer),
            () = ignored, if !upstream.spec.is_remote() => Some(None),
            () = sleep(patience) => None,
        };
        if let Some(answer) = heard {
            (awake, discovery) = (true, None);
            if let Some(server) = modern_server(answer) {
                return connection.set_server(server);
            }
        }
    }

    // Shared by clients that may come later, so it is told of all that one of them could do.
    let capabilities =
        permitted(upstream, &object! {"elicitation": {}, "sampling": {}, "roots": {"listChanged": true}});
    let version = ProtocolVersion::LATEST_WITH_INITIALIZE;
    let hello = object! {"protocolVersion": version, "capabilities": capabilities, "clientInfo": mcp::implementation()};
    let mut initializing = peer.request("initialize", &hello).uncancellable();
    let answer = timeout(if awake { AWAKE_PATIENCE } else { Duration::MAX }, initializing.answer()).await;
    match answer.map_err(|_| "did not answer `initialize`")?.ok_or("closed its output")? {
        Ok(result) => {
            peer.notify("notifications/initialized", &Object::new());
            let version = mcp::text(&result, "protocolVersion").unwrap_or(version.as_str()).to_owned();
            connection.set_server(server(version, result))
        }
        Err(error) => {
            // A modern server that was slow to start has answered the probe by now.
            let late = if let Some(mut late) = discovery {
                timeout(AFTER_PONG, late.answer()).await.ok().flatten()
            } else {
                None
            };
            connection
                .set_server(modern_server(late).ok_or_else(|| format!("refused the handshake: {}", error.message))?)
        }
    }
}

fn modern_server(answer: Option<Answer>) -> Option<Server> {
    let result = answer?.ok()?;
    let speaks_modern = result.get("supportedVersions")?.as_array()?.contains(&Value::from(MODERN.as_str()));
    speaks_modern.then(|| server(MODERN.to_string(), result))
}

fn server(version: String, mut result: Object) -> Server {
    let mut capabilities = mcp::take_object(&mut result, "capabilities");
    capabilities.retain(|_, details| !details.is_null());
    let instructions = mcp::text(&result, "instructions").map(String::from);
    Server { version: crate::text::clip(&version, 20).into(), capabilities, instructions }
}
