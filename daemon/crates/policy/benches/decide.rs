//! `cargo bench -p hearthgate-policy`: the time of one decision, and the speed of the secret scan, as table rows.
//!
//! Each figure is the best of many short rounds, which leaves out what other processes took.

use std::error::Error;
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hearthgate_policy::{Call, Lexical, Policy, PolicyConfig, Redactor, RuleConfig};
use serde_json::{Value, json};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn best(rounds: usize, repeats: u32, mut work: impl FnMut()) -> Duration {
    let round = |_| {
        let start = Instant::now();
        (0..repeats).for_each(|_| work());
        start.elapsed() / repeats
    };
    (0..rounds).map(round).min().unwrap_or_default()
}

fn rules(count: usize) -> Outcome<Vec<RuleConfig>> {
    let rule =
        |n| json!({ "tool": format!("server{n}_*"), "verdict": "block", "when": { "path": { "under": "/srv/x" } } });
    Ok(serde_json::from_value((0..count).map(rule).collect())?)
}

fn decisions() -> Outcome {
    let many = rules(1000)?;
    let build = |rules| Policy::new(rules, &PolicyConfig::default(), None, vec!["/etc/hearthgate".into()]);
    println!("| Compiling 1,000 rules | {:.1?} |", best(20, 1, || drop(black_box(build(&many)))));
    let (plain, ruled) = (build(&[])?, build(&many)?);
    let roots = [PathBuf::from("/srv/share")];
    let script = "cd /srv/app && git pull --ff-only && npm ci && npm run build 2>&1 | tee build.log | tail -n 20";
    let update = "UPDATE \"orders\" SET status = $1 WHERE id = $2 AND (status = 'open' OR status = 'held') -- close";
    let cases = [
        ("plain arguments", &plain, "get_forecast", json!({ "city": "Oslo", "days": 3, "units": "metric" })),
        ("a path, with 1,000 rules", &ruled, "server500_read_file", json!({ "path": "/srv/share/notes/todo.md" })),
        ("a six-program command", &plain, "run_command", json!({ "command": script })),
        ("an UPDATE, in three dialects", &plain, "query", json!({ "sql": update })),
    ];
    for (name, policy, tool, arguments) in &cases {
        let call = Call { write_roots: &roots, ..Call::new("laptop", tool, arguments.as_object().ok_or("no object")?) };
        println!(
            "| Deciding on {name} | {:.1?} |",
            best(200, 100, || drop(black_box(policy.decide(black_box(&call), &Lexical))))
        );
    }
    Ok(())
}

fn sources(folder: &Path, text: &mut String) -> Outcome {
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            sources(&path, text)?;
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            text.push_str(&std::fs::read_to_string(path)?);
        }
    }
    Ok(())
}

fn scans() -> Outcome {
    const SIZE: usize = 1 << 18;
    let fill = |piece: &str| piece.repeat(SIZE.div_ceil(piece.len()));
    let mut code = String::new();
    sources(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/sql"), &mut code)?;
    let log = |n: usize| {
        format!(
            "Jan  2 08:{:02}:11 nas sshd[{n}]: Accepted publickey for kim from 10.0.0.{} port 5{n}\n",
            n % 60,
            n % 255
        )
    };
    let alphabet = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let states =
        std::iter::successors(Some(1_u64), |n| Some(n.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1)));
    let texts = [
        ("source code", fill(&code[..code.floor_char_boundary(SIZE)])),
        ("prose", fill(include_str!("../../../../LICENSE"))),
        ("a log", (0..SIZE / 80).map(log).collect()),
        ("base64", states.take(SIZE).map(|n| char::from(alphabet[(n >> 58) as usize])).collect()),
    ];
    let redactor = Redactor::new(["a-credential-that-is-absent"]);
    let report = |name: &str, bytes: usize, time: Duration| {
        println!("| Scanning {name} for secrets | {:.2} GB/s |", bytes as f64 / time.as_secs_f64() / 1e9)
    };
    for (name, text) in &texts {
        report(name, text.len(), best(200, 1, || drop(black_box(redactor.text(black_box(text))))));
    }
    let row = |n: usize| json!({ "id": n, "name": format!("customer {n}"), "email": format!("c{n}@example.com"), "active": true });
    let issue = |n: usize| {
        json!({ "node_id": format!("I_kwDOAbc{n:07}"), "html_url": format!("https://git.lan/kim/app/issues/{n}"),
            "created_at": "2026-03-01T14:30:00Z", "author_association": "MEMBER", "labels": ["bug", "storage"],
            "sha": format!("{:040x}", (n as u128).wrapping_mul(0x9E37_79B9_7F4A_7C15_F39C_C060_5CED_C835)) })
    };
    let tables: [(_, Value); 2] = [
        ("JSON with small strings", (0..1000).map(row).collect()),
        ("JSON with ids, URLs and hashes", (0..1000).map(issue).collect()),
    ];
    for (name, mut table) in tables {
        report(name, table.to_string().len(), best(200, 1, || _ = black_box(redactor.json(&mut table))));
    }
    Ok(())
}

fn main() -> Outcome {
    decisions()?;
    scans()
}
