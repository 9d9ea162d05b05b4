//! The `[ledger]` table.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use serde::{Deserialize, Serialize};

use crate::HashAlgorithm;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LedgerConfig {
    /// Counts only when the ledger is made.
    pub hash: HashAlgorithm,
    /// Rows older than this are pruned. Without it, nothing is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Period>,
    /// The longest that a row goes without a signed checkpoint over it.
    pub checkpoint_interval: Period,
}

impl Default for LedgerConfig {
    fn default() -> Self {
        Self { hash: HashAlgorithm::default(), retention: None, checkpoint_interval: Period(Duration::from_secs(60)) }
    }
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
        let text = text.trim();
        // Read as minutes, a retention of "6M" would delete months of rows.
        if text.ends_with('M') {
            return Err(format!("{text:?} could mean minutes or months; write \"min\" or \"months\""));
        }
        let span: Span = text.to_lowercase().parse().map_err(|_| invalid())?;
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
        write!(f, "{:#}", SignedDuration::try_from(self.0).unwrap_or(SignedDuration::MAX))
    }
}

impl From<Period> for String {
    fn from(period: Period) -> Self {
        period.to_string()
    }
}
