//! The one SSH connection to a host, opened when it is needed and again when it drops.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use russh::client::{Config, DisconnectReason, Handle, Handler};
use russh::keys::PublicKeyOrCertificate;
use russh::{Preferred, cipher, kex};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::Mutex;

use super::session::Session;
use super::sshfp::Published;
use super::trust::{Refusal, key_of, kind};
use super::{Login, Trust, explain};
use crate::remote::error::{Retry, retrying};
use crate::remote::{Error, Patience, Result};

/// One host, and who we are to it.
pub(crate) struct Hop {
    pub(crate) trust: Arc<Trust>,
    pub(crate) login: Login,
}

pub(crate) struct Connection {
    target: Hop,
    jump: Option<Hop>,
    patience: Patience,
    /// The last attempt, and when it ended.
    state: Mutex<Option<(Result<Arc<Session>>, Instant)>>,
}

/// Judges the host's key during the key exchange, and so before any credential is sent.
pub(super) struct Gate {
    trust: Arc<Trust>,
    published: Published,
    /// The type of the key that was refused, and why.
    refused: Arc<OnceLock<(String, Refusal)>>,
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

impl Connection {
    pub(crate) fn new(target: Hop, jump: Option<Hop>, patience: Patience) -> Self {
        Self {
            target,
            jump,
            patience,
            state: Mutex::new(None),
        }
    }

    /// Does `work` on a live session, and again on a new one if that breaks.
    pub(super) async fn with<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl Fn(Arc<Session>) -> F,
    ) -> Result<T> {
        retrying(self.patience.retries, || async {
            let session = self.session().await?;
            let in_turn = async {
                let _handle = session.handles.acquire().await;
                work(Arc::clone(&session)).await
            };
            session.unless_silent(in_turn).await.inspect_err(|error| {
                if error.retry != Retry::Never {
                    session.abandon();
                }
            })
        })
        .await
    }

    pub(super) async fn session(&self) -> Result<Arc<Session>> {
        let (asked, mut state) = (Instant::now(), self.state.lock().await);
        match &*state {
            Some((Ok(session), _)) if session.is_alive() => return Ok(Arc::clone(session)),
            // All who waited share one failure. A refusal is final, or 50 resources would try 50 wrong passwords.
            Some((Err(error), ended)) if *ended >= asked || error.retry == Retry::Never => {
                return Err(error.clone());
            }
            _ => {}
        }
        let opened = Box::pin(self.open()).await.map(Arc::new);
        *state = Some((opened.clone(), Instant::now()));
        opened
    }

    async fn open(&self) -> Result<Session> {
        let jump = match &self.jump {
            Some(jump) => Some(self.enter(jump, None).await?),
            None => None,
        };
        let target = self.enter(&self.target, jump.as_ref()).await?;
        self.within_idle_timeout(Session::start(target, jump, self.patience.idle))
            .await
    }

    async fn enter(&self, hop: &Hop, via: Option<&Handle<Gate>>) -> Result<Handle<Gate>> {
        let mut handle = self.verify(&hop.trust, via).await?;
        self.within_idle_timeout(hop.login.authenticate(&mut handle, &hop.trust.host))
            .await?;
        Ok(handle)
    }

    async fn verify(&self, trust: &Arc<Trust>, via: Option<&Handle<Gate>>) -> Result<Handle<Gate>> {
        let published = match &trust.sshfp {
            Some(dns) => dns.published(&trust.host, self.patience.connect).await,
            None => Published::default(),
        };
        if let Some(outage) = published.outage().filter(|_| trust.rests_on_sshfp_alone()) {
            return Err(outage.clone());
        }
        let ((mut keys, mut certificates), mut first_refusal) =
            (trust.algorithms(&published), None);
        loop {
            let refused = Arc::new(OnceLock::new());
            let gate = Gate {
                trust: Arc::clone(trust),
                published: published.clone(),
                refused: Arc::clone(&refused),
            };
            let preferred = Preferred {
                key: keys.clone().into(),
                host_key_certificates: std::mem::take(&mut certificates).into(),
                // Hosts that keep to FIPS have no other curves.
                kex: [
                    &Preferred::DEFAULT.kex,
                    &[
                        kex::ECDH_SHA2_NISTP256,
                        kex::ECDH_SHA2_NISTP384,
                        kex::ECDH_SHA2_NISTP521,
                    ][..],
                ]
                .concat()
                .into(),
                // GCM first: it runs in hardware.
                cipher: vec![
                    cipher::AES_128_GCM,
                    cipher::AES_256_GCM,
                    cipher::CHACHA20_POLY1305,
                    cipher::AES_256_CTR,
                    cipher::AES_128_CTR,
                ]
                .into(),
                ..Preferred::DEFAULT
            };
            let config = Arc::new(Config {
                preferred,
                keepalive_interval: Some(self.patience.idle),
                ..Config::default()
            });
            let handshake = async {
                russh::client::connect_stream(config, dial(trust, via).await?, gate).await
            };
            let timed_out = || {
                Error::new(
                    format!("timed out while connecting to {}", trust.host),
                    "Check the address and any firewall, or raise connect_timeout.",
                )
            };
            let outcome = tokio::time::timeout(self.patience.connect, handshake)
                .await
                .unwrap_or_else(|_| Err(timed_out().transient()));
            match refused.get() {
                None => {
                    return outcome.map_err(|error| {
                        first_refusal
                            .filter(|_| error.retry == Retry::Never)
                            .unwrap_or(error)
                    });
                }
                Some((_, Refusal::Revoked(error))) => return Err(error.clone()),
                Some((refused_kind, Refusal::Untrusted(error))) => {
                    let first = first_refusal.get_or_insert_with(|| error.clone());
                    keys.retain(|algorithm| kind(algorithm) != *refused_kind);
                    if keys.is_empty() || !trust.is_pinned_to_any_kind() {
                        return Err(first.clone());
                    }
                }
            }
        }
    }

    async fn within_idle_timeout<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.patience.idle, work)
            .await
            .unwrap_or_else(|_| Err(explain::silence()))
    }
}

impl Handler for Gate {
    type Error = Error;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> Result<bool> {
        let Err(refusal) = self.trust.judge(offered, &self.published) else {
            return Ok(true);
        };
        self.refused
            .get_or_init(|| (kind(&key_of(offered).0.algorithm()), refusal));
        Ok(false)
    }

    /// Awaiting the connection's `Handle` yields this error.
    async fn disconnected(&mut self, reason: DisconnectReason<Error>) -> Result<()> {
        Err(match reason {
            DisconnectReason::ReceivedDisconnect(notice) => explain::disconnect(&notice),
            DisconnectReason::Error(error) => error,
        })
    }
}

async fn dial(trust: &Trust, via: Option<&Handle<Gate>>) -> Result<Box<dyn Stream>> {
    let Trust { host, port, .. } = trust;
    if let Some(jump) = via {
        let channel = jump
            .channel_open_direct_tcpip(host, u32::from(*port), "127.0.0.1", 0)
            .await
            .map_err(|error| {
                let advice =
                    "Check host and port as the jump host sees them, and its AllowTcpForwarding.";
                Error::new(
                    format!("the jump host cannot reach {host} port {port}: {error}"),
                    advice,
                )
                .transient()
            })?;
        return Ok(Box::new(channel.into_stream()));
    }
    let addresses = match &trust.sshfp {
        Some(dns) => dns.addresses(host).await,
        None => None,
    };
    let connected = match addresses {
        Some(found) => {
            TcpStream::connect(
                &*found
                    .into_iter()
                    .map(|ip| SocketAddr::new(ip, *port))
                    .collect::<Vec<_>>(),
            )
            .await
        }
        None => TcpStream::connect((host.as_str(), *port)).await,
    };
    let stream = connected.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
    let unreachable = |error| {
        Error::new(
            format!("cannot connect to {host} port {port}: {error}"),
            "Check host and port, and that sshd is running.",
        )
    };
    Ok(Box::new(
        stream.map_err(|error| unreachable(error).transient())?,
    ))
}
