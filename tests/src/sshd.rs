//! A real SSH server on loopback, with keys and a configuration of its own. It is OpenSSH unless a
//! test picks another.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::daemon::Daemon;
use crate::network::free_port;
use crate::programs::{repository, run, system};

/// Its folder has the host keys `ed25519`, `ecdsa` and `rsa`, the client's key `client`, and the
/// folder `root`.
pub struct Sshd {
    pub port: u16,
    pub user: String,
    daemon: Option<Daemon>,
    folder: TempDir,
}

impl Sshd {
    pub fn start() -> Self {
        Self::prepare().serve("", "")
    }

    /// Makes keys and picks a port. [`serve`](Self::serve), [`asyncssh`](Self::asyncssh) or
    /// [`rclone`](Self::rclone) then starts a server.
    pub fn prepare() -> Self {
        let user = run(Command::new("id").arg("-un")).trim().to_owned();
        let sshd = Self {
            port: free_port(),
            user,
            daemon: None,
            folder: TempDir::new().expect("a temporary folder can be made"),
        };
        fs::set_permissions(sshd.path(""), fs::Permissions::from_mode(0o755))
            .expect("the folder is ours");
        sshd.shell(
            "for type in ed25519 ecdsa; do ssh-keygen -qN '' -t $type -f $type; done
             ssh-keygen -qN '' -t rsa -b 2048 -f rsa
             ssh-keygen -qN '' -t ed25519 -f client; cp client.pub authorized_keys; mkdir root",
        );
        sshd
    }

    /// Starts it, or starts it again, with `config` ahead of the defaults. `mounts` needs root, and
    /// only sshd sees them.
    pub fn serve(mut self, config: &str, mounts: &str) -> Self {
        let folder = self.folder.path().display();
        let subsystem = if config.contains("Subsystem") {
            ""
        } else {
            "Subsystem sftp internal-sftp"
        };
        let defaults = format!(
            "ListenAddress 127.0.0.1:{}\nPidFile none\nStrictModes no\nLogLevel VERBOSE\n\
             AuthorizedKeysFile {folder}/authorized_keys\nHostKey {folder}/ed25519\n\
             HostKey {folder}/ecdsa\nHostKey {folder}/rsa\n{subsystem}\n",
            self.port
        );
        fs::write(
            self.path("sshd_config"),
            format!(
                "{}\n{defaults}",
                config.replace("{folder}", &folder.to_string())
            ),
        )
        .expect("the folder is ours");

        let mut command = system("sshd");
        if !mounts.is_empty() {
            assert!(
                rustix::process::geteuid().is_root(),
                "this test needs root, for accounts of its own: run it in a container"
            );
            let sshd = command.get_program().to_owned();
            command = Command::new("unshare");
            command
                .args(["-m", "sh", "-ec", &format!("{mounts}; exec \"$@\""), "sh"])
                .arg(sshd);
        }
        self.daemon = None;
        let daemon = Daemon::spawn(
            command
                .args(["-D", "-e", "-f"])
                .arg(self.path("sshd_config"))
                .current_dir(self.path("")),
        );
        self.daemon = Some(daemon.until_logged("Server listening"));
        self
    }

    /// Starts asyncssh in place of OpenSSH.
    pub fn asyncssh(self) -> Self {
        // Debian's own Python, since another on the PATH does not see Debian's packages.
        let mut command = Command::new("/usr/bin/python3");
        command
            .arg(repository().join("tests/peers/asyncssh-server.py"))
            .arg(self.port.to_string());
        self.spawn(command)
    }

    /// Starts `rclone serve sftp` in place of OpenSSH. It accepts every mode and owner, and ignores
    /// them, so `umask` alone decides a file's mode.
    pub fn rclone(self, umask: &str) -> Self {
        // rclone serves one folder as `/`, so the path in `block` must lead to `root` from there.
        let top = self.path("top");
        let base = top.join(
            self.path("root")
                .strip_prefix("/")
                .expect("the path is absolute"),
        );
        fs::create_dir_all(&base).expect("the folder is ours");
        fs::remove_dir(self.path("root")).expect("it is still empty");
        symlink(base, self.path("root")).expect("the folder is ours");

        let mut command = Command::new("sh");
        command.args(["-c", &format!("umask {umask}; exec \"$@\""), "sh"]);
        command.arg(system("rclone").get_program());
        command.args(["serve", "sftp", "top", "--config=", "--cache-dir=cache"]);
        command.args(["--key=ed25519", "--authorized-keys=authorized_keys"]);
        command.arg(format!("--addr=127.0.0.1:{}", self.port));
        self.spawn(command)
    }

    fn spawn(mut self, mut command: Command) -> Self {
        self.daemon =
            Some(Daemon::spawn(command.current_dir(self.path(""))).until_listening(self.port));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Runs a script in its folder.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        run(Command::new("sh")
            .args(["-ec", script])
            .current_dir(self.path("")))
    }

    /// The type and base64 of the key `name`.
    pub fn public_key(&self, name: &str) -> String {
        let line = fs::read_to_string(self.path(&format!("{name}.pub"))).expect("the key is there");
        line.split(' ').take(2).collect::<Vec<_>>().join(" ")
    }

    /// The `sftp` block that reaches it, with `changes`.
    pub fn block(&self, changes: &Value) -> Value {
        let mut block = json!({
            "host": "127.0.0.1",
            "port": self.port,
            "username": self.user,
            "base_path": self.path("root"),
            "private_key_path": self.path("client"),
            "host_key": self.public_key("ed25519"),
            "max_retries": 2,
        });
        for (name, value) in changes.as_object().into_iter().flatten() {
            block[name] = value.clone();
        }
        block
    }

    pub fn provider(&self, changes: &Value) -> Value {
        json!({ "sftp": self.block(changes) })
    }

    /// Kills the process of each connection, and leaves the listener.
    pub fn drop_connections(&self) {
        let listener = self.daemon.as_ref().map(Daemon::id).unwrap_or_default();
        self.shell(&format!(
            "kill -9 $(cat /proc/{listener}/task/{listener}/children)"
        ));
    }

    pub fn log(&self) -> String {
        self.daemon.as_ref().map(Daemon::log).unwrap_or_default()
    }

    /// A command for one of OpenSSH's own clients. It trusts only the file `known_hosts`.
    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path("")).args([
            "-F",
            "none",
            "-i",
            "client",
            "-o",
            &format!("Port={}", self.port),
        ]);
        for option in [
            "BatchMode=yes",
            "StrictHostKeyChecking=yes",
            "UpdateHostKeys=no",
            "GlobalKnownHostsFile=none",
            "UserKnownHostsFile=known_hosts",
            "IdentityAgent=none",
        ] {
            command.args(["-o", option]);
        }
        command
    }
}
