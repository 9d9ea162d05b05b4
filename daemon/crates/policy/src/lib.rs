//! Rules, contracts and redaction, as pure functions.
