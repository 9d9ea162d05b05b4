//! A changed pin as the owner is shown it, in a terminal or in the console.

use hearthgate_ledger::{Pin, PinVersion};
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

/// The lines in which a pin's pending version differs from the accepted one, with a few around them.
pub fn difference(pin: &Pin) -> Vec<(ChangeTag, String)> {
    let text = |version: &Option<PinVersion>| match version.as_ref().map(|it| serde_json::from_str(it.definition.get()))
    {
        Some(Ok(Value::String(text))) => format!("{text}\n"),
        Some(Ok(value)) => format!("{value:#}\n"),
        _ => String::new(),
    };
    let (old, new) = (text(&pin.accepted), text(&pin.pending));
    let diff = TextDiff::from_lines(&old, &new);
    let groups = diff.grouped_ops(2);
    let changes = groups.iter().flatten().flat_map(|step| diff.iter_changes(step));
    changes.map(|change| (change.tag(), change.value().trim_end_matches('\n').to_owned())).collect()
}
