//! Diskless machines under QEMU get their secrets from examples/netboot, through the real Ignition.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use davkeep_testkit::{Bed, Result};
use davkeep_tests::{
    Daemon, Davkeep, KERNEL_FLAGS, SERVER_ADDRESS, assert_contains, bed, free_port, qemu,
    repository, run, wait_up_to,
};
use serde_json::Value;

/// This only ends a test that has already failed. Emulation on a busy machine is very slow.
const BOOT_DEADLINE: Duration = Duration::from_secs(300);
const NODE2_MAC: &str = "52:54:00:00:00:0b";
/// Every guest that has run Ignition to its end prints this.
const REPORT: &str = "has the secret";

#[test]
#[ignore = "run by make interop"]
fn a_guest_gets_its_secret_from_a_pointer_in_fw_cfg() -> Result {
    let network = BootNetwork::start()?;
    let pointer = network
        .server
        .run(&["link", "/hosts/node1.ign", "--pointer"]);

    let console = network.boot_from_fw_cfg(&pointer)?;

    assert_contains(&console, &network.proof("node1")?);
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_guest_boots_by_ipxe_and_its_mac_once_until_its_link_is_rearmed() -> Result {
    let network = BootNetwork::start()?;
    let proof = network.proof("node2")?;

    assert_contains(&network.boot_from_ipxe(NODE2_MAC)?, &proof);
    network.server.assert_logs("pointer fetched");
    network.server.assert_logs("link fetched");

    let second_boot = network.boot_from_ipxe(NODE2_MAC)?;
    assert_contains(&second_boot, "GET result: Not Found");
    assert!(!second_boot.contains(REPORT), "{second_boot}");
    assert!(!second_boot.contains(&network.secret("node2")?));

    network.rearm("node2")?;
    assert_contains(&network.boot_from_ipxe(NODE2_MAC)?, &proof);
    network.bed.plan([])?.assert_empty();
    network.bed.assert_nowhere_stored(network.secret("node2")?);
    Ok(())
}

#[test]
#[ignore = "run by make interop"]
fn a_guest_with_another_mac_gets_nothing() -> Result {
    let network = BootNetwork::start()?;

    let console = network.boot_from_ipxe("52:54:00:00:00:99")?;

    assert_contains(&console, "Nothing to boot for 52:54:00:00:00:99");
    assert!(!console.contains(REPORT), "{console}");
    let log = network.server.daemon.log();
    assert!(!log.contains("fetched"), "{log}");
    Ok(())
}

/// No guest here has the installer, so this only reads the script.
#[test]
#[ignore = "run by make interop"]
fn with_a_disk_the_script_hands_the_pointer_to_the_installer() -> Result {
    let network = BootNetwork::start()?;

    network.bed.apply([("install_device", "/dev/sda")])?;

    let script = network.server.path("files/pub/ipxe/52-54-00-00-00-0b.ipxe");
    let script = fs::read_to_string(script)?;
    let pointer = format!("{}/.davkeep/boot/52-54-00-00-00-0b.ign", network.http_url);
    let arguments = format!("coreos.inst.install_dev=/dev/sda coreos.inst.ignition_url={pointer}");
    assert_contains(&script, &arguments);
    assert!(!script.contains("ignition.config.url"), "{script}");
    Ok(())
}

/// A server with the example's rules, to which Terraform has applied the example as `deploy`.
struct BootNetwork {
    bed: Bed,
    server: Davkeep,
    http_url: String,
    /// The loopback ports of the boot listener and of plain HTTP. Guests reach no others.
    ports: [u16; 2],
}

impl BootNetwork {
    fn start() -> Result<Self> {
        let example = repository().join("examples/netboot");
        let boot_port = free_port();
        let http_port = free_port();
        let rules = fs::read_to_string(example.join("davkeep.toml"))?
            .replace("192.0.2.1:8080", &format!("127.0.0.1:{http_port}"));
        let boot_url = format!("https://{SERVER_ADDRESS}:{boot_port}");
        let flags = [
            ["--boot-listen", &format!("127.0.0.1:{boot_port}")],
            ["--boot-url", &boot_url],
        ];
        let server = Davkeep::configured(&rules, flags.as_flattened());
        server.run(&["cert", "issue", "deploy", "--out", "certs"]);

        // The diskless guest takes the place of Fedora CoreOS's files.
        for (from, to) in [("kernel", "kernel"), ("initramfs", "initramfs.img")] {
            let image = fs::read(repository().join(".tools/vm/diskless").join(from));
            let image = image.expect("`make interop` has built the diskless guest");
            server.write(&format!("files/pub/fcos/{to}"), image);
        }

        let http_url = format!("http://{SERVER_ADDRESS}:{http_port}");
        // The script's name must match iPXE's spelling of the MAC, however the operator spells it.
        let node2_mac = NODE2_MAC.to_uppercase();
        let hosts = format!(r#"{{ node1 = "52:54:00:00:00:0a", node2 = "{node2_mac}" }}"#);
        let bed = bed(example.to_str().unwrap())?;
        bed.set_env("REMOTEFS_BASE_URL", &server.connection.url)
            .set_env("REMOTEFS_CA_FILE_PATH", server.path("certs/ca.crt"))
            .set_env("REMOTEFS_CERTIFICATE_PATH", server.path("certs/deploy.crt"))
            .set_env("REMOTEFS_PRIVATE_KEY_PATH", server.path("certs/deploy.key"))
            .set_var("hosts", hosts)
            // QEMU relays each connection of a guest from loopback.
            .set_var("network", "127.0.0.0/8")
            .set_var("http_url", &http_url)
            .set_var("kernel_arguments", KERNEL_FLAGS);
        bed.apply([])?.assert_no_warnings();
        Ok(Self {
            bed,
            server,
            http_url,
            ports: [boot_port, http_port],
        })
    }

    fn boot_from_fw_cfg(&self, pointer: &str) -> Result<String> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("pointer.ign"), pointer)?;
        let arguments = format!("{KERNEL_FLAGS} ignition.firstboot ignition.platform.id=qemu");
        Ok(console_of(
            qemu(folder.path(), &self.ports, None)
                .args(["-kernel", "vm/diskless/kernel", "-append", &arguments])
                .args(["-initrd", "vm/diskless/initramfs"])
                .args(["-device", "virtio-net-pci,netdev=net,romfile="])
                .args(["-fw_cfg", "name=opt/com.coreos/config,file=pointer.ign"]),
        ))
    }

    /// The machine is given nothing but its MAC.
    fn boot_from_ipxe(&self, mac: &str) -> Result<String> {
        let folder = tempfile::tempdir()?;
        let script = format!("{}/pub/ipxe/boot.ipxe", self.http_url);
        let card = format!("virtio-net-pci,netdev=net,mac={mac},bootindex=0");
        Ok(console_of(
            qemu(folder.path(), &self.ports, Some(&script))
                .args(["-device", &card])
                // The firmware and iPXE then write to the serial console.
                .args(["-machine", "graphics=off"])
                // With nothing to boot, the machine resets at once, which ends QEMU.
                .args(["-boot", "reboot-timeout=0,strict=on"]),
        ))
    }

    fn rearm(&self, host: &str) -> Result {
        let state = self.bed.state()?;
        let id = state.outputs["links"][host].as_str();
        self.server
            .run(&["links", "rearm", id.expect("the host has a link")]);
        Ok(())
    }

    /// The secret in the host's config, on the server's disk.
    fn secret(&self, host: &str) -> Result<String> {
        let config = fs::read(self.server.path(&format!("files/hosts/{host}.ign")))?;
        let config: Value = serde_json::from_slice(&config).unwrap();
        let source = config["storage"]["files"][1]["contents"]["source"].as_str();
        Ok(source.unwrap().strip_prefix("data:,").unwrap().to_owned())
    }

    /// The line that a guest can print only if it has this host's secret.
    fn proof(&self, host: &str) -> Result<String> {
        self.server.write("secret", self.secret(host)?);
        let digest = run(Command::new("sha256sum").arg(self.server.path("secret")));
        Ok(format!("{host} {REPORT} {}", &digest[..64]))
    }
}

/// Runs a machine until it powers off or resets, and returns all that it printed.
fn console_of(machine: &mut Command) -> String {
    let start = Instant::now();
    let mut qemu = Daemon::spawn(machine.arg("-no-reboot"));
    wait_up_to(BOOT_DEADLINE, "the guest has stopped", || {
        !qemu.is_running()
    });
    println!("the guest ran for {:.1?}", start.elapsed());
    qemu.log()
}
