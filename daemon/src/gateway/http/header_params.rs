//! The arguments that a modern client must repeat in headers.

use serde_json::Value;

use super::protocol::HeaderParam;

/// The `x-mcp-header` annotations that can be reached through `properties` alone.
pub fn header_params(schema: &Value) -> Vec<HeaderParam> {
    let mut found = Vec::new();
    for (key, property) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        let own = property["x-mcp-header"].as_str().map(|it| HeaderParam { header: it.into(), path: Vec::new() });
        for mut param in own.into_iter().chain(header_params(property)) {
            param.path.insert(0, key.clone());
            found.push(param);
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn annotations_are_found_along_properties_only() {
        let schema = json!({"properties": {
            "a": {"properties": {"b": {"x-mcp-header": "B"}}},
            "list": {"items": {"x-mcp-header": "No"}},
            "odd": true,
        }});
        assert_eq!(header_params(&schema), [HeaderParam { header: "B".into(), path: vec!["a".into(), "b".into()] }]);
    }
}
