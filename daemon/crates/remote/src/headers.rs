//! The headers in which a modern request repeats parts of its body.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{HeaderMap, HeaderName, HeaderValue};

use crate::message::{Members, Outgoing};

pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const ANNOTATION: &str = "x-mcp-header";
const MAX_DEPTH: usize = 16;
const MAX_PER_TOOL: usize = 64;
const MAX_TOOLS: usize = 10_000;
/// For the name of a tool or an argument.
const MAX_NAME_BYTES: usize = 256;

/// For each tool, the arguments that its schema wants as headers, each by its path.
#[derive(Default)]
pub struct Mirrored(HashMap<String, Vec<(Vec<String>, HeaderName)>>);

impl Mirrored {
    /// From an answer to `tools/list`.
    pub fn learn(&mut self, answer: &str) {
        if self.0.is_empty() && !answer.contains(ANNOTATION) {
            return;
        }
        for tool in Members::of(answer).object("result").get::<Vec<Members>>("tools").unwrap_or_default() {
            let Some(name) = tool.get::<String>("name").filter(|name| name.len() <= MAX_NAME_BYTES) else { continue };
            let mut found = Vec::new();
            collect(&tool.object("inputSchema"), &mut Vec::new(), &mut found);
            self.0.remove(&name);
            if !found.is_empty() && self.0.len() < MAX_TOOLS {
                self.0.insert(name, found);
            }
        }
    }

    pub fn headers(&self, message: &Outgoing, version: &str) -> HeaderMap {
        let mut headers = HeaderMap::new();
        let mut add = |name: HeaderName, text: &str| headers.extend(encode(text).map(|value| (name, value)));
        add(VERSION, version);
        if !message.method.is_empty() {
            add(HeaderName::from_static("mcp-method"), &message.method);
        }
        let Some(name) = &message.name else { return headers };
        add(HeaderName::from_static("mcp-name"), name);
        if let Some(mirrored) = self.0.get(name).filter(|_| message.method == "tools/call") {
            let arguments = message.params().object("arguments");
            for (path, header) in mirrored {
                scalar_at(&arguments, path).into_iter().for_each(|text| add(header.clone(), &text));
            }
        }
        headers
    }
}

fn collect(schema: &Members, path: &mut Vec<String>, found: &mut Vec<(Vec<String>, HeaderName)>) {
    for (name, property) in schema.object("properties").0 {
        if path.len() == MAX_DEPTH || name.len() > MAX_NAME_BYTES || found.len() == MAX_PER_TOOL {
            continue;
        }
        let property = Members::of(property.get());
        path.push(name);
        let header = property.get::<String>(ANNOTATION).filter(|it| (1..=MAX_NAME_BYTES).contains(&it.len()));
        found.extend(header.and_then(|header| Some((path.clone(), format!("mcp-param-{header}").parse().ok()?))));
        collect(&property, path, found);
        path.pop();
    }
}

fn scalar_at(object: &Members, path: &[String]) -> Option<String> {
    match path {
        [key] => {
            object.get(key).or_else(|| Some(object.raw(key).filter(|it| !it.starts_with(['{', '[', '"']))?.into()))
        }
        [key, rest @ ..] => scalar_at(&object.object(key), rest),
        [] => None,
    }
}

/// Text that a header would change, or that looks encoded already, travels as base64.
fn encode(text: &str) -> Option<HeaderValue> {
    let is_safe = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim().len() == text.len()
        && !(text.starts_with("=?base64?") && text.ends_with("?="));
    if is_safe { text.parse().ok() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)).parse().ok() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn annotated_arguments_are_mirrored_until_the_schema_changes() {
        let marked = |header: &str| json!({ANNOTATION: header});
        let properties = json!({
            "region": marked("Region"), "count": marked("N"), "absent": marked("A"), "list": marked("L"),
            "bad": marked("no\r\ntoken"), "deep": {"properties": {"on": marked("On")}},
        });
        let list =
            |properties| json!({"result": {"tools": [{"name": "t", "inputSchema": {"properties": properties}}]}});
        let arguments =
            r#"{"region":"é","count":12345678901234567890123,"absent":null,"list":[1],"bad":1,"deep":{"on":true}}"#;
        let call = Outgoing::own("tools/call", &format!(r#"{{"name":"t","arguments":{arguments}}}"#));
        let mut mirrored = Mirrored::default();
        mirrored.learn(&list(properties).to_string());
        let headers = mirrored.headers(&call, "v");
        let mut lines: Vec<_> = headers.iter().map(|(name, it)| format!("{name}: {}", it.to_str().unwrap())).collect();
        lines.sort();
        let params =
            ["mcp-param-n: 12345678901234567890123", "mcp-param-on: true", "mcp-param-region: =?base64?w6k=?="];
        assert_eq!(
            lines,
            [&["mcp-method: tools/call", "mcp-name: t"], &params[..], &["mcp-protocol-version: v"]].concat()
        );
        mirrored.learn(&list(json!({})).to_string());
        assert_eq!(mirrored.headers(&call, "v").len(), 3);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_comes_out_of_its_header_unchanged(text in r"(=\?base64\?)?[a \t\r\né\x00]{0,8}(\?=)?") {
            let value = encode(&text).unwrap();
            let received = value.to_str().unwrap().trim();
            let wrapped = received.strip_prefix("=?base64?").and_then(|it| it.strip_suffix("?="));
            prop_assert_eq!(wrapped.map_or(received.into(), |it| BASE64_STANDARD.decode(it).unwrap()), text.as_bytes());
        }
    }
}
