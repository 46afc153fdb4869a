//! A process group that does not outlive this process, however that ends.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

/// Its input ends when this process does. It then kills its group.
const SCRIPT: &str = "trap '' INT TERM HUP; read line; kill -9 0";

/// Dropping it kills all its members.
pub(crate) struct Group(Child);

impl Group {
    pub(crate) fn new() -> io::Result<Self> {
        let mut leader = Command::new("/bin/sh");
        leader
            .args(["-c", SCRIPT])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Ok(Self(leader.process_group(0).spawn()?))
    }

    pub(crate) fn id(&self) -> i32 {
        self.0.id().cast_signed()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        // It fails only when no process is left to signal.
        let _ = kill_process_group(Pid::from_child(&self.0), signal);
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.0.wait();
    }
}
