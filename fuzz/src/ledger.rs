//! The ledger's verifier, on chains that are written here from the format in docs/ledger.md.

use std::sync::LazyLock;

use ed25519_dalek::{Signer, SigningKey};
use hearthgate_ledger::{Checkpoint, HashAlgorithm, Report, Trust, verify_export};
use libfuzzer_sys::arbitrary::Unstructured;
use serde_json::json;

const LOG: &str = "5b5dbefb015940d85020ee30fbda9c06";
const TIME: &str = "2027-01-02T09:13:14.690527Z";

#[derive(Clone, PartialEq, Debug)]
struct Row {
    seq: i64,
    hash: String,
    body: String,
}

fn event(name: &str, detail: impl serde::Serialize) -> String {
    json!({ "time": TIME, "kind": "event", "event": name, "detail": detail }).to_string()
}

fn link(previous: &str, seq: i64, body: String) -> Row {
    Row { seq, hash: HashAlgorithm::Sha256.hex(&[format!("{previous}\n{seq}\n{body}").as_bytes()]), body }
}

fn append(rows: &mut Vec<Row>, body: String) {
    rows.push(match rows.last() {
        Some(last) => link(&last.hash, last.seq + 1, body),
        None => link(&"0".repeat(64), 1, body),
    });
}

fn public(key: &SigningKey) -> String {
    hex::encode(key.verifying_key())
}

fn created(key: &SigningKey) -> String {
    event("created", json!({ "version": 1, "log": LOG, "hash": "sha256", "public_key": public(key) }))
}

/// A checkpoint, or with row 1 a record of pruning.
fn sign(key: &SigningKey, Row { seq, hash, .. }: &Row, first: Option<&Row>) -> Checkpoint {
    let fields = format!("1\n{LOG}\nsha256\n{seq}\n{hash}\n{TIME}\n");
    let message = match first {
        Some(first) => format!("hearthgate pruned {fields}{}\n", first.hash),
        None => format!("hearthgate checkpoint {fields}"),
    };
    let signature = key.sign(message.as_bytes());
    let checkpoint = json!({ "version": 1, "log": LOG, "hash": "sha256", "size": seq, "head": hash, "time": TIME,
        "public_key": public(key), "signature": hex::encode(signature.to_bytes()) });
    serde_json::from_value(checkpoint).unwrap()
}

/// Twelve rows, of which the ninth records that rows 2 to 4 were pruned, and a checkpoint of each.
struct Sample {
    rows: Vec<Row>,
    checkpoints: Vec<Checkpoint>,
}

const PRUNED: usize = 4;

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let (key, mut rows) = (SigningKey::from_bytes(&[1; 32]), Vec::new());
    append(&mut rows, created(&key));
    for seq in 2..=12 {
        let body =
            if seq == 9 { event("pruned", sign(&key, &rows[PRUNED - 1], rows.first())) } else { event("reload", seq) };
        append(&mut rows, body);
    }
    Sample { checkpoints: rows.iter().map(|row| sign(&key, row, None)).collect(), rows }
});

fn lines(rows: &[Row]) -> String {
    let line = |Row { seq, hash, body }: &Row| format!("{{\"seq\":{seq},\"hash\":\"{hash}\",{}\n", &body[1..]);
    rows.iter().map(line).collect()
}

fn verify(export: &[u8], checkpoints: Vec<Checkpoint>) -> Report {
    let trust = Trust { checkpoints, public_key: Some(SAMPLE.checkpoints[0].public_key) };
    verify_export(export, trust, |_| {}).unwrap()
}

/// The first `size` rows as they stand before pruning, and after it.
fn rightful(size: usize) -> [Vec<Row>; 2] {
    let rows = &SAMPLE.rows[..size];
    [rows.to_vec(), rows[..1].iter().chain(rows.iter().skip(PRUNED)).cloned().collect()]
}

/// One thing that somebody without the signing key can do.
fn tamper(rows: &mut Vec<Row>, input: &mut Unstructured<'_>) -> libfuzzer_sys::arbitrary::Result<()> {
    let (at, other) = (input.choose_index(rows.len())?, input.choose_index(rows.len())?);
    let forger = || SigningKey::from_bytes(&[2; 32]);
    match input.int_in_range(0..=11)? {
        0 => drop(rows.drain(at.min(other)..=at.max(other))),
        1 => rows.swap(at, other),
        2 => rows.insert(at, rows[other].clone()),
        3 => rows[at].seq = input.arbitrary::<i8>()?.into(),
        4 => rows[at].seq = input.arbitrary()?,
        5 => rows[at].hash = rows[other].hash.clone(),
        6 => rows[at].body = input.choose(&SAMPLE.rows)?.body.clone(),
        7 => {
            let place = input.int_in_range(1..=rows[at].body.len() - 1)?;
            rows[at].body.replace_range(place..=place, &char::from(input.int_in_range(b'!'..=b'~')?).to_string());
        }
        8 => {
            rows[at].body =
                if at == 0 { created(&forger()) } else { event("pruned", sign(&forger(), &rows[other], rows.first())) }
        }
        // A checkpoint is public, so it can be passed off as a record of pruning.
        9 => rows[at].body = event("pruned", input.choose(&SAMPLE.checkpoints)?),
        10 => {
            let last = rows[rows.len() - 1].clone();
            rows.push(link(
                &last.hash,
                last.seq.saturating_add(1),
                event("pruned", input.choose(&SAMPLE.checkpoints)?),
            ));
        }
        _ => {
            for at in at..=other {
                let previous = at.checked_sub(1).map_or("0".repeat(64), |before| rows[before].hash.clone());
                rows[at] = link(&previous, rows[at].seq, rows[at].body.clone());
            }
        }
    }
    Ok(())
}

/// The input is a list of changes. Any that alters a row under the checkpoint must show.
pub fn chain(data: &[u8]) {
    let [size, pruned, changes @ ..] = data else { return };
    let size = usize::from(*size) % SAMPLE.rows.len() + 1;
    let start = &rightful(SAMPLE.rows.len())[usize::from(pruned % 2)];
    let (mut rows, mut input) = (start.clone(), Unstructured::new(changes));
    while !input.is_empty() && tamper(&mut rows, &mut input).is_ok() {}
    let report = verify(lines(&rows).as_bytes(), vec![SAMPLE.checkpoints[size - 1].clone()]);
    if report.is_intact() {
        let covered: Vec<_> = rows.iter().filter(|row| row.seq <= size as i64).cloned().collect();
        assert!(rightful(size).contains(&covered), "{report:?} on\n{}", lines(&rows));
    } else {
        assert!(rows != *start || size < PRUNED, "an untouched chain is {report}");
    }
}

/// The input is an export, or text to splice into a sound one.
pub fn export(data: &[u8]) {
    let checkpoint = || SAMPLE.checkpoints[SAMPLE.rows.len() - 1..].to_vec();
    let sound = rightful(SAMPLE.rows.len()).map(|rows| lines(&rows));
    let mut export = data.to_vec();
    if let [pruned @ (0 | 1), high, low, cut, text @ ..] = data {
        export = sound[usize::from(*pruned)].clone().into();
        let from = usize::from(u16::from_be_bytes([*high, *low])) % export.len();
        export.splice(from..export.len().min(from + usize::from(*cut)), text.iter().copied());
    }
    assert!(!verify(&export, Vec::new()).is_intact(), "intact with no checkpoint");
    if verify(&export, checkpoint()).is_intact() {
        let text = String::from_utf8(export).unwrap();
        let rows = text.trim_start_matches('\u{feff}').lines().map(str::trim_ascii_end).filter(|line| !line.is_empty());
        let tidied: String = rows.flat_map(|line| [line, "\n"]).collect();
        assert!(sound.iter().any(|sound| tidied.starts_with(sound)), "{text}");
    }
}

/// The input is a file of checkpoints, or text to splice into a sound one.
pub fn checkpoints(data: &[u8]) {
    let sound = &SAMPLE.checkpoints[6];
    let mut file = data.to_vec();
    if let [high @ (0 | 1), low, cut, text @ ..] = data {
        file = sound.to_string().into();
        let from = usize::from(u16::from_be_bytes([*high, *low])) % file.len();
        file.splice(from..file.len().min(from + usize::from(*cut)), text.iter().copied());
    }
    let text = String::from_utf8_lossy(&file);
    let Ok(found) = Checkpoint::find_all(&text) else { return };
    let among_other_text = Checkpoint::find_all(&format!("{text}\n{sound}\n"));
    assert!(among_other_text.as_ref().map_or(true, |all| all.last() == Some(sound)));
    if verify(lines(&SAMPLE.rows).as_bytes(), found.clone()).is_intact() {
        for checkpoint in found {
            let signature = checkpoint.signature.to_lowercase();
            assert!(SAMPLE.checkpoints.contains(&Checkpoint { signature, ..checkpoint }), "{text}");
        }
    }
}
