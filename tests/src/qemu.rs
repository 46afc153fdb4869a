//! What every virtual machine of the tests has. `scripts/vm-tools` provides QEMU and the images.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::programs::repository;

/// Where a guest finds the server. This address exists only inside QEMU.
pub const SERVER_ADDRESS: &str = "10.0.2.100";

/// Apart from the console, these only shorten the boot.
pub const KERNEL_FLAGS: &str =
    "console=ttyS0 quiet mitigations=off nokaslr audit=0 cryptomgr.notests";

/// A machine with its console on standard output, and a network called `net` that leads to these
/// loopback ports and nowhere else. DHCP offers `boot_file`. The caller adds the network card.
///
/// QEMU runs in `folder` and names its files from there, because a comma or a space in a path would
/// split an option. The images are below `vm`.
pub fn qemu(folder: &Path, ports: &[u16], boot_file: Option<&str>) -> Command {
    let tools = repository().join(".tools/vm");
    symlink(&tools, folder.join("vm")).expect("the folder is ours");
    let mut network = "user,id=net,restrict=on".to_owned();
    for port in ports {
        network += &format!(
            ",guestfwd=tcp:{SERVER_ADDRESS}:{port}-cmd:vm/qemu/socat - TCP:127.0.0.1:{port}"
        );
    }
    if let Some(boot_file) = boot_file {
        network += &format!(",bootfile={boot_file}");
    }
    let mut command = Command::new(tools.join("qemu/qemu-system-x86_64"));
    command
        .current_dir(folder)
        .args(["-nodefaults", "-display", "none", "-serial", "stdio"])
        .args(["-accel", "tcg", "-cpu", "qemu64,+rdrand", "-m", "512"])
        .args(["-netdev", &network]);
    command
}
