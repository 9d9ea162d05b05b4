//! Reading the config: the file, then `HEARTHGATE_*` variables over it. Errors name the place and the key.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use figment::error::Kind;
use figment::providers::{Env, Serialized};
use figment::{Figment, Profile};
use hearthgate_policy::Names;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Config, ConfigError};

const MAX_FILE_BYTES: usize = 8 << 20;
const ENV_PREFIX: &str = "HEARTHGATE_";

/// A file that the owner wrote, without its BOM.
pub fn read_text(path: &Path) -> Result<String, ConfigError> {
    let opened = std::fs::File::open(path).map_err(|error| error.to_string());
    let text = opened.and_then(|file| hearthgate_https::read_text_up_to(file, MAX_FILE_BYTES));
    text.map_err(|problem| ConfigError(format!("cannot read {}: {problem}", path.display())))
}

/// The service runs what its config says, as root's stand-in: whoever can change the config is root.
pub fn check_only_root_writes(config: &Path) -> Result<(), String> {
    const OTHERS_WRITE: u32 = 0o022;
    const STICKY: u32 = 0o1000;
    let real = config.canonicalize().map_err(|error| error.to_string())?;
    for path in real.ancestors().chain(config.ancestors()) {
        let file = path.metadata().map_err(|error| error.to_string())?;
        if file.uid() != 0 || file.mode() & OTHERS_WRITE != 0 && !(file.is_dir() && file.mode() & STICKY != 0) {
            let path = path.display();
            return Err(format!("others than root can write to {path}; run `chown root {path} && chmod go-w {path}`"));
        }
    }
    Ok(())
}

pub fn read(path: Option<&Path>) -> Result<Config, ConfigError> {
    let name = path.map_or("the config".into(), |path| path.display().to_string());
    let text = path.map(read_text).transpose()?.unwrap_or_default();
    // Other HEARTHGATE_* variables, such as the shim's token, are no settings.
    let env =
        Env::prefixed(ENV_PREFIX).filter(|key| key == "socket" || key == "log_level" || key.as_str().contains("__"));
    parse(&name, &text, env.split("__"))
}

fn parse(name: &str, text: &str, overrides: impl figment::Provider) -> Result<Config, ConfigError> {
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        // Not the error's own rendering, which quotes the line, and so perhaps a secret.
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        ConfigError(format!("{name}, line {}: {}", before.split('\n').count(), error.message()))
    })?;
    let figment = Figment::from(Serialized::from(table, Profile::Default)).merge(overrides);
    figment.extract().map_err(|error| {
        let key = key_of(&error.path);
        let from_env = error.metadata.as_ref().is_some_and(|source| source.name.contains("environment"));
        let place =
            if from_env { format!("{ENV_PREFIX}{}", key.replace('.', "__").to_uppercase()) } else { name.into() };
        ConfigError(format!("{place}: {key}: {}", explain(&error.kind)))
    })
}

/// Entries of a list count from 1, as they do in the policy's own messages.
fn key_of(path: &[String]) -> String {
    let step = |part: &String| part.parse::<usize>().map_or(format!(".{part}"), |index| format!("[{}]", index + 1));
    path.iter().map(step).collect::<String>().trim_start_matches('.').to_owned()
}

fn explain(problem: &Kind) -> String {
    match problem {
        Kind::UnknownField(found, known) => format!("unknown key; {}", crate::text::suggest(found, known)),
        Kind::UnknownVariant(found, known) => {
            format!("unknown value `{found}`; {}", crate::text::suggest(found, known))
        }
        Kind::InvalidType(_, expected) if expected == "a sequence" => "expected a list, such as [\"a\", \"b\"]".into(),
        Kind::InvalidType(_, expected) if expected.starts_with("struct ") || expected == "a map" => {
            "expected a table".into()
        }
        Kind::InvalidType(_, expected) => format!("expected {expected}"),
        other => other.to_string(),
    }
}

/// A scalar as the text that the owner meant by it.
pub fn as_text<E: serde::de::Error>(value: Value) -> Result<String, E> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(E::custom("expected text or a number")),
    }
}

pub fn names_or_numbers<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Names>, D::Error> {
    let items = match Value::deserialize(source)? {
        Value::Null => return Ok(None),
        Value::Array(items) => items,
        one => vec![one],
    };
    items.into_iter().map(as_text).collect::<Result<_, _>>().map(|names| Some(Names(names)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Config, String> {
        parse("c.toml", text, Figment::new()).map_err(|error| error.0)
    }

    #[test]
    fn errors_name_the_file_the_key_and_the_fix() {
        for (text, message) in [
            ("[host]\nservics = []", "c.toml: host.servics: unknown key; did you mean `services`?"),
            ("[Host]", "c.toml: Host: unknown key; did you mean `host`?"),
            (
                "[[rules]]\n[[rules]]\nverdict = 'blok'",
                "c.toml: rules[2].verdict: unknown value `blok`; did you mean `block`?",
            ),
            (
                "[upstreams.a]\ncommand = 'npx x'",
                "c.toml: upstreams.a.command: expected a list, such as [\"a\", \"b\"]",
            ),
        ] {
            assert_eq!(read(text).unwrap_err(), message);
        }
    }

    #[test]
    fn a_syntax_error_gives_the_line_and_does_not_quote_it() {
        let message = read("\r\n\r\nsocket = hunter2").unwrap_err();
        assert!(message.starts_with("c.toml, line 3: ") && !message.contains("hunter2"), "{message}");
    }

    #[test]
    fn numbers_may_stand_for_text_and_spans() {
        let config = read("[upstreams.a]\nenv = { PORT = 80 }\ntimeout = 1.5\n[approvals]\nwait = '2m'").unwrap();
        assert_eq!(config.upstreams["a"].env["PORT"], "80");
        assert_eq!((config.upstreams["a"].timeout.0.as_millis(), config.approvals.wait.0.as_secs()), (1500, 120));
    }
}
