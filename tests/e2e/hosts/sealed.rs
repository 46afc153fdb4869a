//! Sealed files on their hosts.

use std::fs;
use std::io::Write;

use age::armor::{ArmoredWriter, Format};
use davkeep_seal::{HostKey, Recipients};
use davkeep_testkit::{Result, Scan, Secret};
use davkeep_tests::{Host, assert_contains, error_of, eventually, mode, names, repository, run};

use super::fleet::{BootedMachine, Fleet};
use super::pull::start;
use crate::provider::sealed::open;

fn seal(key: &HostKey, content: &[u8]) -> Vec<u8> {
    let recipients = Recipients([key.recipient().parse().unwrap()].into());
    let mut writer = recipients.seal(Vec::new()).unwrap();
    writer.write_all(content).unwrap();
    writer.finish().unwrap()
}

/// Seals `content` to a new key, which becomes the host's file `new.key`.
pub(super) fn seal_for_new_key(host: &Host, content: &str) -> Vec<u8> {
    let key = HostKey::generate();
    host.write("new.key", key.to_file());
    seal(&key, content.as_bytes())
}

#[test]
fn a_fleet_gets_a_password_that_the_server_never_sees() -> Result {
    let fleet = Fleet::prepare("[audit]\npaths = ['/']")?;
    let bed = &fleet.bed;
    let operator = HostKey::generate();
    bed.overlay(repository().join("examples/fleet-sealed"))?;
    bed.write("operator.key", operator.to_file())?;
    bed.set_var("operator", operator.recipient());
    let password = || {
        open(
            &operator,
            &fs::read(fleet.server.path("files/origin/db")).unwrap(),
        )
        .unwrap()
    };
    let boot = |name| {
        let machine = BootedMachine::boot(&fleet, name).unwrap();
        eventually("it has enrolled, and cannot open the file", || {
            machine.agent.log().contains("not sealed to this key")
        });
        machine
    };

    bed.set_var("hosts", r#"{ h01 = ["canary"], h02 = ["app"] }"#);
    bed.apply([])?.assert_warning("null member");
    let first = password();
    let mut machines = vec![boot("h01"), boot("h02")];
    bed.apply([])?.assert_updates("remotefs_rollout.canary");
    bed.set_var(
        "hosts",
        r#"{ h01 = ["canary"], h02 = ["app"], h03 = ["canary"] }"#,
    );
    bed.apply([])?;
    machines.push(boot("h03"));
    bed.apply([])?.assert_updates("remotefs_rollout.canary");
    for machine in &machines {
        machine.wait_until_ready();
        machine.assert_loaded(1, &first);
    }

    bed.set_var("rotation", "2").apply([])?;
    assert_ne!(password(), first);
    for machine in &machines {
        machine.assert_loaded(2, &password());
    }
    fleet.server.write("log", fleet.server.daemon.log());
    assert!(names(fleet.server.path("state/history/shared/canary/env")).len() >= 3);
    for secret in [first, password()] {
        bed.assert_nowhere_stored(&secret);
        let report = Scan::new([Secret::from(&secret)]).search([fleet.server.path("")])?;
        assert!(report.leaks.is_empty() && report.unsearched.is_empty() && report.files > 10);
    }
    Ok(())
}

#[test]
fn a_file_that_does_not_open_leaves_the_last_good_copy() {
    let (server, host) = start();
    let key_file = host.identity_files()["age.key"].clone();
    let own = HostKey::parse(key_file.as_bytes()).unwrap();
    assert_eq!(mode(host.identity.join("age.key")), "0600");
    host.renew(&["--force"]);
    assert_eq!(host.identity_files()["age.key"], key_file);

    let pull = || host.pull(&["/in/a", "out/a", "--sealed-only"]);
    for _ in 0..2 {
        server.put("/in/a", seal(&own, b"good"));
        run(&mut pull());
    }
    let other = HostKey::generate();
    let long = seal(&own, &[7; 3 << 16]);
    for (content, cause) in [
        (&seal(&other, b"other")[..], "not sealed to this key"),
        (&long[..long.len() - 1], "cut short"),
        (&long[..long.len() - (1 << 16) - 16], "cut short"),
        (&long[..100], "cut short"),
        (b"in the clear", "is not sealed"),
        (b"", "is not sealed"),
    ] {
        server.put("/in/a", content);
        assert_contains(error_of(pull()), cause);
        assert_eq!((host.read("out/a"), host.hook_runs()), ("good".into(), 1));
        assert_eq!(super::pull::names_but_record(host.path("out")), ["a"]);
    }
    server.put("/in/a", seal(&other, b"other"));
    host.write(
        "other.key",
        format!("\u{feff}{}", other.to_file().replace('\n', "\r\n")),
    );
    run(pull().args(["--decrypt-with", "other.key"]));
    assert_eq!(host.read("out/a"), "other");
}

#[test]
fn a_renewal_makes_no_key_in_place_of_a_missing_one() -> Result {
    let (_server, host) = start();
    fs::remove_file(host.identity.join("age.key"))?;
    let output = host.command(&["renew", "--force"]).output()?;
    assert_contains(output.stdout, "Renewed");
    assert_contains(output.stderr, "a new invitation gives it a new key");
    assert!(!host.identity.join("age.key").exists());
    Ok(())
}

#[test]
fn a_sealed_file_that_is_cut_inside_its_first_line_is_not_taken_for_content() {
    let (server, host) = start();
    let own = HostKey::parse(host.identity_files()["age.key"].as_bytes()).unwrap();
    server.put("/in/a", &seal(&own, b"good")[..12]);
    assert_contains(error_of(host.pull(&["/in/a", "a"])), "cut short");
}

#[test]
fn an_empty_or_damaged_file_never_replaces_one_that_came_sealed() {
    let (server, host) = start();
    let own = HostKey::parse(host.identity_files()["age.key"].as_bytes()).unwrap();
    let sealed = seal(&own, b"good");
    server.put("/in/a", &sealed);
    run(&mut host.pull(&["/in/a", "a"]));
    let mut damaged = sealed.clone();
    damaged[..4].fill(0);
    for content in [&[][..], &damaged, &sealed[1..]] {
        server.put("/in/a", content);
        assert_contains(error_of(host.pull(&["/in/a", "a"])), "empty or damaged");
        assert_eq!(host.read("a"), "good");
    }
    server.put("/in/a", "no longer sealed");
    run(&mut host.pull(&["/in/a", "a"]));
    assert_eq!(host.read("a"), "no longer sealed");
}

#[test]
fn armor_opens_after_a_blank_line() {
    let (server, host) = start();
    let own = HostKey::parse(host.identity_files()["age.key"].as_bytes()).unwrap();
    let start = b"\n \r\n".to_vec();
    let mut armor = ArmoredWriter::wrap_output(start, Format::AsciiArmor).unwrap();
    armor.write_all(&seal(&own, b"good")).unwrap();
    server.put("/in/a", armor.finish().unwrap());
    run(&mut host.pull(&["/in/a", "a"]));
    assert_eq!(host.read("a"), "good");
}

#[test]
fn no_decrypt_copies_a_file_as_it_is() {
    let (server, host) = start();
    for content in [seal(&HostKey::generate(), b"a backup"), b"age-".to_vec()] {
        server.put("/in/a", &content);
        run(&mut host.pull(&["/in/a", "a", "--no-decrypt"]));
        assert_eq!(fs::read(host.path("a")).unwrap(), content);
    }
}
