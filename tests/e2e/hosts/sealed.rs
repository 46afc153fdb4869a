//! Sealed files on their hosts.

use std::fs;
use std::io::Write;

use davkeep_seal::{HostKey, Recipients};
use davkeep_testkit::{Result, Scan, Secret};
use davkeep_tests::{assert_contains, eventually, names, repository, run};

use super::fleet::{Fleet, Host, PASSWORD};
use super::pull::Setup;
use crate::enrolled_host::error_of;
use crate::provider::sealed::open;

fn seal(key: &HostKey, content: &[u8]) -> Vec<u8> {
    let recipients = Recipients([key.recipient().parse().unwrap()].into());
    let mut writer = recipients.seal(Vec::new()).unwrap();
    writer.write_all(content).unwrap();
    writer.finish().unwrap()
}

#[test]
fn a_fleet_gets_a_password_that_the_server_never_sees() -> Result {
    let fleet = Fleet::prepare("[history]\npaths = ['/']\n[audit]\npaths = ['/']")?;
    let bed = &fleet.bed;
    let operator = HostKey::generate();
    bed.overlay(repository().join("examples/fleet-sealed"))?;
    bed.write("operator.key", operator.to_file())?;
    bed.set_var("operator", operator.recipient());
    let password = || {
        open(
            &operator,
            &fs::read(fleet.server.path("files/shared/db/password")).unwrap(),
        )
        .unwrap()
    };
    let boot = |name| {
        let host = Host::boot(&fleet.pointer(name).unwrap()).unwrap();
        eventually("it has enrolled, and cannot open the file", || {
            host.agent.log().contains("not sealed to this key")
        });
        host
    };

    bed.set_var("hosts", r#"{ h01 = ["db"], h02 = ["db"] }"#);
    bed.apply([])?.assert_warning("null member");
    let first = password();
    let mut hosts = vec![boot("h01"), boot("h02")];
    bed.apply([])?.assert_no_warnings();
    bed.set_var("hosts", r#"{ h01 = ["db"], h02 = ["db"], h03 = ["db"] }"#);
    bed.apply([])?;
    hosts.push(boot("h03"));
    bed.apply([])?.assert_no_warnings();
    for host in &hosts {
        host.wait_until_ready();
        host.wait_for_reload(1, &first);
    }

    bed.set_var("rotation", "2").apply([])?;
    assert_ne!(password(), first);
    for host in &hosts {
        host.wait_for_reload(2, &password());
        assert_eq!(host.read(PASSWORD), password());
    }
    fleet.server.write("log", fleet.server.daemon.log());
    assert!(names(fleet.server.path("state/history/shared/db/password")).len() >= 3);
    for secret in [first, password()] {
        bed.assert_nowhere_stored(&secret);
        let report = Scan::new([Secret::from(&secret)]).search([fleet.server.path("")])?;
        assert!(report.leaks.is_empty() && report.unsearched.is_empty() && report.files > 10);
    }
    Ok(())
}

#[test]
fn a_file_that_does_not_open_leaves_the_last_good_copy() {
    let setup = Setup::new();
    let key_file = setup.read("h1/age.key");
    let own = HostKey::parse(key_file.as_bytes()).unwrap();
    assert_eq!(setup.mode("h1/age.key"), 0o600);
    crate::enrolled_host::Host::new(&setup.server, "h1").renew(&["--force"]);
    assert_eq!(setup.read("h1/age.key"), key_file);

    let pull = || setup.pull(&["/in/a", "out/a", "--sealed-only"]);
    for _ in 0..2 {
        setup.put("/in/a", seal(&own, b"good"));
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
        setup.put("/in/a", content);
        assert_contains(error_of(pull()), cause);
        assert_eq!((setup.read("out/a"), setup.hook_runs()), ("good".into(), 1));
        assert_eq!(names(setup.path("out")), ["a"]);
    }
    setup.put("/in/a", seal(&other, b"other"));
    setup.server.write(
        "other.key",
        format!("\u{feff}{}", other.to_file().replace('\n', "\r\n")),
    );
    run(pull().args(["--decrypt-with", "other.key"]));
    assert_eq!(setup.read("out/a"), "other");
}

#[test]
fn a_renewal_makes_no_key_in_place_of_a_missing_one() -> Result {
    let setup = Setup::new();
    fs::remove_file(setup.path("h1/age.key"))?;
    let host = crate::enrolled_host::Host::new(&setup.server, "h1");
    let output = host.command(&["renew", "--force"]).output()?;
    assert_contains(output.stdout, "Renewed");
    assert_contains(output.stderr, "a new invitation gives it a new key");
    assert!(!setup.path("h1/age.key").exists());
    Ok(())
}

#[test]
fn a_sealed_file_that_is_cut_inside_its_first_line_is_not_taken_for_content() {
    let setup = Setup::new();
    let own = HostKey::parse(setup.read("h1/age.key").as_bytes()).unwrap();
    setup.put("/in/a", &seal(&own, b"good")[..12]);
    assert_contains(error_of(setup.pull(&["/in/a", "a"])), "cut short");
}
