//! Checks for what lets too many in.

use std::collections::HashMap;

use serde_json::Value;

use super::Severity::{Critical, High, Low, Medium};
use super::addresses::{items, many_ports, wide_addresses};
use super::graph::{Grant, some};
use super::snapshot::{Enrollment, Member};
use super::{Check, Facts, Finding, Severity};

const SHORT_PASSWORD: u64 = 8;
/// Who can create or change one of these can grant itself more.
const POWERFUL_KINDS: [&str; 6] =
    ["identity", "enrollment", "auth-policy", "ca", "external-jwt-signer", "service-policy"];

pub(super) const CHECKS: &[Check] = &[
    Check { name: "bind-all", needs: "ServicePolicies Services", run: bind_all },
    Check { name: "dial-all", needs: "ServicePolicies Services", run: dial_all },
    Check { name: "unencrypted-service", needs: "Services", run: unencrypted },
    Check { name: "wide-forwarding", needs: "Configs", run: wide_forwarding },
    Check { name: "admin-without-mfa", needs: "Identities", run: admins_without_mfa },
    Check { name: "broad-permissions", needs: "Identities", run: broad_permissions },
    Check { name: "unused-enrollment", needs: "Enrollments Identities", run: unused_enrollments },
    Check { name: "expired-certs-allowed", needs: "AuthPolicies Identities", run: expired_certs },
    Check { name: "no-lockout", needs: "AuthPolicies Identities", run: no_lockout },
    Check { name: "short-passwords", needs: "AuthPolicies Identities", run: short_passwords },
    Check { name: "any-signer", needs: "AuthPolicies Identities", run: any_signer },
    Check { name: "ca-enrolls-binders", needs: "Cas ServicePolicies", run: cas_enrolling_binders },
    Check {
        name: "signer-enrolls-binders",
        needs: "ExternalJwtSigners ServicePolicies",
        run: signers_enrolling_binders,
    },
    Check { name: "outdated-controller", needs: "getVersion", run: outdated_controller },
];

fn policies<'a>(facts: &'a Facts, kind: &'a str) -> impl Iterator<Item = &'a Grant<'a>> {
    facts.graph.service_grants.iter().filter(move |grant| grant.policy.r#type == kind && !grant.policy.is_system)
}

fn open_to_all(facts: &Facts, kind: &str, consequence: &str, severity: fn(bool) -> Severity) -> Vec<Finding> {
    let finding = |Grant { policy, services, .. }: &Grant| {
        let every_service = policy.service_roles.iter().any(|role| role == "#all");
        let covered =
            if every_service { "every service (#all)".into() } else { some(facts.graph.services.names(services)) };
        severity(every_service).on(
            ("service-policies", &policy.id, &policy.name),
            format!("{kind} policy with identityRoles #all: every identity can {consequence}. Services: {covered}"),
            "updateServicePolicy: replace #all in identityRoles by the identities or an attribute that need it",
        )
    };
    policies(facts, kind).filter(|grant| grant.policy.is_for_everyone()).map(finding).collect()
}

fn bind_all(facts: &Facts) -> Vec<Finding> {
    open_to_all(facts, "Bind", "impersonate its services and receive their traffic", |_| Critical)
}

fn dial_all(facts: &Facts) -> Vec<Finding> {
    open_to_all(facts, "Dial", "connect", |every_service| if every_service { Critical } else { High })
}

fn unencrypted(facts: &Facts) -> Vec<Finding> {
    let services = facts.graph.services.members.iter().filter(|service| service.encryption_required == Some(false));
    let evidence = "encryptionRequired is false, so routers on the path can read its traffic";
    let fix = "updateService with encryptionRequired true, then restart what hosts it";
    services.map(|service| Medium.on(("services", &service.id, &service.name), evidence, fix)).collect()
}

fn wide_forwarding(facts: &Facts) -> Vec<Finding> {
    let mut findings = Vec::new();
    for config in &facts.snapshot.configs {
        let hosts: Vec<&Value> = match config.config_type.name.as_str() {
            "host.v1" => vec![&config.data],
            "host.v2" => items(&config.data["terminators"]).collect(),
            _ => continue,
        };
        for host in hosts {
            let (addresses, ports) = (wide_addresses(host), many_ports(host));
            let anywhere = addresses.iter().any(|address| address.ends_with("/0") || *address == "*");
            let (severity, reach) = match (some(addresses.iter().copied()), ports) {
                (_, None) if addresses.is_empty() => continue,
                (_, Some(ports)) if addresses.is_empty() => (Medium, format!("{ports} ports")),
                (addresses, Some(ports)) => (High, format!("{ports} ports of any host in {addresses}")),
                (addresses, None) => (if anywhere { High } else { Medium }, format!("any host in {addresses}")),
            };
            findings.push(severity.on(
                ("configs", &config.id, &config.name),
                format!("whoever dials a service with this config can have its host connect to {reach}"),
                "updateConfig: narrow allowedAddresses and allowedPortRanges, or give a fixed address and port",
            ));
        }
    }
    findings
}

fn enabled_identities<'a>(facts: &'a Facts) -> impl Iterator<Item = &'a Member> {
    facts.graph.identities.members.iter().filter(|identity| !identity.disabled)
}

fn admins_without_mfa(facts: &Facts) -> Vec<Finding> {
    let evidence = "isAdmin is true and isMfaEnabled is false: one stolen credential controls the network";
    let fix =
        "enroll it in MFA and give it an auth policy with secondaryRequireTotp, or updateIdentity with admin false";
    let admins = enabled_identities(facts).filter(|identity| identity.is_admin && !identity.is_mfa_enabled);
    admins.map(|admin| High.on(("identities", &admin.id, &admin.name), evidence, fix)).collect()
}

fn broad_permissions(facts: &Facts) -> Vec<Finding> {
    let escalates = |permission: &&str| {
        let (kind, action) = permission.split_once('.').unwrap_or((permission, "all"));
        POWERFUL_KINDS.contains(&kind) && !matches!(action, "read" | "delete")
    };
    let finding = |identity: &Member| {
        let held = || identity.permissions.iter().map(String::as_str);
        let whole: Vec<_> =
            held().filter(|permission| !permission.contains('.') || *permission == "enrollment.read").collect();
        let (severity, evidence) = match held().filter(escalates).collect::<Vec<_>>() {
            powerful if !powerful.is_empty() => {
                (High, format!("it can grant access to itself or others with {}", some(powerful)))
            }
            _ if whole.is_empty() => return None,
            _ => (Medium, format!("it can read live secrets or change every resource of a kind with {}", some(whole))),
        };
        let fix = "updateIdentity: cut permissions to the actions that it needs";
        Some(severity.on(("identities", &identity.id, &identity.name), evidence, fix))
    };
    enabled_identities(facts).filter(|identity| !identity.is_admin).filter_map(finding).collect()
}

impl Enrollment {
    pub(super) fn subject(&self) -> (&'static str, &str, &str) {
        let holder = self.identity.as_ref().or(self.edge_router.as_ref()).or(self.transit_router.as_ref());
        ("enrollments", &self.id, holder.map_or("", |holder| &holder.name))
    }
}

fn unused_enrollments(facts: &Facts) -> Vec<Finding> {
    let identities = &facts.graph.identities;
    let finding = |enrollment: &Enrollment| {
        let expires = enrollment.expires_at.filter(|expires| *expires > facts.now)?;
        let is_admin = identities.position(&enrollment.identity_id).is_some_and(|at| identities.members[at].is_admin);
        let (severity, who) = if is_admin { (High, "this admin") } else { (Low, "it") };
        let evidence = format!(
            "an unused {} enrollment: until {expires}, whoever holds its JWT can become {who}",
            enrollment.method
        );
        Some(severity.on(enrollment.subject(), evidence, "have it enroll now, or deleteEnrollment"))
    };
    facts.snapshot.enrollments.iter().filter_map(finding).collect()
}

/// Judges one sign-in method of each auth policy that allows it.
fn auth_policies(facts: &Facts, method: &str, fix: &'static str, flaw: fn(&Value) -> Option<String>) -> Vec<Finding> {
    let mut users: HashMap<&str, usize> = HashMap::new();
    facts.graph.identities.members.iter().for_each(|identity| *users.entry(&identity.auth_policy_id).or_default() += 1);
    let allowing = facts.snapshot.auth_policies.iter().filter(|policy| policy.primary[method]["allowed"] == true);
    let findings = allowing.filter_map(|policy| {
        let flaw = flaw(&policy.primary[method])?;
        let (severity, usage) = match users.get(policy.id.as_str()) {
            Some(count) => (Medium, format!(". Identities under it: {count}")),
            None => (Low, String::new()),
        };
        Some(severity.on(("auth-policies", &policy.id, &policy.name), flaw + &usage, fix))
    });
    findings.collect()
}

fn expired_certs(facts: &Facts) -> Vec<Finding> {
    auth_policies(facts, "cert", "updateAuthPolicy with primaryCertAllowExpiredCerts false", |cert| {
        (cert["allowExpiredCerts"] == true)
            .then(|| "allowExpiredCerts is true, so a lost certificate works for ever".into())
    })
}

fn no_lockout(facts: &Facts) -> Vec<Finding> {
    let fix = if facts.snapshot.version.starts_with("v1.") {
        "upgrade the controller before setting primaryUpdbMaxAttempts: 1.x can count good logins too, and lock everyone out"
    } else {
        "updateAuthPolicy with primaryUpdbMaxAttempts 5 and primaryUpdbLockoutDurationMinutes 15"
    };
    auth_policies(facts, "updb", fix, |updb| {
        (updb["maxAttempts"] == 0).then(|| "maxAttempts is 0, so passwords can be guessed without end".into())
    })
}

fn short_passwords(facts: &Facts) -> Vec<Finding> {
    auth_policies(facts, "updb", "updateAuthPolicy with primaryUpdbMinPasswordLength 12", |updb| {
        let least = updb["minPasswordLength"].as_u64().filter(|least| *least < SHORT_PASSWORD)?;
        Some(format!("minPasswordLength is {least}"))
    })
}

fn any_signer(facts: &Facts) -> Vec<Finding> {
    let fix = "updateAuthPolicy: name the signers in primaryExtJwtAllowedSigners, or set primaryExtJwtAllowed false";
    auth_policies(facts, "extJwt", fix, |jwt| {
        items(&jwt["allowedSigners"])
            .next()
            .is_none()
            .then(|| "allowedSigners is empty, so any signer is trusted".into())
    })
}

fn cas_enrolling_binders(facts: &Facts) -> Vec<Finding> {
    let automatic = facts.snapshot.cas.iter().filter(|ca| ca.is_auto_ca_enrollment_enabled);
    let findings = automatic.filter_map(|ca| {
        let selects = |Grant { policy, .. }: &&Grant| {
            let wanted: Vec<_> = policy.identity_roles.iter().filter_map(|role| role.strip_prefix('#')).collect();
            let held = wanted.iter().filter(|name| ca.identity_roles.iter().any(|held| held == *name)).count();
            policy.is_for_everyone() || (held > 0 && (held == wanted.len() || !policy.needs_all()))
        };
        let reached: Vec<_> = policies(facts, "Bind").filter(selects).map(|grant| grant.policy.name.as_str()).collect();
        let fix = "updateCa: drop those identityRoles, or set isAutoCaEnrollmentEnabled false";
        let evidence =
            |names| format!("any holder of its certificates enrolls itself and may host services by {}", some(names));
        (!reached.is_empty()).then(|| High.on(("cas", &ca.id, &ca.name), evidence(reached), fix))
    });
    findings.collect()
}

fn signers_enrolling_binders(facts: &Facts) -> Vec<Finding> {
    let signers = facts.snapshot.signers.iter();
    let automatic =
        signers.filter(|signer| signer.enabled && (signer.enroll_to_cert_enabled || signer.enroll_to_token_enabled));
    let findings = automatic.filter_map(|signer| {
        // With a selector the token brings its own attributes, which may be any.
        let picks_attributes = !signer.enroll_attribute_claims_selector.is_empty();
        let selects = |Grant { policy, .. }: &&Grant| {
            policy.is_for_everyone()
                || (picks_attributes && policy.identity_roles.iter().any(|role| role.starts_with('#')))
        };
        let reached: Vec<_> = policies(facts, "Bind").filter(selects).map(|grant| grant.policy.name.as_str()).collect();
        let fix =
            "updateExternalJwtSigner: clear enrollAttributeClaimsSelector or turn enrollment off; or bind by @identity";
        let evidence = |names| {
            format!("any holder of its tokens enrolls itself, and can come to host services by {}", some(names))
        };
        (!reached.is_empty())
            .then(|| High.on(("external-jwt-signers", &signer.id, &signer.name), evidence(reached), fix))
    });
    findings.collect()
}

fn outdated_controller(facts: &Facts) -> Vec<Finding> {
    let version = facts.snapshot.version.as_str();
    let release = version.trim_start_matches('v').split(['-', '+']).next();
    let evidence = format!("version {version} has published advisories that 2.0.3 fixes");
    let finding = || High.on(("controllers", "", version), evidence, "upgrade the controller to 2.0.3 or later");
    matches!(release, Some("2.0.0" | "2.0.1" | "2.0.2")).then(finding).into_iter().collect()
}
