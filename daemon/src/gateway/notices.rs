//! Notifications that belong to no call: changed lists and changed resources.

use std::collections::BTreeSet;
use std::sync::Arc;

use rmcp::model::SubscriptionFilter;
use serde::Deserialize;
use serde_json::Value;

use super::exchange::Front;
use super::seats::Seat;
use super::session::{Interest, Session};
use super::{Gateway, parking};
use crate::mcp::{self, Answer, ErrorData, Object, object};
use crate::upstream::{Lists, Tell, Upstream};

pub const MAX_SUBSCRIPTIONS: usize = 1024;
const MAX_LISTENS: usize = 16;

pub fn lists_changed(gateway: &Gateway, changed: Lists, tell: Tell) {
    for session in gateway.sessions.all() {
        session.each_interest(|interest| {
            let wanted = if tell == Tell::Everybody && interest.listen.is_none() { Lists::ALL } else { interest.lists };
            for ((method, changed), (_, wanted)) in changed.notifications().into_iter().zip(wanted.notifications()) {
                if changed && wanted {
                    session.tell(interest, method, Object::new());
                }
            }
        });
    }
}

pub fn resource_updated(gateway: &Gateway, from: &Arc<Upstream>, mut params: Object) {
    let Some(uri) = mcp::text(&params, "uri").map(String::from) else { return };
    let (regime, catalog) = (gateway.regime(), gateway.catalog());
    regime.redact(&mut params);
    params.shift_remove("_meta");
    for session in gateway.sessions.all() {
        session.each_interest(|interest| {
            // An update may name a part of what was subscribed to.
            let covers = |subscribed: &&String| {
                uri.strip_prefix(subscribed.as_str()).is_some_and(|rest| {
                    rest.is_empty() || subscribed.ends_with('/') || rest.starts_with(['/', '#', '?'])
                })
            };
            let entry = interest.uris.iter().filter(covers).find_map(|subscribed| catalog.resource(subscribed));
            if entry.is_some_and(|entry| {
                Arc::ptr_eq(&entry.upstream, from) && session.identity.sees(&regime, entry.subject())
            }) {
                session.tell(interest, "notifications/resources/updated", params.clone());
            }
        });
    }
}

/// To those who chose a log level, or to the one client of a private instance.
pub fn logged(gateway: &Gateway, from: &Arc<Upstream>, mut params: Object) {
    let regime = gateway.regime();
    regime.redact(&mut params);
    for session in gateway.sessions.all() {
        let client = session.legacy_client().filter(|it| it.chose_log_level || !regime.settings.mode.is_daemon());
        if client.is_some_and(|client| client.wants_log(&params)) && gateway.shows(from, &session) {
            session.offer("notifications/message", &params);
        }
    }
}

/// A subscription is judged and recorded like a read of that resource.
async fn judge(gateway: &'static Gateway, front: &Front, uri: &str) -> Answer {
    parking::drive(gateway, front.clone(), "resources/subscribe", object! {"uri": uri}).await
}

pub async fn subscribe(gateway: &'static Gateway, front: Front, params: Object) -> Answer {
    let uri = mcp::text(&params, "uri").ok_or_else(|| ErrorData::invalid_params("`uri` must be a string", None))?;
    judge(gateway, &front, uri).await?;
    let mut taken = false;
    front.session.change_lasting(|lasting| {
        taken = lasting.interest.uris.len() < MAX_SUBSCRIPTIONS || lasting.interest.uris.contains(uri);
        lasting.interest.uris.extend(taken.then(|| uri.to_owned()));
    });
    follow_subscriptions(gateway);
    taken.then(Object::new).ok_or_else(|| over_the_limit(MAX_SUBSCRIPTIONS, "subscriptions"))
}

pub fn unsubscribe(gateway: &Gateway, session: &Session, params: &Object) -> Answer {
    session
        .change_lasting(|lasting| lasting.interest.uris.retain(|uri| Some(uri.as_str()) != mcp::text(params, "uri")));
    follow_subscriptions(gateway);
    Ok(Object::new())
}

/// Lasts until the client cancels it or leaves.
pub async fn listen(gateway: &'static Gateway, front: Front, id: Value, params: &Object) -> Answer {
    let mut filter = SubscriptionFilter::deserialize(params.get("notifications").unwrap_or(&Value::Null))
        .map_err(|error| ErrorData::invalid_params(format!("notifications: {error}"), None))?;
    let asked = filter.resource_subscriptions.take().unwrap_or_default();
    if asked.len() > MAX_SUBSCRIPTIONS {
        return Err(over_the_limit(MAX_SUBSCRIPTIONS, "subscriptions"));
    }
    let key = id.to_string();
    let reserved = front.session.change_listens(|listens| {
        (listens.len() < MAX_LISTENS).then(|| listens.insert(key.clone(), Interest::default()))
    });
    reserved.ok_or_else(|| over_the_limit(MAX_LISTENS, "listens"))?;
    let _ended = EndOfListen(gateway, front.session.clone(), key.clone());
    gateway.upstreams().iter().for_each(Upstream::wake);
    let mut uris = BTreeSet::new();
    for uri in asked {
        uris.extend(judge(gateway, &front, &uri).await.is_ok_and(|result| result.is_empty()).then_some(uri));
    }
    filter.resource_subscriptions = Some(Vec::from_iter(uris.clone())).filter(|uris| !uris.is_empty());
    let lists = Lists {
        tools: filter.tools_list_changed == Some(true),
        prompts: filter.prompts_list_changed == Some(true),
        resources: filter.resources_list_changed == Some(true),
    };
    let interest = Interest { listen: Some(id), lists, uris };
    front.session.tell(&interest, "notifications/subscriptions/acknowledged", object! {"notifications": filter});
    front.session.change_listens(|listens| listens.insert(key, interest));
    follow_subscriptions(gateway);
    std::future::pending().await
}

fn over_the_limit(limit: usize, things: &str) -> ErrorData {
    ErrorData::invalid_params(format!("a session may have {limit} {things} at most"), None)
}

/// Subscribes each upstream to exactly what some client wants of it.
pub fn follow_subscriptions(gateway: &Gateway) {
    let (catalog, mut wanted) = (gateway.catalog(), BTreeSet::new());
    for session in gateway.sessions.all() {
        session.each_interest(|interest| wanted.extend(interest.uris.iter().cloned()));
    }
    for upstream in gateway.upstreams() {
        let is_its = |uri: &&String| catalog.resource(uri).is_some_and(|entry| Arc::ptr_eq(&entry.upstream, &upstream));
        upstream.subscribe_to(wanted.iter().filter(is_its).cloned().collect());
    }
}

struct EndOfListen(&'static Gateway, Arc<Session>, String);

impl Drop for EndOfListen {
    fn drop(&mut self) {
        if self.1.change_listens(|listens| listens.remove(&self.2)).is_some_and(|interest| !interest.uris.is_empty()) {
            follow_subscriptions(self.0);
        }
    }
}

/// Gives up a session's seat, and then the subscriptions that only it wanted.
pub struct Sweep(pub &'static Gateway, pub Option<Seat>, pub Arc<Session>);

impl Drop for Sweep {
    fn drop(&mut self) {
        self.1 = None;
        let mut subscribed = false;
        self.2.each_interest(|interest| subscribed |= !interest.uris.is_empty());
        if subscribed {
            follow_subscriptions(self.0);
        }
    }
}
