//! Secret-Filter and the redactor.

use std::sync::LazyLock;

use hearthgate_policy::{Policy, Redactor, contains_marker, credentials_in};
use hearthgate_wire::json::filter_result;
use hearthgate_wire::message;
use serde_json::{Value, json};

use crate::support::{PLANTED, policy, ruling};

/// A credential with no shape, which only its value gives away.
const KNOWN: &str = "plum-orchard-lantern";
static REDACTOR: LazyLock<Redactor> = LazyLock::new(|| Redactor::new([KNOWN]));

pub fn text(data: &[u8]) {
    static POLICY: LazyLock<Policy> = LazyLock::new(|| policy(""));
    let Ok(text) = str::from_utf8(data) else { return };
    if text.contains(&PLANTED[..12]) || text.contains(&PLANTED[24..]) || text.contains(KNOWN) {
        return;
    }
    let strict = data.len() % 2 == 1;
    let redact = |text: &str| if strict { REDACTOR.text_strict(text) } else { REDACTOR.text(text) }.into_owned();
    let clean = redact(text);
    assert_eq!(redact(&clean), clean, "redacting twice changed more");
    assert!(clean == text || contains_marker(&clean), "a change left no marker");
    if strict {
        credentials_in("", text);
    } else {
        assert_eq!(ruling(&POLICY, "send", "content", text) == "allow", clean == text, "blocked, or redacted, alone");
    }

    let (before, after) = text.split_at(text.floor_char_boundary(text.len() * (data.len() % 3) / 2));
    let planted = match data.len() / 6 % 5 {
        0 => format!(" ghp_{PLANTED} "),
        1 => format!("\nAPI_KEY={PLANTED}\n"),
        2 => format!(" postgres://app:{PLANTED}@db.lan/app "),
        3 => format!("\n-----BEGIN PRIVATE KEY-----\n{PLANTED}\n-----END PRIVATE KEY-----\n"),
        _ => KNOWN.to_owned(),
    };
    let whole = format!("{before}{planted}{after}");
    let clean = redact(&whole);
    let survives = [&PLANTED[..12], &PLANTED[24..], KNOWN].iter().any(|part| clean.contains(part));
    assert!(!survives, "a planted secret survived: {whole:?} gave {clean:?}");
}

/// The value with every string and key blanked.
fn shape(value: &Value) -> Value {
    match value {
        Value::String(_) => json!(""),
        Value::Array(items) => items.iter().map(shape).collect(),
        Value::Object(object) => json!({ "values": object.values().map(shape).collect::<Value>() }),
        other => other.clone(),
    }
}

/// Puts a key at the end of every string and into every object.
fn plant(value: &mut Value) {
    match value {
        Value::String(text) => *text += &format!(" ghp_{PLANTED}"),
        Value::Array(items) => items.iter_mut().for_each(plant),
        Value::Object(object) => {
            object.values_mut().for_each(plant);
            object.insert(format!("ghp_{PLANTED}"), json!(KNOWN));
        }
        _ => {}
    }
}

fn passes_as_text(content: &Value) -> bool {
    let line = json!({"result": {"structuredContent": content}}).to_string();
    let Ok(mut read) = message::parse_lazily(line.as_bytes()) else { return false };
    let (result, suspects) =
        (read["result"].as_object_mut().unwrap(), |key: Option<&str>, text: &str| REDACTOR.suspects(key, text));
    filter_result(result, suspects, |seen| seen.is_empty()).unwrap_or(false)
}

pub fn json(data: &[u8]) {
    let Ok(reply) = serde_json::from_slice::<Value>(data) else { return };
    if reply.to_string().contains(PLANTED) {
        return;
    }
    let strict = data.len() % 2 == 1;
    let redact = |value: &mut Value| if strict { REDACTOR.json_strict(value) } else { REDACTOR.json(value) };
    let mut planted = reply.clone();
    plant(&mut planted);
    for reply in [reply, planted] {
        let mut clean = reply.clone();
        assert_eq!(redact(&mut clean) == 0, clean == reply, "the count is wrong");
        assert!(strict || clean == reply || !passes_as_text(&reply), "a secret was not suspected: {reply}");
        assert!(strict || shape(&clean) == shape(&reply), "more than strings changed: {clean}");
        assert!(!clean.to_string().contains(PLANTED), "a planted secret survived: {clean}");
        assert_eq!(redact(&mut clean.clone()), 0, "redacting twice changed more: {clean}");
    }
}
