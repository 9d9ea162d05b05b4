//! The `[ledger]` table.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::fmt::friendly::{Designator, SpanPrinter};
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::HashAlgorithm;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LedgerConfig {
    /// Counts only when the ledger is made.
    pub hash: HashAlgorithm,
    /// Rows older than this are pruned. Without it, nothing is.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "retention")]
    pub retention: Option<Period>,
    /// The longest that a row goes without a signed checkpoint over it.
    pub checkpoint_interval: Period,
}

impl Default for LedgerConfig {
    fn default() -> Self {
        Self { hash: HashAlgorithm::default(), retention: None, checkpoint_interval: Period(Duration::from_secs(10)) }
    }
}

/// Read as minutes, a retention of "6m" would delete months of rows.
fn retention<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Period>, D::Error> {
    let Some(text) = Option::<String>::deserialize(deserializer)? else { return Ok(None) };
    let is_ambiguous = |number: &str| number.trim().parse::<f64>().is_ok();
    if text.trim().strip_suffix(['m', 'M']).is_some_and(is_ambiguous) {
        return Err(de::Error::custom(format!("{text:?} could mean minutes or months; write \"min\" or \"months\"")));
    }
    text.parse().map(Some).map_err(de::Error::custom)
}

/// A positive length of time, written with its unit: `30s`, `12h`, `90 days`, `1 year`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Period(pub Duration);

impl Period {
    pub fn ago(self) -> Timestamp {
        Timestamp::now().checked_sub(self.0).unwrap_or(Timestamp::MIN)
    }

    pub fn ahead(self) -> Timestamp {
        Timestamp::now().checked_add(self.0).unwrap_or(Timestamp::MAX)
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("{text:?} is not a length of time; write one such as \"30s\", \"12h\" or \"90d\"");
        let span: Span = text.trim().to_lowercase().parse().map_err(|_| invalid())?;
        // Counted from the start of a leap year, months and years come out at their longest.
        let length = span.to_duration(SpanRelativeTo::from(jiff::civil::date(2000, 1, 1))).map_err(|_| invalid())?;
        Duration::try_from(length).ok().filter(|length| !length.is_zero()).map(Self).ok_or_else(invalid)
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX);
        f.write_str(&SpanPrinter::new().designator(Designator::Verbose).duration_to_string(&length))
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}
