//! A server's URL, checked together with the settings that go with it.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hearthgate_https::{Fingerprint, is_loopback};
use hyper::Uri;
use hyper::header::HeaderValue;
use url::Url;

/// As the owner wrote them.
#[derive(Clone, Copy, Default)]
pub struct Settings<'a> {
    pub url: &'a str,
    pub fingerprint: Option<&'a str>,
    pub has_token: bool,
    pub has_ca: bool,
    /// The token may cross a network unencrypted.
    pub plain_http: bool,
    /// They came from flags, so advice names flags.
    pub by_flags: bool,
}

/// It never quotes the value, which may hold a secret.
#[derive(Debug, thiserror::Error)]
#[error("{key}: {problem}")]
pub struct BadSetting {
    /// As the config spells it, or as a flag.
    pub key: String,
    pub problem: String,
}

/// Shown as its host and port alone, since the rest of a URL may be a secret.
#[derive(Clone)]
pub struct Destination {
    pub(crate) uri: Uri,
    pub(crate) fingerprint: Option<Fingerprint>,
    /// A credential must not leave this machine, whatever the name resolves to.
    pub(crate) loopback_only: bool,
    /// From the user name and password in a webhook's URL.
    pub(crate) basic_auth: Option<HeaderValue>,
    by_flags: bool,
    port: u16,
}

impl Destination {
    pub fn new(settings: Settings) -> Result<Self, BadSetting> {
        let name = |key| name(key, settings.by_flags);
        let bad = |key, problem: String| BadSetting { key: name(key), problem };
        let url = parse(settings.url).map_err(|problem| bad("url", problem))?;
        if has_user(&url) {
            return Err(bad("url", format!("it must hold no user name or password; use {}", name("token_file"))));
        }
        let fingerprint = settings.fingerprint.map(Fingerprint::from_str).transpose();
        let fingerprint = fingerprint.map_err(|problem| bad("fingerprint", problem.into()))?;
        let plain = url.scheme() == "http";
        let trust = [("fingerprint", fingerprint.is_some()), ("ca_file", settings.has_ca)];
        if let Some((key, _)) = trust.iter().find(|(_, set)| *set && plain) {
            return Err(bad(key, "it needs an https:// URL, since plain HTTP has no certificate".into()));
        }
        if trust.iter().all(|(_, set)| *set) {
            return Err(bad("fingerprint", format!("give either this or {}, not both", name("ca_file"))));
        }
        let loopback_only = plain && settings.has_token && !settings.plain_http;
        if loopback_only && !is_loopback(&url) {
            let setting = if settings.by_flags { "pass --plain-http" } else { "set `plain_http = true`" };
            let problem =
                format!("the token would cross the network unencrypted. Use https://, or inside a VPN {setting}");
            return Err(bad("url", problem));
        }
        let destination = Self::of(url).map_err(|problem| bad("url", problem))?;
        Ok(Self { fingerprint, loopback_only, by_flags: settings.by_flags, ..destination })
    }

    /// It may hold a user name and password, as ntfy's do.
    pub fn webhook(url: &str) -> Result<Self, String> {
        let mut url = parse(url)?;
        if !has_user(&url) {
            return Self::of(url);
        }
        let loopback_only = url.scheme() == "http";
        if loopback_only && !is_loopback(&url) {
            return Err("its password would cross the network unencrypted; use https://".into());
        }
        let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let pair: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
        let basic_auth = format!("Basic {}", BASE64_STANDARD.encode(pair)).try_into().ok();
        let _ = (url.set_username(""), url.set_password(None));
        Ok(Self { basic_auth, loopback_only, ..Self::of(url)? })
    }

    fn of(mut url: Url) -> Result<Self, String> {
        url.set_fragment(None);
        let port = url.port_or_known_default().filter(|&port| port > 0).ok_or("its port must be 1 to 65535")?;
        let uri = url.as_str().parse().map_err(|error| format!("it is no valid URL: {error}"))?;
        Ok(Self { uri, port, fingerprint: None, loopback_only: false, basic_auth: None, by_flags: false })
    }

    /// Gives a URL that has neither path nor query this path.
    pub fn or_path(mut self, path: &str) -> Self {
        if self.uri.path() == "/" && self.uri.query().is_none() {
            self.uri = format!("{}{}", self.uri, path.trim_start_matches('/')).parse().unwrap_or(self.uri);
        }
        self
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.uri.scheme_str() == Some("http")
    }

    /// A setting, as its user knows it.
    pub(crate) fn name(&self, key: &str) -> String {
        name(key, self.by_flags)
    }

    /// How to give a setting this value.
    pub(crate) fn assignment(&self, key: &str, value: impl fmt::Display) -> String {
        if self.by_flags { format!("{} {value}", self.name(key)) } else { format!("{key} = \"{value}\"") }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.uri.host().unwrap_or_default(), self.port)
    }
}

fn name(key: &str, by_flags: bool) -> String {
    if by_flags { format!("--{}", key.replace('_', "-")) } else { key.into() }
}

fn parse(text: &str) -> Result<Url, String> {
    let scheme = text.trim().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    if !matches!(scheme.as_deref(), Some("http" | "https")) {
        return Err("it must start with https:// or http://".into());
    }
    Url::parse(text.trim()).map_err(|error| format!("it is no valid URL: {error}"))
}

fn has_user(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(url: &str) -> Settings<'_> {
        Settings { url, has_token: true, ..Settings::default() }
    }

    fn refusal(settings: Settings) -> String {
        Destination::new(settings).err().unwrap().to_string()
    }

    #[test]
    fn a_token_goes_unencrypted_only_to_loopback_or_on_request() {
        for url in ["http://127.0.0.9/mcp", " HTTP://LocalHost:1/ ", "http://[::1]:80", "https://nas.example/mcp"] {
            assert!(Destination::new(at(url)).is_ok(), "{url}");
        }
        for url in ["http://192.0.2.1/", "http://localhost.example/", "http://127.0.0.1.example", "http://0.0.0.0"] {
            assert!(refusal(at(url)).contains("plain_http = true"), "{url}");
            assert!(Destination::new(Settings { plain_http: true, ..at(url) }).is_ok());
            assert!(Destination::new(Settings { has_token: false, ..at(url) }).is_ok());
        }
    }

    #[test]
    fn a_refusal_names_the_key_and_not_the_value() {
        let pin = "ab".repeat(32);
        let cases = [
            (at("nas.example:8790/hidden"), "url: it must start"),
            (at("ftp://nas.example/hidden"), "url: it must start"),
            (at("https://nas.example:99999/hidden"), "url: it is no valid URL"),
            (at("https://nas.example:0/hidden"), "url: its port"),
            (at("https://me:hidden@nas.example"), "url: it must hold no user"),
            (Settings { fingerprint: Some("hidden"), ..at("https://nas.example") }, "fingerprint: "),
            (Settings { fingerprint: Some(&pin), ..at("http://localhost") }, "fingerprint: it needs"),
            (Settings { fingerprint: Some(&pin), has_ca: true, ..at("https://nas.example") }, "fingerprint: give"),
            (Settings { has_ca: true, by_flags: true, ..at("http://localhost") }, "--ca-file: it needs"),
        ];
        for (settings, start) in cases {
            let text = refusal(settings);
            assert!(text.starts_with(start) && !text.contains("hidden"), "{text}");
        }
    }

    #[test]
    fn a_webhooks_password_moves_into_a_header() {
        let webhook = Destination::webhook("https://me:p%40ss@ntfy.example/topic?x=1#part").unwrap();
        assert_eq!(webhook.uri, "https://ntfy.example/topic?x=1");
        assert_eq!(webhook.to_string(), "ntfy.example:443");
        assert_eq!(webhook.basic_auth.unwrap(), "Basic bWU6cEBzcw==");
        assert!(Destination::webhook("http://me:pass@ntfy.example/topic").is_err());
    }

    #[test]
    fn only_a_bare_url_takes_the_usual_path() {
        for (url, path) in
            [("https://a.example", "/mcp"), ("https://a.example/", "/mcp"), ("https://a.example/x", "/x")]
        {
            assert_eq!(Destination::new(at(url)).unwrap().or_path("/mcp").uri.path(), path);
        }
    }
}
