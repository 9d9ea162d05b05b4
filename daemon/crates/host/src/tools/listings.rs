//! `service_status`, `docker_containers`, `processes` and `listening_ports`.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::fit::listing;
use super::{Outcome, Reply, allowed_service};
use crate::diagnose::{Context, Finding, diagnose};
use crate::facts::{Container, Evidence, Process};
use crate::gather::{CPU_SAMPLE_MS, Depth, Inquiry};
use crate::page::Page;
use crate::text::{ago, bytes, count, some_of, span};
use crate::{HostConfig, Sources};

fn problems(findings: &[Finding]) -> Value {
    findings.iter().map(|finding| finding.hypothesis.clone()).collect()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ServiceArguments {
    service: String,
}

pub async fn service_status(arguments: ServiceArguments, config: &HostConfig, sources: &impl Sources) -> Outcome {
    let inquiry = Inquiry::new(sources, config, Depth::Thorough);
    let evidence = inquiry.services(Some(allowed_service(&arguments.service, config)?), 0).await?;
    let unit = evidence.units.first().cloned().ok_or_else(|| "systemd did not describe it".to_owned())?;
    let diagnosis = diagnose(&Evidence::Service(evidence), Context::now(config));
    let details = [
        Some(unit.load_state.clone()),
        unit.unit_file_state.clone(),
        unit.main_pid.map(|pid| format!("pid {pid}")),
        unit.usage.as_ref().map(|usage| format!("memory {}", bytes(usage.memory_bytes))),
        unit.restarts.map(|restarts| count(restarts.into(), "restart")),
        unit.file.clone(),
    ];
    let (mut page, gaps) = (Page::default(), inquiry.gaps());
    page.line(format!("{}; {}", diagnosis.summary, some_of(details.into_iter().flatten(), 9)));
    for finding in &diagnosis.findings {
        page.finding(finding, true);
    }
    let mut reply = Reply::new(true, unit, page.list("Limitations", &gaps));
    reply.structured["findings"] = problems(&diagnosis.findings);
    reply.structured["limitations"] = gaps.into();
    Ok(reply)
}

pub async fn docker_containers((): (), config: &HostConfig, sources: &impl Sources) -> Outcome {
    let inquiry = Inquiry::new(sources, config, Depth::Thorough);
    let mut evidence = inquiry.containers(None).await?;

    let now = Timestamp::now();
    let findings = diagnose(&Evidence::Containers(evidence.clone()), Context { now, config }).findings;
    for container in &mut evidence.records {
        (container.log, container.last_words, container.created_at, container.pid) = Default::default();
    }
    let (mut page, mut gaps) = (Page::default(), inquiry.gaps());
    let (mut fields, kept) = listing("containers", &evidence.records, &mut gaps, config);
    page.table(
        ["NAME", "PROJECT", "IMAGE", "STATE", "RESTARTS", "PORTS"],
        evidence.records[..kept].iter().map(|container| container_row(container, now)),
    );
    for finding in &findings {
        page.finding(finding, false);
    }
    fields["engines"] = evidence.engines.into();
    fields["findings"] = problems(&findings);
    Ok(Reply::new(true, fields, page.list("Limitations", &gaps)))
}

fn container_row(container: &Container, now: Timestamp) -> [String; 6] {
    let detail = match (&container.health, container.exit_code, container.finished_at) {
        (Some(health), ..) => format!(" ({})", health.status),
        (_, Some(code), Some(finished)) if container.state == "exited" => format!(" ({code}) {}", ago(finished, now)),
        _ => String::new(),
    };
    [
        container.name.clone(),
        container.project.clone().unwrap_or("-".into()),
        container.image.clone(),
        format!("{}{detail}", container.state),
        container.restart_count.to_string(),
        some_of(container.ports.iter().map(|port| format!("{}:{}->{}", port.address, port.port, port.to)), 6),
    ]
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Order {
    #[default]
    Memory,
    Cpu,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProcessArguments {
    sort: Option<Order>,
    name: Option<String>,
    limit: Option<i64>,
}

pub async fn processes(arguments: ProcessArguments, config: &HostConfig, sources: &impl Sources) -> Outcome {
    let inquiry = Inquiry::new(sources, config, Depth::Thorough);
    let mut processes =
        inquiry.activity(if arguments.sort == Some(Order::Cpu) { CPU_SAMPLE_MS } else { 0 }).await?.processes;
    if let Some(wanted) = arguments.name.map(|name| name.to_lowercase()) {
        let is_wanted = |name: &String| name.to_lowercase().contains(&wanted);
        processes.retain(|process| {
            is_wanted(&process.program)
                || process.owner.name().iter().any(is_wanted)
                || process.pid.to_string() == wanted
        });
    }
    let total = processes.len();
    processes.sort_by_key(|process| Reverse((process.cpu_percent, process.memory_bytes)));
    processes.truncate(arguments.limit.unwrap_or(15).clamp(1, 500) as usize);
    let (mut page, mut gaps) = (Page::default(), inquiry.gaps());
    let (mut fields, kept) = listing("processes", &processes, &mut gaps, config);
    let row = |process: &Process| {
        let cpu = format!("{}%", process.cpu_percent.unwrap_or(process.average_cpu_percent));
        let (age, owner) = (span(process.age_seconds as i64), process.owner.name().unwrap_or_default());
        [
            process.pid.to_string(),
            process.user.clone(),
            process.state.into(),
            bytes(process.memory_bytes),
            cpu,
            age,
            process.program.clone(),
            owner,
        ]
    };
    page.table(
        ["PID", "USER", "STATE", "MEMORY", "CPU", "AGE", "PROGRAM", "BELONGS TO"],
        processes[..kept].iter().map(row),
    );
    page.line(format!("{kept} of {}", count(total as u64, "process")));
    fields["total"] = total.into();
    Ok(Reply::new(true, fields, page.list("Limitations", &gaps)))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortArguments {
    port: Option<u16>,
}

pub async fn listening_ports(
    PortArguments { port }: PortArguments,
    config: &HostConfig,
    sources: &impl Sources,
) -> Outcome {
    let inquiry = Inquiry::new(sources, config, Depth::Thorough);
    let mut listeners = inquiry.listeners(|own| port.is_none_or(|wanted| own == wanted)).await?;
    // With SO_REUSEPORT each worker has a socket of its own.
    listeners.dedup_by(|a, b| {
        (a.port, &a.protocol, &a.address, &a.holder.owner) == (b.port, &b.protocol, &b.address, &b.holder.owner)
    });
    let mut gaps = inquiry.gaps();
    let unlisted = listeners.extract_if(.., |listener| listener.holder.owner.unlisted).count();
    if unlisted > 0 {
        gaps.push(format!(
            "{} of units or containers outside the allow lists left out",
            count(unlisted as u64, "socket")
        ));
    }
    let (fields, kept) = listing("listeners", &listeners, &mut gaps, config);
    let rows = listeners[..kept].iter().map(|listener| {
        [listener.port.to_string(), listener.protocol.clone(), listener.address.clone(), listener.holder.name()]
    });
    let mut page = Page::default();
    match kept + unlisted {
        0 => page
            .line(port.map_or("Nothing listens on any port".into(), |port| format!("Nothing listens on port {port}"))),
        _ => page.table(["PORT", "PROTOCOL", "ADDRESS", "HELD BY"], rows),
    };
    Ok(Reply::new(true, fields, page.list("Limitations", &gaps)))
}
