//! What the processes say to each other, and how a role reaches the supervisor and its peers.

pub mod egress;
mod link;
pub mod supervision;
pub mod warden;

use hearthgate_host::{CollectorFacts, CollectorQuery, ContainersFacts, ContainersQuery, ProbeFacts, ProbeQuery};
pub use link::{Link, Peer};

/// Says which role takes a kind of request, and what it replies.
macro_rules! peers {
    ($($role:literal: $request:ty => $reply:ty,)*) => {$(
        impl $crate::channel::Request for $request {
            type Reply = $reply;
        }

        impl $crate::ipc::Peer for $request {
            const ROLE: &str = $role;
        }
    )*};
}
pub(crate) use peers;

peers! {
    "collector": CollectorQuery => CollectorFacts,
    "containers": ContainersQuery => ContainersFacts,
    "egress": egress::Request => String,
    "ledger": hearthgate_ledger::Request => hearthgate_ledger::Response,
    "probe": ProbeQuery => ProbeFacts,
    "warden": warden::Request => warden::Reply,
    "ziti": hearthgate_ziti::Request => hearthgate_ziti::Reply,
}
