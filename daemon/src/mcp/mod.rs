//! MCP on a byte stream, the same towards clients and upstreams.
//!
//! Versions, handshakes, errors and `_meta` are rmcp's types. What we relay stays plain JSON, because typed models drop
//! the fields that they do not know.

pub mod era;
pub mod json;
pub mod lines;
pub mod message;
pub mod peer;

pub use rmcp::model::{ErrorCode, ErrorData};

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
pub const MAX_DEPTH: usize = 100;

pub type Object = serde_json::Map<String, serde_json::Value>;
/// A request's result, or its JSON-RPC error.
pub type Answer = Result<Object, ErrorData>;

/// `json!` for an object.
macro_rules! object {
    ($($members:tt)*) => {
        $crate::mcp::into_object(serde_json::json!({ $($members)* }))
    };
}
pub(crate) use object;

/// Anything but an object counts as an empty one.
pub fn into_object(value: serde_json::Value) -> Object {
    match value {
        serde_json::Value::Object(object) => object,
        _ => Object::new(),
    }
}

/// Removes a member that should be an object.
pub fn take_object(from: &mut Object, key: &str) -> Object {
    from.shift_remove(key).map(into_object).unwrap_or_default()
}

pub fn text<'a>(from: &'a Object, key: &str) -> Option<&'a str> {
    from.get(key)?.as_str()
}

pub fn implementation() -> rmcp::model::Implementation {
    rmcp::model::Implementation::new("hearthgate", env!("CARGO_PKG_VERSION"))
}

/// A tool result that the model reads as a failure.
pub fn tool_error(text: impl Into<String>) -> Object {
    object! {"content": [{"type": "text", "text": text.into()}], "isError": true}
}
