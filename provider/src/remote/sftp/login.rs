//! Logs in to a host whose key has been verified.

use std::path::PathBuf;
use std::sync::Arc;

use russh::client::{AuthResult, Handle, KeyboardInteractiveAuthResponse as Response};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::{AgentClient, AgentStream};
use russh::keys::ssh_key::Certificate;
use russh::keys::{Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey};
use russh::{AgentAuthError, MethodKind};
use secrecy::{ExposeSecret, SecretString};

use super::explain;
use super::trust::ClientHandler;
use crate::remote::error::{Error, Result};

type Agent = AgentClient<Box<dyn AgentStream + Send + Unpin>>;

/// The credentials for one host. They are tried in the order of the fields.
pub(crate) struct Login {
    pub(crate) username: String,
    pub(crate) keys: Vec<(Arc<PrivateKey>, Option<Certificate>)>,
    pub(crate) agent: Option<AgentSocket>,
    /// The only keys of the agent to try, if not all.
    pub(crate) agent_keys: Option<Vec<PublicKey>>,
    pub(crate) password: Option<SecretString>,
}

/// Where an SSH agent listens.
pub(crate) enum AgentSocket {
    /// Where `SSH_AUTH_SOCK` says, or else where Windows has it.
    Usual,
    At(PathBuf),
}

impl Login {
    pub(super) async fn authenticate(
        &self,
        session: &mut Handle<ClientHandler>,
        host: &str,
    ) -> Result<()> {
        let mut agent_notes = String::new();
        let (reason, advice) = match self.try_each(session, &mut agent_notes).await {
            Ok(true) => return Ok(()),
            Ok(false) => (String::new(), explain::CHECK_LOGIN.to_owned()),
            Err(error) if !error.is_temporary() => return Err(error),
            Err(error) => {
                // The connection has ended. Its task knows whether it broke or the host refused us.
                let error = session.await.err().unwrap_or(error);
                if error.is_temporary() {
                    return Err(error);
                }
                (format!(": {error}"), error.advice)
            }
        };
        let cause = format!(
            "{host} refused {} for the user {:?}{reason}",
            self.describe_credentials(),
            self.username
        );
        Err(Error::refused_login(cause, agent_notes + &advice))
    }

    fn describe_credentials(&self) -> String {
        let mut names = Vec::new();
        if !self.keys.is_empty() {
            names.push("the key");
        }
        if self.agent.is_some() {
            names.push("the agent's keys");
        }
        if self.password.is_some() {
            names.push("the password");
        }
        names.join(" and ")
    }

    /// Returns whether the host has accepted one of the credentials.
    async fn try_each(
        &self,
        session: &mut Handle<ClientHandler>,
        agent_notes: &mut String,
    ) -> Result<bool> {
        for (key, certificate) in &self.keys {
            if self.try_key(session, key, certificate.as_ref()).await? {
                return Ok(true);
            }
        }
        Ok(self.try_agent(session, agent_notes).await? || self.try_password(session).await?)
    }

    async fn try_key(
        &self,
        session: &mut Handle<ClientHandler>,
        key: &Arc<PrivateKey>,
        certificate: Option<&Certificate>,
    ) -> Result<bool> {
        let hash = signature_hash(session, key.algorithm()).await?;
        let key = PrivateKeyWithHashAlg::new(Arc::clone(key), hash);
        let outcome = match certificate {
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
    async fn try_agent(
        &self,
        session: &mut Handle<ClientHandler>,
        notes: &mut String,
    ) -> Result<bool> {
        let Some(socket) = &self.agent else {
            return Ok(false);
        };
        let (mut agent, mut identities) = open_agent(socket, session).await.map_err(|cause| {
            Error::new(
                format!("cannot use the SSH agent: {cause}"),
                "Check SSH_AUTH_SOCK, any IdentityAgent in ssh_config, and `ssh-add -l`.",
            )
        })?;
        if let Some(keys) = &self.agent_keys {
            identities.retain(|identity| {
                keys.iter()
                    .any(|key| key.key_data() == identity.public_key().key_data())
            });
        }
        if identities.is_empty() {
            notes.push_str(
                "The agent has no key for this host. \
                 It is empty or locked, or `ssh-add -h` named other hosts. ",
            );
        }
        for identity in identities {
            let name = identity.comment().to_owned();
            let outcome = match identity {
                AgentIdentity::PublicKey { key, .. } => {
                    let hash = signature_hash(session, key.algorithm()).await?;
                    session
                        .authenticate_publickey_with(&self.username, key, hash, &mut agent)
                        .await
                }
                AgentIdentity::Certificate { certificate, .. } => {
                    let hash = signature_hash(session, certificate.algorithm()).await?;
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

    async fn try_password(&self, session: &mut Handle<ClientHandler>) -> Result<bool> {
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
            let reply = session
                .authenticate_password(&self.username, password)
                .await?;
            return is_accepted(reply);
        }
        self.try_keyboard_interactive(session, password).await
    }

    /// Hosts that use PAM may take a password only as the answer to a prompt. We send it only once.
    async fn try_keyboard_interactive(
        &self,
        session: &mut Handle<ClientHandler>,
        password: &str,
    ) -> Result<bool> {
        let mut has_sent_password = false;
        let mut response = session
            .authenticate_keyboard_interactive_start(&self.username, None)
            .await?;
        loop {
            let answers = match response {
                Response::Success => return Ok(true),
                Response::InfoRequest { prompts, .. } if prompts.is_empty() => Vec::new(),
                Response::InfoRequest { prompts, .. }
                    if prompts.len() == 1 && !has_sent_password =>
                {
                    has_sent_password = true;
                    vec![password.to_owned()]
                }
                _ => return Ok(false),
            };
            response = session
                .authenticate_keyboard_interactive_respond(answers)
                .await?;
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
    socket: &AgentSocket,
    session: &Handle<ClientHandler>,
) -> Result<(Agent, Vec<AgentIdentity>), russh::keys::Error> {
    let mut agent = connect_to_agent(socket).await?;
    // A key from `ssh-add -h` signs only once the agent knows the host. Other agents may hang up
    // on this request.
    if let Some(binding) = session.agent_session_binding()
        && agent.bind_session(binding, false).await.is_err()
    {
        agent = connect_to_agent(socket).await?;
    }
    let identities = agent.request_identities().await?;
    Ok((agent, identities))
}

#[cfg(unix)]
async fn connect_to_agent(socket: &AgentSocket) -> Result<Agent, russh::keys::Error> {
    let agent = match socket {
        AgentSocket::Usual => AgentClient::connect_env().await?,
        AgentSocket::At(path) => AgentClient::connect_uds(path).await?,
    };
    Ok(agent.dynamic())
}

#[cfg(windows)]
async fn connect_to_agent(socket: &AgentSocket) -> Result<Agent, russh::keys::Error> {
    let pipe = match socket {
        AgentSocket::Usual => std::env::var_os("SSH_AUTH_SOCK"),
        AgentSocket::At(path) => Some(path.into()),
    };
    let pipe = pipe.unwrap_or(r"\\.\pipe\openssh-ssh-agent".into());
    Ok(AgentClient::connect_named_pipe(pipe).await?.dynamic())
}

/// An RSA key signs with SHA-2, never with SHA-1.
async fn signature_hash(
    session: &Handle<ClientHandler>,
    algorithm: Algorithm,
) -> Result<Option<HashAlg>> {
    if !algorithm.is_rsa() {
        return Ok(None);
    }
    let best = session.best_supported_rsa_hash().await?.flatten();
    Ok(Some(best.unwrap_or(HashAlg::Sha256)))
}
