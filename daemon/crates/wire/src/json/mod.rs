//! JSON as we relay it: keys keep their order, and numbers their digits.

mod read;
mod write;

pub use read::{MAX_DEPTH, mend_surrogates, parse};
pub(crate) use write::Writer;
