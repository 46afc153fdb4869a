//! A virtual machine under QEMU, with Ignition and systemd. `scripts/vm-tools` builds its image.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use davkeep_tests::{Daemon, KERNEL_FLAGS, poll_every, qemu, run, system};
use tempfile::TempDir;

/// The name by which the guest knows the server. It is in the image's `/etc/hosts`.
pub(crate) const SERVER_NAME: &str = "davkeep.test";

/// This only ends a test that has already failed. Emulation on a busy machine is very slow.
const ANSWER_DEADLINE: Duration = Duration::from_secs(600);
/// Each look costs the guest a few processes, so it must not come too often.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Dropping it stops QEMU, and shows the end of the console if the test failed.
pub(crate) struct Guest {
    /// The second serial port, on which the image's `answer-test` listens.
    serial: BufReader<UnixStream>,
    _qemu: Daemon,
    _folder: TempDir,
}

impl Guest {
    /// Boots a new machine from an Ignition config. It can reach nothing but these loopback ports.
    /// The folder `files` becomes its second disk.
    pub(crate) fn boot(config: &str, ports: &[u16], files: Option<&Path>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("config.ign"), config).unwrap();
        let listener = UnixListener::bind(folder.path().join("serial")).unwrap();
        listener.set_nonblocking(true).unwrap();

        let mut machine = machine(folder.path(), ports);
        if let Some(files) = files {
            let mut format = system("mke2fs");
            format.args(["-qt", "ext4", "-d"]).arg(files);
            run(format.arg(folder.path().join("files")).arg("1G"));
            // Terraform needs more memory than a host does.
            machine.args(["-drive", "file=files,format=raw,if=virtio", "-m", "1024"]);
        }

        let mut serial = None;
        let qemu = Daemon::spawn(&mut machine).until(|| {
            serial = listener.accept().ok();
            serial.is_some()
        });
        let (serial, _) = serial.unwrap();
        serial.set_read_timeout(Some(ANSWER_DEADLINE)).unwrap();
        let mut guest = Self {
            serial: BufReader::new(serial),
            _qemu: qemu,
            _folder: folder,
        };
        guest.wait_for_boot();
        guest
    }

    /// Starts the machine again from its disk. Ignition does not run a second time.
    pub(crate) fn reboot(&mut self) {
        self.send("systemctl start reboot.target");
        self.wait_for_boot();
    }

    /// Runs one line of shell as root, which must succeed, and returns what it printed.
    #[track_caller]
    pub(crate) fn run(&mut self, script: &str) -> String {
        self.try_run(script)
            .unwrap_or_else(|output| panic!("`{script}` failed in the guest:\n{output}"))
    }

    /// Waits until one line of shell prints `expected`.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, script: &str, expected: &str) {
        let what = format!("`{script}` prints {expected:?} in the guest");
        poll_every(POLL_INTERVAL, &what, || {
            self.try_run(script)
                .is_ok_and(|output| output.contains(expected))
        });
    }

    fn try_run(&mut self, script: &str) -> Result<String, String> {
        self.send(script);
        let mut output = String::new();
        loop {
            let line = self.read_line();
            match line.trim_end().strip_prefix("exit status ") {
                Some("0") => return Ok(output.trim_end().to_owned()),
                Some(_) => return Err(output),
                None => output.push_str(&line),
            }
        }
    }

    fn wait_for_boot(&mut self) {
        while self.read_line() != "ready\n" {}
    }

    fn send(&mut self, script: &str) {
        writeln!(self.serial.get_ref(), "{script}").expect("the guest is running");
    }

    fn read_line(&mut self) -> String {
        let mut line = String::new();
        let read = self.serial.read_line(&mut line);
        let length = read.expect("the guest answers in time");
        assert!(length > 0, "the guest has powered off");
        line
    }
}

fn machine(folder: &Path, ports: &[u16]) -> Command {
    let mut command = qemu(folder, ports, None);
    command
        .args(["-kernel", "vm/guest/kernel", "-append", KERNEL_FLAGS])
        .args(["-initrd", "vm/guest/initramfs"])
        .arg("-drive")
        .arg("file=vm/guest/disk,format=raw,if=virtio,snapshot=on")
        .args(["-device", "virtio-net-pci,netdev=net,romfile="])
        .args(["-fw_cfg", "name=opt/com.coreos/config,file=config.ign"])
        .args(["-serial", "unix:serial"]);
    command
}
