//! Connects to a host and verifies its key.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use russh::client::{Config, Handle};
use russh::{Preferred, cipher, kex};
use tokio::net::TcpStream;

use super::host_key::key_type;
use super::socket::{Socket, Stream};
use super::sshfp::SshfpRecords;
use super::trust::{ClientHandler, HostKeyAlgorithms, Rejection, Trust};
use crate::remote::error::{Error, Result};
use crate::remote::retry::Timeouts;

/// Hosts that keep to FIPS have no other curves.
const NIST_KEY_EXCHANGES: &[kex::Name] = &[
    kex::ECDH_SHA2_NISTP256,
    kex::ECDH_SHA2_NISTP384,
    kex::ECDH_SHA2_NISTP521,
];

/// GCM comes first, because it runs in hardware.
const CIPHERS: &[cipher::Name] = &[
    cipher::AES_128_GCM,
    cipher::AES_256_GCM,
    cipher::CHACHA20_POLY1305,
    cipher::AES_256_CTR,
    cipher::AES_128_CTR,
];

/// Returns a connection on which the host's key has been verified, and nobody has logged in yet.
///
/// A pinned fingerprint may belong to any of the host's keys. In that case this connects once for
/// each type of key, until one matches.
pub(super) async fn connect(
    trust: &Arc<Trust>,
    socket: Option<&Socket>,
    jump: Option<&Handle<ClientHandler>>,
    timeouts: Timeouts,
) -> Result<Handle<ClientHandler>> {
    let sshfp_records = match &trust.sshfp {
        Some(resolver) => resolver.look_up(&trust.host, timeouts.connect).await,
        None => SshfpRecords::default(),
    };
    if trust.relies_only_on_sshfp()
        && let Some(outage) = sshfp_records.outage()
    {
        return Err(outage.clone());
    }

    let mut algorithms = trust.algorithms(&sshfp_records);
    let mut first_rejection: Option<Error> = None;
    loop {
        let rejected = Arc::new(OnceLock::new());
        let handler = ClientHandler {
            trust: Arc::clone(trust),
            sshfp_records: sshfp_records.clone(),
            rejected: Arc::clone(&rejected),
        };
        let outcome = exchange_keys(handler, &algorithms, socket, jump, timeouts).await;
        let Some(rejected) = rejected.get() else {
            return match (outcome, first_rejection) {
                // The host has no other type of key, so the rejection is the error to report.
                (Err(error), Some(rejection)) if !error.is_temporary() => Err(rejection),
                (outcome, _) => outcome,
            };
        };
        let error = match &rejected.reason {
            Rejection::Revoked(error) => return Err(error.clone()),
            Rejection::Untrusted(error) => first_rejection.get_or_insert_with(|| error.clone()),
        };
        algorithms.certificates.clear();
        algorithms
            .keys
            .retain(|algorithm| key_type(algorithm) != rejected.key_type);
        if algorithms.keys.is_empty() || !trust.is_pinned_by_fingerprint() {
            return Err(error.clone());
        }
    }
}

async fn exchange_keys(
    handler: ClientHandler,
    algorithms: &HostKeyAlgorithms,
    socket: Option<&Socket>,
    jump: Option<&Handle<ClientHandler>>,
    timeouts: Timeouts,
) -> Result<Handle<ClientHandler>> {
    let trust = Arc::clone(&handler.trust);
    let config = Arc::new(Config {
        preferred: Preferred {
            key: algorithms.keys.clone().into(),
            host_key_certificates: algorithms.certificates.clone().into(),
            kex: [&Preferred::DEFAULT.kex, NIST_KEY_EXCHANGES]
                .concat()
                .into(),
            cipher: CIPHERS.into(),
            ..Preferred::DEFAULT
        },
        keepalive_interval: Some(timeouts.idle),
        ..Config::default()
    });
    let handshake = async {
        let stream = match (socket, jump) {
            (Some(socket), _) => socket.open(trust.port, jump).await?,
            (None, Some(jump)) => open_tunnel(&trust, jump).await?,
            (None, None) => open_tcp(&trust).await?,
        };
        russh::client::connect_stream(config, stream, handler).await
    };
    match tokio::time::timeout(timeouts.connect, handshake).await {
        Ok(outcome) => outcome,
        Err(_) => Err(Error::temporary(
            format!("timed out while connecting to {}", trust.host),
            "Check the address and any firewall, or raise connect_timeout.",
        )),
    }
}

async fn open_tunnel(trust: &Trust, jump: &Handle<ClientHandler>) -> Result<Box<dyn Stream>> {
    let Trust { host, port, .. } = trust;
    let channel = jump
        .channel_open_direct_tcpip(host, u32::from(*port), "127.0.0.1", 0)
        .await;
    match channel {
        Ok(channel) => Ok(Box::new(channel.into_stream())),
        Err(error) => Err(Error::temporary(
            format!("the jump host cannot reach {host} port {port}: {error}"),
            "Check host and port as the jump host sees them, and its AllowTcpForwarding.",
        )),
    }
}

async fn open_tcp(trust: &Trust) -> Result<Box<dyn Stream>> {
    let Trust { host, port, .. } = trust;
    match connect_tcp(trust).await {
        Ok(stream) => Ok(Box::new(stream)),
        Err(error) => Err(Error::temporary(
            format!("cannot connect to {host} port {port}: {error}"),
            "Check host and port, and that sshd is running.",
        )),
    }
}

async fn connect_tcp(trust: &Trust) -> io::Result<TcpStream> {
    let ips = match &trust.sshfp {
        Some(resolver) => resolver.addresses(&trust.host).await,
        None => None,
    };
    let stream = match ips {
        Some(ips) => {
            let addresses: Vec<SocketAddr> = ips
                .into_iter()
                .map(|ip| SocketAddr::new(ip, trust.port))
                .collect();
            TcpStream::connect(addresses.as_slice()).await?
        }
        None => TcpStream::connect((trust.host.as_str(), trust.port)).await?,
    };
    stream.set_nodelay(true)?;
    Ok(stream)
}
