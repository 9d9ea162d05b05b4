//! What an upstream may ask a client, and how much of the answer it may learn.

use std::path::{Component, Path};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Upstream;
use super::surroundings::Requester;
use crate::mcp::peer::Peer;
use crate::mcp::{self, Answer, ErrorData, Object, object};

const ANSWER_PATIENCE: Duration = Duration::from_secs(600);
const ROOTS_PATIENCE: Duration = Duration::from_secs(5);

impl Upstream {
    /// Puts its questions to the client, as far as it may ask them, and hands back no more than it may learn.
    pub(super) async fn ask(&self, requester: &dyn Requester, mut questions: Object) -> Answer {
        let regime = self.gateway.regime();
        let methods: Vec<_> = questions
            .iter()
            .map(|(key, it)| (key.clone(), it["method"].as_str().unwrap_or_default().to_owned()))
            .collect();
        if !self.spec.config.sampling && methods.iter().any(|(_, method)| method == "sampling/createMessage") {
            let problem = format!(
                "sampling is not allowed for the upstream {}; the owner can set `sampling = true` on it",
                self.name
            );
            return Err(ErrorData::invalid_request(problem, None));
        }
        regime.redact(&mut questions);
        let late = |_| ErrorData::internal_error("the client did not answer in time", None);
        let mut responses = tokio::time::timeout(ANSWER_PATIENCE, requester.ask(questions)).await.map_err(late)??;
        for (key, method) in methods {
            match (method.as_str(), responses.get_mut(&key)) {
                ("roots/list", Some(Value::Object(response))) => self.confine_roots(response),
                ("sampling/createMessage", Some(response)) => drop(regime.redactor.json(response)),
                _ => {}
            }
        }
        Ok(responses)
    }

    /// A client's roots never widen a jail: those outside it are not passed on.
    pub(super) fn confine_roots(&self, response: &mut Object) {
        let config = &self.spec.config;
        let inside = |root: &Value| {
            let path = root["uri"].as_str().and_then(|uri| url::Url::parse(uri).ok()?.to_file_path().ok());
            let plain = |path: &&Path| !path.components().any(|part| part == Component::ParentDir);
            path.as_deref()
                .filter(plain)
                .is_some_and(|path| config.read.iter().chain(&config.write).any(|it| path.starts_with(it)))
        };
        if let Some(Value::Array(roots)) =
            response.get_mut("roots").filter(|_| !(config.read.is_empty() && config.write.is_empty()))
        {
            roots.retain(inside);
        }
    }
}

/// Answers a `roots/list` outside any call: from the client of a private instance, and otherwise with none.
pub fn answer_roots(upstream: Arc<Upstream>, peer: Peer, id: Value) {
    let sole = upstream.gateway.sole_client();
    let Some(requester) = sole.filter(|it| it.origin().client.can_answer("roots/list").is_ok()) else {
        return peer.respond(&id, &Ok(object! {"roots": []}));
    };
    tokio::spawn(async move {
        let asking = async {
            // It may not be asked anything before our side of its handshake is out.
            upstream.first_failure().await;
            tokio::time::sleep(Duration::from_millis(50)).await;
            upstream.ask(&*requester, object! {"roots": {"method": "roots/list"}}).await.ok()?.swap_remove("roots")
        };
        let roots = tokio::time::timeout(ROOTS_PATIENCE, asking).await.ok().flatten();
        peer.respond(&id, &Ok(roots.map_or_else(|| object! {"roots": []}, mcp::into_object)));
    });
}
