//! Staying signed in to one network.

pub(crate) mod controller;
pub(crate) mod oauth;
pub(crate) mod vault;

use std::fs::File;
use std::time::{Duration, Instant};

use hearthgate_https::Identity;
use serde_json::{Value, json};
use tokio::sync::{Mutex, MutexGuard};

use self::controller::{Controller, Proof};
use self::oauth::{DevicePrompt, Provider};
use self::vault::{Credential, Secrets, Session, Stamp, Tokens, Vault};
use crate::profile::Profile;
use crate::protocol::{Cause, Failure};
use crate::transport::{CONTROLLER, Transport, trust};

/// A rejected credential is not tried again on every call, which would lock the account.
const HOLD_REJECTION: Duration = Duration::from_secs(600);
/// Calls that queued behind a failed sign-in share its failure.
const HOLD_OUTAGE: Duration = Duration::from_millis(200);

pub(crate) struct Connection {
    pub name: String,
    pub profile: Profile,
    /// `None`: the secrets live in memory alone.
    vault: Option<Vault>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    secrets: Option<Secrets>,
    stamp: Option<Stamp>,
    controller: Option<Controller>,
    held: Option<(Instant, Failure)>,
}

/// All that a request needs.
#[derive(Clone)]
pub(crate) struct Ticket {
    pub controller: Controller,
    pub session: Session,
}

/// The sole right to change the secrets, in this process and in others.
struct Editing<'a> {
    state: MutexGuard<'a, State>,
    secrets: Secrets,
    controller: Controller,
    _lock: Option<File>,
}

impl Connection {
    pub fn saved(name: &str, profile: Profile, vault: Vault) -> Self {
        Self { name: name.into(), profile, vault: Some(vault), state: Mutex::default() }
    }

    pub fn in_memory(name: &str, profile: Profile, credential: Credential) -> Self {
        let state = State { secrets: Some(Secrets::new(&profile, credential)), ..State::default() };
        Self { name: name.into(), profile, vault: None, state: Mutex::new(state) }
    }

    /// A session that should work, and is not `stale`. Refreshes or signs in at most once.
    pub async fn ticket(&self, stale: Option<&Session>) -> Result<Ticket, Failure> {
        let usable = |secrets: &Secrets| match &secrets.session {
            Some(Session::Oidc(tokens)) if tokens.is_due() => None,
            session => session.clone().filter(|session| Some(session) != stale),
        };
        let mut state = self.state.lock().await;
        let (secrets, controller) = self.current(&mut state)?;
        if let Some(session) = usable(secrets) {
            return Ok(Ticket { controller, session });
        }
        let mut editing = self.edit(state).await?;
        let controller = editing.controller.clone();
        if let Some(session) = usable(&editing.secrets) {
            return Ok(Ticket { controller, session });
        }
        if editing.secrets.signed_out {
            let tool = self.profile.mode.login_tool();
            return Err(Cause::SignIn.because(format!("{} is signed out; sign in with {tool}", self.name)));
        }
        if let Some((_, failure)) = editing.state.held.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return Err(failure.clone());
        }
        let had_session = editing.secrets.session.is_some();
        let renewed = self.renew(&mut editing).await.map_err(|failure| self.advise(failure, had_session));
        if let Err(failure) = &renewed {
            let rejected = matches!(failure.cause, Cause::SignIn | Cause::TotpRequired);
            editing.state.held =
                Some((Instant::now() + if rejected { HOLD_REJECTION } else { HOLD_OUTAGE }, failure.clone()));
        }
        // The session works even where the disk does not.
        if let Err(failure) = self.commit(editing) {
            tracing::warn!("the OpenZiti session was not saved: {failure}");
        }
        Ok(Ticket { controller, session: renewed? })
    }

    /// Opens a new session, whatever there was.
    pub async fn sign_in(&self, code: Option<&str>) -> Result<(), Failure> {
        let mut editing = self.edit(self.state.lock().await).await?;
        let old = editing.secrets.session.clone();
        let opened = self.open(&mut editing, code).await;
        if opened.is_ok() {
            (editing.secrets.signed_out, editing.state.held) = (false, None);
            if let Some(old) = old {
                // It expires by itself if this fails.
                let _ = editing.controller.end(&old).await;
            }
        }
        self.commit(editing)?;
        opened.map(drop)
    }

    /// Ends the session. With `stay_out`, no call signs in again until a login tool does.
    pub async fn sign_out(&self, stay_out: bool) -> Result<Value, Failure> {
        let mut editing = self.edit(self.state.lock().await).await?;
        let ended = match editing.secrets.session.take() {
            Some(session) => editing.controller.end_for_certain(&session).await,
            None => Ok(()),
        };
        if stay_out {
            (editing.secrets.signed_out, editing.secrets.provider, editing.secrets.device) = (true, None, None);
        }
        self.commit(editing)?;
        let mut reply = json!({ "network": self.name, "signedIn": false });
        if let Err(failure) = ended {
            reply["warning"] = format!("the session is forgotten, but may live until it expires: {failure}").into();
        }
        Ok(reply)
    }

    pub async fn start_device(&self) -> Result<DevicePrompt, Failure> {
        let (grant, prompt) = self.provider().await?.start_device().await?;
        let mut editing = self.edit(self.state.lock().await).await?;
        editing.secrets.device = Some(grant);
        self.commit(editing)?;
        Ok(prompt)
    }

    /// Waits for the user to approve a device sign-in, if one was started. Other calls go on meanwhile.
    pub async fn finish_device(&self, patience: Duration) -> Result<(), Failure> {
        let Some(grant) = self.secrets().await?.device else { return Ok(()) };
        let tokens = match self.provider().await?.finish_device(&grant, patience).await {
            Err(failure) if failure.cause != Cause::SignIn => return Err(failure),
            decided => decided,
        };
        let mut editing = self.edit(self.state.lock().await).await?;
        editing.secrets.device = None;
        let approved = tokens.map(|tokens| editing.secrets.provider = Some(tokens));
        self.commit(editing)?;
        approved
    }

    pub async fn secrets(&self) -> Result<Secrets, Failure> {
        Ok(self.current(&mut *self.state.lock().await)?.0.clone())
    }

    /// How things stand, without asking the controller.
    pub async fn status(&self) -> Value {
        let state = match self.secrets().await {
            Err(failure) => failure.message,
            Ok(Secrets { session: Some(_), .. }) => "signed in".into(),
            Ok(Secrets { device: Some(_), .. }) => "waiting for completeLogin".into(),
            Ok(Secrets { signed_out: true, .. }) => "signed out".into(),
            Ok(_) => "signs in at the next call".into(),
        };
        json!({ "mode": self.profile.mode, "state": state })
    }

    /// The secrets as they are now: the owner or another instance may have replaced or removed them.
    fn current<'a>(&self, state: &'a mut State) -> Result<(&'a Secrets, Controller), Failure> {
        if let Some(vault) = &self.vault {
            let stamp = vault.stamp()?;
            if stamp != state.stamp {
                let secrets = stamp.map(|_| vault.load(&self.profile)).transpose()?;
                let same =
                    secrets.as_ref().map(|new| &new.credential) == state.secrets.as_ref().map(|old| &old.credential);
                *state = State { secrets, stamp, controller: state.controller.take().filter(|_| same), held: None };
            }
        }
        let Some(secrets) = &state.secrets else {
            let name = &self.name;
            let advice =
                format!("{name} has no saved credential; the owner runs `hearthgate ziti init --profile {name}`");
            return Err(Cause::SignIn.because(advice));
        };
        let controller = match &state.controller {
            Some(controller) => controller,
            None => state.controller.insert(self.connect(&secrets.credential)?),
        };
        Ok((secrets, controller.clone()))
    }

    fn connect(&self, credential: &Credential) -> Result<Controller, Failure> {
        let unusable = |problem| Cause::Profile.because(format!("the identity cannot be used: {problem}"));
        let identity = match credential {
            Credential::Certificate { cert, key } => Some(Identity::from_pem(cert, key).map_err(unusable)?),
            _ => None,
        };
        let (address, trust) = (self.profile.controller.clone(), trust(self.profile.ca.as_deref())?);
        Ok(Controller { http: Transport::new(CONTROLLER, vec![address.clone()], trust, identity)?, address })
    }

    async fn edit<'a>(&self, mut state: MutexGuard<'a, State>) -> Result<Editing<'a>, Failure> {
        let lock = match &self.vault {
            Some(vault) => Some(vault.lock().await?),
            None => None,
        };
        let (secrets, controller) = self.current(&mut state)?;
        Ok(Editing { secrets: secrets.clone(), controller, state, _lock: lock })
    }

    fn commit(&self, mut editing: Editing) -> Result<(), Failure> {
        if editing.state.secrets.as_ref() == Some(&editing.secrets) {
            return Ok(());
        }
        let secrets = editing.state.secrets.insert(editing.secrets);
        if let Some(vault) = &self.vault {
            vault.save(secrets)?;
            editing.state.stamp = vault.stamp()?;
        }
        Ok(())
    }

    async fn renew(&self, editing: &mut Editing<'_>) -> Result<Session, Failure> {
        if let Some(old) = &editing.secrets.session {
            let refreshed = editing.controller.refresh(old).await?;
            // A revoked session can still be refreshed into tokens that are refused.
            editing.secrets.session = refreshed.clone();
            if let Some(session) = refreshed
                && editing.controller.accepts(&session).await?
            {
                return Ok(session);
            }
            editing.secrets.session = None;
        }
        self.open(editing, None).await
    }

    async fn open(&self, editing: &mut Editing<'_>, code: Option<&str>) -> Result<Session, Failure> {
        let Editing { secrets, controller, .. } = editing;
        let expired = || Cause::SignIn.because("the identity provider's sign-in has expired");
        let proof = match &secrets.credential {
            Credential::Password { username, password } => Proof::Password { username, password },
            Credential::Certificate { .. } => Proof::Certificate,
            Credential::ClientSecret(secret) => {
                Proof::Bearer(&secrets.provider.insert(self.provider().await?.client_credentials(secret).await?).access)
            }
            Credential::ProviderTokens => {
                let may_be_due =
                    |tokens: &&Tokens| tokens.is_due() || (tokens.renew_at.is_none() && tokens.refresh.is_some());
                if let Some(old) = secrets.provider.as_ref().filter(may_be_due) {
                    secrets.provider = self.provider().await?.refresh(old).await?;
                }
                Proof::Bearer(&secrets.provider.as_ref().ok_or_else(expired)?.access)
            }
        };
        tracing::debug!("signing in to {} ({})", self.name, self.profile.mode.name());
        let session = controller.open(&proof, code).await?;
        Ok(secrets.session.insert(session).clone())
    }

    async fn provider(&self) -> Result<Provider<'_>, Failure> {
        let none = || Cause::Profile.because(format!("{} has no identity provider", self.name));
        Provider::discover(self.profile.idp.as_ref().ok_or_else(none)?).await
    }

    /// Adds what to do about a sign-in that failed.
    pub fn advise(&self, failure: Failure, had_session: bool) -> Failure {
        let (name, tool) = (&self.name, self.profile.mode.login_tool());
        let expired = if had_session { format!("the login to {name} has expired, and ") } else { String::new() };
        let advice = match failure.cause {
            Cause::TotpRequired => format!("Call completeLogin with network {name} and the user's `code`"),
            Cause::SignIn => format!("Sign in with {tool}"),
            _ => return failure,
        };
        let owner = self.vault.as_ref().map(|_| format!(", or the owner runs `hearthgate ziti init --profile {name}`"));
        failure.cause.because(format!("{expired}{failure}. {advice}{}", owner.unwrap_or_default()))
    }
}
