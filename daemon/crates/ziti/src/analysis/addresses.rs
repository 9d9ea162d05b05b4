//! The addresses and ports in tunnelers' configs. No I/O.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde_json::Value;

use super::snapshot::Config;

/// More ports than this is a wide range.
const MANY_PORTS: u64 = 1000;

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    items(list).filter_map(Value::as_str)
}

fn network(address: &str) -> Option<IpNet> {
    address.parse().ok().or_else(|| address.parse::<IpAddr>().ok().map(IpNet::from))
}

fn port_ranges(list: &Value) -> Vec<RangeInclusive<u64>> {
    items(list).filter_map(|range| Some(range["low"].as_u64()?..=range["high"].as_u64()?)).collect()
}

/// The allowed addresses that span a /16, an IPv6 /48, or a whole top-level domain.
pub(super) fn wide_addresses(host: &Value) -> Vec<&str> {
    let is_wide = |address: &&str| match network(address) {
        Some(IpNet::V4(net)) => net.prefix_len() <= 16,
        Some(IpNet::V6(net)) => net.prefix_len() <= 48,
        None => address.starts_with('*') && address.matches('.').count() <= 1,
    };
    texts(&host["allowedAddresses"]).filter(|_| host["forwardAddress"] == true).filter(is_wide).collect()
}

/// How many ports are forwarded, if that is many.
pub(super) fn many_ports(host: &Value) -> Option<u64> {
    let sizes = port_ranges(&host["allowedPortRanges"])
        .into_iter()
        .map(|range| (range.end().min(&65535) + 1).saturating_sub(*range.start()));
    Some(sizes.sum::<u64>().min(65535)).filter(|count| *count > MANY_PORTS && host["forwardPort"] == true)
}

/// One address of a service's intercept config.
pub(super) struct Intercept<'a> {
    pub service: usize,
    pub address: &'a str,
    /// The addresses that it covers, as keys in one order. Host names are reversed, so a wildcard is a range too.
    span: RangeInclusive<Vec<u8>>,
    ports: Vec<RangeInclusive<u64>>,
    protocols: Vec<&'a str>,
}

pub(super) fn intercepts(service: usize, config: &Config) -> Vec<Intercept<'_>> {
    let data = &config.data;
    let (addresses, ports, protocols): (Vec<_>, _, _) = match config.config_type.name.as_str() {
        "intercept.v1" => {
            (texts(&data["addresses"]).collect(), port_ranges(&data["portRanges"]), texts(&data["protocols"]).collect())
        }
        "ziti-tunneler-client.v1" => {
            let ports = data["port"].as_u64().map(|port| port..=port).into_iter().collect();
            (data["hostname"].as_str().into_iter().collect(), ports, vec!["tcp", "udp"])
        }
        _ => return vec![],
    };
    let intercept = |address| Intercept {
        service,
        address,
        span: span(address),
        ports: ports.clone(),
        protocols: protocols.clone(),
    };
    addresses.into_iter().map(intercept).collect()
}

fn span(address: &str) -> RangeInclusive<Vec<u8>> {
    let key = |ip| match ip {
        IpAddr::V4(ip) => [&[4][..], &ip.octets()].concat(),
        IpAddr::V6(ip) => [&[6][..], &ip.octets()].concat(),
    };
    if let Some(net) = network(address) {
        return key(net.network())..=key(net.broadcast());
    }
    let name = address.trim_start_matches('*').trim_end_matches('.').to_lowercase();
    let first: Vec<u8> = [0].into_iter().chain(name.bytes().rev()).collect();
    let last = if address.starts_with('*') { [&first[..], &[u8::MAX]].concat() } else { first.clone() };
    first..=last
}

/// Calls `found` with each two intercepts, of different services, that claim the same traffic.
pub(super) fn each_overlap<'a>(mut all: Vec<Intercept<'a>>, mut found: impl FnMut(&Intercept<'a>, &Intercept<'a>)) {
    all.sort_by(|a, b| a.span.start().cmp(b.span.start()));
    for (position, first) in all.iter().enumerate() {
        for second in all[position + 1..].iter().take_while(|second| second.span.start() <= first.span.end()) {
            let share_port =
                first.ports.iter().any(|a| second.ports.iter().any(|b| a.start() <= b.end() && b.start() <= a.end()));
            if share_port
                && first.service != second.service
                && first.protocols.iter().any(|name| second.protocols.contains(name))
            {
                found(first, second);
            }
        }
    }
}
