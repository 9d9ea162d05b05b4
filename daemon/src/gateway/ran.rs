//! What came of running a call, with its reply filtered.

use hearthgate_ledger::OutcomeKind;
use hearthgate_policy::Decision;

use crate::mcp::Answer;

pub struct Ran {
    pub answer: Answer,
    pub outcome: OutcomeKind,
    pub redactions: usize,
    /// One of the tool's own allow lists refused it.
    pub refusal: Option<Decision>,
}

impl Ran {
    pub fn new(answer: Answer, redactions: usize) -> Self {
        let failed = answer.as_ref().map_or(true, |result| result.get("isError").is_some_and(|flag| flag == true));
        Self { answer, outcome: if failed { OutcomeKind::Error } else { OutcomeKind::Ok }, redactions, refusal: None }
    }
}
