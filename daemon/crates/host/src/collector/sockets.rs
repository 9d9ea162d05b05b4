//! Listening ports. `sock_diag` gives each socket's cgroup without any privilege; /proc/net is the fallback.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

use super::{cgroups, kernel, processes};
use crate::allow::Names;
use crate::facts::{Holder, Listener, Owner};

const TCP_LISTEN: u8 = 10;
/// The state of a UDP socket that is bound and not connected.
const TCP_CLOSE: u8 = 7;
/// Name, table under /proc/net, address family, protocol number, and the state that means listening.
const TABLES: [(&str, &str, u8, u8, u8); 4] = [
    ("tcp", "tcp", 2, 6, TCP_LISTEN),
    ("tcp", "tcp6", 10, 6, TCP_LISTEN),
    ("udp", "udp", 2, 17, TCP_CLOSE),
    ("udp", "udp6", 10, 17, TCP_CLOSE),
];

#[derive(Debug, PartialEq)]
struct Socket {
    address: IpAddr,
    port: u16,
    inode: u64,
    cgroup: Option<u64>,
}

/// The listeners in our own network namespace, or in that of `pid`.
pub fn listeners(pid: Option<u32>, services: &Names) -> Result<Vec<Listener>, String> {
    let owners = if pid.is_none() { cgroups::owners_by_id() } else { Default::default() };
    let folder = pid.map_or("/proc/net".into(), |pid| format!("/proc/{pid}/net"));
    let counts =
        ["sockstat", "sockstat6"].map(|file| kernel::read(format!("{folder}/{file}")).unwrap_or_default()).concat();
    let mut listeners = Vec::new();
    for (protocol, table, family, number, state) in TABLES {
        // Reading a table scans the kernel's whole connection hash, even for a namespace with no socket.
        if pid.is_some() && counts.contains(&format!("{}: inuse 0", table.to_uppercase())) {
            continue;
        }
        let from_kernel = pid.is_none().then(|| diagnose(family, number, state).ok()).flatten();
        let sockets = match from_kernel.ok_or(()).or_else(|()| {
            kernel::require(&format!("{folder}/{table}"))
                .map(|text| text.lines().filter_map(|row| parse_row(row, state)).collect())
        }) {
            Ok(sockets) => sockets,
            Err(_) if table.ends_with('6') => continue,
            Err(error) => return Err(error),
        };
        listeners.extend(sockets.into_iter().map(|socket: Socket| {
            let owner = match socket.cgroup.and_then(|id| owners.get(&id)) {
                Some(owner) if !processes::is_listed(owner, services) => Owner::unlisted(),
                owner => owner.cloned().unwrap_or_default(),
            };
            Listener {
                protocol: protocol.into(),
                address: socket.address.to_string(),
                port: socket.port,
                holder: Holder { owner, ..Holder::default() },
                inode: Some(socket.inode),
            }
        }));
    }
    listeners.sort_by_key(|listener| listener.port);
    Ok(listeners)
}

fn parse_row(row: &str, state: u8) -> Option<Socket> {
    let fields: Vec<&str> = row.split_ascii_whitespace().collect();
    let (address, port) = fields.get(1)?.split_once(':')?;
    // The kernel prints an address as 32-bit numbers in the machine's byte order.
    let words = hex::decode(address).ok()?;
    let bytes: Vec<u8> =
        words.as_chunks::<4>().0.iter().flat_map(|word| u32::from_be_bytes(*word).to_ne_bytes()).collect();
    (u8::from_str_radix(fields.get(3)?, 16) == Ok(state)).then_some(Socket {
        address: ip(&bytes)?,
        port: u16::from_str_radix(port, 16).ok()?,
        inode: fields.get(9)?.parse().ok()?,
        cgroup: None,
    })
}

fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(|bytes| Ipv4Addr::from(bytes).into());
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(|bytes| Ipv6Addr::from(bytes).into())).ok()
}

fn at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// One `SOCK_DIAG_BY_FAMILY` dump, laid out as in sock_diag(7).
fn diagnose(family: u8, protocol: u8, state: u8) -> io::Result<Vec<Socket>> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const DUMP_REQUEST: u16 = 0x301;
    const NLMSG_DONE: u16 = 3;
    let socket =
        net::socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?;
    let mut request = [0u8; 72];
    request[..4].copy_from_slice(&72u32.to_ne_bytes());
    request[4..6].copy_from_slice(&SOCK_DIAG_BY_FAMILY.to_ne_bytes());
    request[6..8].copy_from_slice(&DUMP_REQUEST.to_ne_bytes());
    request[16..18].copy_from_slice(&[family, protocol]);
    request[20..24].copy_from_slice(&(1u32 << state).to_ne_bytes());
    net::send(&socket, &request, SendFlags::empty())?;

    let (mut sockets, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        let (length, _) = net::recv(&socket, &mut buffer[..], RecvFlags::DONTWAIT)?;
        let mut messages = &buffer[..length];
        while let Some((size, kind)) =
            at(messages, 0).map(u32::from_ne_bytes).zip(at(messages, 4).map(u16::from_ne_bytes))
        {
            let body = messages.get(16..size as usize).ok_or(io::ErrorKind::InvalidData)?;
            match kind {
                SOCK_DIAG_BY_FAMILY => sockets.extend(parse_message(body)),
                NLMSG_DONE if at(body, 0) == Some([0; 4]) => return Ok(sockets),
                _ => return Err(io::ErrorKind::Unsupported.into()),
            }
            messages = messages.get((size as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// An `inet_diag_msg` and its attributes.
fn parse_message(body: &[u8]) -> Option<Socket> {
    const INET_DIAG_CGROUP_ID: u16 = 21;
    let (mut attributes, mut cgroup) = (body.get(72..)?, None);
    while let Some(size) = at(attributes, 0).map(u16::from_ne_bytes).filter(|size| *size >= 4) {
        if at(attributes, 2).map(u16::from_ne_bytes) == Some(INET_DIAG_CGROUP_ID) {
            cgroup = at(attributes, 4).map(u64::from_ne_bytes);
        }
        attributes = attributes.get(usize::from(size).next_multiple_of(4)..).unwrap_or_default();
    }
    Some(Socket {
        address: ip(&body[8..if body[0] == 2 { 12 } else { 24 }])?,
        port: u16::from_be_bytes(at(body, 4)?),
        inode: u32::from_ne_bytes(at(body, 68)?).into(),
        cgroup,
    })
}
