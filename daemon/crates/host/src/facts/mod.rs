//! Typed facts about the host. They cross between processes, and are the evidence in replies.

/// Declares records that leave their empty fields out when written, and read back from any subset of them.
macro_rules! records {
    ($($record:item)*) => {$(
        #[serde_with::apply(
            Option => #[serde(skip_serializing_if = "Option::is_none")],
            Vec => #[serde(skip_serializing_if = "Vec::is_empty")],
            Flag => #[serde(skip_serializing_if = "std::ops::Not::not")],
        )]
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        $record
    )*};
}

/// A `bool` that is written only when true.
pub type Flag = bool;

mod containers;
mod disk;
mod evidence;
mod files;
mod processes;
mod storage;
mod system;
mod units;

pub use containers::*;
pub use disk::*;
pub use evidence::*;
pub use files::*;
pub use processes::*;
pub use storage::*;
pub use system::*;
pub use units::*;
