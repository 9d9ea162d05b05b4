//! OpenZiti management: the operation table, the client and the audit.
//!
//! The supervisor loads an [`Inventory`] and starts one egress for each [`EgressSpec`]. The core lists [`tools`], turns
//! each call into an [`Operation`] with [`resolve`] and [`Networks::bind`], decides and records it, and runs it with
//! [`Networks::call`], which sends it to an [`Egress`].

#![forbid(unsafe_code)]

mod address;
mod analysis;
mod api;
mod ca;
mod catalog;
mod config;
mod egress;
mod files;
mod identity_file;
mod import;
mod networks;
mod owner;
mod profile;
mod protocol;
mod secrets;
mod signin;
mod transport;

pub use address::Address;
pub use ca::{OfferedCa, confirmed_ca, propose_ca, read_ca};
pub use catalog::{BadArguments, Operation, OperationInfo, ToolSpec, is_tool, operations, resolve, tools};
pub use config::{ModelLogin, Toolset, ZitiConfig};
pub use egress::Egress;
pub use hearthgate_https::Fingerprint;
pub use identity_file::IdentityFile;
pub use networks::{Link, Networks};
pub use owner::{NewProfile, SavedProfile};
pub use profile::{EgressSpec, Idp, Inventory, Mode, Profile, Profiles, Purpose, check_name};
pub use protocol::{Cause, Failure, Reply, Request};
pub use signin::oauth::DevicePrompt;
pub use signin::vault::Credential;

/// The gateway spawns answers as tasks.
const _: fn(&Egress, Request) = |egress, request| drop::<Box<dyn Send + '_>>(Box::new(egress.answer(request)));
