//! Picking out the credentials among what we hand to upstreams, so that they can be redacted by value.

use hearthgate_policy::credentials_in;

use crate::config::upstream::{UpstreamConfig, UpstreamSpec};

/// In `wrap`'s environment these hold folders, whatever their names suggest.
const FOLDERS: &[&str] = &["PWD", "OLDPWD"];

pub fn of<'a>(upstreams: impl Iterator<Item = &'a UpstreamSpec>) -> Vec<String> {
    upstreams.flat_map(|spec| of_one(&spec.config)).collect()
}

fn of_one(config: &UpstreamConfig) -> Vec<String> {
    let mut found = credentials_in("", &config.command.join(" "));
    for (name, value) in config.env.iter().filter(|(name, _)| !FOLDERS.contains(&name.as_str())) {
        found.extend(credentials_in(name, value));
        found.extend(config.env_files.contains_key(name).then(|| value.clone()));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_found_in_variables_options_and_urls() {
        let command = [
            "serve",
            "--api-key",
            "first-secret",
            "--token=second-secret",
            "--port",
            "8080",
            "db://u:third-secret@h/x",
        ];
        let env = [
            ("DB_PASSWORD", "fourth-secret"),
            ("GREETING", "hello there"),
            ("PWD", "/srv/app"),
            ("TOKEN_FILE", "/run/t"),
        ];
        let config = UpstreamConfig {
            command: command.map(String::from).into(),
            env: env.map(|(name, value)| (name.into(), value.into())).into(),
            ..UpstreamConfig::default()
        };
        assert_eq!(of_one(&config), ["first-secret", "second-secret", "third-secret", "fourth-secret"]);
    }
}
