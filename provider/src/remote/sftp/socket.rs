//! Hosts that are reached through a socket and not a network, under systemd's names for them.

use std::io;

use russh::client::Handle;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::trust::ClientHandler;
use crate::remote::error::{Error, Result};

/// The hypervisor's answer is `OK` and a number.
const MAX_ANSWER_LENGTH: usize = 64;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

#[derive(Clone)]
pub(crate) enum Socket {
    /// `unix/PATH`
    Unix(String),
    /// `vsock/CID`
    Vsock(u32),
    /// `vsock-mux/PATH`: the Unix socket on which Firecracker and Cloud Hypervisor offer vsock.
    VsockMux(String),
}

impl Socket {
    /// `None` for a host on a network.
    pub(crate) fn parse(host: &str) -> Result<Option<Self>, String> {
        let Some((kind, rest)) = host.split_once('/') else {
            return Ok(None);
        };
        // As in systemd, the path starts at the root unless it starts with a dot.
        let path = if rest.starts_with(['/', '.']) {
            rest.to_owned()
        } else {
            format!("/{rest}")
        };
        let is_path = !rest.is_empty() && !rest.contains(char::is_control);
        match (kind.to_ascii_lowercase().as_str(), rest.parse()) {
            ("vsock", Ok(cid)) => Ok(Some(Self::Vsock(cid))),
            ("vsock", Err(_)) => {
                Err("After vsock/ comes the guest's CID, which is a number.".to_owned())
            }
            ("unix", _) if is_path => Ok(Some(Self::Unix(path))),
            ("vsock-mux", _) if is_path => Ok(Some(Self::VsockMux(path))),
            _ => Err(
                "It must be a host name, an address, vsock/CID, vsock-mux/PATH or unix/PATH."
                    .to_owned(),
            ),
        }
    }

    pub(crate) fn is_vsock(&self) -> bool {
        !matches!(self, Self::Unix(_))
    }

    pub(super) async fn open(
        &self,
        port: u16,
        jump: Option<&Handle<ClientHandler>>,
    ) -> Result<Box<dyn Stream>> {
        let opened = match (self, jump) {
            (Self::Vsock(_), Some(_)) => {
                return Err(Error::new(
                    "SSH cannot reach vsock/CID through a jump host",
                    "It forwards only to Unix sockets. Use vsock-mux/PATH or unix/PATH.",
                ));
            }
            (Self::Vsock(cid), None) => open_vsock(*cid, port).await,
            (Self::Unix(path), _) => open_unix(path, jump).await,
            (Self::VsockMux(path), _) => open_mux(path, port, jump).await,
        };
        opened.map_err(|cause| {
            let summary = format!("cannot connect to {self}: {cause}");
            if cause.kind() == io::ErrorKind::Unsupported {
                return Error::new(summary, "Reach the machine over a network.");
            }
            Error::temporary(
                summary,
                "Check that the machine runs, and that sshd listens there. \
                 A jump host needs AllowStreamLocalForwarding.",
            )
        })
    }
}

/// In one spelling.
impl std::fmt::Display for Socket {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Unix(path) => write!(out, "unix/{}", path.trim_start_matches('/')),
            Self::Vsock(cid) => write!(out, "vsock/{cid}"),
            Self::VsockMux(path) => write!(out, "vsock-mux/{}", path.trim_start_matches('/')),
        }
    }
}

async fn open_unix(
    path: &str,
    jump: Option<&Handle<ClientHandler>>,
) -> io::Result<Box<dyn Stream>> {
    match jump {
        Some(jump) => {
            let channel = jump.channel_open_direct_streamlocal(path).await;
            Ok(Box::new(channel.map_err(io::Error::other)?.into_stream()))
        }
        #[cfg(unix)]
        None => Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
        #[cfg(not(unix))]
        None => Err(io::ErrorKind::Unsupported.into()),
    }
}

async fn open_mux(
    path: &str,
    port: u16,
    jump: Option<&Handle<ClientHandler>>,
) -> io::Result<Box<dyn Stream>> {
    let mut stream = open_unix(path, jump).await?;
    stream
        .write_all(format!("CONNECT {port}\n").as_bytes())
        .await?;
    // SSH follows the answer at once, so no byte beyond it may be read.
    let mut answer = Vec::new();
    while answer.last() != Some(&b'\n') && answer.len() < MAX_ANSWER_LENGTH {
        let Ok(byte) = stream.read_u8().await else {
            break;
        };
        answer.push(byte);
    }
    if answer.starts_with(b"OK") && answer.ends_with(b"\n") {
        return Ok(stream);
    }
    Err(io::Error::other(format!(
        "the hypervisor did not open port {port} of the guest"
    )))
}

#[cfg(target_os = "linux")]
async fn open_vsock(cid: u32, port: u16) -> io::Result<Box<dyn Stream>> {
    use socket2::{Domain, SockAddr, Type};

    let connect = move || {
        let socket = socket2::Socket::new(Domain::VSOCK, Type::STREAM, None)?;
        socket.connect(&SockAddr::vsock(cid, port.into()))?;
        socket.set_nonblocking(true).map(|()| socket)
    };
    let socket = tokio::task::spawn_blocking(connect).await??;
    // tokio has no type for vsock. This one only reads and writes, which works on any stream.
    Ok(Box::new(tokio::net::UnixStream::from_std(socket.into())?))
}

#[cfg(not(target_os = "linux"))]
async fn open_vsock(_: u32, _: u16) -> io::Result<Box<dyn Stream>> {
    Err(io::ErrorKind::Unsupported.into())
}
