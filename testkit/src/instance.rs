//! A server that can be restarted on the same folders and ports.

use std::net::SocketAddr;

use davkeep::Server;
use parking_lot::Mutex;

use crate::error::Result;

pub(crate) struct Instance {
    pub(crate) address: SocketAddr,
    settings: davkeep::Builder,
    running: Mutex<Option<Server>>,
}

impl Instance {
    /// Takes over a `server` that was started from `settings`, and remembers the ports that it got.
    pub(crate) fn new(server: Server, settings: davkeep::Builder) -> Self {
        let address = server.local_addr();
        let mut settings = settings.listen(address);
        if let Some(boot_address) = server.boot_addr() {
            settings = settings.boot_listen(boot_address);
        }
        Self {
            address,
            settings,
            running: Mutex::new(Some(server)),
        }
    }

    pub(crate) fn stop(&self) {
        *self.running.lock() = None;
    }

    pub(crate) fn restart(&self) -> Result {
        let mut running = self.running.lock();
        // The old server must release its ports and its state folder first.
        *running = None;
        *running = Some(self.settings.clone().start()?);
        Ok(())
    }
}
