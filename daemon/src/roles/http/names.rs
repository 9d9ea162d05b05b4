//! The names under which we answer. Checking Host and Origin against them stops DNS rebinding and foreign pages.

use std::net::{IpAddr, SocketAddr};

use axum::extract::Request;
use axum::http::header::{HOST, ORIGIN};
use axum::http::uri::Authority;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;

use crate::config::http::HttpConfig;
use crate::text::clip;

/// Domains that home networks use and that nobody can register.
const LOCAL_DOMAINS: [&str; 6] = ["local", "lan", "home", "home.arpa", "internal", "localdomain"];

pub struct Names {
    listen: IpAddr,
    /// `http.names`.
    configured: Vec<String>,
    /// This machine's own, its host name first.
    own: Vec<String>,
    /// What it names is ours too.
    pub certificate: Option<CertificateDer<'static>>,
}

impl Names {
    pub fn new(config: &HttpConfig, host_name: &str) -> Self {
        let full = host_name.trim_end_matches('.').to_lowercase();
        let short = full.split('.').next().unwrap_or_default().to_owned();
        let local = LOCAL_DOMAINS.map(|domain| format!("{short}.{domain}"));
        let mut own: Vec<_> = [full, short, "localhost".into()].into_iter().chain(local).collect();
        own.retain(|name| ServerName::try_from(name.as_str()).is_ok());
        let configured = config.names.iter().map(|name| name.0.clone()).collect();
        Self { listen: config.listen.ip().to_canonical(), configured, own, certificate: None }
    }

    /// Every name and address that a client may know this machine by.
    pub fn to_certify(&self) -> Vec<String> {
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        let addresses = interfaces.iter().map(if_addrs::Interface::ip).chain(self.listen_address());
        let names = self.configured.iter().chain(&self.own).cloned().chain(["127.0.0.1".into(), "::1".into()]);
        let mut all: Vec<_> = names.chain(addresses.map(|address| address.to_string())).collect();
        all.sort();
        all.dedup();
        all
    }

    /// A name from the config that the certificate lacks.
    pub fn uncertified(&self) -> Option<String> {
        let wanted = self.configured.iter().cloned().chain(self.listen_address().map(|address| address.to_string()));
        wanted.into_iter().find(|name| !self.is_certified(name))
    }

    /// How to reach the listener at `address`.
    pub fn origin(&self, address: SocketAddr) -> String {
        let scheme = if self.certificate.is_some() { "https" } else { "http" };
        let certified = self.configured.iter().find(|name| self.is_certified(name) && !name.contains(':'));
        match certified.or(self.own.first().filter(|_| self.listen.is_unspecified())) {
            Some(name) => format!("{scheme}://{name}:{}", address.port()),
            None => format!("{scheme}://{address}"),
        }
    }

    /// Why a request is not meant for us, or comes from a foreign page.
    pub fn check(&self, request: &Request) -> Result<(), String> {
        let mut hosts = request.headers().get_all(HOST).iter();
        let (Some(host), None) = (hosts.next().and_then(|host| host.to_str().ok()), hosts.next()) else {
            return Err("a request needs one Host header".into());
        };
        // An address cannot be rebound, and a router may forward any to us.
        if !name_of(host).is_some_and(|name| name.parse::<IpAddr>().is_ok() || self.is_ours(&name)) {
            let host = clip(host, 100);
            return Err(format!("this server is not known as {host:?}; the owner can add the name to `http.names`"));
        }
        for origin in request.headers().get_all(ORIGIN) {
            let origin = origin.to_str().unwrap_or_default();
            let page = origin.strip_prefix("https://").or(origin.strip_prefix("http://")).unwrap_or_default();
            if !page.eq_ignore_ascii_case(host) && !name_of(page).is_some_and(|name| self.is_ours(&name)) {
                return Err(format!("pages from {:?} may not use this server", clip(origin, 100)));
            }
        }
        Ok(())
    }

    fn listen_address(&self) -> Option<IpAddr> {
        Some(self.listen).filter(|address| !address.is_unspecified())
    }

    fn is_ours(&self, name: &str) -> bool {
        self.configured.iter().chain(&self.own).any(|ours| ours == name)
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
            || self.is_certified(name)
    }

    fn is_certified(&self, name: &str) -> bool {
        let certificate =
            self.certificate.as_ref().and_then(|certificate| ParsedCertificate::try_from(certificate).ok());
        (certificate.zip(ServerName::try_from(name).ok()))
            .is_some_and(|(certificate, name)| rustls::client::verify_server_name(&certificate, &name).is_ok())
    }
}

/// The host of `host[:port]`, in one spelling.
fn name_of(authority: &str) -> Option<String> {
    let authority = Authority::try_from(authority).ok().filter(|_| !authority.contains('@'))?;
    Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(host: &str, origin: Option<&str>) -> bool {
        let config = toml::from_str("listen = '0.0.0.0:8790'\nnames = [' Gate.Example.org. ']").unwrap();
        let mut request = Request::builder().header(HOST, host);
        if let Some(origin) = origin {
            request = request.header(ORIGIN, origin);
        }
        Names::new(&config, "NAS.example.net").check(&request.body(().into()).unwrap()).is_ok()
    }

    #[test]
    fn addresses_and_our_own_names_pass_and_lookalikes_do_not() {
        for host in ["192.168.1.5:8790", "[fd00::1]:8790", "localhost", "Nas:1", "nas.local.", "gate.example.org"] {
            assert!(passes(host, None), "{host}");
        }
        for host in ["evil.example", "nas.evil.example", "localhost.evil.example", "127.0.0.1.nip.io", "x@nas", ""] {
            assert!(!passes(host, None), "{host}");
        }
    }

    #[test]
    fn only_our_own_pages_pass() {
        for origin in ["https://10.0.0.2:8790", "http://localhost:6274", "https://gate.example.org"] {
            assert!(passes("10.0.0.2:8790", Some(origin)), "{origin}");
        }
        for origin in ["null", "", "https://10.0.0.9:8790", "http://evil.example", "http://nas@evil.example", "nas"] {
            assert!(!passes("10.0.0.2:8790", Some(origin)), "{origin}");
        }
    }
}
