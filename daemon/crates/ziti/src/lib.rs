//! OpenZiti management: the operation table, the client and the audit.
//!
//! The supervisor loads an [`Inventory`] and starts one egress for each [`EgressSpec`]. The core lists [`tools`], turns
//! each call into an [`Operation`] with [`resolve`] and [`Networks::bind`], decides and records it, and runs it with
//! [`Networks::call`].

#![forbid(unsafe_code)]
#![allow(dead_code)]

mod address;
mod catalog;
mod config;
mod identity_file;
mod networks;
mod profile;
mod protocol;
mod secrets;

pub use address::{Address, Fingerprint};
pub use catalog::{BadArguments, Operation, OperationInfo, ToolSpec, is_tool, operations, resolve, tools};
pub use config::{ModelLogin, Toolset, ZitiConfig};
pub use identity_file::IdentityFile;
pub use networks::{Link, Networks};
pub use profile::{EgressSpec, Idp, Inventory, Mode, Profile, Profiles, Purpose};
pub use protocol::{Cause, Failure, Reply, Request};
