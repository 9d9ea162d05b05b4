//! JSON as we relay it: keys keep their order, and numbers their digits.

mod read;
mod verbatim;
mod write;

pub(crate) use read::parse_lazily;
pub use read::{MAX_DEPTH, mend_surrogates, parse};
pub use verbatim::filter_result;
pub(crate) use write::Writer;
