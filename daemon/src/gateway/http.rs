//! What the http role may ask of core.

use std::os::fd::OwnedFd;

use super::Gateway;

/// State that outlives one channel from the http role.
#[derive(Default)]
pub struct Front;

impl Front {
    pub fn tokens_changed(&self) {}

    /// Lines for `status`.
    pub fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}

pub async fn serve(_: &'static Gateway, _link: OwnedFd) {}
