//! A mount namespace that stands in for a separate machine.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::Arc;

use davkeep_tests::{Daemon, Davkeep, binary, run};
use tempfile::TempDir;

pub(super) struct Machine {
    /// A process that keeps the namespace alive, even while no server runs.
    namespace: Daemon,
    folder: Arc<TempDir>,
}

impl Machine {
    /// `mounts` is a script, which runs beside the empty folders `files` and `state`.
    pub(super) fn new(mounts: &str) -> Self {
        let folder = Davkeep::folder();
        let script = format!("mkdir files state; {mounts}; echo mounted; exec sleep infinity");
        let namespace = Daemon::spawn(
            Command::new("unshare")
                .args(["-m", "sh", "-ec", &script])
                .current_dir(folder.path()),
        );
        Self {
            namespace: namespace.until_logged("mounted\n"),
            folder,
        }
    }

    pub(super) fn with_small_disk(folder: &str) -> Self {
        Self::new(&format!("mount -t tmpfs -o size=1m none {folder}"))
    }

    /// Leaves `pages` of 4 KiB free.
    pub(super) fn fill(&self, folder: &str, pages: usize) {
        self.run(&format!(
            "cat /dev/zero >>{folder}/filler 2>/dev/null || true; truncate -s -{} {folder}/filler",
            pages * 4096
        ));
    }

    /// The path by which this process reaches a file in the namespace.
    pub(super) fn path(&self, name: &str) -> PathBuf {
        PathBuf::from(format!("/proc/{}/cwd/{name}", self.namespace.id()))
    }

    pub(super) fn serve(&self, flags: &[&str]) -> Davkeep {
        let serve = Davkeep::serve(self.folder.path());
        let mut command = self.enter();
        command.arg(serve.get_program()).args(serve.get_args());
        if !flags.contains(&"--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        let mut server = Davkeep::launch(Arc::clone(&self.folder), command.args(flags));
        server.connection.ca = self.path("state/ca.crt");
        server.connection.client_cert = self.path("state/admin.crt");
        server.connection.client_key = self.path("state/admin.key");
        server
    }

    /// Runs a subcommand on the state folder.
    pub(super) fn davkeep(&self, arguments: &str) -> Output {
        self.enter()
            .arg(binary("davkeep"))
            .args(arguments.split(' '))
            .args(["--state", "state"])
            .output()
            .unwrap()
    }

    #[track_caller]
    pub(super) fn run(&self, script: &str) -> String {
        run(self.enter().args(["sh", "-ec", script]))
    }

    pub(super) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn enter(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.args([
            "--mount",
            "--wd",
            "--target",
            &self.namespace.id().to_string(),
        ]);
        command
    }
}
