//! Against a stand-in engine, for what the test bed's Docker cannot show: other versions, and Podman's ways.

use std::path::Path;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;

use crate::{Host, assert_has, hypotheses};

const LOOPING: &str = "aaaaaaaaaaaaaaaa";
const HIDDEN: &str = "bbbbbbbbbbbbbbbb";

fn reply(path: &str) -> Option<Vec<u8>> {
    let now = jiff::Timestamp::now();
    let summary = |id, name| json!({"Id": id, "Names": [name], "State": "running", "Labels": null, "Ports": null});
    let frame = |text: &str| {
        let message = format!("2020-01-01T00:00:00.5Z {text}");
        [&[2, 0, 0, 0], &(message.len() as u32).to_be_bytes(), message.as_bytes()].concat()
    };
    let body: Value = match path.strip_prefix("/v1.52")?.split('?').next()? {
        "/containers/json" => json!([summary(LOOPING, "/app"), summary(HIDDEN, "/private")]),
        "/containers/aaaaaaaaaaaaaaaa/logs" => {
            return Some([frame("cannot log in with canary-se"), frame("cret-1\n")].concat());
        }
        "/containers/bbbbbbbbbbbbbbbb/logs" => {
            let lines: usize = path.split_once("tail=")?.1.parse().ok()?;
            let line = |back| frame(&format!("{back} from the end.\n"));
            return Some((1..=lines).rev().flat_map(line).collect());
        }
        "/containers/bbbbbbbbbbbbbbbb/json" => json!({}),
        "/containers/aaaaaaaaaaaaaaaa/json" => json!({
            "RestartCount": 41,
            "State": {"Status": "running", "ExitCode": 3, "StartedAt": now, "FinishedAt": "2020-01-01T01:00:01+01:00"},
            "Config": {"Env": ["DB_PASSWORD=canary-secret-1", "OTHER=canary-2"]},
        }),
        _ => return None,
    };
    Some(body.to_string().into_bytes())
}

/// Like a recent engine, it refuses every API version but its own.
fn serve(socket: &Path) {
    let listener = UnixListener::bind(socket).unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut stream, mut request) = (BufReader::new(stream), String::new());
            while !request.ends_with("\r\n\r\n") {
                stream.read_line(&mut request).await.unwrap();
            }
            let path = request.strip_prefix("GET ").unwrap().split(' ').next().unwrap();
            let body = if path == "/_ping" { Some(Vec::new()) } else { reply(path) };
            let status = if body.is_some() { 200 } else { 400 };
            let head = format!("HTTP/1.0 {status} X\r\nAPI-Version: 1.52\r\nLibpod-Api-Version: 5.0.0\r\n\r\n");
            stream.write_all(&[head.into_bytes(), body.unwrap_or_default()].concat()).await.unwrap();
        }
    });
}

#[tokio::test]
async fn a_crash_loop_that_podman_lists_as_running_is_found_and_no_secret_or_unlisted_name_shows() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("podman.sock");
    serve(&socket);
    let host = Host::with(json!({"container_sockets": [socket], "containers": ["a*"], "journals": ["app"]}));
    let report = host.report("containers").await;
    assert_has(
        hypotheses(&report)[0],
        "app is in a crash loop (41 restarts): it exited with code 3 after writing “cannot log in",
    );
    assert_has(&report["commands_requiring_confirmation"][0], "podman --url unix://");
    let logs = host.call("container_logs", json!({"container": "app"})).await;
    assert_has(&logs.text, "cannot log in with");
    let everything = format!("{report}{logs:?}{:?}", host.call("docker_containers", json!({})).await);
    assert!(!everything.contains("canary") && !everything.contains("private"), "{everything}");
    let guess = host.call("container_logs", json!({"container": "app", "text": "canary-s"})).await;
    assert_eq!(guess.structured["entries"], json!([]));
}

#[tokio::test]
async fn an_engine_that_is_stopped_or_silent_is_not_called_fine() {
    let folder = tempfile::tempdir().unwrap();
    let [stopped, silent] = ["stopped", "silent"].map(|name| folder.path().join(name));
    drop(UnixListener::bind(&stopped).unwrap());
    let _never_accepts = UnixListener::bind(&silent).unwrap();
    let report = Host::with(json!({"container_sockets": [stopped, silent]})).report("containers").await;
    assert_eq!((&report["ok"], &report["confidence"]), (&json!(false), &json!("unknown")));
    assert_has(&report["limitations"], "is stopped");
    assert_has(&report["limitations"], "did not answer in time");
}

#[tokio::test]
async fn a_search_covers_twenty_thousand_lines_and_says_so() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("podman.sock");
    serve(&socket);
    let host =
        Host::with(json!({"container_sockets": [socket], "journals": ["private"], "command_timeout_seconds": 60}));
    for (text, found) in [("20000 from", 1), ("20001 from", 0)] {
        let log = host.call("container_logs", json!({"container": "private", "text": text})).await.structured;
        assert_eq!(log["entries"].as_array().unwrap().len(), found);
        assert_has(&log["left_out"], "only the last 20000 lines");
    }
}
