//! Our server, as a process of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Arc;

use davkeep::Connection;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::checks::{eventually, read_json};
use crate::client::Client;
use crate::daemon::Daemon;
use crate::host::Host;
use crate::programs::{binary, davkeep_in, error_of, run, shell_in};

/// The `davkeep serve` binary, on folders that outlive the process.
pub struct Davkeep {
    pub daemon: Daemon,
    pub connection: Connection,
    pub folder: Arc<TempDir>,
}

impl Davkeep {
    pub fn start(flags: &[&str]) -> Self {
        Self::start_in(Self::folder(), flags)
    }

    /// Starts a server with `config` as its file `davkeep.toml`.
    pub fn configured(config: &str, flags: &[&str]) -> Self {
        let folder = Self::folder();
        fs::write(folder.path().join("davkeep.toml"), config).expect("the folder is ours");
        Self::start_in(folder, &[&["--config", "davkeep.toml"], flags].concat())
    }

    /// Starts a server with a boot listener, and with `config` as its file `davkeep.toml`.
    pub fn for_hosts(config: &str) -> Self {
        Self::configured(config, &["--boot-listen", "127.0.0.1:0"])
    }

    pub fn start_in(folder: Arc<TempDir>, flags: &[&str]) -> Self {
        let mut command = Self::serve(folder.path());
        if !flags.contains(&"--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        Self::launch(folder, command.args(flags))
    }

    /// Runs [`serve`](Self::serve), or a command that wraps it, and waits until the server listens.
    pub fn launch(folder: Arc<TempDir>, command: &mut Command) -> Self {
        let ready = folder.path().join("ready.json");
        let _ = fs::remove_file(&ready);
        let daemon = Daemon::spawn(command).until(|| ready.exists());
        let connection = serde_json::from_slice(&fs::read(ready).expect("it was there"))
            .expect("the ready file is whole");
        Self {
            daemon,
            connection,
            folder,
        }
    }

    pub fn folder() -> Arc<TempDir> {
        Arc::new(TempDir::new().expect("a temporary folder can be made"))
    }

    /// The command that starts a server in `folder`. The caller adds the address.
    pub fn serve(folder: &Path) -> Command {
        let mut command = Command::new(binary("davkeep"));
        command.current_dir(folder).args([
            "serve",
            "--root",
            "files",
            "--state",
            "state",
            "--ready-file",
            "ready.json",
        ]);
        command
    }

    /// Starts a server from a shell line that ends in `exec "$@"`. `wrapper` runs the shell.
    pub fn start_by_shell(wrapper: &[&str], line: &str) -> Self {
        Self::start_by_shell_in(Self::folder(), wrapper, line)
    }

    pub fn start_by_shell_in(folder: Arc<TempDir>, wrapper: &[&str], line: &str) -> Self {
        let serve = Self::serve(folder.path());
        let mut command = Command::new("env");
        command
            .current_dir(folder.path())
            .args(wrapper)
            .args(["sh", "-ec", line, "sh"]);
        command
            .arg(serve.get_program())
            .args(serve.get_args())
            .args(["--listen", "127.0.0.1:0"]);
        Self::launch(folder, &mut command)
    }

    /// Starts a server that must fail, and returns what it printed.
    #[track_caller]
    pub fn startup_error(folder: &Path, flags: &[&str]) -> String {
        let mut daemon = Daemon::spawn(
            Self::serve(folder)
                .args(["--listen", "127.0.0.1:0"])
                .args(flags),
        );
        eventually("the server has refused to start", || !daemon.is_running());
        daemon.log()
    }

    /// Stops the server with `signal`, and starts another on the same folders.
    pub fn restart(mut self, signal: Signal, flags: &[&str]) -> Self {
        self.daemon.stop(signal);
        Self::start_in(self.folder, flags)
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

    /// Copies the state folder, for [`restore`](Self::restore).
    pub fn back_up(&self) {
        self.shell("cp -a state backup");
    }

    /// Restarts in place, on the state folder that [`back_up`](Self::back_up) has saved.
    pub fn restore(self) -> Self {
        self.restart_in_place(Signal::TERM, |server| {
            server.shell("rm -r state; mv backup state");
        })
    }

    /// Runs another subcommand on this server's state folder.
    pub fn command(&self, arguments: &[&str]) -> Output {
        self.subcommand(arguments).output().expect("davkeep runs")
    }

    /// Runs a subcommand that must succeed, and returns what it printed.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        run(&mut self.subcommand(arguments))
    }

    /// Runs a subcommand that must fail, and returns its error.
    #[track_caller]
    pub fn error_of(&self, arguments: &[&str]) -> String {
        error_of(self.subcommand(arguments))
    }

    fn subcommand(&self, arguments: &[&str]) -> Command {
        davkeep_in(
            self.folder.path(),
            &[arguments, &["--state", "state"]].concat(),
        )
    }

    /// Runs a script in the server's folder. It must succeed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        shell_in(self.folder.path(), script)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Issues a certificate into the folder `certs`, and returns a client that has it.
    pub fn issue(&self, name: &str, flags: &[&str]) -> Client {
        self.run(&[&["cert", "issue", name, "--out", "certs"], flags].concat());
        let file = |name: &str| self.path(&format!("certs/{name}"));
        Client::new(
            &self.connection.url,
            &file("ca.crt"),
            Some((&file(&format!("{name}.crt")), &file(&format!("{name}.key")))),
        )
    }

    /// Writes an invitation to `NAME.json` in the server's folder, and returns its path.
    pub fn invite(&self, name: &str, flags: &[&str]) -> PathBuf {
        let invitation = self.run(&[&["cert", "invite", name], flags].concat());
        let file = format!("{name}.json");
        self.write(&file, invitation);
        self.path(&file)
    }

    /// Invites and enrols the [`host`](Self::host) of this name.
    pub fn enroll(&self, name: &str, invite_flags: &[&str]) -> Host {
        let host = self.host(name);
        run(&mut host.enroll(&self.invite(name, invite_flags)));
        host
    }

    /// The host whose identity is, or will be, in `NAME` in the server's folder.
    pub fn host(&self, name: &str) -> Host {
        Host::new(self, self.path("homes").join(name), self.path(name))
    }

    /// Writes a file in the server's folder, and creates its parents.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        write_with_parents(&self.path(name), content.as_ref());
    }

    /// Creates or replaces a served file and its folders, with a PUT by `admin`.
    #[track_caller]
    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        let admin = self.admin();
        let put = || admin.put(path, content.as_ref().to_vec());
        let mut reply = put();
        if reply.status == 409 {
            for (end, _) in path.match_indices('/').skip(1) {
                admin.status("MKCOL", &path[..end], &[]);
            }
            reply = put();
        }
        assert!(reply.status < 300, "{}", reply.text());
    }

    /// Removes a served file or folder, with a DELETE by `admin`.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.admin().send("DELETE", path, &[], "").is(204);
    }

    /// Gives an enrolled host other groups.
    #[track_caller]
    pub fn regroup(&self, name: &str, groups: &[&str]) {
        let invitation = read_json(&self.path(&format!("{name}.json")));
        let path = format!(
            "/.davkeep/identities/{}",
            invitation["id"].as_str().expect("it has one")
        );
        let body = serde_json::json!({ "groups": groups }).to_string();
        self.admin()
            .send(
                "PATCH",
                &path,
                &[("content-type", "application/json")],
                body,
            )
            .is(200);
    }

    /// Rewrites `davkeep.toml`, sends SIGHUP, and waits until the server has accepted or refused
    /// it.
    pub fn reload(&self, config: &str) {
        let reloads_logged = || self.daemon.log().matches("configuration").count();
        let before = reloads_logged();
        self.write("davkeep.toml", config);
        self.daemon.signal(Signal::HUP);
        eventually("the server has read the configuration", || {
            reloads_logged() > before
        });
    }

    /// Waits for a line in the log, which is written a moment after the response.
    #[track_caller]
    pub fn assert_logs(&self, text: &str) {
        self.daemon.assert_logs(text);
    }

    /// Stops the server, so that its log is complete, and asserts that it suspected no theft.
    #[track_caller]
    pub fn assert_no_alarm(mut self) {
        self.daemon.stop(Signal::TERM);
        let log = self.daemon.log();
        let mut alarms = log.lines().filter(|line| line.contains("theft"));
        assert_eq!(alarms.next(), None);
    }

    /// What `davkeep hosts --json` says of one host.
    #[track_caller]
    pub fn delivery(&self, name: &str) -> serde_json::Value {
        let query = serde_json::json!({ "hosts": [name] }).to_string();
        self.admin()
            .send("POST", "/.davkeep/hosts", &[], query)
            .is(200)
            .json()[0]
            .take()
    }

    /// Waits until a host is in `state`, and its cause holds `cause`.
    #[track_caller]
    pub fn wait_for_state(&self, name: &str, state: &str, cause: &str) {
        eventually(&format!("{name} is {state}: {cause}"), || {
            let host = self.delivery(name);
            host["state"] == state && host["error"].as_str().unwrap_or_default().contains(cause)
        });
    }

    /// The body of `/.davkeep/health`, as `admin` sees it.
    pub fn health(&self) -> String {
        self.admin().get("/.davkeep/health").text()
    }

    pub fn admin(&self) -> Client {
        Client::admin(&self.connection)
    }

    /// A client of the boot listener, with no certificate.
    pub fn stranger(&self) -> Client {
        let url = self.connection.boot_url.as_ref().expect("it has one");
        Client::new(url, &self.connection.ca, None)
    }
}

pub(crate) fn write_with_parents(path: &Path, content: &[u8]) {
    fs::create_dir_all(path.parent().unwrap_or(path)).expect("the folder is ours");
    fs::write(path, content).expect("the folder is ours");
}
