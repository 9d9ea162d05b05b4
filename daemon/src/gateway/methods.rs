//! The MCP methods that a client may call. Those that reach a tool or an upstream go on to [`super::call`].

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use rmcp::model::{DiscoverResult, InitializeResult, ProtocolVersion, ServerCapabilities};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::catalog::Entry;
use super::exchange::Front;
use super::notices;
use super::session::{Lasting, Session};
use super::{Gateway, host, parking};
use crate::config::Mode;
use crate::config::regime::Regime;
use crate::mcp::era::{self, Client, LoggingLevel};
use crate::mcp::{self, Answer, ErrorCode, ErrorData, Object, object};
use crate::upstream::{Listing, Lists};

pub const LISTEN: &str = "subscriptions/listen";
/// How long a handshake, and then a first list, wait for upstreams that are starting. Some clients give up at 10 s.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(2);
const LIST_PATIENCE: Duration = Duration::from_secs(9);

/// What must be in force before the client's next message is read happens at once; the rest in the future.
pub fn answer(
    gateway: &'static Gateway,
    session: Arc<Session>,
    id: Value,
    method: String,
    mut params: Object,
) -> BoxFuture<'static, Answer> {
    let meta = mcp::take_object(&mut params, "_meta");
    let client = client_of(&session, &method, &params, &meta);
    Box::pin(async move {
        let Some(client) = client? else { return Ok(Object::new()) };
        let mut answer = dispatch(gateway, Front::new(session, client.clone(), meta), id, &method, params).await;
        client.shape(&method, &mut answer);
        answer
    })
}

/// `None` for a ping before the handshake.
fn client_of(
    session: &Session,
    method: &str,
    params: &Object,
    meta: &Object,
) -> Result<Option<Arc<Client>>, ErrorData> {
    if let Some(modern) = Client::from_meta(meta)? {
        return Ok(Some(Arc::new(modern)));
    }
    match (method, session.legacy_client()) {
        ("initialize", _) => {
            let client = Arc::new(Client::from_handshake(params)?);
            session.change_lasting(|lasting| lasting.client = Some(client.clone()));
            Ok(Some(client))
        }
        ("ping", None) => Ok(None),
        ("server/discover", _) | (_, None) => Err(era::missing_meta()),
        ("logging/setLevel", Some(client)) => {
            let level = LoggingLevel::deserialize(params.get("level").unwrap_or(&Value::Null))
                .map_err(|error| ErrorData::invalid_params(format!("level: {error}"), None))?;
            let client = Arc::new(Client { log_level: Some(level), chose_log_level: true, ..Client::clone(&client) });
            session.change_lasting(|lasting| lasting.client = Some(client.clone()));
            Ok(Some(client))
        }
        (_, client) => Ok(client),
    }
}

async fn dispatch(gateway: &'static Gateway, front: Front, id: Value, method: &str, params: Object) -> Answer {
    let modern = front.client.is_modern();
    match method {
        "tools/call" | "resources/read" | "prompts/get" | "completion/complete" => {
            parking::drive(gateway, front, method, params).await
        }
        "tools/list" => list(gateway, &front.session, Listing::Tools, &params).await,
        "prompts/list" => list(gateway, &front.session, Listing::Prompts, &params).await,
        "resources/list" => list(gateway, &front.session, Listing::Resources, &params).await,
        "resources/templates/list" => list(gateway, &front.session, Listing::Templates, &params).await,
        "server/discover" => {
            let versions = ProtocolVersion::KNOWN_VERSIONS.to_vec();
            Ok(plain(&DiscoverResult::from_server_info(versions, introduce(gateway, &front.session).await?)))
        }
        LISTEN if modern => notices::listen(gateway, front, id, &params).await,
        "initialize" if !modern => {
            Ok(plain(&introduce(gateway, &front.session).await?.with_protocol_version(front.client.version.clone())))
        }
        "ping" if !modern => Ok(Object::new()),
        "logging/setLevel" if !modern => {
            gateway.upstreams().iter().for_each(|upstream| upstream.want_logs(&front.client));
            Ok(Object::new())
        }
        "resources/subscribe" if !modern => notices::subscribe(gateway, front, params).await,
        "resources/unsubscribe" if !modern => notices::unsubscribe(gateway, &front.session, &params),
        _ => {
            let problem =
                format!("there is no method {:?} in revision {}", crate::text::clip(method, 100), front.client.version);
            Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, problem, None))
        }
    }
}

pub fn notification(gateway: &'static Gateway, method: &str) {
    // A daemon's upstreams are shared, so no one client's roots are theirs.
    if method == "notifications/roots/list_changed" && !gateway.regime().settings.mode.is_daemon() {
        gateway.upstreams().iter().for_each(|upstream| upstream.roots_changed());
    }
}

/// Goes on with a session that began with an earlier core. Its subscriptions are judged anew.
pub fn resume(gateway: &'static Gateway, session: &Arc<Session>, mut earlier: Lasting) {
    let Some(client) = earlier.client.clone().filter(|client| !client.is_modern()) else { return };
    let uris = std::mem::take(&mut earlier.interest.uris);
    session.change_lasting(|lasting| *lasting = earlier);
    let front = Front::new(session.clone(), client, Object::new());
    tokio::spawn(async move {
        for uri in uris.into_iter().take(notices::MAX_SUBSCRIPTIONS) {
            let _ = notices::subscribe(gateway, front.clone(), object! {"uri": uri}).await;
        }
    });
}

fn plain(typed: &impl Serialize) -> Object {
    serde_json::to_value(typed).map(mcp::into_object).unwrap_or_default()
}

/// Starts the upstreams and gives them `patience` from their start. `wrap` has nothing else to offer, so it waits on.
async fn await_upstreams(gateway: &'static Gateway, regime: &Regime, patience: Duration) -> Result<(), ErrorData> {
    let upstreams = gateway.upstreams();
    if regime.settings.mode != Mode::Wrap {
        join_all(upstreams.iter().map(|upstream| upstream.first_attempt(patience))).await;
    } else if let Some(wrapped) = upstreams.first()
        && let Some(failure) = wrapped.first_failure().await
    {
        return Err(ErrorData::internal_error(failure, None));
    }
    Ok(())
}

async fn introduce(gateway: &'static Gateway, session: &Session) -> Result<InitializeResult, ErrorData> {
    let regime = gateway.regime();
    await_upstreams(gateway, &regime, HANDSHAKE_PATIENCE).await?;
    let mut capabilities = json!({"tools": {"listChanged": true}});
    let mut instructions = Vec::from_iter(host::instructions(&regime, &session.identity));
    for upstream in gateway.upstreams() {
        let offer = upstream.offer();
        // One that has not answered yet may turn out to have anything.
        let has = |capability| offer.as_ref().is_none_or(|offer| offer.capabilities.contains_key(capability));
        for (capability, details) in [
            ("resources", json!({"listChanged": true, "subscribe": true})),
            ("prompts", json!({"listChanged": true})),
            ("completions", json!({})),
            ("logging", json!({})),
        ] {
            if has(capability) {
                capabilities[capability] = details;
            }
        }
        if let Some(text) = offer.as_ref().and_then(|offer| offer.instructions.as_ref())
            && gateway.shows(&upstream, session)
        {
            let prefix = &upstream.spec.prefix;
            instructions.push(if prefix.is_empty() {
                text.clone()
            } else {
                format!("For the {prefix}* tools:\n{text}")
            });
        }
    }
    let capabilities = ServerCapabilities::deserialize(capabilities).unwrap_or_default();
    let mut result = InitializeResult::new(capabilities).with_server_info(mcp::implementation());
    result.instructions = Some(instructions.join("\n\n")).filter(|text| !text.is_empty());
    Ok(result)
}

/// Always one page: some clients read no further.
async fn list(gateway: &'static Gateway, session: &Session, listing: Listing, params: &Object) -> Answer {
    if params.get("cursor").is_some_and(|cursor| !cursor.is_null() && cursor != "") {
        return Err(ErrorData::invalid_params("this list has one page, so no cursor is valid", None));
    }
    await_upstreams(gateway, &gateway.regime(), LIST_PATIENCE).await?;
    if listing == Listing::Resources {
        // Many servers' resources come and go without a word.
        join_all(gateway.upstreams().iter().map(|upstream| upstream.refresh_resources())).await;
    }
    session.change_lasting(|lasting| lasting.interest.lists = lasting.interest.lists.with(Lists::of(listing)));
    let (regime, catalog, identity) = (gateway.regime(), gateway.catalog(), &session.identity);
    let mut items = Vec::new();
    if listing == Listing::Tools {
        items.extend(host::definitions(&regime, identity));
        items.extend(gateway.ziti.definitions(&regime, identity));
    }
    let visible = catalog.entries(listing).iter().filter(|entry| identity.sees(&regime, entry.subject()));
    items.extend(visible.map(|entry: &Arc<Entry>| Value::Object(entry.definition.clone())));
    Ok(Object::from_iter([(listing.key().to_owned(), items.into())]))
}
