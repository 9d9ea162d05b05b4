//! MCP on a byte stream, the same towards clients and upstreams.
//!
//! Versions, handshakes, errors and `_meta` are rmcp's types. What we relay stays plain JSON, because typed models drop
//! the fields that they do not know.

pub mod era;
pub mod peer;

pub use hearthgate_wire::{
    Answer, ErrorCode, ErrorData, MAX_MESSAGE_BYTES, Object, into_object, json, lines, message, text,
};

/// `json!` for an object.
macro_rules! object {
    ($($members:tt)*) => {
        $crate::mcp::into_object(serde_json::json!({ $($members)* }))
    };
}
pub(crate) use object;

/// Removes a member that should be an object.
pub fn take_object(from: &mut Object, key: &str) -> Object {
    from.shift_remove(key).map(into_object).unwrap_or_default()
}

pub fn implementation() -> rmcp::model::Implementation {
    rmcp::model::Implementation::new("hearthgate", env!("CARGO_PKG_VERSION"))
}

/// A tool result that the model reads as a failure.
pub fn tool_error(text: impl Into<String>) -> Object {
    object! {"content": [{"type": "text", "text": text.into()}], "isError": true}
}
