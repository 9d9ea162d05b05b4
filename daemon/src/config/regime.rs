//! The settings in force, compiled.

use hearthgate_policy::{ConfigError, Policy, Redactor};
use serde_json::Value;

use super::globs::Globs;
use super::settings::Settings;
use crate::mcp::{Answer, ErrorData, Object, json};

pub struct Regime {
    pub settings: Settings,
    pub policy: Policy,
    pub redactor: Redactor,
    /// Of everything that bears on a verdict.
    pub hash: String,
    pub globs: Globs,
}

impl Regime {
    pub fn new(settings: Settings) -> Result<Self, ConfigError> {
        let config = &settings.config;
        let roots: Vec<_> =
            settings.upstreams.iter().map(|(name, it)| (name, &it.config.read, &it.config.write)).collect();
        let deciding = (&config.rules, &config.policy, &config.agents, &config.host, &settings.firewall, roots);
        Ok(Self {
            hash: crate::text::hash_json(&deciding)[..16].into(),
            policy: settings.policy()?,
            redactor: Redactor::new(super::credentials::of(settings.upstreams.values())),
            globs: Globs::new(config)?,
            settings,
        })
    }

    /// Takes the secrets out of something that an upstream sent, and counts them.
    pub fn redact(&self, object: &mut Object) -> usize {
        let mut value = Value::Object(std::mem::take(object));
        let count = self.redactor.json(&mut value);
        *object = crate::mcp::into_object(value);
        count
    }

    pub fn redact_answer(&self, answer: &mut Answer) -> usize {
        match answer {
            Ok(result) => {
                let suspects = |key: Option<&str>, text: &str| self.redactor.suspects(key, text);
                json::filter_result(result, suspects, |result| self.redact(result)).unwrap_or_else(|error| {
                    let problem =
                        format!("the upstream's reply was dropped: cannot read its structured content: {error}");
                    *answer = Err(ErrorData::internal_error(problem, None));
                    0
                })
            }
            Err(error) => {
                let message = self.redactor.text(&error.message);
                let count = usize::from(message != error.message);
                error.message = message.into_owned().into();
                count + error.data.as_mut().map_or(0, |data| self.redactor.json(data))
            }
        }
    }

    /// Text from outside, fit for a log or a record.
    pub fn for_record(&self, text: &str) -> String {
        const MAX_BYTES: usize = 2000;
        crate::text::clip(&self.redactor.text_strict(text), MAX_BYTES).into_owned()
    }
}
