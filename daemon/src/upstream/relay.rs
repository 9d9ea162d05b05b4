//! Relaying one call, and bridging the two eras' ways of asking the client.

use std::pin::pin;
use std::sync::Arc;

use futures_util::future::maybe_done;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Upstream;
use super::attribution::{Event, Party, Place};
use super::connection::Connection;
use super::handshake::permitted;
use super::surroundings::{Origin, Requester};
use crate::mcp::era::{self, LOG_LEVEL_KEY};
use crate::mcp::peer::Pending;
use crate::mcp::{self, Answer, ErrorData, Object, object};

/// How often a modern upstream may come back with questions in one call.
const MAX_ROUNDS: usize = 16;

/// Exactly what was checked.
pub struct Request<'a> {
    pub method: &'a str,
    /// The upstream's own name for the tool or prompt.
    pub own_name: &'a str,
    /// A tool's arguments; for other methods, the parameters.
    pub arguments: &'a Object,
    pub responses: Option<Value>,
}

/// The upstream gave no answer.
pub struct Failure {
    pub reason: String,
    pub timed_out: bool,
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self { reason, timed_out: false }
    }
}

impl Request<'_> {
    /// The parameters but for a tool's arguments, which are too large to copy.
    fn members(&self) -> Object {
        let mut members = if self.method == "tools/call" { Object::new() } else { self.arguments.clone() };
        match self.method {
            "tools/call" | "prompts/get" => drop(members.insert("name".into(), self.own_name.into())),
            _ => members
                .get_mut("ref")
                .and_then(|it| it.get_mut("name"))
                .into_iter()
                .for_each(|it| *it = self.own_name.into()),
        }
        members
    }
}

impl Upstream {
    /// Sends the request once: a call that may have run is never sent again.
    pub async fn call(self: &Arc<Self>, request: Request<'_>, requester: &dyn Requester) -> Result<Answer, Failure> {
        let connection = self.ready().await?;
        let (modern, mut members) = (connection.is_modern(), request.members());
        if request.method == "completion/complete" && !connection.can("completions") {
            return Ok(Ok(object! {"completion": {"values": []}}));
        }
        if let Some(mut responses) = request.responses.filter(|_| modern).map(mcp::into_object) {
            // They answer no question of ours, so any of them may be anything.
            responses.values_mut().filter_map(Value::as_object_mut).for_each(|response| self.confine_roots(response));
            self.gateway.regime().redact(&mut responses);
            members.insert("inputResponses".into(), responses.into());
        }
        for _ in 0..MAX_ROUNDS {
            let origin = requester.origin();
            let asks = |name: &String| name == "elicitation" || name == "sampling" && self.spec.config.sampling;
            let can_be_asked = !modern && origin.client.capabilities.keys().any(asks);
            let (place, events) = connection
                .calls
                .enter(Party { session: origin.session, tool: request.own_name.into(), can_be_asked })
                .await;
            if connection.peer.lines.is_congested()
                && tokio::time::timeout(self.spec.config.timeout.0, connection.peer.lines.room()).await.is_err()
            {
                return Err(self.timed_out(&connection));
            }
            connection.want_logs(&origin.client);
            let meta = self.meta(origin, modern, place.number);
            members.extend((!meta.is_empty()).then(|| ("_meta".into(), meta.into())));
            let arguments = Some(request.arguments).filter(|_| request.method == "tools/call");
            let pending = connection.peer.request_with(request.method, &members, arguments);
            let mut result = match self.attend(&connection, requester, pending, events, place).await? {
                Ok(result) if result.get("resultType").is_some_and(|kind| kind == "input_required") => result,
                answer => return Ok(answer.map(without_server_info)),
            };
            let (questions, state) =
                (mcp::take_object(&mut result, "inputRequests"), result.swap_remove("requestState"));
            members.retain(|key, _| key != "inputResponses" && key != "requestState");
            members.extend(state.map(|state| ("requestState".into(), state)));
            if !questions.is_empty() {
                match self.ask(requester, questions).await {
                    Ok(responses) => members.insert("inputResponses".into(), responses.into()),
                    Err(error) => return Ok(Err(error)),
                };
            }
        }
        Err(format!("the upstream {} still wanted input after {MAX_ROUNDS} rounds", self.name).into())
    }

    fn meta(&self, origin: Origin, modern: bool, progress_token: u64) -> Object {
        let mut meta = origin.meta;
        if !meta.is_empty() {
            self.gateway.regime().redact(&mut meta);
        }
        meta.extend(origin.wants_progress.then(|| ("progressToken".into(), progress_token.into())));
        if modern {
            meta.extend(era::modern_meta(&permitted(self, &origin.client.capabilities)));
            meta.extend(origin.client.log_level.map(|level| (LOG_LEVEL_KEY.into(), json!(level))));
        }
        meta
    }

    /// Waits for the answer, passing on what the upstream says meanwhile, in its order.
    async fn attend(
        &self,
        connection: &Connection,
        requester: &dyn Requester,
        mut pending: Pending,
        mut events: mpsc::Receiver<Event>,
        place: Place<'_>,
    ) -> Result<Answer, Failure> {
        let patience = self.spec.config.timeout.0;
        let mut silence = pin!(tokio::time::sleep(patience));
        let mut last_progress = f64::NEG_INFINITY;
        let mut answer = pin!(maybe_done(pending.answer()));
        loop {
            let event = tokio::select! {
                biased;
                Some(event) = events.recv() => event,
                () = &mut answer => break,
                () = &mut silence => return Err(self.timed_out(connection)),
            };
            match event {
                Event::Log(mut params) => {
                    self.gateway.regime().redact(&mut params);
                    requester.log(&params);
                    continue;
                }
                Event::Progress(mut params) => {
                    let progress = params.get("progress").and_then(Value::as_f64).filter(|now| *now > last_progress);
                    let Some(progress) = progress else { continue };
                    last_progress = progress;
                    self.gateway.regime().redact(&mut params);
                    requester.progress(params);
                }
                Event::Question { id, method, params } => {
                    let mut owed = Owed { connection, id, response: None };
                    let asking = self.ask(requester, object! {"question": {"method": method, "params": params}});
                    let responses = tokio::select! {
                        biased;
                        responses = asking => responses,
                        // The question may belong to another call of this client, which would then wait in vain.
                        () = async { (&mut answer).await; place.alone().await } => break,
                    };
                    let response = responses.and_then(|mut responses| match responses.swap_remove("question") {
                        Some(Value::Object(response)) => Ok(response),
                        _ => Err(ErrorData::internal_error("the client gave no answer", None)),
                    });
                    place.resume().await;
                    owed.response = Some(response.or_else(|error| no_roots(&method).ok_or(error)));
                }
            }
            silence.as_mut().reset(Instant::now() + patience);
        }
        connection.note_call(false);
        place.leave();
        answer.take_output().flatten().ok_or_else(|| {
            format!("the upstream {} stopped during this call, which may or may not have run", self.name).into()
        })
    }

    fn timed_out(&self, connection: &Connection) -> Failure {
        connection.note_call(true);
        let (name, patience) = (&self.name, self.spec.config.timeout.0);
        let reason = format!(
            "the upstream {name} timed out: no answer in {patience:?}, its `timeout`. The call may or may not have run"
        );
        Failure { reason, timed_out: true }
    }
}

/// An upstream's question, which is answered when this is dropped, even by a cancellation.
struct Owed<'a> {
    connection: &'a Connection,
    id: Value,
    response: Option<Answer>,
}

impl Drop for Owed<'_> {
    fn drop(&mut self) {
        let withdrawn = || Err(ErrorData::internal_error("the call ended before the client answered", None));
        self.connection.peer.respond(&self.id, &self.response.take().unwrap_or_else(withdrawn));
    }
}

/// We declared roots before any client was known, so one that has none counts as an empty list.
fn no_roots(method: &str) -> Option<Object> {
    (method == "roots/list").then(|| object! {"roots": []})
}

/// To the client we are the server.
fn without_server_info(mut result: Object) -> Object {
    if let Some(Value::Object(meta)) = result.get_mut("_meta")
        && meta.shift_remove(era::SERVER_KEY).is_some()
        && meta.is_empty()
    {
        result.shift_remove("_meta");
    }
    result
}
