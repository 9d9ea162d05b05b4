//! Choosing how a client reaches a daemon on another host.

use hearthgate_https::is_loopback;
use url::Url;

use crate::table::FromEnv;
use crate::{Client, Error};

/// The address that the owner typed, with the daemon's path if it has none.
pub fn address(typed: &str, plain_http: bool) -> Result<String, Error> {
    let mut url = checked(typed.trim(), plain_http).map_err(|problem| Error::Usage(format!("--url: {problem}")))?;
    if url.path() == "/" {
        url.set_path("/mcp");
    }
    Ok(url.into())
}

/// An address that a token may be sent to, and that may stand on a command line.
pub(crate) fn checked(text: &str, plain_http: bool) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("the address must look like https://nas.lan:8790/mcp")?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() {
        Err("the address has a user or a query, which may be a secret and would show in the list of processes")
    } else if url.scheme() == "http" && !is_loopback(&url) && !plain_http {
        Err("plain HTTP beyond loopback shows the token to the network; use https")
    } else {
        Ok(url)
    }
}

/// A token as it was pasted, without the spaces or the `Bearer` around it. `None` if that leaves nothing.
pub fn token(pasted: &str) -> Result<Option<String>, Error> {
    let token = pasted.trim_start_matches('\u{feff}').trim();
    let token = without_scheme(token).unwrap_or(token);
    if !token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte)) {
        return Err(Error::Usage(
            "the token has characters that no token has; `hearthgate token create` makes one".into(),
        ));
    }
    Ok(Some(token.to_owned()).filter(|token| !token.is_empty()))
}

pub(crate) fn without_scheme(header: &str) -> Option<&str> {
    header.trim().split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|it| it.1.trim())
}

/// Whether the client's own HTTP entry can carry the token: written out in a private file, or else by reference.
pub fn is_native(client: &Client, has_token: bool, file_is_private: bool) -> bool {
    client.http.is_some_and(|http| if has_token { file_is_private } else { http.from_env != FromEnv::Cannot })
}
