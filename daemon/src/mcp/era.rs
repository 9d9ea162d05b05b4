//! What differs between protocol revisions. "Modern" is 2026-07-28; "legacy" is everything with a handshake.

use rmcp::model::{ClientCapabilities, ProtocolVersion};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Answer, ErrorCode, ErrorData, Object, text};

pub const MODERN: ProtocolVersion = ProtocolVersion::V_2026_07_28;
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";
pub const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
pub const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";
pub const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";

/// The requests that a server may put to a client, with the capability that each needs.
const QUESTIONS: [(&str, &str); 3] =
    [("elicitation/create", "elicitation"), ("sampling/createMessage", "sampling"), ("roots/list", "roots")];
const CACHEABLE: [&str; 6] =
    ["server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list", "resources/read"];

/// Least severe first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LoggingLevel {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

/// What a client said of itself: once in its handshake, or with every request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Client {
    pub version: ProtocolVersion,
    /// Only those that we can relay.
    pub capabilities: Object,
    /// `None` for no log messages.
    pub log_level: Option<LoggingLevel>,
    /// It asked for that level; a legacy client that never did gets what servers send unasked.
    pub chose_log_level: bool,
}

impl Client {
    pub fn from_handshake(params: &Object) -> Result<Self, ErrorData> {
        let wanted = text(params, "protocolVersion")
            .ok_or_else(|| ErrorData::invalid_params("initialize needs a protocolVersion", None))?;
        let known = ProtocolVersion::KNOWN_VERSIONS.iter().find(|it| it.as_str() == wanted && it.has_initialize());
        let version = known.cloned().unwrap_or(ProtocolVersion::LATEST_WITH_INITIALIZE);
        let capabilities = relayable(params.get("capabilities"));
        Ok(Self { version, capabilities, log_level: Some(LoggingLevel::Debug), chose_log_level: false })
    }

    /// A modern request's client; `None` if `meta` names no modern version.
    pub fn from_meta(meta: &Object) -> Result<Option<Self>, ErrorData> {
        let Some(version) = meta.get(VERSION_KEY) else { return Ok(None) };
        match ProtocolVersion::deserialize(version).ok() {
            Some(version) if !ProtocolVersion::KNOWN_VERSIONS.contains(&version) => {
                Err(ErrorData::unsupported_protocol_version(version, ProtocolVersion::KNOWN_VERSIONS))
            }
            Some(version) if version.has_initialize() => Ok(None),
            Some(version) if meta.get(CAPABILITIES_KEY).is_some_and(Value::is_object) => {
                let capabilities = relayable(meta.get(CAPABILITIES_KEY));
                let log_level = meta.get(LOG_LEVEL_KEY).and_then(|level| LoggingLevel::deserialize(level).ok());
                Ok(Some(Self { version, capabilities, log_level, chose_log_level: log_level.is_some() }))
            }
            _ => Err(missing_meta()),
        }
    }

    pub fn is_modern(&self) -> bool {
        !self.version.has_initialize()
    }

    pub fn wants_log(&self, message: &Object) -> bool {
        let level = message.get("level").and_then(|level| LoggingLevel::deserialize(level).ok());
        self.log_level.zip(level).is_some_and(|(least, level)| level >= least)
    }

    /// Whether the client can answer the server's request `method`; if not, the error that says so.
    pub fn can_answer(&self, method: &str) -> Result<(), ErrorData> {
        let Some((_, capability)) = QUESTIONS.iter().find(|(question, _)| *question == method) else {
            return Err(ErrorData::new(ErrorCode::METHOD_NOT_FOUND, "clients answer no such request", None));
        };
        if self.capabilities.contains_key(*capability) {
            return Ok(());
        }
        let required = ClientCapabilities::deserialize(json!({*capability: {}})).unwrap_or_default();
        Err(ErrorData::missing_required_client_capability(required))
    }

    /// Puts an answer, which may come from either era, into this client's.
    pub fn shape(&self, method: &str, answer: &mut Answer) {
        match answer {
            Ok(result) if self.is_modern() => modernise(method, result),
            Ok(result) => downgrade(method, result, &self.version),
            Err(error) if self.is_modern() && error.code == ErrorCode::RESOURCE_NOT_FOUND => {
                error.code = ErrorCode::INVALID_PARAMS;
            }
            Err(_) => {}
        }
    }
}

pub fn missing_meta() -> ErrorData {
    let problem =
        format!("send `initialize` first, or put {VERSION_KEY} and {CAPABILITIES_KEY} in the request's _meta");
    ErrorData::invalid_params(problem, None)
}

/// The `_meta` that a modern request must carry.
pub fn modern_meta(capabilities: &Object) -> Object {
    super::object! {VERSION_KEY: MODERN, CAPABILITIES_KEY: capabilities, CLIENT_KEY: super::implementation()}
}

fn relayable(capabilities: Option<&Value>) -> Object {
    let declared = |name: &str| Some((name.to_owned(), capabilities?.get(name).filter(|it| it.is_object())?.clone()));
    QUESTIONS.iter().filter_map(|(_, capability)| declared(capability)).collect()
}

fn modernise(method: &str, result: &mut Object) {
    if result.entry("resultType").or_insert("complete".into()) == "complete" && CACHEABLE.contains(&method) {
        // What an agent sees depends on its credential and on a policy that may change at any time.
        result.insert("ttlMs".into(), 0.into());
        result.insert("cacheScope".into(), "private".into());
    }
}

fn downgrade(method: &str, result: &mut Object, version: &ProtocolVersion) {
    for modern_only in ["resultType", "ttlMs", "cacheScope"] {
        result.shift_remove(modern_only);
    }
    if result.get("structuredContent").is_some_and(|content| !content.is_object())
        && let Some(content) = result.shift_remove("structuredContent")
        && result.get("content").and_then(Value::as_array).is_none_or(Vec::is_empty)
    {
        result.insert("content".into(), json!([text_block(content.to_string())]));
    }
    match method {
        "tools/call" => items(result, "content").for_each(|block| downgrade_block(block, version)),
        "prompts/get" => items(result, "messages")
            .filter_map(|message| message.get_mut("content"))
            .for_each(|block| downgrade_block(block, version)),
        "tools/list" => items(result, "tools").filter_map(Value::as_object_mut).for_each(|tool| {
            if tool.get("outputSchema").is_some_and(|schema| schema["type"] != "object") {
                tool.shift_remove("outputSchema");
            }
        }),
        _ => {}
    }
}

fn items<'a>(result: &'a mut Object, key: &str) -> impl Iterator<Item = &'a mut Value> {
    result.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

fn downgrade_block(block: &mut Value, version: &ProtocolVersion) {
    let field = |key: &str| block.get(key).and_then(Value::as_str).unwrap_or_default();
    let replacement = match field("type") {
        "resource_link" if *version < ProtocolVersion::V_2025_06_18 => {
            format!("Resource {}: {}", field("name"), field("uri"))
        }
        "audio" if *version < ProtocolVersion::V_2025_03_26 => {
            format!("[{} audio, which this protocol revision cannot carry]", field("mimeType"))
        }
        _ => return,
    };
    *block = text_block(replacement);
}

fn text_block(text: String) -> Value {
    json!({"type": "text", "text": text})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mcp::object;

    fn shaped(version: &str, method: &str, result: Object) -> Value {
        let client = match Client::from_meta(&object! {VERSION_KEY: version, CAPABILITIES_KEY: {}}).unwrap() {
            Some(modern) => modern,
            None => Client::from_handshake(&object! {"protocolVersion": version}).unwrap(),
        };
        let mut answer = Ok(result);
        client.shape(method, &mut answer);
        answer.unwrap().into()
    }

    #[test]
    fn a_modern_client_gets_a_result_type_and_private_cache_hints() {
        assert_eq!(
            shaped("2026-07-28", "resources/read", object! {"contents": [], "cacheScope": "public"}),
            json!({"contents": [], "resultType": "complete", "ttlMs": 0, "cacheScope": "private"})
        );
    }

    #[test]
    fn an_old_client_gets_text_for_what_it_cannot_read() {
        let link = json!({"type": "resource_link", "name": "a", "uri": "x://a"});
        let result = || object! {"resultType": "complete", "content": [link]};
        assert_eq!(shaped("2025-06-18", "tools/call", result()), json!({"content": [link]}));
        assert_eq!(shaped("2025-03-26", "tools/call", result())["content"][0]["text"], "Resource a: x://a");
        assert_eq!(
            shaped("2025-11-25", "tools/call", object! {"content": [], "structuredContent": [1]}),
            json!({"content": [{"type": "text", "text": "[1]"}]})
        );
    }

    #[test]
    fn an_unknown_version_is_refused_with_the_known_ones() {
        let error = Client::from_meta(&object! {VERSION_KEY: "2099-01-01", CAPABILITIES_KEY: {}}).unwrap_err();
        assert_eq!(error.code, ErrorCode::UNSUPPORTED_PROTOCOL_VERSION);
        assert_eq!(error.data.unwrap()["supported"].as_array().unwrap().len(), 5);
    }
}
