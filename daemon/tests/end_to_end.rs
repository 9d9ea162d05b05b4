//! The built binary, driven by rmcp's client, with nothing else installed. `tests/system` goes much further.
#![cfg(test)]

use std::process::Stdio;

use rmcp::model::CallToolRequestParams;
use rmcp::service::RunningService;
use rmcp::{RoleClient, ServiceExt};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

const HEARTHGATE: &str = env!("CARGO_BIN_EXE_hearthgate");

struct Instance(TempDir);

impl Instance {
    fn new(config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("config.toml"), config).unwrap();
        Self(folder)
    }

    fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(HEARTHGATE);
        command.env("HEARTHGATE_CONFIG", self.0.path().join("config.toml"));
        command.env("HEARTHGATE_STATE_DIR", self.0.path().join("state")).args(words).kill_on_drop(true);
        command
    }

    async fn output(&self, words: &[&str]) -> String {
        String::from_utf8(self.command(words).output().await.unwrap().stdout).unwrap()
    }

    async fn client(&self, words: &[&str]) -> (RunningService<RoleClient, ()>, Child) {
        let mut child = self.command(words).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let pipes = (child.stdout.take().unwrap(), child.stdin.take().unwrap());
        (().serve(pipes).await.unwrap(), child)
    }

    async fn recorded(&self) -> Vec<Value> {
        let export = self.output(&["ledger", "export", "--format", "jsonl"]).await;
        let calls = export.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        calls.map(|call| json!([call["agent"], call["tool"], call["verdict"], call["outcome"]])).collect()
    }
}

#[tokio::test]
async fn a_client_calls_through_the_roles_and_the_ledger_shows_it() {
    let instance = Instance::new("[agents.laptop]\ntools = ['memory']");
    let (client, mut child) = instance.client(&["run", "--agent", "laptop"]).await;
    let tools = client.list_all_tools().await.unwrap();
    assert_eq!(tools.iter().map(|tool| &*tool.name).collect::<Vec<_>>(), ["memory"]);
    let memory = client.call_tool(CallToolRequestParams::new("memory")).await.unwrap();
    assert_eq!(memory.structured_content.unwrap()["ok"], true);
    assert_eq!(client.call_tool(CallToolRequestParams::new("uptime")).await.unwrap().is_error, Some(true));
    client.cancel().await.unwrap();
    assert!(child.wait().await.unwrap().success());

    let expected = [json!(["laptop", "memory", "allow", "ok"]), json!(["laptop", "uptime", "block", "blocked"])];
    assert_eq!(instance.recorded().await, expected);
    assert!(instance.command(&["ledger", "verify"]).output().await.unwrap().status.success());
}

#[tokio::test]
async fn a_wrapped_server_keeps_its_names_and_is_spared_a_harmful_call() {
    // The upstream is a second instance, which shares the state folder and so shows what reached it.
    let instance = Instance::new("");
    let (client, mut child) =
        instance.client(&["wrap", "--agent", "outer", "--", HEARTHGATE, "run", "--agent", "inner"]).await;
    let harmful = json!({"command": "rm -rf /"}).as_object().cloned().unwrap();
    let refused = client.call_tool(CallToolRequestParams::new("uptime").with_arguments(harmful)).await.unwrap();
    assert_eq!(refused.is_error, Some(true));
    assert_eq!(client.call_tool(CallToolRequestParams::new("memory")).await.unwrap().is_error, Some(false));
    client.cancel().await.unwrap();
    child.wait().await.unwrap();

    let reached: Vec<_> = instance.recorded().await.into_iter().filter(|call| call[0] == "inner").collect();
    assert_eq!(reached, [json!(["inner", "memory", "allow", "ok"])]);
}

#[tokio::test]
async fn no_role_can_write_a_file_open_a_network_socket_or_execute_a_program() {
    let report: Value = serde_json::from_str(&Instance::new("").output(&["doctor", "--json"]).await).unwrap();
    for role in ["core", "ledger", "collector", "probe", "containers"] {
        let mut acts = vec!["open a network socket"];
        // Without Landlock, seccomp alone cannot tell one path from another.
        if hearthgate_sandbox::landlock::kernel_abi() > 0 || ["core", "probe"].contains(&role) {
            acts.extend(["write a file", "read an unlisted file", "execute a program"]);
        }
        for act in acts {
            let attempt = report["drills"][role].as_array().unwrap().iter().find(|it| it["act"] == act).unwrap();
            assert!(attempt["refusal"].is_string(), "the {role} role could {act}");
        }
    }
}
