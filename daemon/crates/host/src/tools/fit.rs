//! Keeps a reply within the owner's size limit.

use serde_json::{Value, json};

use crate::HostConfig;
use crate::text::count;

/// Arrays that are oldest first, and so lose their start.
const LOGS: [&str; 2] = ["log", "journal"];

pub fn size(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

/// Shortens the largest lists in `value` until it fits `budget`, and says what it left out. No string is cut.
pub fn fit(value: &mut Value, budget: usize) -> Option<String> {
    let mut dropped: std::collections::BTreeMap<String, u64> = Default::default();
    while let Some(excess) = size(value).checked_sub(budget).filter(|excess| *excess > 0) {
        let Some((bytes, pointer)) = largest_list(value, String::new()) else { break };
        let key = pointer.rsplit('/').next().unwrap_or_default().to_owned();
        let items = value.pointer_mut(&pointer)?.as_array_mut()?;
        let cut = (items.len() * excess).div_ceil(bytes).clamp(1, items.len() / 2);
        let range = if LOGS.contains(&key.as_str()) { 0..cut } else { items.len() - cut..items.len() };
        *dropped.entry(key).or_default() += items.drain(range).count() as u64;
    }
    let parts: Vec<String> =
        dropped.iter().map(|(key, items)| format!("{} of `{key}`", count(*items, "item"))).collect();
    (!parts.is_empty()).then(|| format!("left out to fit host.max_output_bytes: {}", parts.join(", ")))
}

/// The size of the largest list that can lose an item, and a JSON pointer to it.
fn largest_list(value: &Value, pointer: String) -> Option<(usize, String)> {
    let deeper =
        |key: &str, inner| largest_list(inner, format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")));
    match value {
        Value::Object(fields) => fields.iter().filter_map(|(key, inner)| deeper(key, inner)).max(),
        Value::Array(items) => {
            let (own, inner) = (size(value), items.first().and_then(|first| deeper("0", first)));
            // Where one list inside makes up most of this one, that is the one to shorten.
            inner
                .clone()
                .filter(|(bytes, _)| *bytes > own / 2)
                .or((items.len() > 1).then_some((own, pointer)))
                .or(inner)
        }
        _ => None,
    }
}

/// How many of the first `sizes` fit `budget` together. The first always does.
pub fn how_many_fit(sizes: impl Iterator<Item = usize>, budget: usize) -> usize {
    let mut total = 0;
    let fitting = sizes.enumerate().take_while(|(position, size)| {
        total += size;
        *position == 0 || total <= budget
    });
    fitting.count()
}

/// `items` as the field `key`, shortened to the size limit, and how many of them are left.
pub fn listing(key: &str, items: impl serde::Serialize, gaps: &mut Vec<String>, config: &HostConfig) -> (Value, usize) {
    let mut fields = json!({key: items});
    gaps.extend(fit(&mut fields, config.max_output_bytes));
    let kept = fields[key].as_array().map_or(0, Vec::len);
    fields["limitations"] = json!(gaps);
    (fields, kept)
}
