//! Proves who we are, to a host whose key has been verified.

use std::sync::Arc;

use russh::client::{Handle, KeyboardInteractiveAuthResponse as Prompted};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::ssh_key::Certificate;
use russh::keys::{Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg};
use russh::{AgentAuthError, MethodKind, client::AuthResult};
use secrecy::{ExposeSecret, SecretString};
use tokio::net::UnixStream;

use super::connection::Gate;
use super::explain;
use crate::remote::{Error, Result, Retry};

/// Tried in the order of the fields.
pub(crate) struct Login {
    pub(crate) username: String,
    pub(crate) key: Option<Arc<PrivateKey>>,
    pub(crate) certificate: Option<Certificate>,
    pub(crate) use_agent: bool,
    pub(crate) password: Option<SecretString>,
}

impl Login {
    pub(super) async fn authenticate(&self, session: &mut Handle<Gate>, host: &str) -> Result<()> {
        let mut agent_notes = String::new();
        let attempts = async {
            Ok::<_, Error>(
                self.by_key(session).await?
                    || self.by_agent(session, &mut agent_notes).await?
                    || self.by_password(session).await?,
            )
        };
        let (reason, advice) = match attempts.await {
            Ok(true) => return Ok(()),
            Ok(false) => (String::new(), explain::CHECK_LOGIN.to_owned()),
            Err(error) if error.retry == Retry::Never => return Err(error),
            // The connection has ended. Its task knows whether it broke, or the host turned us away.
            Err(error) => match session.await.err().unwrap_or(error) {
                ending if ending.retry == Retry::Never => (format!(": {ending}"), ending.advice),
                ending => return Err(ending),
            },
        };
        let cause = format!(
            "{host} refused {} for the user {:?}{reason}",
            self.credentials(),
            self.username
        );
        Err(Error::new(cause, agent_notes + &advice))
    }

    fn credentials(&self) -> String {
        let all = [
            (self.key.is_some(), "the key"),
            (self.use_agent, "the agent's keys"),
            (self.password.is_some(), "the password"),
        ];
        all.into_iter()
            .filter_map(|(is_set, name)| is_set.then_some(name))
            .collect::<Vec<_>>()
            .join(" and ")
    }

    async fn by_key(&self, session: &mut Handle<Gate>) -> Result<bool> {
        let Some(key) = &self.key else {
            return Ok(false);
        };
        let key =
            PrivateKeyWithHashAlg::new(Arc::clone(key), hash(session, key.algorithm()).await?);
        let outcome = match &self.certificate {
            Some(certificate) => {
                session
                    .authenticate_openssh_cert(&self.username, key, certificate.clone())
                    .await
            }
            None => session.authenticate_publickey(&self.username, key).await,
        };
        is_accepted(outcome?)
    }

    /// Adds a sentence to `notes` for what went wrong on the agent's side.
    async fn by_agent(&self, session: &mut Handle<Gate>, notes: &mut String) -> Result<bool> {
        if !self.use_agent {
            return Ok(false);
        }
        let (mut agent, identities) = open_agent(session).await.map_err(|cause| {
            Error::new(
                format!("cannot use the SSH agent: {cause}"),
                "Check SSH_AUTH_SOCK and `ssh-add -l`.",
            )
        })?;
        if identities.is_empty() {
            notes.push_str(
                "The agent has no key for this host. It is empty or locked, or `ssh-add -h` named other hosts. ",
            );
        }
        for identity in identities {
            let name = identity.comment().to_owned();
            let outcome = match identity {
                AgentIdentity::PublicKey { key, .. } => {
                    let hash = hash(session, key.algorithm()).await?;
                    session
                        .authenticate_publickey_with(&self.username, key, hash, &mut agent)
                        .await
                }
                AgentIdentity::Certificate { certificate, .. } => {
                    let hash = hash(session, certificate.algorithm()).await?;
                    session
                        .authenticate_certificate_with(
                            &self.username,
                            certificate,
                            hash,
                            &mut agent,
                        )
                        .await
                }
            };
            match outcome {
                Ok(reply) => {
                    if is_accepted(reply)? {
                        return Ok(true);
                    }
                }
                Err(AgentAuthError::Send(_)) => return Err(russh::Error::Disconnect.into()),
                Err(AgentAuthError::Key(_)) => {
                    notes.push_str(&format!("The agent did not sign with {name:?}. "))
                }
            }
        }
        Ok(false)
    }

    async fn by_password(&self, session: &mut Handle<Gate>) -> Result<bool> {
        let Some(password) = self.password.as_ref().map(ExposeSecret::expose_secret) else {
            return Ok(false);
        };
        let offered = match session.authenticate_none(&self.username).await? {
            AuthResult::Success => return Ok(true),
            AuthResult::Failure {
                remaining_methods, ..
            } => remaining_methods,
        };
        if offered.contains(&MethodKind::Password) {
            return is_accepted(
                session
                    .authenticate_password(&self.username, password)
                    .await?,
            );
        }
        // Hosts that use PAM may take a password only as the answer to a prompt. It is given once.
        let (mut reply, mut answer) = (
            session
                .authenticate_keyboard_interactive_start(&self.username, None)
                .await,
            Some(password),
        );
        loop {
            let answers = match reply? {
                Prompted::Success => return Ok(true),
                Prompted::InfoRequest { prompts, .. } if prompts.is_empty() => Vec::new(),
                Prompted::InfoRequest { prompts, .. } if prompts.len() == 1 && answer.is_some() => {
                    answer.take().map(str::to_owned).into_iter().collect()
                }
                _ => return Ok(false),
            };
            reply = session
                .authenticate_keyboard_interactive_respond(answers)
                .await;
        }
    }
}

/// russh reports a connection that has ended as a refusal with no methods left.
fn is_accepted(reply: AuthResult) -> Result<bool> {
    match reply {
        AuthResult::Failure {
            remaining_methods, ..
        } if remaining_methods.is_empty() => Err(russh::Error::Disconnect.into()),
        reply => Ok(reply.success()),
    }
}

/// The agent, and the keys that it offers for this host.
async fn open_agent(
    session: &Handle<Gate>,
) -> std::result::Result<(AgentClient<UnixStream>, Vec<AgentIdentity>), russh::keys::Error> {
    let mut agent = AgentClient::connect_env().await?;
    // A key from `ssh-add -h` signs only once the agent knows the host. Other agents may hang up on this request.
    if let Some(binding) = session.agent_session_binding()
        && agent.bind_session(binding, false).await.is_err()
    {
        agent = AgentClient::connect_env().await?;
    }
    let identities = agent.request_identities().await?;
    Ok((agent, identities))
}

/// An RSA key signs with SHA-2, never with SHA-1.
async fn hash(session: &Handle<Gate>, algorithm: Algorithm) -> Result<Option<HashAlg>> {
    if !algorithm.is_rsa() {
        return Ok(None);
    }
    Ok(session
        .best_supported_rsa_hash()
        .await?
        .flatten()
        .or(Some(HashAlg::Sha256)))
}
