//! A host: its identity, its own files, and the agent's commands on it.

use std::collections::BTreeMap;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fs, thread};

use davkeep_certs::{Summary, pem};

use crate::checks::{certificate_in, eventually, names};
use crate::client::Client;
use crate::daemon::Daemon;
use crate::network::Relay;
use crate::programs::{davkeep_in, run};
use crate::server::{Davkeep, write_with_parents};

pub const IDENTITY_FILES: [&str; 4] = ["age.key", "ca.crt", "identity.json", "identity.pem"];
/// A path that every enrolled host may get.
pub const CACERTS: &str = "/.well-known/est/cacerts";
/// Notes each run in the host's file `hooks`, and fails while its file `broken` exists.
pub const HOOK: &str = "echo >>hooks; ! test -e broken";

/// [`Davkeep::enroll`] makes one that is ready to pull.
pub struct Host {
    /// The identity folder.
    pub identity: PathBuf,
    /// Its commands run here, and the names of its files start here.
    home: PathBuf,
    url: String,
}

/// What an agent has told systemd.
pub struct Systemd(Arc<Mutex<String>>);

impl Systemd {
    pub fn has_heard(&self, text: &str) -> bool {
        self.0.lock().unwrap().contains(text)
    }

    pub fn is_ready(&self) -> bool {
        self.has_heard("READY=1")
    }
}

impl Host {
    /// For a host whose folders must be in a certain place. Others use [`Davkeep::host`].
    pub fn new(server: &Davkeep, home: PathBuf, identity: PathBuf) -> Self {
        fs::create_dir_all(&home).expect("the folder is ours");
        let url = server.connection.url.clone();
        Self {
            identity,
            home,
            url,
        }
    }

    /// `davkeep` on this host, with these arguments and no others.
    pub fn davkeep(&self, arguments: &[&str]) -> Command {
        davkeep_in(&self.home, arguments)
    }

    /// `davkeep` with this host's `--identity`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.davkeep(arguments);
        command.arg("--identity").arg(&self.identity);
        command
    }

    pub fn enroll(&self, invitation: &Path) -> Command {
        let mut command = self.command(&["enroll"]);
        command.arg("--invitation").arg(invitation);
        command
    }

    /// Runs `davkeep renew`, which must succeed, and returns what it printed.
    #[track_caller]
    pub fn renew(&self, flags: &[&str]) -> String {
        run(self.command(&["renew"]).args(flags))
    }

    /// `davkeep pull`, with [`HOOK`] as its hook.
    pub fn pull(&self, arguments: &[&str]) -> Command {
        self.command(&[&["pull", "--exec", HOOK], arguments].concat())
    }

    /// Starts `davkeep pull --watch`, with no hook.
    pub fn watch(&self, arguments: &[&str]) -> Daemon {
        Daemon::spawn(self.command(&["pull", "--watch"]).args(arguments))
    }

    /// Writes `pull.toml` with this host's identity and `rest`, and returns `davkeep pull --watch`
    /// for it.
    pub fn watch_config(&self, rest: &str) -> Command {
        self.write("pull.toml", self.config(rest));
        self.davkeep(&["pull", "--config", "pull.toml", "--watch"])
    }

    /// The text of a `pull.toml` with this host's identity.
    pub fn config(&self, rest: &str) -> String {
        format!("identity = {:?}\n{rest}", self.identity)
    }

    /// Makes the host reach its server through a relay.
    pub fn relay(&self) -> Relay {
        let relay = Relay::on("127.0.0.1");
        relay.point_at(&self.url);
        let file = self.identity.join("identity.json");
        let record = fs::read_to_string(&file).expect("the host has enrolled");
        fs::write(file, record.replace(&self.url, &relay.url)).expect("the folder is ours");
        relay
    }

    /// Takes the place of systemd for `agent`.
    pub fn systemd(&self, agent: &mut Command) -> Systemd {
        let path = self.path("notify");
        let _ = fs::remove_file(&path);
        let socket = UnixDatagram::bind(&path).expect("the folder is ours");
        agent.env("NOTIFY_SOCKET", path);
        let heard = Arc::new(Mutex::new(String::new()));
        let listener = Arc::downgrade(&heard);
        socket
            .set_read_timeout(Some(Duration::from_secs(1)))
            .expect("it is not zero");
        // A sender blocks once a few messages are waiting.
        thread::spawn(move || {
            let mut message = [0; 4096];
            loop {
                let size = socket.recv(&mut message).unwrap_or_default();
                let Some(heard) = listener.upgrade() else {
                    break;
                };
                *heard.lock().unwrap() += &String::from_utf8_lossy(&message[..size]);
            }
        });
        Systemd(heard)
    }

    /// How often [`HOOK`] has run.
    pub fn hook_runs(&self) -> usize {
        self.read("hooks").len()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.join(name)
    }

    /// A missing file reads as empty.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Writes a file, and creates its parents.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        write_with_parents(&self.path(name), content.as_ref());
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str, content: &str) {
        eventually(&format!("{name} holds {content:?}"), || {
            self.read(name) == content
        });
    }

    pub fn certificate(&self) -> Summary {
        certificate_in(&self.identity.join("identity.pem"))
    }

    pub fn authority_count(&self) -> usize {
        let authorities = pem::read_certificates(&self.identity.join("ca.crt"));
        authorities.expect("the host has its CAs").len()
    }

    /// The name and content of each file in the identity folder.
    pub fn identity_files(&self) -> BTreeMap<String, String> {
        let read = |name: String| {
            let content = fs::read_to_string(self.identity.join(&name));
            (name, content.expect("the file is text"))
        };
        names(&self.identity).into_iter().map(read).collect()
    }

    /// A client that keeps the present certificate.
    pub fn client(&self) -> Client {
        let pair = self.identity.join("identity.pem");
        Client::new(
            &self.url,
            &self.identity.join("ca.crt"),
            Some((&pair, &pair)),
        )
    }

    /// Asserts that the server accepts the certificate, and that the identity folder is tidy.
    #[track_caller]
    pub fn assert_works(&self) {
        self.client().get(CACERTS).is(200);
        assert_eq!(names(&self.identity), IDENTITY_FILES);
    }
}
