//! Adding and removing Hearthgate's own entry.

use crate::entry::{Object, is_own, url_of};
use crate::{DEFAULT_NAME, Document, Entry, Error, Plan, Verdict, import};

pub fn add(document: &Document, name: &str, entry: &Entry) -> Result<Plan, Error> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-') {
        return Err(Error::Usage(format!("--name {name:?}: clients take only letters, digits, _ and -")));
    }
    let (client, server) = (document.client, document.server(name));
    let new = entry.written_over(server.entry.cloned().unwrap_or_default(), client);
    let same_address = |old: &Object| url_of(old).is_some_and(|old| Some(old) == url_of(&new));
    let verdict = match server.entry {
        None => Verdict::Added,
        Some(old) if *old == new => Verdict::Unchanged,
        Some(old) if is_own(name, old, client) || same_address(old) => Verdict::Updated,
        Some(_) => return Err(Error::Refused(format!("`{name}` is another server's entry; pick another --name"))),
    };
    let mut plan = Plan::default();
    let how = match entry {
        Entry::Address { .. } => "connects over HTTP",
        Entry::Program(words) => match words.get(1).map(String::as_str) {
            Some("--socket") => "uses the running daemon",
            Some("--url") => "connects over HTTP, through the shim",
            _ => "starts a private instance",
        },
    };
    plan.tell(&server, verdict, how);
    if verdict != Verdict::Unchanged {
        plan.change(&server, Some(new));
    }
    Ok(plan)
}

/// Removes the entry `name`. With no name, removes the usual one and gives back what was imported.
pub fn remove(document: &Document, name: Option<&str>) -> Result<Plan, Error> {
    let mut plan = if name.is_none() { import::undo(document, &[])? } else { Plan::default() };
    let own = document.server(name.unwrap_or(DEFAULT_NAME));
    match own.entry {
        // An address does not say what answers there, so the owner's word is taken for it.
        Some(entry) if is_own(own.name(), entry, document.client) || url_of(entry).is_some() => {
            plan.tell(&own, Verdict::Removed, "");
            plan.change(&own, None);
        }
        Some(_) if name.is_some() => {
            return Err(Error::Refused(format!("`{}` is another server's entry", own.name())));
        }
        _ => {}
    }
    for other in document.servers().iter().filter(|other| name.is_none() && other.path != own.path) {
        if other.entry.is_some_and(|entry| is_own(other.name(), entry, document.client)) {
            let advice = if other.path[0] == own.path[0] { "remove it with --name" } else { "it is one project's" };
            plan.tell(other, Verdict::Stays, format!("it also uses Hearthgate; {advice}"));
        }
    }
    Ok(plan)
}
