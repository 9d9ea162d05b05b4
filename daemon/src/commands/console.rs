//! `console`: a link that signs one browser in to the owner's console.

use anyhow::bail;
use serde_json::json;

use super::approvals::{ask_all, service_hint};
use super::output::{self, BOLD, FAINT, PLAIN};
use super::{Common, Outcome};
use crate::control::Invitation;
use crate::control::{Reply, Request};

#[derive(clap::Args)]
pub struct Args {
    /// Sign every browser out, and void every unused code
    #[arg(long)]
    sign_out: bool,
}

pub async fn run(Args { sign_out }: Args, common: &Common) -> Outcome {
    let places = common.places.resolve(false)?;
    if sign_out {
        let (replies, all_answered) = ask_all(&places, &Request::ConsoleSignOut).await;
        if replies.is_empty() {
            bail!("nothing runs on {}{}", places.state_dir.display(), service_hint());
        } else if common.json {
            output::json(&json!({"signed_out": all_answered}))?;
        } else if all_answered {
            output::print(PLAIN, "No browser is signed in now.")?;
        }
        return Ok(all_answered);
    }
    let (replies, _) = ask_all(&places, &Request::ConsoleSignIn).await;
    let invitation = replies.into_iter().find_map(|reply| if let Reply::Console(it) = reply { it } else { None });
    let Some(Invitation { url, code, fingerprint, seconds }) = invitation else {
        bail!(
            "no daemon on {} serves a console; it takes `hearthgate serve` and an [http] table, such as \
             `listen = \"127.0.0.1:8790\"`{}",
            places.state_dir.display(),
            service_hint()
        );
    };
    // Behind the #, the code reaches no proxy's log, and no link preview uses it up.
    let link = format!("{url}#{code}");
    if common.json {
        output::json(&json!({"link": link, "url": url, "code": code, "fingerprint": fingerprint, "seconds": seconds}))?;
        return Ok(true);
    }
    output::print(BOLD, &link)?;
    output::print(PLAIN, &format!("Or open {url} and enter {code}. It works once, within {} minutes.", seconds / 60))?;
    if let Some(fingerprint) = fingerprint {
        output::print(FAINT, &format!("If the browser doubts the certificate, its SHA-256 must be {fingerprint}."))?;
    }
    Ok(true)
}
