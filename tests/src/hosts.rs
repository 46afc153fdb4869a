//! A server that hosts can enrol with.

use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use crate::client::Client;
use crate::programs::{binary, run};
use crate::server::Davkeep;

impl Davkeep {
    /// Starts a server with a boot listener, and with `config` as its file `davkeep.toml`.
    pub fn for_hosts(config: &str) -> Self {
        Self::configured(config, &["--boot-listen", "127.0.0.1:0"])
    }

    /// Stops a server of [`for_hosts`](Self::for_hosts) with `signal`, calls `meanwhile`, and
    /// starts another on the same folders and ports.
    pub fn restart_in_place(mut self, signal: Signal, meanwhile: impl FnOnce(&Self)) -> Self {
        self.daemon.stop(signal);
        meanwhile(&self);
        let address = |url: &str| url.trim_start_matches("https://").to_owned();
        let listen = address(&self.connection.url);
        let boot_listen = address(self.connection.boot_url.as_ref().expect("it has one"));
        let flags = [
            ["--config", "davkeep.toml"],
            ["--listen", &listen],
            ["--boot-listen", &boot_listen],
        ];
        Self::start_in(self.folder, flags.as_flattened())
    }

    /// Writes an invitation to `NAME.json` in the server's folder, and returns its path.
    pub fn invite(&self, name: &str, flags: &[&str]) -> PathBuf {
        let invitation = self.run(&[&["cert", "invite", name], flags].concat());
        let file = format!("{name}.json");
        self.write(&file, invitation);
        self.path(&file)
    }

    /// Invites and enrols a host. Returns its identity folder, `NAME` in the server's folder.
    pub fn enroll(&self, name: &str, invite_flags: &[&str]) -> PathBuf {
        let identity = self.path(name);
        run(Command::new(binary("davkeep"))
            .args(["enroll", "--invitation"])
            .arg(self.invite(name, invite_flags))
            .arg("--identity")
            .arg(&identity));
        identity
    }

    /// A client with the files that the identity folder `NAME` holds now.
    pub fn host(&self, name: &str) -> Client {
        let pair = self.path(name).join("identity.pem");
        let ca = self.path(name).join("ca.crt");
        Client::new(&self.connection.url, &ca, Some((&pair, &pair)))
    }
}
