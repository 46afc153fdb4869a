//! Real machines go through examples/fleet and examples/guest. `make vm` runs this, and nothing else does.

mod fleet;
mod guest;
mod vsock;

use std::fs;

use davkeep_testkit::Result;
use davkeep_tests::{Fails, assert_contains, eventually};
use sha2::{Digest, Sha256};

use fleet::Fleet;
use guest::Guest;

const IDENTITY: &str = "/var/lib/davkeep-pull";
/// Prints the process IDs of both services. They change only if one of them starts again.
const PROCESSES: &str = "systemctl show --property MainPID --value davkeep-pull app";

#[test]
fn a_machine_gets_its_secret_follows_every_rotation_and_is_locked_out_at_the_end() -> Result {
    let binary = std::env::var("DAVKEEP_STATIC").expect("`make vm` names the static davkeep");
    let fleet = Fleet::start(&binary)?;

    println!("One apply and the pointer give the machine an identity, the secret and a service");
    let first = fleet.apply_rotation("1")?;
    let mut guest = Guest::boot(&fleet.pointer()?, &fleet.ports, None);
    assert_started_with(&mut guest, &first);
    let installed = guest.run("sha256sum /usr/local/bin/davkeep");
    assert_contains(installed, &sha256(fs::read(&binary)?));
    let modes = format!("stat -c %a:%U /etc/shared/canary/env {IDENTITY}/identity.pem");
    assert_eq!(guest.run(&modes), "600:root\n600:root");
    fleet.server.run(&["hosts", "--wait", "1m"]);
    fleet.bed.plan([])?.assert_empty().assert_no_warnings();
    let first_key = private_key(&mut guest);
    let processes = guest.run(PROCESSES);

    println!("A second apply rotates the secret, and the service reloads");
    let second = fleet.apply_rotation("2")?;
    assert_ne!(second, first);
    assert_loaded(&mut guest, &second);

    println!("A reload that fails in the guest fails the apply, and the next apply finishes");
    guest.run("rm /run/app/loaded; mkdir /run/app/loaded");
    let failing = fleet
        .bed
        .step([("rotation", "failing"), ("timeout", "30s")]);
    failing.apply_fails("h01 is failing: the hook of /etc/shared will run again")?;
    let waiting = fleet.server.path("files/shared/app/env");
    assert_contains(fs::read(waiting)?, &second);
    guest.run("rmdir /run/app/loaded");
    let mended = fleet.apply_rotation("failing")?;
    assert_loaded(&mut guest, &mended);

    println!("The CA is rotated and retired, and a further rotation arrives");
    fleet.server.run(&["ca", "rotate"]);
    fleet.issue_deploy();
    eventually("no host depends on the old CA", || {
        fleet.server.command(&["ca", "retire"]).status.success()
    });
    let third = fleet.apply_rotation("3")?;
    assert_ne!(third, second);
    assert_loaded(&mut guest, &third);
    let new_ca = sha256(fs::read(fleet.server.path("state/ca.crt"))?);
    guest.wait_for(&format!("sha256sum {IDENTITY}/ca.crt"), &new_ca);
    let second_key = private_key(&mut guest);
    assert_ne!(second_key, first_key);
    assert_eq!(guest.run(PROCESSES), processes);
    println!("The watching agent's memory:\n{}", agent_memory(&mut guest));

    println!("The machine comes back from a reboot, though its invitation names the retired CA");
    let mut journal = guest.run("journalctl --output cat");
    guest.reboot();
    assert_started_with(&mut guest, &third);
    let pull = format!("davkeep pull /shared/canary/env /run/copy --identity {IDENTITY}");
    guest.run(&pull);

    println!("Destroy locks the machine out");
    fleet.bed.destroy([])?;
    fleet.server.write("files/shared/canary/env", "too late");
    assert_contains(guest.run(&format!("! {pull}")), "revoked");
    guest.wait_for("journalctl --boot --unit davkeep-pull", "revoked");
    guest.run("! grep -rs 'too late' /run/copy /run/app /etc/shared");

    println!("Neither Terraform nor the machine's journal has kept a secret or a key");
    journal += &guest.run("journalctl --output cat");
    assert_contains(&journal, "Reloaded app.service");
    for secret in [first, second, mended, third, first_key, second_key] {
        assert!(!secret.lines().any(|line| journal.contains(line)));
        fleet.bed.assert_nowhere_stored(secret);
    }
    Ok(())
}

/// Waits for the end of the boot. By then, the service must have started with `password`.
#[track_caller]
fn assert_started_with(guest: &mut Guest, password: &str) {
    guest.run("systemctl is-system-running --wait || { systemctl --failed; false; }");
    let states = guest.run("systemctl is-active davkeep-pull app");
    assert_eq!(states, "active\nactive");
    assert_loaded(guest, password);
}

#[track_caller]
fn assert_loaded(guest: &mut Guest, password: &str) {
    let env = format!("LOG=info\nDB_PASSWORD={password}\n");
    assert_contains(guest.run("cat /run/app/loaded"), &sha256(env));
}

/// The base64 lines of the host's key.
fn private_key(guest: &mut Guest) -> String {
    let key = guest.run(&format!(
        "sed -n '/BEGIN PRIVATE KEY/,/END PRIVATE KEY/p' {IDENTITY}/identity.pem | grep -v KEY-"
    ));
    assert!(key.len() > 64, "the host has no key");
    key
}

fn agent_memory(guest: &mut Guest) -> String {
    let agent = guest.run("systemctl show --property MainPID --value davkeep-pull");
    guest.run(&format!(
        "grep -e VmRSS -e VmHWM -e RssAnon /proc/{agent}/status"
    ))
}

fn sha256(content: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(content))
}
