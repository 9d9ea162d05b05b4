//! Read-only host facts and the diagnoses drawn from them.
