//! The plugin's socket and its end, on Windows.

use std::io;
use std::net::Ipv4Addr;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpListener;
use tokio::signal::windows::{ctrl_c, ctrl_close};

pub(super) struct Listener {
    pub(super) socket: TcpListener,
    /// As the handshake spells it.
    pub(super) address: String,
}

impl Listener {
    pub(super) async fn bind(has_tls: bool) -> Result<Self> {
        ensure!(
            has_tls,
            "on Windows any user could reach the provider without TLS; unset TF_DISABLE_PLUGIN_TLS"
        );
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await;
        let socket = socket.context("cannot listen on a loopback port")?;
        let address = format!("tcp|{}", socket.local_addr()?);
        Ok(Self { socket, address })
    }
}

/// Returns a future that is ready when the process must end.
pub(super) fn watch_for_end() -> io::Result<impl Future<Output = ()>> {
    // Ctrl-C reaches every process of the console. We must survive it, because the CLI then calls
    // StopProvider and waits for our answers. Windows ends a process that has no listener.
    let ignored = ctrl_c()?;
    let mut close = ctrl_close()?;
    Ok(async move {
        close.recv().await;
        drop(ignored);
    })
}
