//! Proves who we are, to a host whose key has been verified.

use std::sync::Arc;

use russh::client::{Handle, Handler, KeyboardInteractiveAuthResponse as Prompted};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::ssh_key::Certificate;
use russh::keys::{Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg};
use russh::{MethodKind, client::AuthResult};
use secrecy::{ExposeSecret, SecretString};

use super::explain;
use crate::remote::{Error, Result};

/// Tried in the order of the fields.
pub(crate) struct Login {
    pub(crate) username: String,
    pub(crate) key: Option<Arc<PrivateKey>>,
    pub(crate) certificate: Option<Certificate>,
    pub(crate) use_agent: bool,
    pub(crate) password: Option<SecretString>,
}

impl Login {
    pub(super) async fn authenticate<H: Handler>(&self, session: &mut Handle<H>, host: &str) -> Result<()> {
        if self.by_key(session).await? || self.by_agent(session).await? || self.by_password(session).await? {
            return Ok(());
        }
        let tried = [
            (self.key.is_some(), "the key"),
            (self.use_agent, "the agent's keys"),
            (self.password.is_some(), "the password"),
        ];
        let tried: Vec<&str> = tried.into_iter().filter_map(|(was_tried, name)| was_tried.then_some(name)).collect();
        let advice =
            "Check username, the credentials, and the account's authorized_keys. The host's log has the reason.";
        Err(Error::new(format!("{host} refused {} for the user {:?}", tried.join(" and "), self.username), advice))
    }

    async fn by_key<H: Handler>(&self, session: &mut Handle<H>) -> Result<bool> {
        let Some(key) = &self.key else { return Ok(false) };
        let key = PrivateKeyWithHashAlg::new(Arc::clone(key), hash(session, key.algorithm()).await?);
        let outcome = match &self.certificate {
            Some(certificate) => session.authenticate_openssh_cert(&self.username, key, certificate.clone()).await,
            None => session.authenticate_publickey(&self.username, key).await,
        };
        Ok(outcome.map_err(explain::ssh)?.success())
    }

    async fn by_agent<H: Handler>(&self, session: &mut Handle<H>) -> Result<bool> {
        if !self.use_agent {
            return Ok(false);
        }
        let unusable = |cause: String| {
            Error::new(format!("cannot use the SSH agent: {cause}"), "Check SSH_AUTH_SOCK and `ssh-add -l`.")
        };
        let mut agent = AgentClient::connect_env().await.map_err(|error| unusable(error.to_string()))?;
        for identity in agent.request_identities().await.map_err(|error| unusable(error.to_string()))? {
            let outcome = match identity {
                AgentIdentity::PublicKey { key, .. } => {
                    let hash = hash(session, key.algorithm()).await?;
                    session.authenticate_publickey_with(&self.username, key, hash, &mut agent).await
                }
                AgentIdentity::Certificate { certificate, .. } => {
                    let hash = hash(session, certificate.algorithm()).await?;
                    session.authenticate_certificate_with(&self.username, certificate, hash, &mut agent).await
                }
            };
            if outcome.map_err(|error| unusable(error.to_string()))?.success() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn by_password<H: Handler>(&self, session: &mut Handle<H>) -> Result<bool> {
        let Some(password) = self.password.as_ref().map(ExposeSecret::expose_secret) else { return Ok(false) };
        let offered = match session.authenticate_none(&self.username).await.map_err(explain::ssh)? {
            AuthResult::Success => return Ok(true),
            AuthResult::Failure { remaining_methods, .. } => remaining_methods,
        };
        if offered.contains(&MethodKind::Password) {
            return Ok(session.authenticate_password(&self.username, password).await.map_err(explain::ssh)?.success());
        }
        // Hosts that use PAM may take a password only as the answer to a prompt. It is given once.
        let (mut reply, mut answer) =
            (session.authenticate_keyboard_interactive_start(&self.username, None).await, Some(password));
        loop {
            let answers = match reply.map_err(explain::ssh)? {
                Prompted::Success => return Ok(true),
                Prompted::InfoRequest { prompts, .. } if prompts.is_empty() => Vec::new(),
                Prompted::InfoRequest { prompts, .. } if prompts.len() == 1 && answer.is_some() => {
                    answer.take().map(str::to_owned).into_iter().collect()
                }
                _ => return Ok(false),
            };
            reply = session.authenticate_keyboard_interactive_respond(answers).await;
        }
    }
}

/// An RSA key signs with SHA-2, never with SHA-1.
async fn hash<H: Handler>(session: &Handle<H>, algorithm: Algorithm) -> Result<Option<HashAlg>> {
    if !algorithm.is_rsa() {
        return Ok(None);
    }
    Ok(session.best_supported_rsa_hash().await.map_err(explain::ssh)?.flatten().or(Some(HashAlg::Sha256)))
}
