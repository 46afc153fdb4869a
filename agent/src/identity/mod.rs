//! A host's identity: its key and certificate, and how it gets and renews them.

#![allow(unused)]

use std::convert::Infallible;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tokio::sync::watch;

/// The identity folder.
#[derive(Clone)]
pub struct Identity {
    folder: PathBuf,
}

/// A client of the mTLS listener, with one certificate.
#[derive(Clone)]
pub struct Connection {
    /// It has a connect timeout, but no timeout for a whole request: set that on each request.
    pub client: reqwest::Client,
    /// Without a final slash.
    pub url: String,
}

impl Identity {
    /// This does not touch the disk.
    pub fn new(folder: &Path) -> Self {
        unimplemented!()
    }

    pub fn is_enrolled(&self) -> bool {
        unimplemented!()
    }

    /// Enrols, unless this invitation made the present identity. `-` is standard input.
    pub async fn enroll(&self, invitation: &Path) -> Result<()> {
        unimplemented!()
    }

    /// A client with the certificate that the folder holds now. Call it before each request: it is
    /// cheap while the files stay the same, and clones share its connection. It follows a renewal
    /// by another process too.
    pub fn connection(&self) -> Result<Connection> {
        unimplemented!()
    }

    /// Changes when this process has stored a new certificate or CA. Held requests should then
    /// start again on a new [`connection`](Self::connection).
    pub fn changes(&self) -> watch::Receiver<()> {
        unimplemented!()
    }

    /// Renews whenever that is due or the CA changes. It logs its failures and tries again.
    pub async fn keep_renewed(&self) -> Infallible {
        unimplemented!()
    }
}
