//! The kernel's sandbox support, shown by trying forbidden acts inside each role's real sandbox.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::Context;
use futures_util::future::join_all;
use hearthgate_sandbox::landlock::{self, ABI_UNIX_SOCKETS};

use super::Check;
use crate::config::{Mode, Settings};
use crate::drill::{Attempt, CONNECT_UNIX, Targets};
use crate::ipc::supervision::RoleId;
use crate::roles::{self, Brief, Handout};
use crate::supervisor::{self, process};

pub type Drills = BTreeMap<String, Vec<Attempt>>;

const ENABLE_LANDLOCK: &str = "use Linux 5.13 or later, with `landlock` in the `lsm=` list of its command line";

pub async fn run(settings: &Settings) -> (Drills, Vec<Check>) {
    let mut checks = vec![kernel(landlock::kernel_abi())];
    let mut drills = Drills::new();
    let outcomes = drill_all(settings).await.unwrap_or_else(|error| {
        checks.push(Check::fail(
            "sandbox.start",
            format!("no role was tried: {error:#}"),
            "mend that, and run this again",
        ));
        Vec::new()
    });
    for (id, outcome) in outcomes {
        match outcome {
            Ok(attempts) => {
                checks.extend(escapes(&id, &attempts));
                drills.insert(id.to_string(), attempts);
            }
            // The upstream's own check gives the reason.
            Err(_) if id.role == roles::WARDEN.name => checks.push(Check::warn(
                "sandbox.untried",
                format!("the jail of the upstream {} could not be tried", id.instance),
                "get the upstream to start",
            )),
            Err(error) => checks.push(Check::fail(
                "sandbox.start",
                format!("the {id} role cannot start: {error:#}"),
                "mend that, and run this again",
            )),
        }
    }
    let forbidden: Vec<_> = drills.values().flatten().filter(|attempt| !attempt.permitted).collect();
    if !forbidden.is_empty() && forbidden.iter().all(|attempt| attempt.refusal.is_some()) {
        let (acts, roles) = (forbidden.len(), drills.len());
        checks.push(Check::ok("sandbox.drill", format!("all {acts} forbidden acts were refused, in {roles} roles")));
    }
    (drills, checks)
}

fn kernel(abi: u8) -> Check {
    match abi {
        0 => {
            Check::warn("kernel.landlock", "no Landlock: roles have seccomp alone, and no jail holds", ENABLE_LANDLOCK)
        }
        1..ABI_UNIX_SOCKETS => {
            Check::ok("kernel.landlock", format!("Landlock ABI {abi}; a jail allows all Unix sockets or none"))
        }
        _ => Check::ok("kernel.landlock", format!("Landlock ABI {abi}")),
    }
}

fn escapes(id: &RoleId, attempts: &[Attempt]) -> Option<Check> {
    let escaped = attempts.iter().filter(|attempt| !attempt.permitted && attempt.refusal.is_none());
    let acts: Vec<_> = escaped.map(|attempt| attempt.act.as_str()).collect();
    let fix = match landlock::kernel_abi() {
        0 => ENABLE_LANDLOCK,
        1..ABI_UNIX_SOCKETS => "use Linux 7.1 or later, whose Landlock covers all of these",
        _ => "report this as a security fault, with the output of `hearthgate doctor --json`",
    };
    let finding = format!("the {id} role could {}", acts.join(", "));
    match acts[..] {
        [] => None,
        // Every kernel before 7.1 leaves this open to a role that needs some socket, and no setting can close it.
        [CONNECT_UNIX] if landlock::kernel_abi() < ABI_UNIX_SOCKETS => Some(Check::warn("sandbox.drill", finding, fix)),
        _ => Some(Check::fail("sandbox.drill", finding, fix)),
    }
}

async fn drill_all(settings: &Settings) -> anyhow::Result<Vec<(RoleId, anyhow::Result<Vec<Attempt>>)>> {
    // Some roles exist only in a daemon.
    let settings =
        Settings { mode: if settings.places.system { Mode::Service } else { Mode::Serve }, ..settings.clone() };
    let targets = Targets::new().context("cannot make things to aim at")?;
    let drill = async |(id, mut brief): (RoleId, Brief)| {
        for handout in &mut brief.handouts {
            // A running daemon has the real address.
            if let Handout::Listen(address) = handout {
                *address = (Ipv4Addr::LOCALHOST, 0).into();
            }
        }
        let attempts = async {
            let role = roles::named(&id.role).context("there is no such role")?;
            let (process, _life) =
                process::start(role, &id, &brief, &settings, Some(targets.drill.clone()), |_| ()).await?;
            Ok(process.confinement.drill.clone())
        };
        let attempts = attempts.await;
        (id, attempts)
    };
    Ok(join_all(supervisor::all_briefs(&settings)?.into_iter().map(drill)).await)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_forbidden_act_that_succeeds_is_an_escape() {
        let attempt = |act: &str, permitted, refused: bool| Attempt {
            act: act.into(),
            permitted,
            refusal: refused.then(|| "denied".into()),
        };
        let core = RoleId::new(roles::CORE.name, "");
        let mut attempts = vec![attempt("listen", true, false), attempt("read", false, true)];
        assert!(escapes(&core, &attempts).is_none());
        attempts.push(attempt("write", false, false));
        assert_eq!(escapes(&core, &attempts).unwrap().detail, "the core role could write");
    }
}
