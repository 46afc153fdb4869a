use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use davkeep::Connection;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::{NamedTempFile, TempDir};

use crate::{Client, binary, eventually};

/// A process in the background. Dropping it kills it and its children, and shows its log if the
/// test failed.
pub struct Daemon {
    child: Child,
    log: NamedTempFile,
}

/// The `davkeep serve` binary, on folders that outlive the process.
pub struct Davkeep {
    pub daemon: Daemon,
    pub connection: Connection,
    pub folder: Arc<TempDir>,
}

/// A loopback port for a program that cannot pick its own.
///
/// It lies below the range from which the kernel picks, so no other test's connection takes it
/// meanwhile.
pub fn free_port() -> u16 {
    static HANDED_OUT: AtomicU32 = AtomicU32::new(0);
    let candidate = || {
        (12_000
            + (std::process::id()
                .wrapping_mul(499)
                .wrapping_add(HANDED_OUT.fetch_add(1, Ordering::Relaxed)))
                % 10_000) as u16
    };
    std::iter::repeat_with(candidate)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("the search has no end")
}

impl Daemon {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().expect("a log file can be made");
        let output = || {
            File::options()
                .append(true)
                .open(log.path())
                .expect("the log file is there")
        };
        match command
            .stdin(Stdio::null())
            .stdout(output())
            .stderr(output())
            .process_group(0)
            .spawn()
        {
            Ok(child) => Self { child, log },
            Err(error) => {
                panic!(
                    "cannot run {:?}: {error}. If it is missing, `make interop` installs it",
                    command.get_program()
                )
            }
        }
    }

    /// Waits until `ready`, and fails at once if the process ends first.
    #[track_caller]
    pub fn until(mut self, mut ready: impl FnMut() -> bool) -> Self {
        eventually("the process is ready", || {
            assert!(self.is_running(), "the process has ended");
            ready()
        });
        self
    }

    #[track_caller]
    pub fn until_listening(self, port: u16) -> Self {
        self.until(|| TcpStream::connect(("127.0.0.1", port)).is_ok())
    }

    #[track_caller]
    pub fn until_logged(self, text: &str) -> Self {
        let log = self.log.path().to_owned();
        self.until(|| fs::read_to_string(&log).is_ok_and(|log| log.contains(text)))
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process is there");
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.child.wait().expect("the process is ours")
    }

    /// The most memory that it has had resident, in bytes. Linux only.
    pub fn peak_memory(&self) -> u64 {
        self.kibibytes("VmHWM:") * 1024
    }

    /// The memory that it has resident now, in bytes. Linux only.
    pub fn memory(&self) -> u64 {
        self.kibibytes("VmRSS:") * 1024
    }

    fn kibibytes(&self, key: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))
            .expect("the process is there");
        let value = status.lines().find_map(|line| {
            line.strip_prefix(key)?
                .trim()
                .strip_suffix(" kB")?
                .parse()
                .ok()
        });
        value.expect("Linux reports it")
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.is_running() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "--- the end of the log of process {}:\n{}",
                self.id(),
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}

impl Davkeep {
    pub fn start(flags: &[&str]) -> Self {
        Self::start_in(Self::folder(), flags)
    }

    /// With `config` as the file `davkeep.toml`.
    pub fn configured(config: &str, flags: &[&str]) -> Self {
        let folder = Self::folder();
        fs::write(folder.path().join("davkeep.toml"), config).expect("the folder is ours");
        Self::start_in(folder, &[&["--config", "davkeep.toml"], flags].concat())
    }

    pub fn start_in(folder: Arc<TempDir>, flags: &[&str]) -> Self {
        let mut command = Self::serve(folder.path());
        if !flags.contains(&"--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        Self::launch(folder, command.args(flags))
    }

    /// Runs a command that ends up as [`serve`](Self::serve).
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

    /// The command line without an address.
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

    /// [`serve`](Self::serve), started by a shell line that ends in `exec "$@"`.
    pub fn under(wrapper: &[&str], line: &str) -> Self {
        Self::under_in(Self::folder(), wrapper, line)
    }

    pub fn under_in(folder: Arc<TempDir>, wrapper: &[&str], line: &str) -> Self {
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

    /// What a server that must not start says.
    #[track_caller]
    pub fn refusal(folder: &Path, flags: &[&str]) -> String {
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

    /// Runs another subcommand on this server's state folder.
    pub fn command(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(binary("davkeep"));
        command
            .current_dir(self.folder.path())
            .args(arguments)
            .args(["--state", "state"])
            .output()
            .expect("davkeep runs")
    }

    /// [`command`](Self::command), which must succeed. Returns what it printed.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        let output = self.command(arguments);
        assert!(
            output.status.success(),
            "davkeep {arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into_owned()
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

    /// Writes a file in the server's folder, and creates its parents.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap_or(&path))
            .and_then(|()| fs::write(path, content))
            .expect("the folder is ours");
    }

    /// Rewrites `davkeep.toml`, sends SIGHUP, and waits for the server's verdict.
    pub fn reload(&self, config: &str) {
        let verdicts = || self.daemon.log().matches("configuration").count();
        let before = verdicts();
        self.write("davkeep.toml", config);
        self.daemon.signal(Signal::HUP);
        eventually("the server has read the configuration", || {
            verdicts() > before
        });
    }

    /// Waits for a line in the log, which is written a moment after the response.
    #[track_caller]
    pub fn assert_logs(&self, text: &str) {
        eventually(&format!("the log has {text:?}"), || {
            self.daemon.log().contains(text)
        });
    }

    /// What `admin` is told by `/.davkeep/health`.
    pub fn health(&self) -> String {
        self.admin().get("/.davkeep/health").text()
    }

    pub fn admin(&self) -> Client {
        Client::admin(&self.connection)
    }
}
