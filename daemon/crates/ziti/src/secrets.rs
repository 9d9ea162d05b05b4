//! What is withheld from the model, the ledger and the log.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

pub(crate) const WITHHELD: &str = "[withheld]";

/// JWTs and private keys, wherever they stand in a text.
static SECRET_TEXT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let jwt = r"eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*";
    let key = r"-----BEGIN[A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END[A-Z ]*-----|$)";
    Regex::new(&format!("{jwt}|{key}|otpauth://[!-~]+")).ok()
});

/// Whether text under this name is a secret, in the API or in free-form data such as tags.
pub(crate) fn is_secret_field(name: &str) -> bool {
    #[rustfmt::skip]
    const ENDINGS: [&str; 13] = [
        "token", "jwt", "password", "passwd", "salt", "passphrase", "secret", "privatekey", "apikey", "secretkey",
        "recoverycodes", "provisioningurl", "ztsession",
    ];
    // A CA's verification token is useless without that CA's key, and verifying the CA needs it.
    const HARMLESS: [&str; 2] = ["verificationToken", "targetToken"];
    let backwards = || name.bytes().rev().filter(|byte| !b"_- ".contains(byte)).map(|byte| byte.to_ascii_lowercase());
    let ends_with = |ending: &&str| backwards().take(ending.len()).eq(ending.bytes().rev());
    ENDINGS.iter().any(ends_with) && !HARMLESS.contains(&name)
}

/// Replaces every secret in `value`, and says whether there was one.
pub(crate) fn withhold(value: &mut Value) -> bool {
    match value {
        Value::String(text) => withhold_in_text(text),
        Value::Array(items) => items.iter_mut().fold(false, |found, item| withhold(item) | found),
        Value::Object(fields) => fields.iter_mut().fold(false, |found, (name, value)| {
            let holds_text = match value {
                Value::String(text) => !text.is_empty(),
                Value::Array(items) => items.iter().any(Value::is_string),
                Value::Number(_) => true,
                _ => false,
            };
            if holds_text && is_secret_field(name) {
                *value = WITHHELD.into();
                return true;
            }
            withhold(value) | found
        }),
        _ => false,
    }
}

/// Whether a value was read through us, or through the gateway's redaction, and lost a secret on the way.
pub(crate) fn holds_a_mask(value: &Value) -> bool {
    let text = value.to_string();
    text.contains(WITHHELD) || text.contains("[hearthgate:redacted:")
}

pub(crate) fn withhold_in_text(text: &mut String) -> bool {
    if text.len() < 20 || !["eyJ", "PRIVATE KEY", "otpauth:"].iter().any(|mark| text.contains(mark)) {
        return false;
    }
    let cleaned =
        SECRET_TEXT.as_ref().map_or(WITHHELD.into(), |secret| secret.replace_all(text, WITHHELD).into_owned());
    std::mem::replace(text, cleaned) != *text
}
