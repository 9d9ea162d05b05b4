#![expect(clippy::unwrap_used, clippy::panic, reason = "the helpers of tests fail by panicking")]

mod faults;
mod formats;
mod queries;
mod service;
mod state;
mod support;
mod tampering;
