//! A server at an address: the shim turns it into a program, which can then be wrapped like any other.

use serde_json::Value;

use super::{Moved, Setup, front};
use crate::diff::without_keys;
use crate::entry::{Object, file_name, has_variable, set_inside, text, url_of};
use crate::table::FromEnv;
use crate::{Client, Entry, TOKEN_VARIABLE, Verdict, remote};

/// Ways of signing in that only the client can carry out.
const SIGN_IN_KEYS: [&str; 6] = ["oauth", "auth", "authProviderType", "headersHelper", "env_http_headers", "scopes"];

/// `named` is the owner's word that a server with no token needs no sign-in.
pub fn wrap(entry: &Object, client: &Client, setup: &Setup, named: bool) -> Moved {
    let http = client.http.ok_or_else(|| format!("{} does not connect to addresses in this file", client.title))?;
    let (key, url) = url_of(entry).unwrap_or_default();
    let kind = entry.get("type").or(entry.get("transport")).map(text).unwrap_or_default().to_lowercase();
    // Gemini's `url`, unlike its `httpUrl`, is the older transport unless a type says otherwise.
    let is_sse =
        kind.is_empty() && key == "url" && http.url == "httpUrl" || url.trim_end_matches('/').ends_with("/sse");
    if is_sse || kind == "sse" || kind == "ws" {
        return Err("it does not use Streamable HTTP, the one transport that Hearthgate speaks to an address".into());
    }
    if has_variable(url) || without_keys(url) != url {
        return Err("its address may hold a secret, which would show in the list of processes".into());
    }
    if remote::checked(url, false)?.path() == "/" {
        return Err("its address has no path, and the shim would add /mcp".into());
    }
    let from_env = if let FromEnv::Key(key) = http.from_env { Some(key) } else { None };
    if let Some(key) =
        SIGN_IN_KEYS.into_iter().chain(from_env).find(|key| entry.get(*key).is_some_and(|it| it != false))
    {
        return Err(format!("the client signs in to it with `{key}`, which cannot be passed on"));
    }
    let headers: Vec<_> = entry.get(http.headers).and_then(Value::as_object).into_iter().flatten().collect();
    let token = match headers[..] {
        [] if named => None,
        [] => return Err("the client may sign in to it by OAuth; if it needs no sign-in, import it by name".into()),
        [(name, value)] if name.eq_ignore_ascii_case("authorization") => {
            Some(remote::without_scheme(text(value)).ok_or("its Authorization header is no bearer token")?)
        }
        _ => return Err("it needs headers other than a bearer token".into()),
    };
    let shim = setup.shim.clone().ok_or("hearthgate-shim is not installed")?;
    let words = [front(entry, client, setup, Vec::new()), vec![shim, "--url".into(), url.into()]].concat();
    let mut new = Entry::Program(words).written_over(entry.clone(), client);
    // Also when there is none: the shim would send this server a token that it inherits.
    set_inside(&mut new, client.env, TOKEN_VARIABLE, Some(token.unwrap_or_default().into()));
    Ok((new, Verdict::Guarded, "runs on its own host".into()))
}

/// The client's own entry again, if `inner` is what [`wrap`] wrote.
pub fn unwrap(entry: &Object, inner: &[Value], client: &Client) -> Option<Object> {
    let [shim, flag, url] =
        <&[Value; 3]>::try_from(inner.strip_suffix(&["--use-proxy".into()]).unwrap_or(inner)).ok()?;
    let http = client.http?;
    let env = entry.get(client.env)?.as_object().filter(|env| env.len() == 1)?;
    let token = env.get(TOKEN_VARIABLE)?.as_str()?;
    if file_name(text(shim)) != "hearthgate-shim" || flag != "--url" {
        return None;
    }
    let mut new =
        Entry::Address { url: text(url).into(), token: Some(token.into()) }.written_over(entry.clone(), client);
    if token.is_empty() {
        set_inside(&mut new, http.headers, "Authorization", None);
    }
    Some(new)
}
