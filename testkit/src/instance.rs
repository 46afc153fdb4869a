//! A server that can be restarted on the same folders and ports.

use std::sync::Weak;

use davkeep::Server;
use parking_lot::Mutex;

use crate::error::Result;

pub(crate) struct Instance {
    settings: davkeep::Builder,
    running: Mutex<Option<Server>>,
}

impl Instance {
    /// Takes over a `server` that was started from `settings`, and remembers the ports that it got.
    pub(crate) fn new(server: Server, settings: davkeep::Builder) -> Self {
        let mut settings = settings.listen(server.local_addr());
        if let Some(boot_address) = server.boot_addr() {
            settings = settings.boot_listen(boot_address);
        }
        Self {
            settings,
            running: Mutex::new(Some(server)),
        }
    }

    pub(crate) fn stop(&self) {
        *self.running.lock() = None;
    }

    /// For a caller on one of the server's own threads, which the restart has to wait for.
    pub(crate) fn restart_in_background(instance: &Weak<Self>) {
        let instance = instance.clone();
        std::thread::spawn(move || {
            if let Some(Err(error)) = instance.upgrade().map(|instance| instance.restart()) {
                eprintln!("the server did not start again: {error}");
            }
        });
    }

    pub(crate) fn restart(&self) -> Result {
        let mut running = self.running.lock();
        // The old server must release its ports and its state folder first.
        *running = None;
        *running = Some(self.settings.clone().start()?);
        Ok(())
    }
}
