//! Bytes to and from other processes, none of which is trusted: [frames](frame) between roles, and [lines] of
//! [JSON-RPC](message) to clients and upstreams. Everything here has a bound on its size and depth.

pub mod frame;
pub mod json;
pub mod lines;
pub mod message;
mod outline;
mod sink;

pub use outline::Outline;
pub use rmcp::model::{ErrorCode, ErrorData};

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;

pub type Object = serde_json::Map<String, serde_json::Value>;
/// A request's result, or its JSON-RPC error.
pub type Answer = Result<Object, ErrorData>;

/// Anything but an object counts as an empty one.
pub fn into_object(value: serde_json::Value) -> Object {
    match value {
        serde_json::Value::Object(object) => object,
        _ => Object::new(),
    }
}

/// A member that should be a string.
pub fn text<'a>(from: &'a Object, key: &str) -> Option<&'a str> {
    from.get(key)?.as_str()
}

#[cfg(test)]
mod testing {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::Value;

    pub fn seeded(cases: u32) -> Config {
        Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
    }

    pub fn any_json() -> impl Strategy<Value = Value> {
        let text = r#"[a,"\\{}\[\]é\n\x01]{0,8}"#.prop_map(Value::from);
        let leaf = prop_oneof![any::<i64>().prop_map(Value::from), any::<Option<bool>>().prop_map(Value::from), text];
        leaf.prop_recursive(4, 24, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec(("[a-z\"]{0,3}", inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }
}
