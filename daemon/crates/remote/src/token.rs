//! A bearer token: reading it, and keeping it out of whatever comes back.

use std::io::Read;

use hyper::header::HeaderValue;
use memchr::memmem;

const MAX_BYTES: usize = 16 << 10;
/// A shorter token may be an ordinary word or number, so in a message it is known only after `Bearer`.
const DISTINCTIVE_BYTES: usize = 8;
pub(crate) const MARK: &str = "[REDACTED]";

/// It has no `Debug` and no `Display`.
pub struct Token {
    secret: String,
    header: HeaderValue,
    sought: String,
}

impl Token {
    pub fn read(file: impl Read) -> Result<Self, String> {
        let text = hearthgate_https::read_text(file)?;
        let secret = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [] => return Err("it is empty".into()),
            [secret] => secret,
            [scheme, secret] if scheme.eq_ignore_ascii_case("bearer") => secret,
            _ => return Err("it must hold the token alone, and holds several words or lines".into()),
        };
        if secret.len() > MAX_BYTES || !secret.bytes().all(is_token_byte) {
            return Err("a token is at most 16 KiB of printable ASCII, without quotes or backslashes".into());
        }
        let credential = format!("Bearer {secret}");
        let mut header = HeaderValue::from_str(&credential).map_err(|error| error.to_string())?;
        header.set_sensitive(true);
        let sought = if secret.len() < DISTINCTIVE_BYTES { credential } else { secret.into() };
        Ok(Self { secret: secret.into(), header, sought })
    }

    pub(crate) fn header(&self) -> &HeaderValue {
        &self.header
    }

    /// JSON without the token, however its strings are escaped. JSON that does not hold it stays as it is.
    pub(crate) fn scrub_json(&self, json: String) -> String {
        let holds = |text: &str, part: &str| memmem::find(text.as_bytes(), part.as_bytes()).is_some();
        let is_in_token = |at| escaped_byte(&json[at + 1..]).is_some_and(|byte| self.sought.as_bytes().contains(&byte));
        let may_hide = memmem::find_iter(json.as_bytes(), "\\u00").any(is_in_token)
            || holds(&self.sought, "/") && holds(&json, "\\/");
        let plain = may_hide.then(|| without_needless_escapes(&json));
        let plain = plain.as_deref().unwrap_or(&json);
        if holds(plain, &self.sought) { plain.replace(&self.sought, MARK) } else { json }
    }

    pub(crate) fn scrub_text(&self, text: &str) -> String {
        text.replace(&self.secret, MARK)
    }
}

fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_graphic() && !matches!(byte, b'"' | b'\\')
}

/// From what follows a backslash.
fn escaped_byte(escape: &str) -> Option<u8> {
    u8::from_str_radix(escape.strip_prefix("u00")?.get(..2)?, 16).ok()
}

/// Some encoders escape `/`, `+` and `=`, which tokens are full of.
fn without_needless_escapes(json: &str) -> String {
    let (mut plain, mut rest) = (String::with_capacity(json.len()), json);
    while let Some((before, escape)) = rest.split_once('\\') {
        plain += before;
        let (text, length) = match (escaped_byte(escape), escape.as_bytes().first()) {
            (Some(byte), _) if is_token_byte(byte) || byte == b' ' => (char::from(byte), 5),
            (_, Some(b'/')) => ('/', 1),
            (_, Some(b'\\')) => {
                plain.push('\\');
                ('\\', 1)
            }
            _ => ('\\', 0),
        };
        plain.push(text);
        rest = &escape[length..];
    }
    plain + rest
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn token(text: &str) -> Token {
        Token::read(text.as_bytes()).unwrap()
    }

    #[test]
    fn a_file_as_people_save_it_gives_the_same_token() {
        for text in ["abc", "abc\n", "\u{feff}abc\r\n\r\n", "  abc\u{a0}", "Bearer abc\n"] {
            assert_eq!(token(text).header(), "Bearer abc");
        }
        for bytes in [&b" \n"[..], b"abc\ndef", b"\"abc\"", b"\xff\xfea\0", "äbc".as_bytes()] {
            assert!(!Token::read(bytes).err().unwrap().contains("abc"));
        }
    }

    #[test]
    fn a_short_token_spoils_no_message() {
        let json = r#"{"id":1,"text":"Bearer 1"}"#;
        assert_eq!(token("1").scrub_json(json.into()), r#"{"id":1,"text":"[REDACTED]"}"#);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_escaping_hides_the_token(secret in "[a-z/+=]{12,30}", escapes: u32, around in r#"[\\"é/u0 ]{0,6}"#) {
            let spell = |(at, c): (usize, char)| match (escapes >> at & 1, c) {
                (0, _) => c.to_string(),
                (_, '/') => "\\/".into(),
                _ => format!("\\u{:04X}", u32::from(c)),
            };
            let quoted = serde_json::to_string(&around).unwrap();
            let spelled: String = secret.chars().enumerate().map(spell).collect();
            let json = format!("{} {spelled} {}", &quoted[..quoted.len() - 1], &quoted[1..]);
            let text: String = serde_json::from_str(&token(&secret).scrub_json(json.clone())).unwrap();
            prop_assert_eq!(text, format!("{around} {MARK} {around}"));
            prop_assert_eq!(token("another-token").scrub_json(json.clone()), json);
        }

        #[test]
        fn any_text_is_scrubbed_without_a_panic(text in r"(\\|u00|é|\+|4|/|.){0,20}") {
            token("another-token").scrub_json(text);
        }
    }
}
