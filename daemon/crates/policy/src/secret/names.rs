//! Names that say "secret".

use super::marker;
use crate::words::{Words, one_of};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Says {
    Password,
    Secret,
    /// Often something else, such as `auth = "ldap"`: only a random-looking value counts, in any mode.
    Perhaps,
}

/// Whether a variable, flag, header or field of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    says(name).is_some_and(|says| says != Says::Perhaps)
}

/// A quick test that spares most names the cutting into words. Each word that [`says`] accepts holds one of these.
fn may_say_secret(name: &str) -> bool {
    name.as_bytes().array_windows().any(|letters| {
        let letters = letters.map(|byte| byte | 0x20);
        one_of!(&letters, b"pas" b"pwd" b"psk" b"ecr" b"tok" b"key" b"uth" b"red" b"oki" b"bea" b"sig")
    })
}

pub(super) fn says(name: &str) -> Option<Says> {
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(Words::MAX))..];
    if !may_say_secret(name) {
        return None;
    }
    let words = Words::new(marker::after_last(name));
    let mut words =
        words.iter().rev().map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit())).skip_while(|word| {
            one_of!(*word, "" "v" "value" "val" "base" "b" "hex" "string" "str" "plain" "raw" "prod" "production" "dev"
            "staging" "live" "test" "old" "new" "primary" "secondary" "header" "confirm" "confirmation" "data")
        });
    let (last, before) = (words.next()?, words.next().unwrap_or_default());
    if one_of!(before, "no" "has" "is" "use" "require" "requires" "show" "hide" "ask" "allow" "skip" "max" "min" "num"
        "hashed" "public" "pub" "publishable")
    {
        return None;
    }
    let ends = |endings: &[&str]| endings.iter().any(|ending| last.ends_with(ending));
    match last {
        "pass" if one_of!(before, "should" "function" "proxy" "fastcgi" "uwsgi" "grpc" "first" "second" "render" "next" "last") => {
            None
        }
        "pass" | "pwd" | "psk" | "requirepass" | "masterauth" | "storepass" | "keypass" | "dbpass" | "sshpass" => {
            Some(Says::Password)
        }
        _ if ends(&["password", "passwd", "passphrase", "passwort", "passcode"]) => Some(Says::Password),
        "token" if is_plain_token(before) => None,
        "key" | "keys" => match () {
            () if is_secret_key(before) => Some(if last == "key" { Says::Secret } else { Says::Perhaps }),
            () if before.is_empty() || is_plain_key(before) || name.contains(char::is_lowercase) => None,
            // An environment variable such as `MAILER_KEY`.
            () => Some(Says::Perhaps),
        },
        "authorization" | "credential" | "credentials" | "cookie" => Some(Says::Secret),
        "auth" | "bearer" | "creds" | "secrets" | "passwords" | "tokens" | "sig" => Some(Says::Perhaps),
        _ if ends(&["secret"]) => Some(Says::Secret),
        _ if ends(&["token"]) => (!is_plain_token(&last[..last.len() - 5])).then_some(Says::Secret),
        _ if ends(&["key"]) && is_secret_key(last[..last.len() - 3].trim_start_matches('x')) => Some(Says::Secret),
        _ => None,
    }
}

/// Tokens that page, order or parse, and open nothing.
fn is_plain_token(kind: &str) -> bool {
    one_of!(kind, "page" "next" "nextpage" "prev" "previous" "continuation" "continue" "pagination" "paging" "cursor"
        "sync" "delta" "resume" "start" "starting" "end" "progress" "idempotency" "request" "cancellation" "cancel"
        "change" "lock" "scroll" "marker" "csrf" "xsrf" "eos" "bos" "pad" "unk" "sep" "cls" "mask" "stop" "unexpected"
        "expected" "invalid" "first" "last" "current" "design" "per" "key" "dedup" "deduplication" "consistency"
        "client" "update" "action" "task" "unit")
}

fn is_secret_key(kind: &str) -> bool {
    one_of!(kind, "api" "secret" "private" "priv" "access" "auth" "signing" "encryption" "decryption" "master" "app"
        "application" "license" "licence" "account" "shared" "preshared" "client" "session" "subscription" "service"
        "admin" "hmac" "jwt" "aes" "crypto" "deploy" "consumer" "role" "functions" "webhook" "recovery" "security"
        "unseal" "secretaccess" "storage")
}

fn is_plain_key(kind: &str) -> bool {
    one_of!(kind, "cache" "idempotency" "primary" "foreign" "partition" "sort" "gpg" "pgp" "host" "site" "object" "s"
        "row" "map" "hash" "dedup" "routing" "project" "issue" "ssh" "verify" "lock" "registry" "index")
}
