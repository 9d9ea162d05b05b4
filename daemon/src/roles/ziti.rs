//! The egress for one OpenZiti network.

use hearthgate_sandbox::landlock::{Grants, Ports};
use hearthgate_ziti::{Egress, EgressSpec};

use super::{Brief, Briefs, Orders, Prepared};
use crate::config::Settings;
use crate::jail::NETWORK_FILES;

/// Where the system's roots are linked to, and the libraries that the C library loads to look a name up.
const ROOTS_AND_NAME_SERVICES: &[&str] =
    &["/usr/share/ca-certificates", "/usr/local/share/ca-certificates", "/lib", "/lib64", "/usr/lib", "/usr/lib64"];

pub fn briefs(settings: &Settings) -> Briefs {
    let brief = |spec: &EgressSpec| {
        let folders = spec.folder().into_iter().map(Into::into).collect();
        Ok((spec.name.clone(), Brief { folders, ..Brief::new(spec)? }))
    };
    settings.ziti.iter().flat_map(|inventory| &inventory.egresses).map(brief).collect()
}

pub fn prepare(orders: Orders) -> anyhow::Result<Prepared> {
    let spec: EgressSpec = orders.config()?;
    let named_roots = ["SSL_CERT_FILE", "SSL_CERT_DIR"].into_iter().filter_map(std::env::var_os).collect::<Vec<_>>();
    let system = NETWORK_FILES.iter().chain(ROOTS_AND_NAME_SERVICES).map(Into::into);
    let grants = Grants {
        read: system.chain(named_roots.iter().flat_map(std::env::split_paths)).collect(),
        write: spec.folder().into_iter().map(Into::into).collect(),
        ports: Ports::Connect(spec.ports()),
        ..Grants::default()
    };
    let egress = Egress::new(spec);
    Ok(Prepared::answering(Some(grants), egress, |egress, request| async move { egress.answer(request).await }))
}
