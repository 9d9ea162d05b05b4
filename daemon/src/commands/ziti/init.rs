//! `hearthgate ziti init`: gathers a profile from flags and prompts, proves it by signing in, and saves it.

use std::io::{IsTerminal, stdin};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use hearthgate_ziti::{
    Address, Cause, Credential, Fingerprint, IdentityFile, Idp, Mode, NewProfile, Profile, Profiles, confirmed_ca,
    propose_ca, read_ca,
};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use serde_json::Value;

use super::usage;
use crate::commands::output;

#[derive(clap::Args)]
pub struct Setup {
    /// How to sign in [default: what the other flags imply, or as before]
    #[arg(long, value_name = "MODE", ignore_case = true, value_parser = modes())]
    auth_mode: Option<Mode>,
    /// The controller's management API
    #[arg(long, visible_alias = "controller", value_name = "HOST:PORT")]
    ziti_controller_host: Option<Address>,
    /// Trust the CA in this PEM file, or `system` for the system's roots
    #[arg(long, alias = "ca-file", value_name = "FILE", conflicts_with = "fingerprint")]
    ca: Option<PathBuf>,
    /// Fetch the controller's CA, and trust it if it has this SHA-256
    #[arg(long, alias = "ca-fingerprint", value_name = "SHA256")]
    fingerprint: Option<Fingerprint>,
    #[arg(long)]
    username: Option<String>,
    /// Other users can see a flag: leave it out to be asked, or pipe it in
    #[arg(long, allow_hyphen_values = true)]
    password: Option<String>,
    /// An enrolled identity's JSON file
    #[arg(long, value_name = "FILE")]
    identity_file: Option<PathBuf>,
    /// The identity provider's issuer, such as login.example.com/realms/home
    #[arg(long, value_name = "DOMAIN")]
    idp_domain: Option<String>,
    #[arg(long, value_name = "ID")]
    idp_client_id: Option<String>,
    /// Other users can see a flag: leave it out to be asked, or pipe it in
    #[arg(long, value_name = "SECRET", allow_hyphen_values = true)]
    idp_client_secret: Option<String>,
    #[arg(long, value_name = "AUDIENCE")]
    idp_audience: Option<String>,
    /// The identity provider's CA [default: the system's roots]
    #[arg(long, value_name = "FILE")]
    idp_ca: Option<PathBuf>,
    /// If the identity has MFA; asked for if left out
    #[arg(long, value_name = "CODE")]
    totp_code: Option<String>,
}

fn modes() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(Mode::ALL.map(Mode::name)).try_map(|typed| {
        Mode::ALL.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(&typed)).ok_or("unknown mode")
    })
}

impl Setup {
    pub async fn run(mut self, profiles: &Profiles, name: &str) -> Result<Value> {
        hearthgate_ziti::check_name(name).map_err(usage)?;
        let before = profiles.read(name).ok();
        let mode = self.auth_mode.or(self.implied_mode()).or(before.as_ref().map(|old| old.mode)).unwrap_or(Mode::Updb);
        let identity = match mode {
            Mode::Identity => {
                let file = self
                    .identity_file
                    .take()
                    .map_or_else(|| ask("Identity file", "--identity-file").map(Into::into), Ok)?;
                Some(IdentityFile::read(&file).map_err(usage)?)
            }
            _ => None,
        };
        let known = identity.as_ref().map(|it| &it.controller).or(before.as_ref().map(|old| &old.controller));
        let controller = match self.ziti_controller_host.as_ref().or(known) {
            Some(controller) => controller.clone(),
            None => ask("Controller (HOST:PORT)", "--ziti-controller-host")?.parse().map_err(usage)?,
        };
        let before = before.filter(|old| old.controller == controller);
        let ca = self.trusted_ca(&controller, identity.as_ref(), before.as_ref()).await?;
        let idp = match mode {
            Mode::ClientCredentials | Mode::DeviceAuth => Some(self.provider(before.and_then(|old| old.idp)).await?),
            Mode::Updb | Mode::Identity => None,
        };
        let credential = match (identity, mode) {
            (Some(IdentityFile { cert, key, .. }), _) => Credential::Certificate { cert, key },
            (None, Mode::DeviceAuth) => Credential::ProviderTokens,
            (None, Mode::ClientCredentials) => Credential::ClientSecret(
                self.idp_client_secret.map_or_else(|| ask_secret("Client secret", "--idp-client-secret"), Ok)?,
            ),
            (None, _) => Credential::Password {
                username: self.username.map_or_else(|| ask("Username", "--username"), Ok)?,
                password: self.password.map_or_else(|| ask_secret("Password", "--password"), Ok)?,
            },
        };
        let new = NewProfile::new(name, Profile { controller, mode, ca, idp }, credential)?;
        if mode == Mode::DeviceAuth {
            let prompt = new.start_device().await?;
            output::note(&format!("Open {} and confirm the code {}", prompt.url, prompt.user_code));
        }
        let signed_in = match new.sign_in(self.totp_code.as_deref()).await {
            Err(due) if due.cause == Cause::TotpRequired && self.totp_code.is_none() => {
                new.sign_in(Some(ask_secret("TOTP code", "--totp-code")?.trim())).await
            }
            result => result,
        };
        let signed_in = signed_in.map_err(|failure| anyhow!("{failure}; nothing was saved"))?;
        new.save(profiles).await?;
        Ok(signed_in)
    }

    fn implied_mode(&self) -> Option<Mode> {
        [
            (self.identity_file.is_some(), Mode::Identity),
            (self.idp_client_secret.is_some(), Mode::ClientCredentials),
            (self.idp_domain.is_some(), Mode::DeviceAuth),
            (self.username.is_some() || self.password.is_some(), Mode::Updb),
        ]
        .into_iter()
        .find_map(|(given, mode)| given.then_some(mode))
    }

    /// A pinned CA is replaced only by a flag or an identity file, never by what the network offers.
    async fn trusted_ca(
        &self,
        controller: &Address,
        identity: Option<&IdentityFile>,
        before: Option<&Profile>,
    ) -> Result<Option<String>> {
        Ok(match (&self.ca, self.fingerprint, identity, before) {
            (Some(file), ..) if file.as_os_str() == "system" => None,
            (Some(file), ..) => Some(read_ca(file).map_err(usage)?),
            (_, Some(fingerprint), ..) => Some(confirmed_ca(controller, fingerprint).await?),
            (_, _, Some(identity), _) => Some(identity.ca.clone()),
            (.., Some(before)) => before.ca.clone(),
            _ => {
                let offered = propose_ca(controller).await?;
                eprintln!(
                    "{controller} offers a CA with the SHA-256 fingerprint\n  {}\nCompare it, on the controller, with\n  \
                     openssl x509 -noout -fingerprint -sha256 -in root-ca.cert",
                    offered.fingerprint.with_colons()
                );
                let answer = ask("Is it the same? [y/N]", "--fingerprint SHA256 or --ca FILE")?;
                if !matches!(answer.to_lowercase().as_str(), "y" | "yes") {
                    bail!("the CA was not confirmed; nothing was sent or saved");
                }
                Some(offered.pem)
            }
        })
    }

    async fn provider(&self, before: Option<Idp>) -> Result<Idp> {
        // What was saved belongs to the provider that it was saved for.
        let is_same = |old: &Idp, domain| Idp::new(domain, "", None, None).is_ok_and(|new| new.issuer == old.issuer);
        let before = before.filter(|old| self.idp_domain.as_ref().is_none_or(|domain| is_same(old, domain)));
        let (issuer, client_id, audience, ca) =
            before.map(|old| (Some(old.issuer), Some(old.client_id), old.audience, old.ca)).unwrap_or_default();
        let issuer = self.idp_domain.clone().or(issuer).map_or_else(|| ask("Identity provider", "--idp-domain"), Ok)?;
        let client_id =
            self.idp_client_id.clone().or(client_id).map_or_else(|| ask("Client id", "--idp-client-id"), Ok)?;
        let ca = self.idp_ca.as_deref().map(read_ca).transpose().map_err(usage)?.or(ca);
        let mut idp = Idp::new(&issuer, &client_id, self.idp_audience.as_deref().or(audience.as_deref()), ca)?;
        idp.allow_its_endpoints().await?;
        Ok(idp)
    }
}

/// Asks a person. A script must give the flag.
fn ask(question: &str, flag: &str) -> Result<String> {
    if !stdin().is_terminal() {
        return Err(usage(format!("give {flag}")));
    }
    eprint!("{question}: ");
    Ok(read_line(flag)?.trim().into())
}

/// Asks without echo, or takes the next line that is piped in.
fn ask_secret(question: &str, flag: &str) -> Result<String> {
    let Ok(shown) = tcgetattr(stdin()) else { return read_line(flag) };
    let mut hidden = shown.clone();
    hidden.local_flags.remove(LocalFlags::ECHO);
    hidden.local_flags.insert(LocalFlags::ECHONL);
    tcsetattr(stdin(), SetArg::TCSANOW, &hidden)?;
    eprint!("{question}: ");
    let secret = read_line(flag);
    tcsetattr(stdin(), SetArg::TCSANOW, &shown)?;
    secret
}

fn read_line(flag: &str) -> Result<String> {
    match stdin().lines().next().transpose().context("cannot read the answer")? {
        Some(line) => Ok(line.trim_start_matches('\u{feff}').into()),
        None => Err(usage(format!("give {flag}, or its value on standard input"))),
    }
}
