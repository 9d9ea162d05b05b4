//! JSON as we relay it: keys keep their order, and numbers their digits.

mod limits;
mod read;
mod verbatim;
mod write;

pub use limits::MAX_DEPTH;
pub(crate) use read::parse_with;
pub use read::{mend_surrogates, parse};
pub use verbatim::{Suspects, VERBATIM};
pub(crate) use write::Writer;
