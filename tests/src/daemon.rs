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

/// A process in the background. Dropping it kills it and its children, and shows its log if the test failed.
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
/// It lies below the range from which the kernel picks, so no other test's connection takes it meanwhile.
pub fn free_port() -> u16 {
    static HANDED_OUT: AtomicU32 = AtomicU32::new(0);
    let candidate = || {
        (12_000
            + (std::process::id().wrapping_mul(499).wrapping_add(HANDED_OUT.fetch_add(1, Ordering::Relaxed))) % 10_000)
            as u16
    };
    std::iter::repeat_with(candidate)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("the search has no end")
}

impl Daemon {
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().expect("a log file can be made");
        let output = || File::options().append(true).open(log.path()).expect("the log file is there");
        match command.stdin(Stdio::null()).stdout(output()).stderr(output()).process_group(0).spawn() {
            Ok(child) => Self { child, log },
            Err(error) => {
                panic!("cannot run {:?}: {error}. If it is missing, `make interop` installs it", command.get_program())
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
        let connection =
            serde_json::from_slice(&fs::read(ready).expect("it was there")).expect("the ready file is whole");
        Self { daemon, connection, folder }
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
        assert!(output.status.success(), "davkeep {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn admin(&self) -> Client {
        Client::admin(&self.connection)
    }
}
