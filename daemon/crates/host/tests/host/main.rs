//! The tools, called as the gateway calls them, over the real collectors in this process.
#![allow(clippy::unwrap_used)]

mod config;
mod containers;
mod files;
mod remediation;
mod tools;

use std::fs::File;
use std::io;
use std::path::PathBuf;

use hearthgate_host::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

struct ByPath(Vec<PathBuf>);

impl Opener for ByPath {
    async fn open(&self, index: usize) -> io::Result<File> {
        use rustix::fs::{Mode, OFlags};
        Ok(rustix::fs::open(&self.0[index], OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())?.into())
    }
}

struct Host {
    config: HostConfig,
    collector: Collector<ByPath>,
    probe: Probe,
    probe_is_down: bool,
    containers: Containers,
}

/// What crosses between processes does so as JSON.
fn sent<T: Serialize + DeserializeOwned>(message: T) -> T {
    serde_json::from_slice(&serde_json::to_vec(&message).unwrap()).unwrap()
}

impl Sources for Host {
    async fn collector(&self, query: CollectorQuery) -> Result<CollectorFacts, String> {
        Ok(sent(self.collector.answer(sent(query)).await))
    }

    async fn probe(&self, query: ProbeQuery) -> Result<ProbeFacts, String> {
        if self.probe_is_down {
            return Down.probe(query).await;
        }
        Ok(sent(self.probe.answer(sent(query)).await))
    }

    async fn containers(&self, query: ContainersQuery) -> Result<ContainersFacts, String> {
        Ok(sent(self.containers.answer(sent(query)).await))
    }

    async fn gateway(&self) -> GatewayHealth {
        GatewayHealth::default()
    }
}

/// Every role is down.
struct Down;

impl Sources for Down {
    async fn collector(&self, _: CollectorQuery) -> Result<CollectorFacts, String> {
        Err("the collector is down".into())
    }

    async fn probe(&self, _: ProbeQuery) -> Result<ProbeFacts, String> {
        Err("the probe is down".into())
    }

    async fn containers(&self, _: ContainersQuery) -> Result<ContainersFacts, String> {
        Err("the containers role is down".into())
    }

    async fn gateway(&self) -> GatewayHealth {
        GatewayHealth::default()
    }
}

impl Host {
    /// With no units and no engine but a test's own, so that nothing depends on this machine's.
    fn with(mut table: Value) -> Self {
        let settings = table.as_object_mut().unwrap();
        settings.entry("services").or_insert(serde_json::json!(["hearthgate-test-*"]));
        settings.entry("container_sockets").or_insert(serde_json::json!(["/nonexistent/engine.sock"]));
        let config: HostConfig = serde_json::from_value(table).unwrap();
        config.validate().unwrap();
        let collector = Collector::new(&config, ByPath(config.files()));
        Self {
            collector,
            probe: Probe::new(&config),
            probe_is_down: false,
            containers: Containers::new(&config),
            config,
        }
    }

    async fn try_call(&self, tool: &str, arguments: Value) -> Result<Reply, BadArguments> {
        fn sendable<F: Send>(future: F) -> F {
            future
        }
        sendable(call(tool, arguments.as_object().unwrap(), &self.config, self)).await
    }

    async fn call(&self, tool: &str, arguments: Value) -> Reply {
        self.try_call(tool, arguments).await.unwrap()
    }

    async fn report(&self, kind: &str) -> Value {
        self.call("incident_report", serde_json::json!({"kind": kind})).await.structured
    }
}

fn hypotheses(report: &Value) -> Vec<&str> {
    report["hypothesis"].as_array().unwrap().iter().map(|found| found["hypothesis"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "{part:?} is not in {}", text.to_string());
}
