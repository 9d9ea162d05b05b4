//! `health`, `uptime`, `memory` and `disk_usage`.

use std::cmp::Reverse;

use serde::Deserialize;
use serde_json::json;

use super::fit::{listing, size};
use super::{Outcome, Reply, allowed_disk};
use crate::facts::{Capacity, Filesystem, Unreadable};
use crate::gather::{Depth, Inquiry};
use crate::page::Page;
use crate::text::{bytes, count, span};
use crate::{HostConfig, Sources};

pub async fn health((): (), config: &HostConfig, sources: &impl Sources) -> Outcome {
    let gateway = sources.gateway().await;
    let with_fault = |state: &str, fault: &Option<String>| match fault {
        Some(fault) => format!("{state}: {fault}"),
        None => state.to_owned(),
    };
    let mut page = Page::default();
    page.line(format!("Hearthgate {}; host tools are read-only", gateway.version));
    page.line(format!("Ledger: {}", with_fault(&gateway.ledger.state, &gateway.ledger.fault)));
    let roles = gateway.roles.iter().map(|role| {
        let landlock = role.landlock_abi.map_or("none".into(), |abi| format!("ABI {abi}"));
        let seccomp = if role.seccomp { "on" } else { "OFF" };
        [role.name.clone(), role.pid.to_string(), role.uid.to_string(), landlock, seccomp.into()]
    });
    page.table(["ROLE", "PID", "UID", "LANDLOCK", "SECCOMP"], roles);
    let upstreams = gateway.upstreams.iter().map(|upstream| {
        let jail = if upstream.jailed { "jailed" } else { "not jailed" };
        format!("{} ({jail}) {}", upstream.name, with_fault(&upstream.state, &upstream.fault))
    });
    page.list("Upstreams", upstreams);
    let listed = |items: &[String]| if items.is_empty() { "none".into() } else { items.join(" ") };
    let logs: Vec<String> = config.logs.iter().map(|log| log.display().to_string()).collect();
    let allowed = [
        ("services", &config.services),
        ("containers", &config.containers),
        ("disks", &config.disks),
        ("journals", &config.journals),
        ("logs", &logs),
    ];
    page.list("Allowed", allowed.map(|(key, items)| format!("{key}: {}", listed(items))));
    let fields = json!({
        "mode": "read-only",
        "allowed_services": config.services.len(),
        "allowed_logs": config.logs.len(),
        "allowed_disks": config.disks.len(),
        "audit_enabled": config.audit_log.is_some(),
        "allowed": serde_json::Map::from_iter(allowed.map(|(key, items)| (key.to_owned(), json!(items)))),
        "version": gateway.version,
        "roles": gateway.roles,
        "upstreams": gateway.upstreams,
        "ledger": gateway.ledger,
    });
    Ok(Reply::new(gateway.ledger.fault.is_none(), fields, &mut page))
}

pub async fn uptime((): (), sources: &impl Sources) -> Outcome {
    let host = ask!(sources.collector, Uptime).await?;
    let line = format!(
        "{} (Linux {}) is up {}, since {}; load {:.2} {:.2} {:.2} on {}",
        host.hostname,
        host.kernel,
        span(host.uptime_seconds as i64),
        host.booted_at,
        host.load_1m,
        host.load_5m,
        host.load_15m,
        count(host.cpus.into(), "CPU"),
    );
    Ok(Reply::new(true, host, Page::default().line(line)))
}

pub async fn memory((): (), sources: &impl Sources) -> Outcome {
    let memory = ask!(sources.collector, Memory).await?;
    let mut page = Page::default();
    let [used, total, available] = [memory.used_bytes, memory.total_bytes, memory.available_bytes].map(bytes);
    page.line(format!("Memory: {used} of {total} used ({}%), {available} available", memory.used_percent));
    let [free, cache, shared, kernel] =
        [memory.free_bytes, memory.cache_bytes, memory.shared_bytes, memory.kernel_bytes].map(bytes);
    let arc = memory.zfs_arc_bytes.map(|size| format!(", ZFS cache {}", bytes(size))).unwrap_or_default();
    page.line(format!("Free {free}, cache {cache}, tmpfs and shared {shared}, kernel {kernel}{arc}"));
    page.line(match memory.swap_total_bytes {
        0 => "Swap: none".into(),
        total => format!("Swap: {} of {} used", bytes(memory.swap_used_bytes), bytes(total)),
    });
    if let Some(pressure) = &memory.pressure {
        page.line(format!("Pressure: tasks waited for memory {}% of the last 10 seconds", pressure.some_10s));
    }
    Ok(Reply::new(true, memory, &mut page))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DiskArguments {
    path: Option<String>,
}

pub async fn disk_usage(DiskArguments { path }: DiskArguments, config: &HostConfig, sources: &impl Sources) -> Outcome {
    allowed_disk(path.as_deref(), config)?;
    let inquiry = Inquiry::new(sources, config, Depth::Glance);
    let mut filesystems = inquiry.filesystems(path).await?;
    filesystems.iter_mut().for_each(|filesystem| filesystem.submounts.clear());
    if size(&filesystems) > config.max_output_bytes {
        // So that what is left out is the emptiest.
        filesystems.sort_by_key(|filesystem| Reverse(filesystem.usage.as_ref().map_or(u8::MAX, Capacity::fullness)));
    }
    let (mut page, mut gaps) = (Page::default(), inquiry.gaps());
    let (mut fields, kept) = listing("filesystems", &filesystems, &mut gaps, config);
    let header = ["MOUNT", "TYPE", "SIZE", "USED", "FREE", "USE", "INODES", "SOURCE"];
    page.table(header, filesystems[..kept].iter().map(disk_row));
    let ok = filesystems.iter().any(|filesystem| filesystem.usage.is_some());
    if !ok {
        fields["error"] = "no filesystem could be measured".into();
    }
    Ok(Reply::new(ok, fields, page.list("Limitations", &gaps)))
}

fn disk_row(filesystem: &Filesystem) -> [String; 8] {
    let [size, used, free, percent, inodes] = match &filesystem.usage {
        Some(usage) => [
            bytes(usage.total_bytes),
            bytes(usage.used_bytes),
            bytes(usage.available_bytes),
            format!("{}%", usage.used_percent),
            format!("{}%", usage.inodes_used_percent),
        ],
        None => std::array::from_fn(|_| "?".into()),
    };
    let remark = match &filesystem.unreadable {
        Some(Unreadable::Hung) => " (HUNG: it does not answer)".into(),
        Some(Unreadable::Broken(error)) => format!(" (BROKEN: {error})"),
        Some(Unreadable::NotMounted) => " (NOT MOUNTED)".into(),
        Some(Unreadable::Idle) => " (could not check: an idle automount)".into(),
        Some(Unreadable::Denied | Unreadable::HiddenFromUs) => " (could not check: no access)".into(),
        None if filesystem.read_only.is_some() => " (read-only)".into(),
        None => String::new(),
    };
    let source = format!("{}{remark}", filesystem.source);
    [filesystem.mount.clone(), filesystem.fs_type.clone(), size, used, free, percent, inodes, source]
}
