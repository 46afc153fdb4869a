//! Processes that run in the background of a test.

use std::fs::{self, File};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::NamedTempFile;

use crate::checks::eventually;

/// A process in the background. Dropping it kills it and its children, and shows its log if the
/// test failed.
pub struct Daemon {
    child: Child,
    log: NamedTempFile,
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

    #[track_caller]
    pub fn assert_logs(&self, text: &str) {
        eventually(&format!("the log has {text:?}"), || {
            self.log().contains(text)
        });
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
        self.status_in_kib("VmHWM:") * 1024
    }

    /// The memory that it has resident now, in bytes. Linux only.
    pub fn memory(&self) -> u64 {
        self.status_in_kib("VmRSS:") * 1024
    }

    fn status_in_kib(&self, key: &str) -> u64 {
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

    /// Everything that the process has printed so far.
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
