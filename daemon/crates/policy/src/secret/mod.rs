//! Secret-Filter: blocks a secret in arguments, and redacts one in replies and records.

mod anchors;
mod assignments;
mod hit;
mod json;
mod keys;
mod marker;
mod names;
mod randomness;
mod redact;
mod runs;
mod scan;
mod urls;
mod vendors;

use hit::{Kind, Mode};
pub use marker::contains_marker;
pub use names::is_secret_name;
pub use redact::{Redactor, credentials_in};
use serde_json::{Map, Value};

use crate::Origin;
use crate::catalog::{CONNECTION, JWT, NAMED_SECRET, PRIVATE_KEY, VENDOR_KEY, WRITE_BACK};
use crate::guard::{Checked, Guard};

pub(crate) fn check_marker(guard: &Guard<'_>, text: &str) -> Checked {
    let changes = !guard.call.read_only && guard.call.origin != Origin::Host;
    if changes && contains_marker(text) { guard.flag(WRITE_BACK, "") } else { Ok(()) }
}

/// Checks the string `text`, which stands under `name`.
pub(crate) fn check(guard: &Guard<'_>, name: &str, text: &str) -> Checked {
    check_marker(guard, text)?;
    if guard.call.origin != Origin::Upstream {
        return Ok(());
    }
    scan::find(name, text, Mode::Certain).iter().try_for_each(|hit| match hit.kind {
        Kind::PrivateKey => guard.flag(PRIVATE_KEY, ""),
        Kind::Jwt => guard.flag(JWT, ""),
        Kind::Vendor(vendor) => guard.flag(VENDOR_KEY, vendor),
        Kind::Connection => guard.flag(CONNECTION, ""),
        Kind::Named | Kind::Known => guard.flag(NAMED_SECRET, ""),
    })
}

/// The name in `{"name": "API_KEY", "value": …}`.
pub(crate) fn label(object: &Map<String, Value>) -> Option<&str> {
    object.iter().take(8).find(|(key, _)| is_label(key))?.1.as_str()
}

fn is_label(key: &str) -> bool {
    ["name", "key", "header"].iter().any(|label| key.eq_ignore_ascii_case(label))
}

/// The name that the value under `key` goes by.
pub(crate) fn name_of<'n>(key: &'n str, label: impl FnOnce() -> Option<&'n str>) -> &'n str {
    key.eq_ignore_ascii_case("value").then(label).flatten().unwrap_or(key)
}

/// The flag in `["--password", …]`, for the item after it.
pub(crate) fn flag_before(items: &[Value], index: usize) -> Option<&str> {
    let flag = items.get(index.checked_sub(1)?)?.as_str()?;
    let is_value = || !items[index].as_str().is_some_and(|item| item.starts_with("--"));
    (flag.starts_with('-') && !flag.contains(['=', ' ']) && is_value() && is_secret_name(flag)).then_some(flag)
}
