//! Writing a survey up as a config.

use std::collections::BTreeSet;

use super::survey::Survey;

const HEAD: &str = "\
# Proposed by `hearthgate init`. Remove what agents should not read.

[host]
# The state of every unit, container and disk, with the last few redacted log lines of one that is failing.
services = [\"*\"]
containers = [\"*\"]
disks = [\"*\"]
";

pub fn write(survey: &Survey) -> String {
    let journals = survey.services.union(&survey.containers).cloned().collect();
    let lists = [
        ("journals", &journals, "Units and containers whose logs may be searched freely. Secrets are redacted."),
        ("logs", &survey.logs, "Files that may be tailed."),
        ("certificates", &survey.certificates, "Watched for expiry."),
        ("backup_markers", &survey.backups, "Folders that backups write to, or files that they touch."),
    ];
    let mut config = HEAD.to_owned();
    for (key, items, meaning) in lists {
        config += &format!("\n# {meaning}\n{key} = {}\n", list(items));
    }
    if !survey.shares.is_empty() {
        let shares: Vec<_> = survey.shares.iter().map(|share| quoted(share)).collect();
        config += &comment(&format!(
            "To let agents read the Samba shares:\n[upstreams.files]\n\
             command = [\"npx\", \"-y\", \"@modelcontextprotocol/server-filesystem\", {0}]\nread = [{0}]",
            shares.join(", ")
        ));
    }
    config += &comment("`hearthgate import --client NAME` adds the MCP servers that a client already has.");
    for gap in &survey.gaps {
        config += &comment(&format!("Could not check: {gap}"));
    }
    config
}

fn list(items: &BTreeSet<String>) -> String {
    let lines: String = items.iter().map(|item| format!("\n  {},", quoted(item))).collect();
    if lines.is_empty() { "[]".into() } else { format!("[{lines}\n]") }
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn comment(text: &str) -> String {
    let lines = text.lines().map(|line| format!("# {}\n", hearthgate_ledger::printable(line)));
    std::iter::once("\n".to_owned()).chain(lines).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(200))]

        #[test]
        fn whatever_is_found_stays_text(name in r#"[a-c"'\\\n\r\x00\x7f#=\[\]é ]{0,12}"#) {
            let names = BTreeSet::from([name.clone()]);
            let survey = Survey { containers: names.clone(), shares: names, gaps: vec![name.clone()], ..Survey::default() };
            let config: crate::config::Config = toml::from_str(&write(&survey)).unwrap();
            prop_assert_eq!(config.host.journals, [name]);
            prop_assert!(config.upstreams.is_empty());
        }
    }
}
