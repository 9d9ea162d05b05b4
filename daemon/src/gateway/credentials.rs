//! Picking out the credentials among what we hand to upstreams, so that they can be redacted by value.

use hearthgate_policy::Redactor;
use serde_json::json;

use crate::config::upstream::UpstreamSpec;

/// In `wrap`'s environment these hold folders, whatever their names suggest.
const FOLDERS: &[&str] = &["PWD", "OLDPWD"];

pub fn of<'a>(upstreams: impl Iterator<Item = &'a UpstreamSpec>) -> Vec<String> {
    let mut found = Vec::new();
    let mut judge = None;
    for config in upstreams.map(|spec| &spec.config) {
        let judge: &Redactor = judge.get_or_insert_with(|| Redactor::new::<&str>([]));
        let variables = config.env.iter().filter(|(name, _)| !FOLDERS.contains(&name.as_str()));
        let variables = variables.map(|(name, value)| (name.as_str(), value.as_str()));
        for (name, value) in variables.chain(options(&config.command)) {
            if let Some(password) = url_password(value) {
                found.push(password.into());
            } else if config.env_files.contains_key(name) || is_secret(judge, name, value) {
                found.push(value.into());
            }
        }
    }
    found
}

fn is_secret(judge: &Redactor, name: &str, value: &str) -> bool {
    // GITHUB_TOKEN_FILE=/run/token names a secret and is none.
    let is_path =
        value.starts_with('/') && ["FILE", "PATH", "DIR", "SOCK"].iter().any(|end| name.to_uppercase().ends_with(end));
    !is_path && judge.json_strict(&mut json!({name: value})) > 0
}

/// Each word of a command line with the option that it belongs to, if any.
fn options(command: &[String]) -> impl Iterator<Item = (&str, &str)> {
    command.iter().zip(command.iter().skip(1)).map(|(before, word)| {
        let assigned = word.split_once('=').filter(|(name, _)| !name.contains(['/', ' ']));
        let option =
            Some(before.as_str()).filter(|it| it.starts_with('-') && !it.contains('=') && !word.starts_with('-'));
        let (name, value) = assigned.unwrap_or((option.unwrap_or_default(), word));
        (name.trim_start_matches('-'), value)
    })
}

fn url_password(text: &str) -> Option<&str> {
    let (credentials, _) = text.split_once("://")?.1.split('/').next()?.rsplit_once('@')?;
    Some(credentials.split_once(':')?.1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::upstream::UpstreamConfig;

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
        let spec = UpstreamSpec { prefix: String::new(), jail_home: None, config };
        assert_eq!(of([&spec].into_iter()), ["fourth-secret", "first-secret", "second-secret", "third-secret"]);
    }
}
