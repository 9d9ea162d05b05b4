//! Calls that wait for a modern client's answers.
//!
//! Such a client is asked in a reply, and answers in a retry. The call is parked meanwhile, under a random
//! `requestState` that works once, for a while, and only for the same caller and the same request.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use super::exchange::{Exchange, Front, Questions};
use super::identity::Who;
use super::refusal::{BLOCKED, explain};
use super::{Gateway, call};
use crate::mcp::{self, Answer, ErrorData, Object, message, object};

const LIFETIME: Duration = Duration::from_secs(600);
const MAX_PER_CALLER: usize = 64;

#[derive(Default)]
pub struct Parked(Mutex<HashMap<String, Waiting>>);

struct Running {
    exchange: Arc<Exchange>,
    answer: BoxFuture<'static, Answer>,
    /// Kept for a client that may retry it. As JSON it is quicker to make than a copy, and far smaller.
    request: Option<Vec<u8>>,
}

struct Waiting {
    call: Running,
    who: Who,
    responses: oneshot::Sender<Object>,
    expiry: AbortHandle,
}

/// Starts a call, or resumes the one that `params` name, and runs it until it is done or has questions.
pub async fn drive(gateway: &'static Gateway, front: Front, method: &str, mut params: Object) -> Answer {
    let who = front.session.identity.who.clone();
    let responses = params.shift_remove("inputResponses").filter(|responses| !responses.is_null());
    if responses.as_ref().is_some_and(|responses| !responses.is_object()) {
        return Err(ErrorData::invalid_params("`inputResponses` must be an object", None));
    }
    let mut call = match params.shift_remove("requestState").filter(|state| !state.is_null()) {
        Some(state) => {
            let waiting = gateway.parked.take(state.as_str().unwrap_or_default(), &who, method, &params)?;
            // Dropping the call cancels it, and records that.
            let agent = front.session.identity.agent(&gateway.regime()).into_owned();
            if let Some(refusal) = gateway.brakes.lock().stops(&agent, true, Instant::now()) {
                return explain(method, BLOCKED, &refusal);
            }
            waiting.call.exchange.move_to(front);
            let _ = waiting.responses.send(responses.map(mcp::into_object).unwrap_or_default());
            waiting.call
        }
        None => {
            let request = front.client.is_modern().then(|| message::request(None, method, &params));
            let exchange = Exchange::new(front);
            params.extend(responses.map(|responses| ("inputResponses".into(), responses)));
            Running { answer: Box::pin(call::run(gateway, exchange.clone(), method.into(), params)), exchange, request }
        }
    };
    // Only the call's own future asks, so its questions are there when a poll of it returns.
    let stopped = std::future::poll_fn(|context| match call.answer.as_mut().poll(context) {
        Poll::Ready(answer) => Poll::Ready(Ok(answer)),
        Poll::Pending => call.exchange.take_questions().map_or(Poll::Pending, |questions| Poll::Ready(Err(questions))),
    });
    match stopped.await {
        Ok(answer) => answer,
        Err(questions) => gateway.parked.put(call, who, questions),
    }
}

impl Parked {
    fn put(&'static self, call: Running, who: Who, Questions { requests, responses }: Questions) -> Answer {
        if self.0.lock().values().filter(|waiting| waiting.who == who).count() >= MAX_PER_CALLER {
            let problem = format!("{MAX_PER_CALLER} calls wait for this caller's answers already");
            return Err(ErrorData::internal_error(problem, None));
        }
        let state = crate::text::random_hex(16).map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        let key = state.clone();
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(LIFETIME).await;
            let _cancelled = self.0.lock().remove(&key);
        });
        self.0.lock().insert(state.clone(), Waiting { call, who, responses, expiry: expiry.abort_handle() });
        Ok(object! {"resultType": "input_required", "inputRequests": requests, "requestState": state})
    }

    fn take(&self, state: &str, who: &Who, method: &str, params: &Object) -> Result<Waiting, ErrorData> {
        let mut parked = self.0.lock();
        let is_same = |first: &Vec<u8>| {
            let first = mcp::json::parse(first).unwrap_or_default();
            first["method"] == method && first["params"].as_object() == Some(params)
        };
        let fits = parked.get(state).is_some_and(|it| it.who == *who && it.call.request.as_ref().is_some_and(is_same));
        let waiting = fits.then(|| parked.remove(state)).flatten().inspect(|waiting| waiting.expiry.abort());
        waiting.ok_or_else(|| {
            ErrorData::invalid_params("this `requestState` is used, has expired, or belongs to another request", None)
        })
    }

    pub fn cancel(&self, whose: impl Fn(&Who) -> bool) {
        let cancelled: Vec<_> = self.0.lock().extract_if(|_, waiting| whose(&waiting.who)).collect();
        cancelled.iter().for_each(|(_, waiting)| waiting.expiry.abort());
    }
}
