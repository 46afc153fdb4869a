//! Renews the server's certificates while it runs.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use davkeep_certs::{Lifetimes, Pki};
use rustls::ServerConfig;

use crate::site::Site;
use crate::{Result, tls};

/// Compared with the wall clock at each tick, since a timer stands still while the machine sleeps.
const TICK: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(30);

pub(crate) struct Upkeep {
    pub(crate) pki: Pki,
    pub(crate) hosts: Vec<String>,
    pub(crate) lifetimes: Lifetimes,
    pub(crate) due: SystemTime,
}

impl Upkeep {
    pub(crate) fn load(&mut self) -> Result<ServerConfig> {
        self.due = SystemTime::now() + RETRY;
        self.due = self.pki.maintain(&self.hosts, self.lifetimes)?;
        tls::configure(&self.pki)
    }

    pub(crate) async fn run(mut self, site: Arc<Site>) {
        loop {
            tokio::time::sleep(TICK).await;
            if SystemTime::now() >= self.due {
                match tokio::task::block_in_place(|| self.load()) {
                    Ok(config) => site.tls.store(Arc::new(config)),
                    Err(error) => tracing::error!("cannot renew the certificates: {error}"),
                }
            }
        }
    }
}
